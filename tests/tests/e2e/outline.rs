//! A busy `watch`, which records only the two ends of most segments' ways.

use anyhow::{Result, ensure};
use serde_json::Value;
use tests::lab::Lab;
use tests::scenario::Expect::*;
use tests::scenario::{Expect, hops, judge};

use crate::harness::Test;
use crate::overload::fetch;
use crate::{cluster, group};

const REQUEST: &str = "FORWARD -p tcp --dport 8080 --tcp-flags PSH PSH";

pub fn all() -> Vec<Test> {
    let native = group!(
        "outline": only_connections_beyond_the_rate, a_retransmission_names_the_rule, a_single_drop_names_no_rule,
        an_outline_equals_the_whole,
    );
    native.map(Test::native_only).map(Test::alone).into()
}

fn is_outlined(flow: &Value) -> bool {
    hops(flow).any(|hop| hop["state"]["outlined"] == true)
}

/// The one flow of a request that is watched in outline.
fn outlined(lab: &Lab) -> Result<Value> {
    let watch = lab.attached("node-a", "watch", "--json --detail-rate 0 -c 1 tcp port 80")?;
    let _client = lab.start("client", "curl -s 10.43.0.80")?;
    watch.finish()?.only_flow()
}

fn only_connections_beyond_the_rate() -> Result<()> {
    let lab = cluster()?;
    let watch = lab.attached("node-a", "watch", "--json --detail-rate 1 -c 30 tcp port 80")?;
    fetch(&lab, 30)?;
    let mut flows = watch.finish()?.flows()?;
    flows.sort_by_key(|flow| flow["began"].as_u64());
    ensure!(!flows[..4].iter().any(is_outlined), "one of the first burst is outlined");
    ensure!(flows.iter().any(is_outlined), "none is outlined");
    let healthy = [Outcome("delivered"), Answer("true http 200"), Via("KUBE-SERVICES"), Via("v-web")];
    flows.iter().try_for_each(|flow| judge(&lab, flow, &healthy))
}

fn a_retransmission_names_the_rule() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-b", &format!("iptables-nft -A {REQUEST} -j DROP"))?;
    judge(&lab, &outlined(&lab)?, &[Outcome("dropped"), Cause("rule-drop"), DecidingRule("node-b*FORWARD 1 observed")])
}

/// The reset ends the connection, so nothing is sent again.
fn a_single_drop_names_no_rule() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-b", &format!("iptables-nft -A {REQUEST} -j REJECT --reject-with tcp-reset"))?;
    let flow = outlined(&lab)?;
    // A machine that stalls before the request ends the outline.
    let expected: &[Expect] = match flow["verdict"]["deciding_rule"].is_null() {
        true => &[Outcome("rejected"), NoCause, EndsIn("node-b"), Says("only the two ends*--detail-rate")],
        false => &[Outcome("rejected"), DecidingRule("node-b*FORWARD 1 observed")],
    };
    judge(&lab, &flow, expected)
}

fn an_outline_equals_the_whole() -> Result<()> {
    let lab = cluster()?;
    for (file, rate) in [("whole.hop", 1), ("outline.hop", 0)] {
        let watch = lab.attached("node-a", "watch", &format!("-w {file} --detail-rate {rate} -c 1 tcp port 80"))?;
        lab.run("client", "curl -s 10.43.0.80")?;
        watch.finish()?.success()?;
    }
    let printed = lab.lasthop("diff whole.hop outline.hop")?.success()?;
    ensure!(printed.contains("outlined some connections"), "{printed}");
    Ok(())
}
