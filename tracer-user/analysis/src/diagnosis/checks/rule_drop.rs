use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::Action;

pub const CHECK: Check = Check {
    id: "rule-drop",
    meaning: "A firewall rule drops or rejects the request, the reply, or the tunnel packet around either.",
    recognised: "Netfilter dropped the packet, and the last rule that it matched in that hook has that verdict.",
    fix: "Allow the traffic ahead of that rule, or remove it. Find out who wrote it, or it will come back.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (sighting, found) = case.dropping_rule().filter(|(_, found)| !found.rule.policy)?;
    let verb = if found.rule.action == Action::Reject { "rejects" } else { "drops" };
    let summary = format!("{}: {} {verb} {}", case.headline(), found.rule.place(), case.packet());
    Some(case.blame_firewall(sighting, summary))
}
