//! Finds what the chains of a pod's policies would have let pass.
//!
//! A policy's rule often only sets a mark, and which bit means "allow" is a setting. So a rule counts as allowing if
//! the packet escapes the drop once that rule is forced to match.

use std::sync::Arc;

use super::evaluation::Evaluator;
use super::explain::{Field, explain};
use super::infer::{Engines, as_seen_by, on_hook};
use super::packet::Packet;
use super::shadow::{matches_rule, table_of, unchanged};
use super::walk::{End, Walk, no_override, walks};
use crate::{Chain, Condition, Operator, Source, Step, action, big_endian, describe};
use lasthop_model::{Action, Allowance, Basis, Candidate, Protocol, Rule, RuleMatch, Unmet, Wanted};

/// How many rules are tried, each of which costs a walk, and how many of those that allow are kept.
const MAX_TRIED: usize = 256;
const MAX_KEPT: usize = 32;

/// The rules of `chains` that would have kept the packet from the drop `rule`, those with the fewest unmet conditions
/// first. None if that cannot be told.
pub fn allowances(
    candidate: &Candidate,
    rule: &Rule,
    chains: &[String],
    source: &mut dyn Source,
) -> Option<Vec<Allowance>> {
    let (base, packet) = way_to(candidate, rule, source)?;
    let mut rules = Vec::new();
    for name in chains {
        let chain = source.chain(&base.table, name)?;
        for index in 0..chain.len() {
            let program = chain.rule(index, source);
            if matches!(action(program), Action::Mark | Action::Accept) {
                let mut evaluator = Evaluator { table: &base.table, source };
                let conditions = program.steps.iter().flat_map(Step::conditions);
                let unmet: Vec<Unmet> = conditions.filter_map(|one| unmet(one, &packet, &mut evaluator)).collect();
                rules.push((chain.clone(), index, unmet));
            }
        }
    }
    rules.sort_by_key(|(.., unmet)| unmet.len());
    let all_tried = rules.len() <= MAX_TRIED;
    let allowing = rules.into_iter().take(MAX_TRIED).filter_map(|(chain, index, unmet)| {
        let mut force = |at: &Arc<Chain>, one, _: &Packet| (one == index && at.name == chain.name).then_some(true);
        let denies =
            |walk: &Walk| walk.end == End::Drop && walk.hits.last().is_some_and(|hit| hit.chain.name == chain.name);
        let escapes =
            walks(&base, &packet, source, &mut force).iter().all(|walk| !matches_rule(walk, rule) && !denies(walk));
        escapes.then(|| Allowance { rule: inferred(&chain, index, source), unmet })
    });
    Some(allowing.take(MAX_KEPT).collect::<Vec<Allowance>>()).filter(|found| all_tried || !found.is_empty())
}

/// The first rule of the chain that a rule jumps to. The outer None means that the chain cannot be read.
pub fn first_rule_after(jump: &Rule, source: &mut dyn Source) -> Option<Option<RuleMatch>> {
    let (Action::Jump(name) | Action::Goto(name)) = &jump.action else { return Some(None) };
    let chain = source.chain(&table_of(jump), name)?;
    Some((!chain.is_empty()).then(|| inferred(&chain, 0, source)))
}

fn inferred(chain: &Chain, index: usize, source: &mut dyn Source) -> RuleMatch {
    RuleMatch { rule: describe(chain, Some(index), source), basis: Basis::Inferred, depth: 0, element: None }
}

/// The base chain from which the packet may come to `rule`, and the packet as that chain sees it.
fn way_to(candidate: &Candidate, rule: &Rule, source: &mut dyn Source) -> Option<(Arc<Chain>, Packet)> {
    unchanged(rule, source)?;
    let table = table_of(rule);
    let hooked = on_hook(&candidate.visit, Engines { nft: !table.legacy, legacy: table.legacy }, source)?;
    hooked.iter().filter(|hooked| hooked.table == table).find_map(|hooked| {
        let (base, packet) = (source.chain(&table, &hooked.chain)?, as_seen_by(hooked, Packet::new(candidate)));
        let ways = walks(&base, &packet, source, &mut no_override);
        ways.iter().any(|walk| matches_rule(walk, rule)).then_some((base, packet))
    })
}

/// None if the packet is known to meet the condition.
fn unmet(condition: &Condition, packet: &Packet, evaluator: &mut Evaluator<'_>) -> Option<Unmet> {
    match evaluator.holds(condition, packet) {
        Some(true) => None,
        Some(false) => Some(Unmet {
            wanted: wanted(condition, packet, evaluator).unwrap_or(Wanted::Other),
            failed: explain(condition, packet, evaluator).map(|failure| failure.words),
        }),
        None => Some(Unmet { wanted: Wanted::Other, failed: None }),
    }
}

fn wanted(condition: &Condition, packet: &Packet, evaluator: &mut Evaluator<'_>) -> Option<Wanted> {
    let side = |source: bool| if source { Wanted::Source } else { Wanted::Destination };
    let ports = |first: &[u8], last: &[u8]| (big_endian(first) as u16, big_endian(last) as u16);
    let value = match condition {
        Condition::Compare { value, .. } | Condition::Within { value, .. } | Condition::Member { value, .. } => value,
        Condition::IpSet { name, sources, .. } => {
            return (evaluator.source.ipset_dimensions(name)? == [false]).then_some(side(*sources.first()?));
        }
        Condition::Any { .. } | Condition::Unknown => return None,
    };
    Some(match (Field::of(value, packet)?, condition) {
        (Field::Address { source }, _) => side(source),
        (Field::Protocol, Condition::Compare { operator: Operator::Equal, data, .. }) => {
            Wanted::Protocol(Protocol(*data.first()?))
        }
        (Field::Port { source: false }, Condition::Compare { operator: Operator::Equal, data, .. }) => {
            Wanted::Ports(vec![ports(data, data)])
        }
        (Field::Port { source: false }, Condition::Within { ranges, negated: false, .. }) => {
            Wanted::Ports(ranges.iter().map(|(first, last)| ports(first, last)).collect())
        }
        (Field::Port { source: false }, Condition::Member { set, negated: false, .. }) => {
            let elements = evaluator.source.elements(evaluator.table, set)?;
            let ranges = elements.iter().map(|element| {
                let first = element.key.as_deref()?;
                Some(ports(first, element.last.as_deref().unwrap_or(first)))
            });
            Wanted::Ports(ranges.collect::<Option<_>>()?)
        }
        _ => return None,
    })
}
