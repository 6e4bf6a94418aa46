//! Finds the DNAT rule that an earlier rule keeps from matching.

use std::sync::Arc;

use super::infer::{Engines, as_seen_by, on_hook};
use super::packet::Packet;
use super::walk::{End, Hit, Walk, is_at, no_override, shared, walks};
use crate::{Chain, Source, Table, describe};
use lasthop_model::{Backend, Candidate, Rule, RuleMatch};

pub(super) fn table_of(rule: &Rule) -> Table {
    Table { family: rule.family, name: rule.table.clone(), legacy: rule.backend == Backend::IptablesLegacy }
}

/// None unless the rule is still where it was: a position in a ruleset that has changed means another rule.
pub(super) fn unchanged(rule: &Rule, source: &mut dyn Source) -> Option<()> {
    let chain = source.chain(&table_of(rule), &rule.chain)?;
    if rule.policy {
        return Some(());
    }
    let index = (rule.position? as usize).checked_sub(1).filter(|&index| index < chain.len())?;
    (describe(&chain, Some(index), source).text == rule.text).then_some(())
}

pub(super) fn matches_rule(walk: &Walk, rule: &Rule) -> bool {
    walk.hits.iter().any(|hit| is_at(rule, &hit.chain, hit.index))
}

/// The jumps that lead to the last hit, and that hit.
fn jump_path(hits: &[Hit]) -> Vec<&Hit> {
    let mut jump_path: Vec<&Hit> = Vec::new();
    for hit in hits.iter().rev() {
        if jump_path.last().is_none_or(|inner| hit.depth < inner.depth) {
            jump_path.push(hit);
        }
    }
    jump_path.reverse();
    jump_path
}

/// The jumps to the DNAT rule that the packet would have met had `rule` not matched, and that rule.
///
/// A rule that was chosen at random among a Service's backends does not shadow the others.
pub fn shadowed_by(candidate: &Candidate, rule: &Rule, source: &mut dyn Source) -> Option<Vec<RuleMatch>> {
    unchanged(rule, source)?;
    let mut chains = on_hook(&candidate.visit, Engines::BOTH, source)?;
    chains.retain(|hooked| hooked.base.nat);
    chains.sort_by_key(|hooked| (hooked.base.priority, hooked.table != table_of(rule)));
    let translates = |walk: &Walk| matches!(walk.end, End::Nat(_));
    let mut passed = false;
    for hooked in chains {
        let packet = as_seen_by(&hooked, Packet::new(candidate));
        let base = source.chain(&hooked.table, &hooked.chain)?;
        if !passed {
            let actual = walks(&base, &packet, source, &mut no_override);
            passed = actual.iter().any(|walk| matches_rule(walk, rule));
            if !passed {
                continue;
            }
            if actual.iter().any(|walk| translates(walk) && !matches_rule(walk, rule)) {
                break;
            }
        }
        let mut without = |chain: &Arc<Chain>, index, _: &Packet| is_at(rule, chain, Some(index)).then_some(false);
        let ways = walks(&base, &packet, source, &mut without);
        if ways.iter().all(|walk| walk.end == End::Accept) {
            continue;
        }
        let hits = shared(&ways);
        let last = |hits: &[Hit]| hits.last().map(|hit| (hit.chain.name.clone(), hit.index));
        if !ways.iter().all(|walk| translates(walk) && last(&walk.hits) == last(&hits)) {
            break;
        }
        return Some(jump_path(&hits).iter().map(|hit| hit.described(&packet, source)).collect());
    }
    Some(Vec::new())
}
