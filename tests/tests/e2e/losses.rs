//! `watch --losses`: flows are only remembered until they lose a packet.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::net::sockopt::{set_socket_keepalive, set_socket_linger, set_tcp_keepidle, set_tcp_keepintvl};
use serde_json::Value;
use tests::lab::{Lab, Load, Talk};
use tests::scenario::Expect::*;
use tests::scenario::{Expect, judge};
use tests::tracer;

use crate::harness::Test;
use crate::{cluster, group};

pub fn all() -> Vec<Test> {
    let anywhere = group!("losses": one_datagram_has_its_whole_path, a_lost_reply_has_its_request, a_closed_port);
    let native = group!(
        "losses": a_repaired_loss_is_delivered, a_loss_with_no_drop_shows_by_its_retry, all_are_found_among_many,
        repeats_are_counted, each_rotated_file_is_whole, repaired_losses_are_told_apart_by_rule,
        a_dropped_one_way_datagram_is_a_failure, a_reset_after_a_full_exchange_is_no_loss,
        a_reset_in_place_of_an_answer_gets_no_tick, two_drops_in_a_row_are_not_yet_a_failure,
        a_datagram_that_is_sent_again_is_repaired, data_is_sent_again_after_its_command_has_exited,
        lost_answers_to_keepalive_probes_are_found, a_watch_that_ends_before_the_retransmission_blames_nothing,
        a_short_timeout_still_blames_the_drop,
    );
    anywhere.into_iter().chain(native.map(Test::native_only)).map(Test::alone).collect()
}

/// The one flow that `act` makes a watch report, after a healthy one that it must not.
fn loss<T>(lab: &Lab, act: impl FnOnce() -> Result<T>, expected: &[Expect]) -> Result<Value> {
    loss_under(lab, "", act, expected)
}

fn loss_under<T>(lab: &Lab, flags: &str, act: impl FnOnce() -> Result<T>, expected: &[Expect]) -> Result<Value> {
    let watch =
        lab.attached("node-a", "watch", &format!("--json --losses {flags} --timeout 2s -c 1 host 10.42.1.10"))?;
    lab.run("client", "curl -s 10.43.0.81")?;
    let _acting = act()?;
    let flow = watch.finish()?.only_flow()?;
    judge(lab, &flow, expected).map(|()| flow)
}

fn send_once(lab: &Lab) -> Result<UdpSocket> {
    let socket = lab.within("client", || UdpSocket::bind("0.0.0.0:0"))?;
    socket.send_to(b"once", "10.43.0.10:53")?;
    Ok(socket)
}

/// Nothing is sent again, so all must come from the history. Only `--exact` observes a first packet's rules.
fn one_datagram_has_its_whole_path() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-b", "iptables-nft -A FORWARD -p udp --dport 5353 -j DROP")?;
    let expected = [
        Cause("rule-drop"),
        DecidingRule("node-b*FORWARD 1 *--dport 5353"),
        WithKprobes(&DecidingRule("observed")),
        Via("v-client"),
        Via("KUBE-SERVICES"),
        Via("flannel.1"),
    ];
    let flow = loss_under(&lab, "--exact", || send_once(&lab), &expected)?;
    assert_eq!(flow["original"]["destination"], "10.43.0.10:53");
    Ok(())
}

fn a_lost_reply_has_its_request() -> Result<()> {
    let lab = cluster()?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    lab.run("node-b", "iptables-legacy -A FORWARD -p udp --sport 5353 -j DROP")?;
    let expected = [Cause("rule-drop"), DecidingRule("node-b*FORWARD 1 inferred*--sport 5353"), Says("reply")];
    let flow = loss(&lab, || send_once(&lab), &expected)?;
    assert_eq!(flow["original"]["destination"], "10.43.0.10:53");
    Ok(())
}

fn a_closed_port() -> Result<()> {
    let lab = cluster()?;
    loss(&lab, || lab.start("client", "curl -s 10.42.2.10:8282"), &[Outcome("rejected"), Cause("no-listener")])
        .map(drop)
}

fn a_repaired_loss_is_delivered() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", "iptables-nft -A INPUT -p tcp --syn -m statistic --mode nth --every 1000 --packet 0 -j DROP")?;
    let flow = loss(&lab, || lab.run("client", "curl -s 10.43.0.80"), &Expect::HEALTHY)?;
    assert_eq!(flow["verdict"]["repaired_losses"], 1);
    Ok(())
}

fn a_loss_with_no_drop_shows_by_its_retry() -> Result<()> {
    let lab = cluster()?;
    // A queue that holds each packet for an hour drops nothing.
    let stuck = "qdisc add dev v-web root tbf rate 8bit burst 80 limit 100000";
    lab.run("client", "curl -s 10.43.0.80")?;
    lab.run("node-b", &format!("tc {stuck}"))?;
    lab.run("client", "sh -c 'echo | socat -u - UDP:10.42.2.10:9'")?;
    let flow = loss(&lab, || lab.start("client", "curl -s 10.43.0.80"), &[Outcome("unknown"), EndsIn("node-b")])?;
    assert_eq!(flow["original"]["destination"], "10.43.0.80:80");
    Ok(())
}

/// Many times more events than the ring holds, were the healthy ones reported.
fn all_are_found_among_many() -> Result<()> {
    let lab = cluster()?;
    lab.doom_some_ports()?;
    let watch = lab.attached("node-a", "watch", "--json --losses tcp and net 10.43.0.0/16")?;
    let load = Load { per_second: 1000, seconds: 2, talk: Talk::Byte, across_nodes: true, doomed_one_in: 200 };
    let failed = lab.load(load)?.failed;
    ensure!(failed.len() == 10, "the rule did not drop what it should: {failed:?}");
    watch.interrupt()?;
    let end = watch.finish()?;
    let mut blamed = Vec::new();
    for flow in end.flows()? {
        judge(&lab, &flow, &[Cause("rule-drop"), DecidingRule("node-a*FORWARD 1 ")])?;
        blamed.push(flow["original"]["source"].as_str().unwrap_or_default().parse::<std::net::SocketAddr>()?.port());
    }
    assert_eq!((blamed.len(), BTreeSet::from_iter(blamed)), (10, failed));
    ensure!(!end.stdout.contains("shed") && end.stdout.lines().all(|line| line.contains(r#""lost_events":0"#)));
    Ok(())
}

fn refusals(lab: &Lab, address: &str, count: usize) -> Result<()> {
    for _ in 0..count {
        ensure!(lab.within("client", || TcpStream::connect(address)).is_err(), "{address} answered");
        std::thread::sleep(Duration::from_millis(60));
    }
    Ok(())
}

fn repeats_are_counted() -> Result<()> {
    let lab = cluster()?;
    // Refusals by ICMP are rate-limited.
    lab.sysctl("node-a", "ipv4/icmp_ratemask", "0")?;
    let watch = lab.attached("node-a", "watch", "--losses -c 7 -w a.hop tcp and host 10.42.1.10")?;
    refusals(&lab, "10.43.0.83:80", 5)?;
    refusals(&lab, "10.42.2.10:8282", 2)?;
    let live = watch.finish()?.expect_status(1)?;
    assert_eq!(live.matches("\nNext ").count(), 2, "{live}");
    assert!(live.contains("Again, 4 times now: [no-endpoints]"), "{live}");
    let rows: Vec<Vec<&str>> = live.lines().map(|line| line.split_whitespace().skip(1).take(5).collect()).collect();
    assert!(rows.contains(&vec!["5", "no-endpoints", "shop/empty", "filter", "KUBE-SERVICES"]), "{live}");
    assert!(rows.iter().any(|row| row.starts_with(&["2", "no-listener", "10.42.2.10"])), "{live}");
    assert_eq!(lab.lasthop("show a.hop")?.expect_status(1)?, live);
    Ok(())
}

/// Without `--losses`, so that open flows are carried from one file to the next.
fn each_rotated_file_is_whole() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", "iptables-nft -A INPUT -p tcp --dport 8181 -j DROP")?;
    let watch = lab.attached("node-a", "watch", "--json -c 9 -w a.hop --rotate 1k --keep 20 port 8181 or port 8282")?;
    let _stuck = lab.start("client", "curl -s 10.42.2.10:8181")?;
    refusals(&lab, "10.42.2.10:8282", 8)?;
    let live = watch.finish()?.flows()?;

    let names = (1..=20).rev().map(|number| format!("a.{number}.hop")).chain(["a.hop".into()]);
    let names: Vec<String> = names.filter(|name| tracer::file(name).exists()).collect();
    ensure!(names.len() > 1, "it never rotated");
    let mut replayed = Vec::new();
    for name in names {
        let shown = lab.lasthop(&format!("show --json {name}"))?;
        ensure!(!shown.stdout.contains(r#""incomplete":true"#), "{name} is cut short");
        replayed.extend(shown.flows()?);
    }
    ensure!(replayed == live, "the files give {} flows, or other verdicts", replayed.len());
    let refused = lab.lasthop("watch -w /dev/null --rotate 1M")?;
    assert!(refused.stderr.contains("plain file"), "{refused:?}");
    refused.expect_status(2).map(drop)
}

/// Drops the first packet that matches, and no other.
fn drop_once(lab: &Lab, namespace: &str, rule: &str) -> Result<()> {
    let once = "-m statistic --mode nth --every 1000 --packet 0 -j DROP";
    lab.run(namespace, &format!("iptables-nft -A {rule} {once}")).map(drop)
}

fn repaired_losses_are_told_apart_by_rule() -> Result<()> {
    let lab = cluster()?;
    drop_once(&lab, "node-b", "FORWARD -p tcp --sport 40001 --tcp-flags PSH PSH")?;
    drop_once(&lab, "node-b", "FORWARD -p tcp --sport 40002 --tcp-flags PSH PSH")?;
    drop_once(&lab, "web", "INPUT -p tcp --sport 40002 --tcp-flags PSH PSH")?;
    let watch = lab.attached("node-a", "watch", "--losses -c 2 tcp and host 10.42.1.10")?;
    lab.run("client", "curl -s --local-port 40001 10.43.0.80")?;
    lab.run("client", "curl -s --local-port 40002 10.43.0.80")?;
    let live = watch.finish()?.expect_status(0)?;
    let rows: Vec<String> = live.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for rule in ["FORWARD #1 in node-b", "FORWARD #2 in node-b", "INPUT #1 in web"] {
        ensure!(rows.contains(&format!("✓ 1 repaired shop/web filter {rule}")), "no row for {rule}:\n{live}");
    }
    Ok(())
}

fn two_drops_in_a_row_are_not_yet_a_failure() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", "iptables-nft -A INPUT -p tcp --tcp-flags PSH PSH -m limit --limit 1/hour --limit-burst 2 -j DROP")?;
    let flow = loss(&lab, || lab.run("client", "curl -s 10.43.0.80"), &Expect::HEALTHY)?;
    assert_eq!(flow["verdict"]["repaired_losses"], 2);
    Ok(())
}

fn a_datagram_that_is_sent_again_is_repaired() -> Result<()> {
    let lab = cluster()?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    drop_once(&lab, "node-b", "FORWARD -p udp --dport 5353")?;
    let ask_twice = || {
        let socket = send_once(&lab)?;
        std::thread::sleep(Duration::from_millis(400));
        socket.send_to(b"once", "10.43.0.10:53")?;
        Ok(socket)
    };
    let flow = loss(&lab, ask_twice, &[Outcome("delivered"), Says("got over a loss*node-b, by filter FORWARD #1")])?;
    assert_eq!(flow["verdict"]["repaired_losses"], 1);
    Ok(())
}

fn data_is_sent_again_after_its_command_has_exited() -> Result<()> {
    let lab = cluster()?;
    drop_once(&lab, "node-b", "FORWARD -p tcp --dport 8080 --tcp-flags PSH PSH")?;
    let end = lab.lasthop("trace --json --from client -- sh -c 'echo -n hello | socat -u - TCP:10.43.0.80:80'")?;
    judge(&lab, &end.only_flow()?, &[Outcome("delivered"), Says("got over a loss")])
}

/// The datagrams that follow it are others, though they have its size.
fn a_dropped_one_way_datagram_is_a_failure() -> Result<()> {
    let lab = cluster()?;
    let _collector = lab.within("web", || UdpSocket::bind("0.0.0.0:5353"))?;
    drop_once(&lab, "node-b", "FORWARD -p udp --dport 5353")?;
    let watch = lab.attached("node-a", "watch", "--json --losses -c 1 udp and host 10.42.1.10")?;
    let socket = send_once(&lab)?;
    for _ in 0..3 {
        socket.send_to(b"more", "10.43.0.10:53")?;
    }
    let end = watch.finish()?;
    let flow = end.only_flow()?;
    judge(&lab, &flow, &[Outcome("dropped"), Cause("rule-drop"), DecidingRule("node-b*FORWARD 1 ")])?;
    assert_eq!(flow["verdict"]["repaired_losses"], 0);
    end.expect_status(1).map(drop)
}

/// Serves one byte of each connection's request with `answer`, and then closes it by a reset or by a FIN.
fn serve_and_close(lab: &Lab, answer: &'static [u8], by_reset: bool) -> Result<()> {
    lab.stop_servers("web");
    let listener = lab.within("web", || TcpListener::bind("0.0.0.0:8080"))?;
    listener.set_nonblocking(true)?;
    lab.keep_doing("web", move || {
        if let Ok((mut stream, _)) = listener.accept() {
            let served = stream.read_exact(&mut [0]).and_then(|()| stream.write_all(answer));
            served.and_then(|()| Ok(set_socket_linger(&stream, by_reset.then_some(Duration::ZERO))?)).ok();
        }
    })
}

/// The client resets each connection once it has its answer, while the server's FIN or reset is on its way.
fn a_reset_after_a_full_exchange_is_no_loss() -> Result<()> {
    const CONNECTIONS: usize = 100;
    for server_resets in [false, true] {
        // Each lab takes a thread for good.
        let run = move || -> Result<()> {
            let lab = cluster()?;
            serve_and_close(&lab, b"!", server_resets)?;
            let watch =
                lab.attached("node-a", "watch", &format!("--json -c {CONNECTIONS} --buffer 65536 tcp port 80"))?;
            lab.within("client", || {
                (0..CONNECTIONS).try_for_each(|_| {
                    let mut stream = TcpStream::connect("10.43.0.80:80")?;
                    set_socket_linger(&stream, Some(Duration::ZERO))?;
                    stream.write_all(b"?")?;
                    stream.read_exact(&mut [0])
                })
            })?;
            let flows = watch.finish()?.flows()?;
            assert_eq!(flows.len(), CONNECTIONS);
            flows.iter().try_for_each(|flow| judge(&lab, flow, &[Outcome("delivered"), Says("the answer came back")]))
        };
        std::thread::spawn(run).join().expect("the test's thread panicked")?;
    }
    Ok(())
}

fn a_reset_in_place_of_an_answer_gets_no_tick() -> Result<()> {
    let lab = cluster()?;
    serve_and_close(&lab, b"", true)?;
    let text = lab.lasthop("trace http://10.43.0.80 --from client -w a.hop")?.expect_status(0)?;
    ensure!(text.starts_with("! Delivered to 10.42.2.10:8080 in web, but e2e"), "{text}");
    ensure!(text.lines().next().is_some_and(|first| first.contains(" reset the connection")), "{text}");
    lab.lasthop("export a.hop --html a.html")?.success()?;
    let page = std::fs::read_to_string(tracer::file("a.html"))?;
    ensure!(page.contains(r#"<h1 class="verdict unsure"><span class="sign unsure">!</span>"#), "{page}");
    Ok(())
}

/// The probes come further apart than a pause that ends a healthy flow.
fn lost_answers_to_keepalive_probes_are_found() -> Result<()> {
    let lab = cluster()?;
    let stream = lab.within("client", || TcpStream::connect("10.43.0.80:80"))?;
    lab.run("node-b", "iptables-nft -A FORWARD -p tcp --sport 8080 -j DROP")?;
    let watch = lab.attached("node-a", "watch", "--json -c 1 tcp and host 10.42.1.10")?;
    set_tcp_keepidle(&stream, Duration::from_secs(1))?;
    set_tcp_keepintvl(&stream, Duration::from_secs(2))?;
    set_socket_keepalive(&stream, true)?;
    judge(&lab, &watch.finish()?.only_flow()?, &[Outcome("dropped"), DecidingRule("node-b*FORWARD 1 "), Says("ACK")])
}

fn a_watch_that_ends_before_the_retransmission_blames_nothing() -> Result<()> {
    let lab = cluster()?;
    drop_once(&lab, "node-b", "FORWARD -p tcp --syn")?;
    let watch = lab.attached("node-a", "watch", "--json tcp and host 10.42.1.10")?;
    let address = "10.43.0.80:80".parse()?;
    ensure!(lab.within("client", || TcpStream::connect_timeout(&address, Duration::from_millis(50))).is_err());
    watch.interrupt()?;
    judge(&lab, &watch.finish()?.only_flow()?, &[Outcome("unknown"), Says("before a retransmission was due")])
}

fn a_short_timeout_still_blames_the_drop() -> Result<()> {
    let lab = crate::cluster()?;
    lab.run("web", crate::DROP_AT_WEB)?;
    let watch = lab.attached("node-a", "watch", "--json -c 1 --timeout 0.3s port 80")?;
    lab.start("client", "curl -s -m 0.5 10.43.0.80")?.finish()?;
    judge(&lab, &watch.finish()?.only_flow()?, &[Outcome("dropped"), Cause("rule-drop")])
}
