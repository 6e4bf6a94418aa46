//! `lasthop sweep`

use std::fs;
use std::net::UdpSocket;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tests::lab::{Lab, Proxy};
use tests::tracer;

use crate::harness::Test;
use crate::{cluster, group};

pub fn all() -> Vec<Test> {
    let native = group!("sweep":
        every_mode_of_kube_proxy, a_dead_tunnel_is_one_fault, a_gone_pod_is_one_fault, a_silent_udp_port_is_not_broken,
        two_pods_that_do_not_listen_are_not_one_place, a_pods_name_server_is_asked, dry_run_sends_nothing, the_rate_is_limited, ctrl_c_prints_what_is_known, bad_input,
    );
    let guest = group!("sweep": ipvs).map(Test::guest_only);
    group!("sweep": three_faults).into_iter().chain(native.map(Test::native_only)).chain(guest).collect()
}

const EMPTY_SERVICE: &str = "iptables-nft -F KUBE-SERVICES";

/// The lab, with a server for each backend.
fn served() -> Result<Lab> {
    let lab = Lab::new()?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    lab.serve("node-b", "0.0.0.0:6443")?;
    Ok(lab)
}

/// Every Service works. The one without endpoints is gone.
fn healthy() -> Result<Lab> {
    let lab = served()?;
    lab.proxy(Proxy::Iptables)?;
    lab.run("node-a", EMPTY_SERVICE)?;
    Ok(lab)
}

/// Each flow that was not delivered, as `SERVICE DESTINATION CAUSE`, sorted.
fn failures(flows: &[Value]) -> Vec<String> {
    let failed = flows.iter().filter(|flow| flow["verdict"]["outcome"] != "delivered");
    let line =
        |flow: &Value| format!("{} {} {}", flow["service"], flow["original"]["destination"], flow["verdict"]["cause"]);
    let mut lines: Vec<String> = failed.map(|flow| line(flow).replace('"', "")).collect();
    lines.sort();
    lines
}

/// The verdicts below the first line.
fn faults(text: &str) -> Vec<&str> {
    text.lines().skip(1).filter(|line| line.starts_with(['✗', '!']) || line.starts_with("? Unknown")).collect()
}

fn three_faults() -> Result<()> {
    let lab = served()?;
    lab.proxy(Proxy::Iptables)?;
    let rule = "FORWARD -p udp --dport 5353 -m comment --comment no-dns -j DROP";
    lab.run("node-b", &format!("iptables-nft -I {rule}"))?;
    lab.stop_servers("local");
    for (address, works) in [("10.43.0.80", true), ("10.43.0.81", false), ("10.43.0.83", false)] {
        ensure!(lab.run("client", &format!("curl -s -m 5 {address}")).is_ok() == works, "{address} is not as staged");
    }

    let end = lab.lasthop("sweep --from client -w a.hop")?;
    ensure!(end.stderr.contains("14 tries from client: 7 ports of 7 Services, 7 backends"), "{}", end.stderr);
    let text = end.expect_status(1)?;
    let mut causes: Vec<&str> =
        faults(&text).into_iter().filter_map(|line| line.rsplit_once('[')).map(|one| one.1).collect();
    causes.sort_unstable();
    ensure!(causes == ["no-endpoints]", "no-listener]", "rule-drop]"] && faults(&text).len() == 3, "{text}");
    ensure!(text.contains("no-dns") && !text.contains("shop/web") && !text.contains("shop/edge"), "{text}");
    let rows: usize = text.lines().map(|line| line.chars().count().div_ceil(80).max(1)).sum();
    ensure!(rows < 24, "{rows} rows:\n{text}");
    assert_eq!(lab.lasthop("show a.hop")?.expect_status(1)?, text);

    for (denial, status) in [("rule!=filter/FORWARD", 1), ("outcome!=delivered", 1), ("cause!=mtu", 0)] {
        lab.lasthop(&format!("check a.hop --expect {denial}"))?.expect_status(status)?;
    }

    lab.lasthop("redact a.hop public.hop")?.success()?;
    let public = lab.lasthop("show public.hop")?.expect_status(1)?;
    ensure!(faults(&public).len() == 3 && !public.contains("shop") && !public.contains("10.43.0."), "{public}");

    lab.run("node-b", &format!("iptables-nft -D {rule}"))?;
    lab.run("node-a", EMPTY_SERVICE)?;
    lab.serve("local", "0.0.0.0:8080")?;
    let repaired = lab.lasthop("sweep --from client")?.success()?;
    ensure!(repaired.starts_with("✓ Every try worked: 6 Service ports, 7 backends"), "{repaired}");
    Ok(())
}

fn in_mode(mode: Proxy) -> Result<Vec<Value>> {
    let lab = served()?;
    lab.proxy(mode)?;
    let flows = lab.lasthop("sweep --from client --json")?.flows()?;
    ensure!(flows.len() == 14, "{mode:?}: {} flows", flows.len());
    Ok(flows)
}

fn every_mode_of_kube_proxy() -> Result<()> {
    for mode in [Proxy::Iptables, Proxy::Legacy, Proxy::Nftables] {
        let flows = std::thread::spawn(move || in_mode(mode)).join().ok().context("the lab crashed")??;
        assert_eq!(failures(&flows), ["shop/empty 10.43.0.83:80 no-endpoints"], "{mode:?}");
        let of_pair = flows.iter().filter(|flow| flow["service"] == "shop/pair");
        let mut tried: Vec<&str> = of_pair.filter_map(|flow| flow["try"]["target"].as_str()).collect();
        tried.sort_unstable();
        assert_eq!(tried, ["10.42.1.11:8080", "10.42.2.10:8080", "10.43.0.82:80"], "{mode:?}");
    }
    Ok(())
}

fn ipvs() -> Result<()> {
    assert_eq!(failures(&in_mode(Proxy::Ipvs)?), ["null 10.43.0.83:80 ipvs-no-backend"]);
    Ok(())
}

fn a_dead_tunnel_is_one_fault() -> Result<()> {
    let lab = served()?;
    lab.proxy_with_backends(60)?;
    lab.run("node-a", EMPTY_SERVICE)?;
    lab.run("node-b", "iptables-nft -A INPUT -p udp --dport 8472 -j DROP")?;
    let text = lab.lasthop("sweep --from client")?.expect_status(1)?;
    ensure!(
        matches!(faults(&text)[..], [fault] if fault.contains("filter INPUT #1")) && text.lines().count() < 12,
        "{text}"
    );
    ensure!(text.contains(" Services: shop/dns") && text.contains("--dport 8472"), "{text}");
    Ok(())
}

/// Through the Service that is a stale rule, and straight to the pod a neighbour that does not answer.
fn a_gone_pod_is_one_fault() -> Result<()> {
    let lab = healthy()?;
    lab.stop_servers("local");
    lab.run("fabric", "ip netns delete local")?;
    let text = lab.lasthop("sweep --from client")?.expect_status(1)?;
    ensure!(matches!(faults(&text)[..], [fault] if fault.contains("10.42.1.11")), "{text}");
    Ok(())
}

fn two_pods_that_do_not_listen_are_not_one_place() -> Result<()> {
    let lab = healthy()?;
    lab.stop_servers("local");
    let has_the_note =
        || anyhow::Ok(lab.lasthop("sweep --from client")?.expect_status(1)?.contains("the like elsewhere"));
    ensure!(!has_the_note()?);
    lab.stop_servers("web");
    ensure!(has_the_note()?);
    Ok(())
}

fn a_silent_udp_port_is_not_broken() -> Result<()> {
    let lab = healthy()?;
    let rule = |name: &str, address: &str, backend: &str| {
        let tests =
            format!("-d {address} -p udp -m comment --comment 'shop/{name}:udp cluster IP' -m udp --dport 8125");
        let chain = format!("KUBE-SVC-{:A<16}", name.to_uppercase());
        for rule in [
            format!("-N {chain}"),
            format!("-A {chain} -p udp -j DNAT --to {backend}"),
            format!("-I KUBE-SERVICES {tests} -j {chain}"),
        ] {
            lab.run("node-a", &format!("iptables-nft -t nat {rule}"))?;
        }
        anyhow::Ok(())
    };
    lab.keep(lab.within("web", || UdpSocket::bind("0.0.0.0:8125"))?);
    lab.uplink()?;
    rule("stats", "10.43.0.90", "10.42.2.10:8125")?;
    rule("far", "10.43.0.91", "203.0.113.7:8125")?;
    let text = lab.lasthop("sweep --from client --timeout 1.5s --junit a.xml")?.success()?;
    ensure!(text.starts_with("✓ No try failed") && text.contains("4 UDP ports stayed silent"), "{text}");
    ensure!(fs::read_to_string(tracer::file("a.xml"))?.contains(r#"failures="0" errors="0" skipped="4""#));

    // A port that is closed is seen to be.
    rule("closed", "10.43.0.92", "10.42.2.10:8126")?;
    let text = lab.lasthop("sweep --from client --timeout 1.5s")?.expect_status(1)?;
    ensure!(matches!(faults(&text)[..], [fault] if fault.contains("nothing listens on udp 10.42.2.10:8126")), "{text}");
    Ok(())
}

fn a_pods_name_server_is_asked() -> Result<()> {
    let lab = healthy()?;
    let pod = lab.start("client", "sleep 600")?;
    fs::write("/etc/resolv.conf", "nameserver 169.254.20.10\nsearch shop.svc.cluster.local svc.cluster.local\n")?;
    lab.ip("node-a", "address add 169.254.20.10/32 dev lo")?;
    let flows = lab.lasthop(&format!("sweep --from {} --json", pod.id()))?.flows()?;
    assert_eq!(failures(&flows), ["null 169.254.20.10:53 no-listener"]);

    // The lab's server does not know the name that every cluster has.
    lab.serve_udp("node-a", "169.254.20.10:53")?;
    let text = lab.lasthop(&format!("sweep --from {} -n shop --fail", pod.id()))?.expect_status(4)?;
    ensure!(
        text.starts_with("! 1 of 12") && text.contains("NXDOMAIN for kubernetes.default.svc.cluster.local"),
        "{text}"
    );
    lab.lasthop(&format!("sweep --from {} -n shop", pod.id()))?.expect_status(1).map(drop)
}

fn sent_by_the_client(lab: &Lab) -> Result<u64> {
    let listed = lab.run("client", "iptables-nft -vxnL OUTPUT 1")?;
    Ok(listed.split_whitespace().next().context("no counter")?.parse()?)
}

fn dry_run_sends_nothing() -> Result<()> {
    let lab = cluster()?;
    lab.run("client", "iptables-nft -A OUTPUT -d 10.0.0.0/8")?;
    let text = lab.lasthop("sweep --from client -n shop --dry-run")?.success()?;
    ensure!(
        text.starts_with("Would make 12 tries") && text.contains("  shop/pair backend 10.42.1.11:8080\n"),
        "{text}"
    );
    let listed: Value = serde_json::from_str(&lab.lasthop("sweep --dry-run -o json")?.success()?)?;
    ensure!(listed["tries"].as_array().map(Vec::len) == Some(14) && sent_by_the_client(&lab)? == 0);
    Ok(())
}

fn the_rate_is_limited() -> Result<()> {
    let lab = healthy()?;
    let flows = lab.lasthop("sweep --from client --rate 10 --json")?.flows()?;
    let began: Vec<u64> = flows.iter().filter_map(|flow| flow["began"].as_u64()).collect();
    // The first may have begun late, so only half of the second that they need is asked for.
    ensure!(began.len() == 13 && began[10] - began[0] > 500_000_000, "{began:?}");
    let packets = flows.iter().flat_map(|flow| flow["packets"].as_array()).flatten();
    ensure!(
        packets.clone().count() > 13 && packets.into_iter().all(|packet| packet["label"] != "data"),
        "more than a handshake"
    );
    Ok(())
}

fn ctrl_c_prints_what_is_known() -> Result<()> {
    let lab = healthy()?;
    lab.run("client", "iptables-nft -A OUTPUT -d 10.0.0.0/8 -p tcp --syn")?;
    let mut sweep = lab.attached("node-a", "sweep", "--from client --rate 2 --junit a.xml -w a.hop")?;
    sweep.until("two handshakes", |_| Ok(sent_by_the_client(&lab)? >= 2))?;
    sweep.interrupt()?;
    let text = sweep.finish()?.expect_status(3)?;
    ensure!(text.starts_with("? ") && !text.starts_with("? 0 of") && text.contains("worked; stopped with"), "{text}");
    ensure!(fs::read_to_string(tracer::file("a.xml"))?.contains("stopped before it had tried this"));
    ensure!(lab.lasthop("check a.hop --expect outcome=delivered")?.expect_status(1)?.contains("was stopped"));
    Ok(())
}

fn bad_input() -> Result<()> {
    let lab = Lab::new()?;
    let refuses = |arguments: &str, words: &str| {
        let end = lab.lasthop(&format!("sweep {arguments}"))?;
        ensure!(end.status == Some(2) && end.stderr.contains(words), "{arguments}: {end:#?}");
        anyhow::Ok(())
    };
    refuses("", "kube-proxy has written no rules")?;
    lab.proxy(Proxy::Iptables)?;
    refuses("-n shpo", "did you mean \"shop\"")?;
    refuses("--from clinet", "did you mean \"client\"")?;
    refuses("--junit no/a.xml", "its folder does not exist")?;
    refuses("--rate 0", "--rate")
}
