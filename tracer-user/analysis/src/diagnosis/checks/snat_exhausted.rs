use super::conntrack_race::dropped_unconfirmed;
use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::{Action, Conntrack};

pub const CHECK: Check = Check {
    id: "snat-exhausted",
    meaning: "No source port is free for the translation.",
    recognised: "A SNAT or MASQUERADE rule matched, and each of several tries was dropped, by no rule, as its entry was to be inserted.",
    fix: "Give the rule more ports or addresses, or reuse connections to that target.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (_, sightings) = case.trail.fatal_visit().filter(|_| dropped_unconfirmed(case))?;
    let translates = |action: &Action| matches!(action, Action::Snat | Action::Masquerade);
    let rule = sightings
        .iter()
        .copied()
        .rfind(|sighting| sighting.rule().is_some_and(|found| translates(&found.rule.action)))?;
    let last = case.trail.last();
    // One failed insertion can be a race with another flow. If the retransmissions fail too, no port is free.
    last.state.conntrack.filter(|entry| entry.has(Conntrack::SRC_NAT_DONE) && case.finding.losses > 1)?;
    let (found, ip) = (rule.rule()?, &last.headers.ip);
    let summary = format!("{}: {} has no source port left for {}", case.headline(), found.rule.place(), ip.to());
    let mut diagnosis = case.blame(rule, summary);
    diagnosis
        .evidence
        .push(format!("it chose {}, and conntrack refused the entry, as it does one that is taken", ip.from()));
    diagnosis.evidence.push(format!("the rule and its port range: {}", found.rule.text));
    diagnosis.next.push(case.command(&["conntrack", "-L", "-d", &ip.destination.to_string()]));
    Some(diagnosis)
}
