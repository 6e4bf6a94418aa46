//! Reconstructs a packet's walk through a legacy table from the changes in the table's rule counters.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::evaluation::Evaluator;
use super::packet::Packet;
use crate::{Chain, LegacyTable, Source, Verdict, action, apply_verdict, describe};
use lasthop_model::{Action, Basis, Candidate, Hook, RuleMatch};

/// The search gives up after this many steps.
const MAX_STEPS: usize = 100_000;

/// A match, and the packet's mark after it if that is known.
pub type Marked = (RuleMatch, Option<u32>);

#[derive(Clone)]
struct Frame {
    chain: Arc<Chain>,
    /// The next entry, and the chain's policy or closing RETURN.
    next: usize,
    last: usize,
    depth: u8,
}

#[derive(Clone)]
struct Attempt {
    /// The counts that no step has used yet, in the order of their entries.
    left: Vec<(usize, u8)>,
    frames: Vec<Frame>,
    /// The matches so far: the chain, the rule's index or None for the policy, and the depth.
    matches: Vec<(Arc<Chain>, Option<usize>, u8)>,
}

struct Search<'a> {
    table: &'a LegacyTable,
    source: &'a mut dyn Source,
    base: Frame,
    /// How often each chain was entered.
    visits: FxHashMap<String, usize>,
    open: Vec<Attempt>,
}

impl Search<'_> {
    fn frame(&mut self, name: &str, depth: u8) -> Option<Frame> {
        let (chain, entries) = (self.source.chain(&self.table.table, name)?, self.table.entries_of(name)?);
        Some(Frame { chain, next: entries.start, last: entries.end - 1, depth })
    }

    /// Uses the next count. Gives whether that ended the walk, or None if no count fits.
    fn step(&mut self, attempt: &mut Attempt) -> Option<bool> {
        if attempt.frames.is_empty() {
            attempt.frames.push(Frame { next: self.base.last, ..self.base.clone() });
        }
        let frame = attempt.frames.last_mut()?;
        let place = attempt.left.partition_point(|count| count.0 < frame.next);
        let entry = attempt.left.get(place).map(|count| count.0).filter(|&entry| entry <= frame.last)?;
        frame.next = entry + 1;
        let Frame { chain, last, depth, .. } = frame.clone();
        if entry != last && self.visits.get(&chain.name).is_some_and(|&visits| visits > 1) {
            // The count may be from another visit to this chain.
            self.open.push(attempt.clone());
        }
        attempt.left[place].1 -= 1;
        attempt.left.retain(|count| count.1 != 0);
        if entry == last {
            attempt.frames.pop();
            attempt.matches.extend(chain.base.is_some().then(|| (chain.clone(), None, 0)));
            return Some(chain.base.is_some());
        }
        let index = chain.index_of(entry as u64)?;
        attempt.matches.push((chain.clone(), Some(index), depth));
        let action = action(chain.rule(index, self.source));
        if matches!(action, Action::Return | Action::Goto(_)) {
            attempt.frames.pop();
        }
        Some(match action {
            Action::Jump(name) | Action::Goto(name) => {
                attempt.frames.push(self.frame(&name, depth.saturating_add(1))?);
                false
            }
            Action::Return | Action::Continue | Action::Mark => false,
            Action::Other => attempt.left.is_empty(),
            _ => true,
        })
    }

    /// The walk that uses every count, if there is exactly one.
    fn only_walk(&mut self) -> Option<Attempt> {
        let (mut found, mut steps) = (None, 0..MAX_STEPS);
        while let Some(mut attempt) = self.open.pop() {
            let ended = loop {
                steps.next()?;
                match self.step(&mut attempt) {
                    Some(false) => {}
                    end => break end.is_some(),
                }
            };
            if ended && attempt.left.is_empty() && found.replace(attempt).is_some() {
                return None;
            }
        }
        found
    }
}

/// `counts` says how often each entry matched while one packet was in the table. The result is None unless exactly one
/// walk from the hook explains them. That fails if another packet's matches were counted too.
pub fn counted_walk(
    table: &LegacyTable,
    hook: Hook,
    counts: &[u8],
    packet: &Candidate,
    source: &mut dyn Source,
) -> Option<Vec<Marked>> {
    let left: Vec<(usize, u8)> = counts.iter().copied().enumerate().filter(|count| count.1 != 0).collect();
    let mut visits = FxHashMap::default();
    for (target, count) in left.iter().filter_map(|&(entry, count)| Some((table.jump_of(entry)?, count))) {
        *visits.entry(target.to_owned()).or_default() += usize::from(count);
    }
    let name = hook.to_string();
    let (chain, entries) = (source.chain(&table.table, &name)?, table.entries_of(&name)?);
    let base = Frame { chain, next: entries.start, last: entries.end - 1, depth: 0 };
    let open = vec![Attempt { left, frames: vec![base.clone()], matches: Vec::new() }];
    let walk = Search { table, source, base, visits, open }.only_walk()?;

    let mut packet = Packet::new(packet);
    let described = walk.matches.into_iter().map(|(chain, index, depth)| {
        if let Some(program) = index.map(|index| chain.rule(index, source)) {
            Evaluator { table: &table.table, source }.run(program, &mut packet, true);
        }
        (RuleMatch { rule: describe(&chain, index, source), basis: Basis::Observed, depth, element: None }, packet.mark)
    });
    Some(described.collect())
}

/// Notes that the table's verdict on this walk was to drop, which a target may give when it fails.
pub fn mark_dropped(walk: &mut [Marked]) {
    if let Some((last, _)) = walk.last_mut() {
        apply_verdict(&mut last.rule, &Verdict::Drop);
    }
}
