//! Enumerates the walks that a packet may take from a base chain.

use std::sync::Arc;

use super::evaluation::{self, Evaluator, Exit, MatchedElement, Translation};
use super::packet::Packet;
use crate::{Chain, Source, Verdict, apply_verdict, describe, with_element};
use lasthop_model::{Backend, Basis, Rule, RuleMatch};

/// After this many forks, or this many rules evaluated, the unfinished walks end as unknown.
const MAX_FORKS: usize = 4096;
const MAX_EVALUATIONS: usize = 1_000_000;

/// A rule that matched, or a policy.
#[derive(Clone, Debug)]
pub struct Hit {
    pub chain: Arc<Chain>,
    pub index: Option<usize>,
    pub depth: u8,
    pub verdict: Option<Verdict>,
    found: Option<Arc<MatchedElement>>,
}

/// Whether a place in a chain is that of a rule.
pub fn is_at(rule: &Rule, chain: &Chain, index: Option<usize>) -> bool {
    rule.position.map(|position| position as usize) == index.map(|index| index + 1)
        && rule.policy == index.is_none()
        && (rule.family, &rule.table, &rule.chain) == (chain.table.family, &chain.table.name, &chain.name)
        && (rule.backend == Backend::IptablesLegacy) == chain.table.legacy
}

impl Hit {
    fn same(&self, other: &Self) -> bool {
        self.index == other.index && self.chain.name == other.chain.name && self.verdict == other.verdict
    }

    pub fn described(&self, packet: &Packet, source: &mut dyn Source) -> RuleMatch {
        let rule = describe(&self.chain, self.index, source);
        let mut matched = RuleMatch { rule, basis: Basis::Inferred, depth: self.depth, element: None };
        if let Some(verdict) = &self.verdict {
            apply_verdict(&mut matched.rule, verdict);
        }
        if let Some(index) = self.index {
            let (table, program) = (&self.chain.table, self.chain.rule(index, source));
            let found = self.found.as_deref().cloned();
            let found = found.or_else(|| {
                evaluation::matched_element(program, packet, self.verdict.as_ref()?, &mut Evaluator { table, source })
            });
            with_element(&mut matched, table, program, found, source);
        }
        matched
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Accept,
    Drop,
    Nat(Translation),
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Walk {
    pub hits: Vec<Hit>,
    pub end: End,
    pub packet: Packet,
}

/// The hits that all of these walks share.
pub fn shared(walks: &[Walk]) -> Vec<Hit> {
    let Some((first, others)) = walks.split_first() else { return Vec::new() };
    let everywhere = |hit: &&Hit| others.iter().all(|walk| walk.hits.iter().any(|other| other.same(hit)));
    first.hits.iter().filter(everywhere).cloned().collect()
}

/// Lets a caller see each rule that is evaluated, and force it to match or to fail.
pub trait Override {
    /// Whether to take the rule as matching, or None to test it.
    fn force(&mut self, chain: &Arc<Chain>, index: usize, packet: &Packet) -> Option<bool>;
}

impl<F: FnMut(&Arc<Chain>, usize, &Packet) -> Option<bool>> Override for F {
    fn force(&mut self, chain: &Arc<Chain>, index: usize, packet: &Packet) -> Option<bool> {
        self(chain, index, packet)
    }
}

pub fn no_override(_: &Arc<Chain>, _: usize, _: &Packet) -> Option<bool> {
    None
}

#[derive(Clone)]
struct Frame {
    chain: Arc<Chain>,
    next: usize,
    depth: u8,
}

#[derive(Clone)]
struct Cursor {
    frames: Vec<Frame>,
    hits: Vec<Hit>,
    packet: Packet,
    end: Option<End>,
}

impl Cursor {
    /// Records that the rule just evaluated has matched, and follows its verdict.
    fn take(&mut self, exit: Exit, found: Option<MatchedElement>, source: &mut dyn Source) {
        let Some(Frame { chain, next, depth }) = self.frames.last().cloned() else { return };
        let verdict = match &exit {
            Exit::Verdict(verdict) => Some(verdict.clone()),
            Exit::Nat(_) => Some(Verdict::Accept),
            Exit::Unknown => None,
        };
        let table = chain.table.clone();
        self.hits.push(Hit { chain, index: Some(next - 1), depth, verdict, found: found.map(Arc::new) });
        if matches!(exit, Exit::Verdict(Verdict::Return | Verdict::Goto(_))) {
            self.frames.pop();
        }
        self.end = match exit {
            Exit::Verdict(Verdict::Continue | Verdict::Return) => None,
            Exit::Verdict(Verdict::Jump(name) | Verdict::Goto(name)) => {
                let frame = source.chain(&table, &name).zip(depth.checked_add(1));
                let end = frame.is_none().then_some(End::Unknown);
                self.frames.extend(frame.map(|(chain, depth)| Frame { chain, next: 0, depth }));
                end
            }
            Exit::Verdict(Verdict::Accept) => Some(End::Accept),
            Exit::Verdict(Verdict::Drop) => Some(End::Drop),
            Exit::Nat(translation) => Some(End::Nat(translation)),
            Exit::Verdict(Verdict::Queue | Verdict::Stolen) | Exit::Unknown => Some(End::Unknown),
        };
    }

    fn apply_policy(&mut self, base: &Arc<Chain>) {
        let drops = base.base.as_ref().is_some_and(|base| base.drops);
        let (verdict, end) = if drops { (Verdict::Drop, End::Drop) } else { (Verdict::Accept, End::Accept) };
        self.hits.push(Hit { chain: base.clone(), index: None, depth: 0, verdict: Some(verdict), found: None });
        self.end = Some(end);
    }
}

pub fn walks(base: &Arc<Chain>, packet: &Packet, source: &mut dyn Source, overrides: &mut impl Override) -> Vec<Walk> {
    let frames = vec![Frame { chain: base.clone(), next: 0, depth: 0 }];
    let mut open = vec![Cursor { frames, hits: Vec::new(), packet: packet.clone(), end: None }];
    let (mut done, mut evaluations) = (Vec::new(), 0);
    while let Some(mut cursor) = open.pop() {
        while cursor.end.is_none() {
            let Some(frame) = cursor.frames.last_mut() else {
                cursor.apply_policy(base);
                break;
            };
            let (chain, index) = (frame.chain.clone(), frame.next);
            frame.next += 1;
            evaluations += 1;
            if index == chain.len() {
                cursor.frames.pop();
                continue;
            }
            let forced = overrides.force(&chain, index, &cursor.packet);
            let elsewhere = || cursor.packet.address(false).is_some_and(|to| chain.is_for_another(index, to));
            if forced.map_or_else(elsewhere, |matches| !matches) {
                continue;
            }
            let program = chain.rule(index, source);
            let mut evaluation =
                Evaluator { table: &chain.table, source }.run(program, &mut cursor.packet, forced.is_some());
            // A rule that only counts or logs needs no fork: the walk goes on alike whether or not it matched.
            if evaluation.uncertain {
                evaluation.exits.retain(|exit| exit.0 != Exit::Verdict(Verdict::Continue));
            }
            let own = if evaluation.uncertain { None } else { evaluation.exits.pop() };
            if evaluations > MAX_EVALUATIONS || done.len() + open.len() + evaluation.exits.len() > MAX_FORKS {
                break;
            }
            for (exit, found) in evaluation.exits {
                let mut fork = cursor.clone();
                fork.take(exit, found, source);
                open.push(fork);
            }
            if let Some((exit, found)) = own {
                cursor.take(exit, found, source);
            }
        }
        done.push(Walk { hits: cursor.hits, end: cursor.end.unwrap_or(End::Unknown), packet: cursor.packet });
    }
    done
}
