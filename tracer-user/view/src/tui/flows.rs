//! The flows that the screen holds, and which of them are listed.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use lasthop_analysis::report::{Flow, Original, Outcome, Rank};

use crate::style::Badge;
use crate::words;

/// A watch may run for days on a node that is short of memory. A hop takes about 200 bytes.
const MOST_FLOWS: usize = 20_000;
const MOST_HOPS: usize = 500_000;

/// Identifies a flow on the screen. Flows are numbered as they arrive, and keep their number when others are forgotten.
pub type Number = u64;

/// A flow's row in the list, and the means to get the whole flow.
pub struct ListedFlow {
    pub(super) began: u64,
    pub(super) original: Original,
    pub(super) service: Option<String>,
    pub(super) outcome: Outcome,
    pub(super) badge: Badge,
    /// The cause, or else the outcome and how the request failed.
    pub(super) result: String,
    /// The namespace that the verdict is about.
    pub(super) namespace: String,
    pub(super) repaired_losses: u64,
    /// What a search looks through, in lower case.
    pub(super) words: Box<str>,
    pub(super) rank: Rank,
    loss: bool,
    /// How many hops of it are in memory.
    hops: usize,
    load: Box<dyn Fn() -> Result<Arc<Flow>> + Send + Sync>,
}

impl ListedFlow {
    /// For a flow that is kept outside memory. `load` fetches it whenever it is selected.
    pub fn stored(flow: &Flow, load: impl Fn() -> Result<Arc<Flow>> + Send + Sync + 'static) -> Self {
        let verdict = &flow.verdict;
        let mut words = format!("{} {} {}", words::addresses(flow), verdict.outcome, verdict.headline());
        let rules = words::verdict_rules(flow)
            .into_iter()
            .flat_map(|(_, rule)| [&rule.matched.rule.chain, &rule.matched.rule.text]);
        for more in verdict.cause.iter().chain(&flow.backend).chain(rules) {
            words.extend([" ", more]);
        }
        Self {
            began: flow.began,
            original: flow.original.clone(),
            service: flow.service.clone(),
            outcome: verdict.outcome,
            badge: Badge::of(verdict),
            result: verdict.cause.clone().unwrap_or_else(|| verdict.result()),
            namespace: verdict.place.namespace.clone(),
            repaired_losses: verdict.repaired_losses,
            words: words.to_ascii_lowercase().into(),
            rank: flow.rank(),
            loss: flow.lost_a_packet(),
            hops: 0,
            load: Box::new(load),
        }
    }

    /// Nanoseconds from the start of the recording to the flow's first packet.
    pub fn began(&self) -> u64 {
        self.began
    }

    pub(super) fn in_memory(flow: Arc<Flow>) -> Self {
        let (hops, kept) = (flow.packets.iter().map(|packet| packet.hops.len()).sum(), flow.clone());
        Self { hops, ..Self::stored(&flow, move || Ok(kept.clone())) }
    }

    pub(super) fn load(&self) -> Result<Arc<Flow>> {
        (self.load)()
    }
}

#[derive(Default)]
pub struct Flows {
    entries: BTreeMap<Number, Box<ListedFlow>>,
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

impl Flows {
    pub fn get(&self, number: Number) -> Option<&ListedFlow> {
        self.entries.get(&number).map(Box::as_ref)
    }

    pub fn add(&mut self, entry: ListedFlow) {
        if self.lists(self.count, &entry) {
            self.listed.push(self.count);
        }
        self.hops += entry.hops;
        self.failures += u64::from(entry.outcome != Outcome::Delivered);
        self.entries.insert(self.count, entry.into());
        self.count += 1;
    }

    /// Numbers the flows anew, in the order in which they began. Returns the new number of `followed`.
    pub fn sort(&mut self, followed: Option<Number>) -> Option<Number> {
        let mut entries: Vec<_> = std::mem::take(&mut self.entries).into_iter().collect();
        entries.sort_by_key(|(_, entry)| entry.began);
        let followed = entries.iter().position(|(number, _)| Some(*number) == followed);
        self.entries = (0..).zip(entries.into_iter().map(|(_, entry)| entry)).collect();
        self.relist();
        followed.map(|number| number as Number)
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

    fn lists(&self, number: Number, entry: &ListedFlow) -> bool {
        (entry.loss || !self.losses_only) && self.paused_at.is_none_or(|paused_at| number < paused_at)
    }
}
