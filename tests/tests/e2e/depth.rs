//! Looking deeper: any function, stacks, the buffer's fields, programs' verdicts, and `--exact`.

use anyhow::{Result, ensure};
use serde_json::Value;
use tests::lab::Dropper;
use tests::scenario::Expect::*;
use tests::scenario::{hops, judge};

use crate::harness::Test;
use crate::{cluster, group};

pub fn all() -> Vec<Test> {
    let anywhere = group!("depth": a_drop_has_its_stack);
    let native =
        group!("depth": a_hop_has_its_buffer, a_program_has_its_id_and_verdict, a_glob_that_matches_nothing_is_named);
    let guest = group!("depth": any_function_is_a_hop, a_first_packet_is_inferred_unless_exact);
    anywhere.into_iter().chain(native.map(Test::native_only)).chain(guest.map(Test::guest_only)).collect()
}

fn a_drop_has_its_stack() -> Result<()> {
    let lab = cluster()?;
    let live = lab.lasthop("trace --stack --json -w a.hop 10.43.0.83:80 --from client")?;
    let stack = live.only_flow()?["packets"].to_string();
    ensure!(tests::scenario::occurs("\"stack\":*\"nf_hook_slow\",*\"ip_rcv\",", &stack), "{stack}");
    let text = lab.lasthop("show a.hop")?.expect_status(1)?;
    ensure!(text.contains("\nStack ") && text.contains(" nf_hook_slow\n"), "{text}");
    Ok(())
}

fn a_hop_has_its_buffer() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-a", "iptables-nft -t mangle -A PREROUTING -p icmp -j MARK --set-mark 0x2a")?;
    let text = lab.lasthop("trace -v --from client -- ping -c 1 -s 972 10.42.2.10")?.success()?;
    let has = |fields: &[&str]| text.lines().any(|line| fields.iter().all(|field| line.contains(field)));
    ensure!(has(&["len=1000 ", "mark=0x2a "]) && has(&["len=1014 ", "mark=0x0 "]), "{text}");
    Ok(())
}

fn a_program_has_its_id_and_verdict() -> Result<()> {
    let lab = cluster()?;
    lab.run("client", "curl -s 10.43.0.80")?;
    lab.pin_dropper(Dropper::Tc)?;
    lab.run("node-a", "tc qdisc add dev v-client clsact")?;
    lab.run("node-a", "tc filter add dev v-client ingress bpf object-pinned /run/bpf/deny direct-action")?;
    let filters: Vec<Value> = serde_json::from_str(&lab.run("node-a", "tc -j filter show dev v-client ingress")?)?;
    let id = filters.iter().find_map(|filter| filter["options"]["prog"]["id"].as_u64()).unwrap_or_default();
    let text = lab.lasthop("trace -v 10.43.0.80:80 --from client")?.expect_status(1)?;
    ensure!(text.lines().any(|line| tests::scenario::occurs(&format!("deny*id {id}*drop"), line)), "{id}: {text}");
    Ok(())
}

fn a_glob_that_matches_nothing_is_named() -> Result<()> {
    let lab = cluster()?;
    let end = lab.lasthop("trace --probe no_such_* 10.43.0.80:80 --from client")?;
    ensure!(end.status == Some(2) && end.stderr.contains("no_such_*"), "{end:#?}");
    Ok(())
}

fn any_function_is_a_hop() -> Result<()> {
    let lab = cluster()?;
    let _other = lab.start("local", "ping -i 0.1 10.42.2.10")?;
    let flow = lab.lasthop("trace --json --probe ip_f* --probe vxlan_xmit 10.43.0.80:80 --from client")?.only_flow()?;
    judge(&lab, &flow, &[Outcome("delivered"), Hops("\"ip_forward\"*\"vxlan_xmit\"*\"ip_forward\"*v-web")])?;
    ensure!(!hops(&flow).any(|hop| hop.to_string().contains("10.42.1.11")), "another flow's packet is a hop");
    Ok(())
}

fn a_first_packet_is_inferred_unless_exact() -> Result<()> {
    let lab = cluster()?;
    for (flag, rule) in [("", "KUBE-SERVICES 1 inferred"), ("--exact", "KUBE-SERVICES 1 observed")] {
        let watch = lab.attached("node-a", "watch", &format!("--json -c 1 {flag} host 10.43.0.83"))?;
        lab.start("client", "curl -s 10.43.0.83")?.finish()?;
        let end = watch.finish()?;
        judge(&lab, &end.only_flow()?, &[Cause("no-endpoints"), DecidingRule(rule)])?;
        assert_eq!(end.stdout.contains("--exact"), flag.is_empty());
    }
    Ok(())
}
