//! Packets through a chain of 3,000 rules that all match, so that each rule is an event.

use anyhow::Result;
use tests::lab::{Lab, Proxy};
use tests::scenario::{Expect, hops, judge};

use crate::cost::Cost;
use crate::row::{Row, Table};

const RULES: usize = 3000;
const WEB: &str = "10.43.0.80:80";

pub fn run(table: &mut Table) -> Result<()> {
    let lab = Lab::new()?;
    lab.proxy(Proxy::Iptables)?;
    let rules: String = (1..=RULES).map(|mark| format!("-A FORWARD -p tcp --syn -m mark ! --mark {mark}\n")).collect();
    lab.feed("node-b", "iptables-nft-restore", &format!("*filter\n{rules}COMMIT\n"))?;

    let end = lab.lasthop(&format!("trace --json --from client {WEB}"))?;
    let (flow, lost) = (end.only_flow()?, end.lost_events()?);
    judge(&lab, &flow, &Expect::HEALTHY)?;
    let shown = hops(&flow).filter(|hop| hop["namespace"] == "node-b" && hop["rule"]["position"].is_u64()).count();
    table.add(Row {
        measure: "`trace` of a SYN that matches 3,000 rules in one chain".into(),
        lasthop: format!("{shown} shown, {lost} events lost; {}", Cost::of_trace(&lab, WEB, 5, 0)?),
        target: Some(("all, 0", shown == RULES && lost == 0)),
        ..Row::default()
    });
    Ok(())
}
