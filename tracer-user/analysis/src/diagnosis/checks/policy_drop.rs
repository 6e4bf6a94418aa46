use crate::diagnosis::{Case, Check, Diagnosis};

pub const CHECK: Check = Check {
    id: "policy-drop",
    meaning: "No rule accepts the packet, so the chain's default applies, and that is to drop.",
    recognised: "The packet reached the end of a base chain whose policy is DROP, and netfilter dropped it there.",
    fix: "Add a rule that accepts the traffic, or set the policy to ACCEPT. Docker sets FORWARD's to DROP.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (sighting, found) = case.dropping_rule().filter(|(_, found)| found.rule.policy)?;
    let (table, chain) = (&found.rule.table, &found.rule.chain);
    let summary =
        format!("{}, {table} {chain}: no rule accepted {}, and the policy is DROP", case.headline(), case.packet());
    Some(case.blame_firewall(sighting, summary))
}
