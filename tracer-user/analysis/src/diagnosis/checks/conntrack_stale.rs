use super::stale_dnat::gone;
use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::{Conntrack, Direction, Protocol};

pub const CHECK: Check = Check {
    id: "conntrack-stale",
    meaning: "An old conntrack entry keeps sending a client to a backend that is gone, whatever the rules now say.",
    recognised: "The flow's first packet met an entry that already existed and translated it, no NAT rule ran, and nobody holds the address it was sent to.",
    fix: "Delete the entry with conntrack -D, or have the client use another source port.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let first = case.journey.going(Direction::Request).next()?;
    let rewrite = first.rewrites().next_back().filter(|rewrite| rewrite.rule.is_none())?;
    let (before, after) = (first.sightings[rewrite.index], first.sightings[rewrite.index + 1]);
    after.state.conntrack.filter(|entry| entry.has(Conntrack::CONFIRMED) && entry.has(Conntrack::DST_NAT))?;
    // Only for a traced socket is this surely the flow's first packet. A watch can begin at a retransmission, whose
    // entry the first try has just made by a stale rule; that is `stale-dnat`.
    case.journey.socket.filter(|_| case.trail.final_ip().to() == rewrite.to)?;
    let mut evidence = gone(case, rewrite.to.address)?;
    let (ip, node) = (before.headers.own(), case.facts.name(before.namespace));
    evidence.insert(
        0,
        format!(
            "the entry for {} {} → {} was there before this flow, so no NAT rule ran",
            ip.protocol,
            ip.from(),
            rewrite.from
        ),
    );
    let protocol = if ip.protocol == Protocol::TCP { "tcp" } else { "udp" };
    let list =
        ["conntrack", "-L", "-p", protocol, "-s", &ip.source.to_string(), "-d", &rewrite.from.address.to_string()];
    Some(Diagnosis {
        summary: format!(
            "{}: an old conntrack entry in {node} sends it to {}, which no longer exists",
            case.headline(),
            rewrite.to
        ),
        evidence,
        next: vec![case.command_in(before.namespace, &list)],
        ..Diagnosis::default()
    })
}
