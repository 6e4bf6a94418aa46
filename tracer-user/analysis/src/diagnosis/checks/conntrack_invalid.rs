use crate::diagnosis::{Case, Check, Diagnosis};
use crate::journey::Trail;
use lasthop_model::{Conntrack, Hook, NetnsId, Sighting, Stage};

pub const CHECK: Check = Check {
    id: "conntrack-invalid",
    meaning: "Conntrack judges a packet INVALID, so it gets no NAT, or a rule drops it.",
    recognised: "A TCP packet has no entry after a hook where the flow's other packets have one, and was then dropped or refused there or further on.",
    fix: "Set net.netfilter.nf_conntrack_tcp_be_liberal to 1, and look for a path that bypasses this node in one direction.",
    run,
};

/// The packet's visits to the hooks that come after conntrack has seen it.
fn past_conntrack<'a>(trail: &Trail<'a>) -> impl Iterator<Item = &'a Sighting> + Clone {
    trail.sightings.iter().copied().filter(|sighting| {
        let hook = matches!(&sighting.stage, Stage::Hook(visit) if visit.is_ip() && matches!(visit.hook, Hook::Forward | Hook::Input));
        hook && !sighting.headers.tunnelled()
    })
}

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    case.trail.tcp().and(case.trail.discard())?;
    let entry_in = |namespace: NetnsId| -> Option<Conntrack> {
        let visits = case.journey.trails.iter().flat_map(past_conntrack);
        visits.filter(|visit| visit.namespace == namespace).find_map(|visit| visit.state.conntrack)
    };
    let untracked = past_conntrack(case.trail).filter(|visit| visit.state.conntrack.is_none());
    let (visit, entry) = untracked.filter_map(|visit| Some((visit, entry_in(visit.namespace)?))).next()?;
    let node = case.facts.name(visit.namespace);
    let judged = format!("conntrack in {node} judged {} INVALID", case.packet());
    let mut diagnosis = match case.dropping_rule() {
        Some((sighting, found)) if sighting.namespace == visit.namespace => {
            // If no valid packet of the flow got through this namespace either, the rule may drop them all. That is
            // `rule-drop`.
            case.journey.trails.iter().find(|other| {
                other.got_through() && past_conntrack(other).any(|one| one.namespace == visit.namespace)
            })?;
            case.blame(sighting, format!("{}: {judged}, and {} drops it", case.headline(), found.rule.place()))
        }
        _ if case.trail.met_a_closed_port() && entry.has(Conntrack::DST_NAT | Conntrack::SRC_NAT) => Diagnosis {
            summary: format!("{}: {judged}, so it skipped NAT and met no socket", case.headline()),
            ..Diagnosis::default()
        },
        _ => return None,
    };
    diagnosis.evidence.push("it has no conntrack entry there, while the flow's other packets have one".into());
    diagnosis.next.push(case.command_in(visit.namespace, &["conntrack", "-S"]));
    Some(diagnosis)
}
