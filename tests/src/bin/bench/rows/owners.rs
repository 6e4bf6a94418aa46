//! What naming an owner adds to a failing trace. It is measured for NetworkPolicies, whose owners read the most rules.

use std::time::Duration;

use anyhow::Result;
use tests::lab::{Disguise, Lab, Topology};
use tests::scenario::Expect::{self, Cause, NoOwner, Owner, Says};
use tests::scenario::judge;

use crate::cost::Cost;
use crate::policies::{self, Ruleset, Size};
use crate::row::{Row, Table, time};

const RUNS: usize = 9;
const WEB: &str = "10.42.2.10:8080";
/// No owner knows a chain by this name.
const ANONYMOUS: &str = "anonymous";

struct Node {
    words: &'static str,
    size: Size,
    iptables: &'static str,
    /// In words, and in milliseconds.
    target: (&'static str, u128),
}

const SMALL: Node = Node {
    words: "8 policies, iptables-nft",
    size: Size { pods: 1, policies: 8 },
    iptables: "iptables-nft",
    target: ("50 ms", 50),
};
const LARGE: Node = Node {
    words: "2,000 policies and 250 pods, iptables-nft",
    size: Size { pods: 250, policies: 2000 },
    iptables: "iptables-nft",
    target: ("200 ms", 200),
};
const LEGACY: Node =
    Node { words: "2,000 policies and 250 pods, iptables-legacy", iptables: "iptables-legacy", ..LARGE };

struct Enforcer {
    name: &'static str,
    ruleset: fn(Size) -> Ruleset,
    owner: Expect,
}

const ENFORCERS: [Enforcer; 2] = [
    Enforcer {
        name: "kube-router",
        ruleset: policies::kube_router,
        owner: Owner("kube-router * NetworkPolicy shop/policy-"),
    },
    Enforcer { name: "Calico", ruleset: policies::calico, owner: Owner("calico * NetworkPolicy shop/policy-") },
];

pub fn run(table: &mut Table) -> Result<()> {
    let lab = Lab::laid_out(Topology::Routed, Disguise::default())?;
    // A REJECT that is rate-limited would make the client wait for a second.
    lab.sysctl("node-b", "ipv4/icmp_ratelimit", "0")?;
    ENFORCERS.iter().try_for_each(|enforcer| measure(table, &lab, &SMALL, enforcer))?;
    add_idle_pods(&lab, LARGE.size)?;
    // Legacy iptables is last, since its table stays for good.
    for node in [LARGE, LEGACY] {
        ENFORCERS.iter().try_for_each(|enforcer| measure(table, &lab, &node, enforcer))?;
    }
    Ok(())
}

fn add_idle_pods(lab: &Lab, size: Size) -> Result<()> {
    for pod in size.each_pod().filter(|pod| pod.name != "web") {
        lab.pod(&pod.name, "node-b", &pod.address)?;
    }
    Ok(())
}

fn measure(table: &mut Table, lab: &Lab, node: &Node, enforcer: &Enforcer) -> Result<()> {
    let (ruleset, iptables) = ((enforcer.ruleset)(node.size), node.iptables);
    lab.feed("node-b", "ipset -exist restore", &ruleset.sets)?;
    lab.feed("node-b", &format!("{iptables}-restore"), &ruleset.table())?;
    let rename = |from: &str, to: &str| lab.run("node-b", &format!("{iptables} -E {from} {to}"));
    // A trace that gave up on the policies would be fast.
    let nearest = Says("the 7 other policies that apply*nearest allow rule*10.42.1.10 is not in set");
    let trace = |first: bool, expected: &[Expect]| {
        if first {
            judge(lab, &lab.lasthop(&format!("trace --json --from client {WEB}"))?.only_flow()?, expected)?;
        }
        anyhow::Ok(Cost::of_trace(lab, WEB, 1, 1)?.time)
    };
    // The two kinds take turns, so that a change in the machine's load falls on both.
    let (mut owned, mut unowned) = (Vec::new(), Vec::new());
    for run in 0..RUNS {
        owned.push(trace(run == 0, &[Cause("rule-drop"), enforcer.owner, nearest])?);
        rename(&ruleset.deciding_chain, ANONYMOUS)?;
        unowned.push(trace(run == 0, &[Cause("rule-drop"), NoOwner])?);
        rename(ANONYMOUS, &ruleset.deciding_chain)?;
    }
    lab.feed("node-b", &format!("{iptables}-restore"), &Ruleset::default().table())?;

    let (owned, unowned) = (median(owned), median(unowned));
    let (added, (target, most)) = (owned.saturating_sub(unowned), node.target);
    table.add(Row {
        measure: format!("What naming {}'s policies adds among {}", enforcer.name, node.words),
        lasthop: time(added),
        beside: format!("with no owner {}, named {}", time(unowned), time(owned)),
        target: Some((target, added.as_millis() < most)),
    });
    Ok(())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}
