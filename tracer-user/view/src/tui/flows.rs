//! The flows that the screen holds, and which of them are listed.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::words;
use lasthop_analysis::report::{Flow, Outcome};

/// A watch may run for days on a node that is short of memory. A hop takes about 200 bytes.
const MOST_FLOWS: usize = 20_000;
const MOST_HOPS: usize = 500_000;

/// Identifies a flow on the screen. Flows are numbered as they arrive, and keep their number when others are forgotten.
pub type Number = u64;

pub struct Entry {
    pub flow: Arc<Flow>,
    /// What a search looks through, in lower case.
    pub words: String,
    loss: bool,
    hops: usize,
}

#[derive(Default)]
pub struct Flows {
    entries: BTreeMap<Number, Entry>,
    /// The flows that the list shows, in ascending order.
    pub listed: Vec<Number>,
    /// Flows ever added.
    pub count: Number,
    pub failures: u64,
    /// Flows that are counted, but no longer held.
    pub forgotten: u64,
    pub losses_only: bool,
    /// While paused: the first flow that is kept off the list.
    pub paused_at: Option<Number>,
    hops: usize,
}

impl Entry {
    fn new(flow: Arc<Flow>) -> Self {
        let verdict = &flow.verdict;
        let mut words = format!("{} {} {}", words::addresses(&flow), verdict.outcome, verdict.summary);
        let rules = words::verdict_rules(&flow)
            .into_iter()
            .flat_map(|(_, rule)| [&rule.matched.rule.chain, &rule.matched.rule.text]);
        for more in verdict.cause.iter().chain(&flow.backend).chain(rules) {
            words.extend([" ", more]);
        }
        words.make_ascii_lowercase();
        let hops = flow.packets.iter().map(|packet| packet.hops.len()).sum();
        Self { loss: flow.lost_a_packet(), flow, words, hops }
    }
}

impl Flows {
    pub fn get(&self, number: Number) -> Option<&Entry> {
        self.entries.get(&number)
    }

    pub fn add(&mut self, flow: Arc<Flow>) {
        let entry = Entry::new(flow);
        if self.lists(self.count, &entry) {
            self.listed.push(self.count);
        }
        self.hops += entry.hops;
        self.failures += u64::from(entry.flow.verdict.outcome != Outcome::Delivered);
        self.entries.insert(self.count, entry);
        self.count += 1;
    }

    /// Past the limits, forgets a tenth: the oldest healthy flows first, and those on a paused list last.
    pub fn trim(&mut self, selected: Option<Number>) {
        if self.entries.len() <= MOST_FLOWS && self.hops <= MOST_HOPS {
            return;
        }
        let frozen = |number| self.paused_at.is_some_and(|paused_at| number < paused_at);
        let mut order: Vec<_> =
            self.entries.iter().map(|(&number, entry)| (frozen(number), entry.loss, number)).collect();
        order.sort_unstable();
        for (.., number) in order.into_iter().filter(|candidate| Some(candidate.2) != selected) {
            if self.entries.len() <= MOST_FLOWS / 10 * 9 && self.hops <= MOST_HOPS / 10 * 9 {
                break;
            }
            self.hops -= self.entries.remove(&number).map_or(0, |entry| entry.hops);
            self.forgotten += 1;
        }
        self.relist();
    }

    pub fn relist(&mut self) {
        self.listed =
            self.entries.iter().filter(|(number, entry)| self.lists(**number, entry)).map(|entry| *entry.0).collect();
    }

    /// A flow's place in the list, or that of the nearest one.
    pub fn position(&self, number: Option<Number>) -> usize {
        self.listed.partition_point(|&listed| Some(listed) < number).min(self.listed.len().saturating_sub(1))
    }

    fn lists(&self, number: Number, entry: &Entry) -> bool {
        (entry.loss || !self.losses_only) && self.paused_at.is_none_or(|paused_at| number < paused_at)
    }
}
