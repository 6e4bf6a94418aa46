//! A request's answer in each command: `--fail`, `watch`, `diff`, `--repeat`, and what a recording keeps of it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tests::lab::Fault;
use tests::scenario::Expect::*;
use tests::scenario::Step::FaultyWeb;
use tests::scenario::judge;
use tests::tracer;

use crate::harness::Test;
use crate::{cluster, group};

const TRACE: &str = "trace http://10.43.0.80/ --from client --timeout 1s";

pub fn all() -> Vec<Test> {
    let traces = group!(
        "answers": fail_turns_only_a_failed_request_into_4, diff_tells_each_failure_from_health, headers_are_sent_and_not_kept,
        no_payload_keeps_no_answer, redact_replaces_the_question, repeat_sums_up_losses_and_times, a_signal_is_the_command_s_result,
        one_bad_replica_of_a_resolver_gets_no_tick, a_lost_second_question_is_got_by, a_body_that_still_arrives_has_not_stalled,
        certificates_are_judged, a_server_s_own_connections_are_not_blamed,
    );
    let watches = group!("answers": watch_waits_for_a_late_answer, watch_reports_a_kept_connection_s_first_failure, watch_tells_one_story, watch_judges_tls_by_its_turns);
    traces.into_iter().chain(watches.map(Test::alone)).map(Test::native_only).collect()
}

/// All that a recording holds, as text.
fn records(name: &str) -> Result<String> {
    let reader = lasthop::recording::Reader::new(std::fs::File::open(tracer::file(name))?)?;
    let header = format!("{:?}", reader.header());
    Ok(reader.fold(header, |all, record| all + &format!("{record:?}")))
}

fn fail_turns_only_a_failed_request_into_4() -> Result<()> {
    let lab = cluster()?;
    lab.lasthop(&format!("{TRACE} --fail"))?.success()?;
    lab.lasthop("trace 10.43.0.83:80 --from client --fail")?.expect_status(1)?;
    FaultyWeb(Fault::Says503).take(&lab)?;
    lab.lasthop(&format!("{TRACE} -w a.hop"))?.success()?;
    lab.lasthop(&format!("{TRACE} --fail"))?.expect_status(4)?;
    lab.lasthop("show --fail a.hop")?.expect_status(4)?;
    let page = lab.lasthop("export --html - a.hop")?.success()?;
    assert!(page.contains(">!</span> Delivered") && page.contains("answered 503"), "{page}");
    Ok(())
}

fn diff_tells_each_failure_from_health() -> Result<()> {
    let lab = cluster()?;
    lab.lasthop(&format!("{TRACE} -w good.hop"))?.success()?;
    let faults = [
        (Fault::NeverAnswers, "silent"),
        (Fault::Resets, "reset"),
        (Fault::Says503, "HTTP 503"),
        (Fault::Stalls, "stalled"),
    ];
    for (fault, word) in faults {
        FaultyWeb(fault).take(&lab)?;
        lab.lasthop(&format!("{TRACE} -w bad.hop"))?.success()?;
        let difference = lab.lasthop("diff good.hop bad.hop")?.expect_status(1)?;
        assert!(difference.contains(&format!("delivered, and then delivered ({word})")), "{difference}");
        lab.lasthop(&format!("{TRACE} --against bad.hop"))?.success()?;
    }
    Ok(())
}

fn headers_are_sent_and_not_kept() -> Result<()> {
    let lab = cluster()?;
    let listener = lab.within("web", || TcpListener::bind("0.0.0.0:8181"))?;
    let server = thread::spawn(move || -> Result<String> {
        let (mut stream, mut request) = (listener.accept()?.0, [0; 4096]);
        let length = stream.read(&mut request)?;
        stream.write_all(b"HTTP/1.1 200 hushed\r\nSet-Cookie: hushed\r\nContent-Length: 6\r\n\r\nhushed")?;
        Ok(String::from_utf8_lossy(&request[..length]).into())
    });
    let flags = "--resolve api.example:8181:10.42.2.10 -H 'Authorization: hushed' -H 'User-Agent:' --verbose -w a.hop";
    let end = lab.lasthop(&format!("trace http://api.example:8181/hushed?hushed --from client {flags}"))?;
    let request = server.join().expect("the server does not panic")?;
    assert!(request.starts_with("GET /hushed?hushed HTTP/1.1\r\nHost: api.example:8181\r\n"), "{request}");
    assert!(request.contains("\r\nAuthorization: hushed\r\n") && !request.contains("User-Agent"), "{request}");
    assert!([&end.stdout, &end.stderr, &records("a.hop")?].iter().all(|text| !text.contains("hushed")), "{end:#?}");
    assert!(end.success()?.contains("HTTP 200"));
    Ok(())
}

fn no_payload_keeps_no_answer() -> Result<()> {
    let lab = cluster()?;
    FaultyWeb(Fault::Says503).take(&lab)?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    for client in ["http://web.shop/", "-- curl -fsS web.shop"] {
        let report = lab.lasthop(&format!("trace --no-payload --from client -w a.hop {client}"))?.success()?;
        assert!(report.starts_with("! Delivered to 10.42.2.10:8080"), "{report}");
        let kept = records("a.hop")?;
        assert!(["Http", "Dns", "status: 503"].iter().all(|word| !kept.contains(word)), "{kept}");
    }
    Ok(())
}

fn redact_replaces_the_question() -> Result<()> {
    let lab = cluster()?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    let report = lab.lasthop("trace --from client -w a.hop http://payroll.acme/")?.success()?;
    assert!(report.contains("A payroll.acme: NXDOMAIN"), "{report}");
    let checked = lab.lasthop("check a.hop --expect outcome=delivered")?.expect_status(1)?;
    assert!(checked.contains("did not resolve"), "{checked}");
    lab.lasthop("redact a.hop public.hop")?.success()?;
    assert!(["payroll", "acme"].iter().all(|word| records("public.hop").is_ok_and(|kept| !kept.contains(word))));
    assert!(lab.lasthop("show public.hop")?.success()?.contains("answered NXDOMAIN for "));
    Ok(())
}

fn repeat_sums_up_losses_and_times() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-b", "iptables-nft -A FORWARD -p tcp --syn -m statistic --mode nth --every 99 --packet 0 -j DROP")?;
    let report = lab.lasthop("trace http://10.43.0.80/ --from client --repeat 3")?.success()?;
    assert!(report.contains("10.42.2.10:8080: 3 delivered; 1 lost packet repaired; median "), "{report}");
    Ok(())
}

fn a_signal_is_the_command_s_result() -> Result<()> {
    let lab = cluster()?;
    let report =
        lab.lasthop("trace --json --fail --from client -- sh -c 'curl -s 10.43.0.80; kill -9 $$'")?.expect_status(4)?;
    assert_eq!(serde_json::from_str::<Value>(&report)?["command"], json!({"status": null, "signal": 9}));
    Ok(())
}

fn one_bad_replica_of_a_resolver_gets_no_tick() -> Result<()> {
    let lab = cluster()?;
    lab.serve_udp("web", "0.0.0.0:53")?;
    let stale = lab.within("local", || UdpSocket::bind("0.0.0.0:53"))?;
    thread::spawn(move || {
        let mut message = [0; 512];
        while let Ok((length, client)) = stale.recv_from(&mut message) {
            (message[2], message[3]) = (0x81, 0x83);
            stale.send_to(&message[..length], client).ok();
        }
    });
    let every_second = "-m statistic --mode nth --every 2 --packet 1";
    lab.run("client", &format!("iptables-nft -t nat -A OUTPUT -p udp {every_second} -j DNAT --to 10.42.1.11"))?;
    let report = lab.lasthop("trace dns://10.42.2.10/web.shop --from client --repeat 4 --fail")?.expect_status(4)?;
    assert!(report.starts_with("! Delivered to 10.42.1.11:53"), "{report}");
    // lasthop's own question for `udp://` only has to be answered.
    lab.lasthop("trace udp://10.42.1.11:53 --from client --fail")?.success().map(drop)
}

fn a_lost_second_question_is_got_by() -> Result<()> {
    let lab = cluster()?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    lab.run("web", "iptables-nft -A INPUT -p udp -m string --algo bm --hex-string 'shop|00001c|' -j DROP")?;
    let report = lab.lasthop("trace http://web.shop --from client")?.expect_status(1)?;
    assert!(report.starts_with("! Dropped in web") && report.contains("the name resolved all the same"), "{report}");
    Ok(())
}

fn a_body_that_still_arrives_has_not_stalled() -> Result<()> {
    let lab = cluster()?;
    let listener = lab.within("web", || TcpListener::bind("0.0.0.0:8181"))?;
    thread::spawn(move || -> Result<()> {
        let mut stream = listener.accept()?.0;
        _ = stream.read(&mut [0; 999])?;
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n")?;
        loop {
            stream.write_all(b"more")?;
            thread::sleep(Duration::from_millis(20));
        }
    });
    let report = lab.lasthop("trace http://10.42.2.10:8181 --from client --timeout 2s --fail")?.success()?;
    assert!(report.contains("which was still arriving"), "{report}");
    Ok(())
}

/// curl is the oracle.
fn certificates_are_judged() -> Result<()> {
    let lab = cluster()?;
    lab.make_certificate()?;
    lab.daemon("web", "openssl s_server -accept 8443 -www -key key -cert cert", 8443)?;
    for (name, says) in [("web.shop", "HTTP 200"), ("db.shop", "answered 200, but its certificate is for another name")]
    {
        let request = format!("https://{name}:8443 --resolve {name}:8443:10.42.2.10");
        let accepted = lab.run("client", &format!("curl -sS --cacert cert {request}")).is_ok();
        let mut trace = lab.lasthop_command(&format!("trace {request} --from client --fail"))?;
        trace.env("SSL_CERT_FILE", "cert");
        let report = lab.spawn("node-a", trace, "")?.finish()?.expect_status(if accepted { 0 } else { 4 })?;
        assert!(report.contains(says), "{report}");
    }
    Ok(())
}

fn watch_judges_tls_by_its_turns() -> Result<()> {
    let lab = cluster()?;
    lab.make_certificate()?;
    lab.daemon("web", "openssl s_server -accept 8443 -www -key key -cert cert", 8443)?;
    lab.daemon("web", "socat -u OPENSSL-LISTEN:8444,cert=cert,key=key,verify=0,fork /dev/null", 8444)?;
    for (port, status) in [(8443, 0), (8444, 4)] {
        let watch = lab.attached("node-a", "watch", &format!("--fail -c 1 port {port}"))?;
        lab.start("client", &format!("curl -sk -m 2 --tls-max 1.2 https://10.42.2.10:{port}"))?.finish()?;
        assert!(watch.finish()?.expect_status(status)?.contains("which TLS encrypts"));
    }
    Ok(())
}

fn watch_waits_for_a_late_answer() -> Result<()> {
    let lab = cluster()?;
    FaultyWeb(Fault::Takes(2)).take(&lab)?;
    lab.run("node-b", "iptables-nft -A FORWARD -p tcp --sport 8080 --tcp-flags PSH PSH -j DROP")?;
    let watch = lab.attached("node-a", "watch", "--json -c 1 port 80")?;
    let _stuck = lab.start("client", "curl -s 10.43.0.80")?;
    judge(&lab, &watch.finish()?.only_flow()?, &[Outcome("dropped"), Cause("rule-drop"), Says("the reply (data)")])
}

fn watch_reports_a_kept_connection_s_first_failure() -> Result<()> {
    let lab = cluster()?;
    let listener = lab.within("web", || TcpListener::bind("0.0.0.0:8181"))?;
    let mut watch = lab.attached("node-a", "watch", "--fail port 8181")?;
    let mut client = lab.within("client", || TcpStream::connect("10.42.2.10:8181"))?;
    let mut server = listener.accept()?.0;
    let mut exchange = |status: u16| -> Result<()> {
        client.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
        _ = server.read(&mut [0; 99])?;
        server.write_all(format!("HTTP/1.1 {status} So\r\nContent-Length: 0\r\n\r\n").as_bytes())?;
        Ok(_ = client.read(&mut [0; 99])?)
    };
    for (status, verdict) in [(200, "✓ Delivered"), (503, "answered 503")] {
        exchange(status)?;
        watch.until("a verdict", |watch| Ok(watch.stdout()?.contains(verdict)))?;
    }
    exchange(503)?;
    thread::sleep(Duration::from_millis(100));
    watch.interrupt()?;
    let printed = watch.finish()?.expect_status(4)?;
    assert!(printed.contains("2 flows: 2 delivered"), "{printed}");
    Ok(())
}

/// Whether or not the filter matches the onward flow too, it is one document, and counts once.
fn watch_tells_one_story() -> Result<()> {
    let lab = cluster()?;
    lab.daemon("local", "socat TCP-LISTEN:8181,fork,reuseaddr TCP:10.42.2.10:8282", 8181)?;
    // Only the flows that the filter selects are counted.
    for (count, filter) in [(2, "port 8181"), (4, "port 8181 or port 8282")] {
        let mut watch = lab.attached("node-a", "watch", &format!("--json -c {count} -w a.hop {filter}"))?;
        for lines in [2, 4] {
            lab.start("client", "curl -s 10.42.1.11:8181")?.finish()?;
            watch.until("two more lines", |watch| Ok(watch.stdout()?.lines().count() >= lines))?;
        }
        let live = watch.finish()?.expect_status(1)?;
        let lines: Vec<Value> = live.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        for (line, opener) in [(1, "socat 0"), (3, "socat 2")] {
            judge(&lab, &lines[line]["flows"][0], &[Outcome("rejected"), Cause("no-listener"), OpenedBy(opener)])?;
        }
        assert_eq!(lab.lasthop("show --json a.hop")?.expect_status(1)?, live);
    }
    Ok(())
}

/// This process is the server, and it also keeps connecting to a closed port, as a client of some other service would.
fn a_server_s_own_connections_are_not_blamed() -> Result<()> {
    let lab = cluster()?;
    FaultyWeb(Fault::NeverAnswers).take(&lab)?;
    lab.keep_doing("web", || drop(TcpStream::connect("10.42.1.11:9")))?;
    let flow = lab.lasthop("trace --json --from client -- sh -c 'sleep 0.3; curl -s -m 1 10.43.0.80'")?.only_flow()?;
    judge(&lab, &flow, &[Outcome("delivered"), Answer("false silent")])
}
