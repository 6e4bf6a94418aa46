//! Finds the rule that would have accepted or translated a packet, if one of its conditions had not failed.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::evaluation::Evaluator;
use super::explain::{Failure, Subject, explain, has_a_similar_port, is_specific};
use super::infer::{Engines, as_seen_by, on_hook};
use super::packet::Packet;
use super::shadow::{matches_rule, table_of, unchanged};
use super::walk::{End, Walk, walks};
use crate::service::ServiceChain;
use crate::{Chain, Source, Step, action, describe};
use lasthop_model::{Action, Basis, Candidate, NearMiss, Rule, RuleMatch};

/// How many of the closest rules are tried. Each costs a walk.
const MAX_TRIED: usize = 32;

struct Miss {
    chain: Arc<Chain>,
    index: usize,
    /// How many of its conditions hold.
    held: usize,
    failure: Failure,
}

/// The rule as a miss, if exactly one of its conditions fails, and that one can be put in words.
fn miss(chain: &Arc<Chain>, index: usize, packet: &Packet, source: &mut dyn Source) -> Option<Miss> {
    let program = chain.rule(index, source);
    if matches!(action(program), Action::Drop | Action::Reject | Action::Continue) {
        return None;
    }
    let mut evaluator = Evaluator { table: &chain.table, source };
    let (mut held, mut names_it, mut failed) = (0, false, None);
    for condition in program.steps.iter().flat_map(Step::conditions) {
        if evaluator.holds(condition, packet)? {
            held += 1;
            names_it |= is_specific(condition, packet);
        } else if failed.replace(condition).is_some() {
            return None;
        }
    }
    let failure = explain(failed?, packet, &mut evaluator)?;
    // A rule for another protocol, port or host could have been meant for this packet only if it has the packet's address
    // or port besides. One that lets in SSH, or translates another address, was not. A jump only narrows the search.
    let leads_on = !matches!(action(program), Action::Accept | Action::Return | Action::Dnat(_) | Action::Redirect);
    let is_meant = match failure.subject {
        Subject::Set | Subject::Source | Subject::Device => true,
        Subject::Port => names_it || has_a_similar_port(failed?, packet),
        Subject::Protocol => names_it,
        Subject::Destination => names_it || leads_on,
    };
    // kube-proxy's rules for pods that call a Service's external address are for no other client.
    let is_for_pods = ServiceChain::of(&chain.table.name, &chain.name) == Some(ServiceChain::External);
    (is_meant && !is_for_pods).then(|| Miss { chain: chain.clone(), index, held, failure })
}

/// Every walk from a base chain, and the rules on them that came closest to matching.
fn misses(base: &Arc<Chain>, packet: &Packet, source: &mut dyn Source) -> (Vec<Walk>, Vec<Miss>) {
    let (mut tried, mut seen) = (Vec::new(), FxHashSet::default());
    let mut note = |chain: &Arc<Chain>, index, packet: &Packet| {
        if seen.insert((Arc::as_ptr(chain), index)) {
            tried.push((chain.clone(), index, packet.clone()));
        }
        None
    };
    let ways = walks(base, packet, source, &mut note);
    let mut misses: Vec<Miss> =
        tried.iter().rev().filter_map(|(chain, index, packet)| miss(chain, *index, packet, source)).collect();
    misses.sort_by_key(|miss| (miss.failure.subject == Subject::Destination, Reverse(miss.held), miss.failure.subject));
    misses.truncate(MAX_TRIED);
    (ways, misses)
}

/// The outer None means that the rules cannot be read.
pub fn near_miss(candidate: &Candidate, rule: &Rule, source: &mut dyn Source) -> Option<Option<NearMiss>> {
    unchanged(rule, source)?;
    let table = table_of(rule);
    let engines = Engines { nft: !table.legacy, legacy: table.legacy };
    for hooked in on_hook(&candidate.visit, engines, source)?.iter().filter(|hooked| hooked.table == table) {
        let packet = as_seen_by(hooked, Packet::new(candidate));
        let base = source.chain(&table, &hooked.chain)?;
        let (ways, misses) = misses(&base, &packet, source);
        if ways.iter().any(|walk| matches_rule(walk, rule)) {
            let passes = |walk: &Walk| walk.end == End::Accept && !matches_rule(walk, rule);
            return Some(misses.into_iter().find_map(|miss| confirm_miss(miss, &base, &packet, passes, source)));
        }
    }
    Some(None)
}

/// The nearest rule that would have translated a packet. The outer None means that the rules cannot be read.
pub fn nat_miss(candidate: &Candidate, source: &mut dyn Source) -> Option<Option<NearMiss>> {
    let translates = |walk: &Walk| matches!(walk.end, End::Nat(_));
    let mut nearest = None;
    for hooked in on_hook(&candidate.visit, Engines::BOTH, source)?.iter().filter(|hooked| hooked.base.nat) {
        let packet = as_seen_by(hooked, Packet::new(candidate));
        let base = source.chain(&hooked.table, &hooked.chain)?;
        let (ways, misses) = misses(&base, &packet, source);
        if ways.iter().any(translates) {
            return Some(None);
        }
        nearest = nearest.or_else(|| {
            let mut hits = ways.iter().flat_map(|walk| &walk.hits);
            let found_its_service = hits.any(|hit| describe(&hit.chain, hit.index, source).service.is_some());
            misses.into_iter().find_map(|miss| {
                // Many Services have the same port, and one at another address was not meant. Once a Service's rule
                // has matched, the address and port are right, and only the source can be amiss.
                let subject = miss.failure.subject;
                let elsewhere = subject == Subject::Destination || (found_its_service && subject != Subject::Source);
                if elsewhere && describe(&miss.chain, Some(miss.index), source).service.is_some() {
                    return None;
                }
                confirm_miss(miss, &base, &packet, translates, source)
            })
        });
    }
    Some(nearest)
}

/// The miss as a [`NearMiss`], if every walk on which it is forced to match passes `ends_well`.
fn confirm_miss(
    miss: Miss,
    base: &Arc<Chain>,
    packet: &Packet,
    ends_well: impl Fn(&Walk) -> bool,
    source: &mut dyn Source,
) -> Option<NearMiss> {
    let is_miss = |chain: &Chain, index| index == Some(miss.index) && chain.name == miss.chain.name;
    let mut force = |chain: &Arc<Chain>, index, _: &Packet| is_miss(chain, Some(index)).then_some(true);
    let mut ways = walks(base, packet, source, &mut force);
    ways.retain(|walk| walk.hits.iter().any(|hit| is_miss(&hit.chain, hit.index)));
    let depth = ways.first()?.hits.iter().find(|hit| is_miss(&hit.chain, hit.index))?.depth;
    ways.iter().all(ends_well).then(|| {
        let rule = describe(&miss.chain, Some(miss.index), source);
        NearMiss { rule: RuleMatch { rule, basis: Basis::Inferred, depth, element: None }, failed: miss.failure.words }
    })
}
