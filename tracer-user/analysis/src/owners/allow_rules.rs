//! The user's own allow rule that came nearest, for a firewall that keeps such rules in chains of their own.

use lasthop_model::{AllowancesIn, Wanted};

use super::Matched;
use crate::journey::Trail;

/// A sentence about the rule of these chains that would have let the packet pass but for one condition. A rule for
/// another port does not count, since every firewall has many.
pub(super) fn nearest(matched: &Matched<'_>, chains: Vec<String>) -> Option<String> {
    let packet = Trail::candidate(matched.trail.fatal_visit()?)?;
    let all = matched.facts.ask(AllowancesIn { packet, rule: (**matched.sighting.rule()?).clone(), chains })?;
    all.iter().find_map(|allowance| {
        let ([only], rule) = (&allowance.unmet[..], &allowance.rule.rule) else { return None };
        (!matches!(only.wanted, Wanted::Ports(_))).then_some(())?;
        Some(format!("nearest allow rule (inferred): {} ({}), but {}", rule.place(), rule.text, only.failed.as_ref()?))
    })
}
