//! `lasthop trace` with several targets, and as a pipeline's test.

use std::fs;

use anyhow::{Result, ensure};
use tests::tracer;

use crate::harness::Test;
use crate::{cluster, group};

pub fn all() -> Vec<Test> {
    let native = group!("targets":
        each_has_its_own_verdict, a_file_tests_policies, a_bad_line_stops_all, a_full_sized_echo_finds_the_mtu,
        a_target_alone_is_traced,
    );
    native.map(Test::native_only).into()
}

fn each_has_its_own_verdict() -> Result<()> {
    let lab = cluster()?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    lab.ip("client", "route add unreachable 203.0.113.0/24")?;
    let targets = "http://web.shop/ wbe.shop:80 svc/shop/none svc/shop/empty 203.0.113.1:80 icmp://10.42.2.10";
    let text = lab.lasthop(&format!("trace {targets} --from client -w a.hop"))?.expect_status(1)?;
    ensure!(text.starts_with("✗ 4 of 6 tries failed, in 4 ways") && text.contains("✓ 2 tries worked"), "{text}");
    for words in ["cannot resolve wbe.shop", "cannot find Service shop/none", "[no-endpoints]", "[no-route]"] {
        ensure!(text.contains(words), "{words} is not in\n{text}");
    }
    assert_eq!(lab.lasthop("show a.hop")?.expect_status(1)?, text);
    let flows = lab.lasthop("show --summary a.hop")?.flows()?;
    let first: Vec<_> = flows.iter().filter(|flow| flow["try"]["number"] == 0).collect();
    ensure!(matches!(first[..], [_lookup, page] if page["verdict"]["answer"]["detail"] == "200"), "{first:#?}");

    // With the name server cut off, the look-up's loss is the answer, and the address is still tried.
    lab.run("node-b", "iptables-nft -I FORWARD -p udp -j DROP")?;
    let text = lab.lasthop("trace web.shop:80 10.43.0.80:80 --from client --timeout 0.5s")?.expect_status(1)?;
    ensure!(text.starts_with("✗ 1 of 2") && text.contains("filter FORWARD #1 drops the datagram"), "{text}");
    Ok(())
}

fn a_file_tests_policies() -> Result<()> {
    let lab = cluster()?;
    let rule = "FORWARD -s 10.42.1.10 -p tcp --dport 8080 -j REJECT --reject-with tcp-reset";
    lab.run("node-b", &format!("iptables-nft -I {rule}"))?;
    let targets = "\u{feff}# Only `local` may call the shop.\r\n\r\n\
        http://10.43.0.80/  From=local   Answer=2xx time<5s losses=0 via=flannel.1\r\n\
        svc/shop/web        from=client  outcome!=delivered rule=filter/FORWARD place=node-b  # denied\r\n\
        svc/shop/empty      from=client  owner=shop/empty\r\n\
        svc/shop/local\r\n";
    fs::write(tracer::file("policies"), targets)?;
    let text = lab.lasthop("trace -f policies --junit a.xml")?.success()?;
    ensure!(text.starts_with("✓ 4 targets: 4 passed") && !text.contains('✗'), "{text}");
    ensure!(fs::read_to_string(tracer::file("a.xml"))?.contains(r#"tests="4" failures="0""#));

    // The policy is gone, and a target that cannot be found is not thereby denied.
    lab.run("node-b", &format!("iptables-nft -D {rule}"))?;
    fs::write(
        tracer::file("policies"),
        format!("{targets}svc/shop/db from=client outcome!=delivered\nweb:80 from=<x>&\n"),
    )?;
    let text = lab.lasthop("trace -f policies --junit a.xml")?.expect_status(1)?;
    ensure!(text.starts_with("✗ 6 targets: 3 passed, 3 failed"), "{text}");
    ensure!(
        text.contains("expected outcome!=delivered, saw delivered") && text.contains("saw a target that was not tried"),
        "{text}"
    );
    let xml = fs::read_to_string(tracer::file("a.xml"))?;
    ensure!(
        xml.contains(r#"tests="6" failures="3""#)
            && xml.contains("name=\"&lt;x&gt;&amp; → web:80\"")
            && !xml.contains("<x>"),
        "{xml}"
    );
    Ok(())
}

fn a_bad_line_stops_all() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-a", "iptables-nft -A OUTPUT -p tcp")?;
    fs::write(tracer::file("targets"), "10.43.0.80:80\n\n10.43.0.81:80 outcome=deliverd\n")?;
    let end = lab.lasthop("trace --file targets")?;
    ensure!(end.status == Some(2) && end.stderr.contains("targets line 3: unknown outcome `deliverd`"), "{end:#?}");
    ensure!(
        lab.run("node-a", "iptables-nft -vxnL OUTPUT")?
            .lines()
            .last()
            .is_some_and(|rule| rule.trim().starts_with("0 "))
    );
    Ok(())
}

fn a_full_sized_echo_finds_the_mtu() -> Result<()> {
    let lab = cluster()?;
    let pings = "trace icmp://10.42.2.10 icmp://10.42.2.10?size=full --from client --json";
    let causes = |flows: Vec<serde_json::Value>| {
        flows.iter().map(|flow| flow["verdict"]["cause"].to_string()).collect::<Vec<_>>()
    };
    assert_eq!(causes(lab.lasthop(pings)?.flows()?), ["null", "null"]);
    lab.ip("fabric", "link set to-node-b mtu 1400")?;
    ensure!(lab.run("client", "ping -c 1 -W 1 -s 1422 -M do 10.42.2.10").is_err(), "the fault is not real");
    assert_eq!(causes(lab.lasthop(pings)?.flows()?), ["null", "\"mtu\""]);
    Ok(())
}

fn a_target_alone_is_traced() -> Result<()> {
    let lab = cluster()?;
    ensure!(lab.lasthop("svc/web -n shop --summary")?.only_flow()?["service"] == "shop/web");
    let flow = lab.lasthop("10.43.0.80:80 --from pod/client -o json --junit a.xml")?.only_flow()?;
    ensure!(flow["verdict"]["outcome"] == "delivered" && flow["original"]["source"].to_string().contains("10.42.1.10"));
    ensure!(fs::read_to_string(tracer::file("a.xml"))?.contains(r#"tests="1" failures="0""#));
    Ok(())
}
