//! The flows that the screen holds, and which of them are listed.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use anyhow::Result;
use lasthop_analysis::report::{Effect, Flow, Original, Outcome, Rank};
use lasthop_model::Endpoint;

use super::arrangement::{Arrangement, Grouping, Listing};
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
    /// The cause, or else the outcome and the answer.
    pub(super) result: String,
    /// The namespace that the verdict is about.
    pub(super) namespace: String,
    pub(super) repaired_losses: u64,
    /// What a search looks through, in lower case.
    pub(super) words: Box<str>,
    pub(super) rank: Rank,
    /// The same for flows whose verdicts say the same.
    pub(super) verdict: u64,
    pub(super) destination: Option<Endpoint>,
    /// How long its request took, if that was answered.
    pub(super) nanoseconds: Option<u64>,
    pub(super) is_onward: bool,
    /// The number of its story's first flow.
    pub(super) story: Number,
    /// It has no ✓, and that is not to be expected as on a resolver's search path.
    pub(super) has_failed: bool,
    pub(super) loss: bool,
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
        let answer = verdict.answer.as_ref().filter(|answer| answer.ok && flow.succeeded() && !flow.is_lookup());
        let result = verdict.cause.clone().or(answer.map(ToString::to_string)).unwrap_or_else(|| verdict.result());
        let (badge, deciding) =
            (Badge::of(verdict), verdict.deciding_rule.as_ref().map(|placed| placed.matched.rule.place()));
        // Healthy flows are one group, wherever they went.
        let place = (!flow.succeeded()).then_some((&verdict.place.namespace, &verdict.place.reason, deciding));
        let is_expected = verdict.context.as_ref().is_some_and(|context| context.effect == Effect::Expected);
        Self {
            verdict: rustc_hash::FxBuildHasher.hash_one((badge.symbol, &result, place)),
            destination: flow.original.to(),
            nanoseconds: flow.request.timing.total.map(|milliseconds| (milliseconds * 1e6) as u64),
            is_onward: flow.request.opened_by.is_some(),
            story: 0,
            has_failed: !flow.succeeded() && !is_expected,
            began: flow.began,
            original: flow.original.clone(),
            service: flow.service.clone(),
            outcome: verdict.outcome,
            badge,
            result,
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
    /// The rows of the list.
    pub listed: Vec<Listing>,
    /// A flow was added that [`Self::relist`] must find the place of.
    pub is_stale: bool,
    /// Flows ever added.
    pub count: Number,
    /// Of those, the ones that clients opened, and how many of these failed. The others are onward flows.
    pub stories: u64,
    pub failures: u64,
    /// The flow that ranks highest, of those that are held.
    pub worst: Option<Number>,
    /// Flows that are counted, but no longer held.
    pub forgotten: u64,
    pub arrangement: Arrangement,
    /// While paused: the first flow that is kept off the list.
    pub paused_at: Option<Number>,
    hops: usize,
}

impl Flows {
    pub fn get(&self, number: Number) -> Option<&ListedFlow> {
        self.entries.get(&number).map(Box::as_ref)
    }

    /// Adds a flow. An onward flow comes just after the other flows of its story.
    pub fn add(&mut self, entry: ListedFlow) {
        self.add_after(self.count.checked_sub(1), entry);
    }

    /// Adds a flow that, if it is an onward one, is of the story of the flow `parent`.
    pub fn add_after(&mut self, parent: Option<Number>, mut entry: ListedFlow) {
        let number = self.count;
        let story = parent.filter(|_| entry.is_onward).and_then(|parent| self.get(parent)).map(|parent| parent.story);
        entry.story = story.unwrap_or(number);
        if self.paused_at.is_none() && self.arrangement.takes(&entry) {
            let is_last = self.arrangement.appends() && (story.is_none() || parent == number.checked_sub(1));
            self.listed.extend(is_last.then_some(Listing { number, flows: 1 }));
            self.is_stale |= !is_last;
        }
        self.hops += entry.hops;
        self.stories += u64::from(story.is_none());
        self.failures += u64::from(story.is_none() && entry.has_failed);
        if self.worst.and_then(|worst| self.get(worst)).is_none_or(|worst| entry.rank > worst.rank) {
            self.worst = Some(number);
        }
        self.entries.insert(number, entry.into());
        self.count += 1;
    }

    /// Numbers the flows anew, in the order in which their stories began. Returns the new number of `followed`.
    pub fn sort(&mut self, followed: Option<Number>) -> Option<Number> {
        let began = |entry: &ListedFlow| self.get(entry.story).map_or(entry.began, |first| first.began);
        let mut order: Vec<_> =
            self.entries.iter().map(|(&number, entry)| (began(entry), entry.story, number)).collect();
        order.sort_unstable();
        let new = |old: Option<Number>| order.iter().position(|one| Some(one.2) == old).map(|new| new as Number);
        let (mut old, mut story) = (std::mem::take(&mut self.entries), 0);
        for (&(_, first, number), place) in order.iter().zip(0..) {
            let Some(mut entry) = old.remove(&number) else { continue };
            story = if first == number { place } else { story };
            entry.story = story;
            self.entries.insert(place, entry);
        }
        self.worst = new(self.worst);
        self.relist();
        new(followed)
    }

    /// Past the limits, forgets a tenth: the oldest healthy flows first, and those on a paused list last.
    pub fn trim(&mut self, selected: Option<Number>) {
        if self.entries.len() <= MOST_FLOWS && self.hops <= MOST_HOPS {
            return;
        }
        let frozen = |number| self.paused_at.is_some_and(|paused_at| number < paused_at);
        let order =
            self.entries.iter().map(|(&number, entry)| (frozen(number), entry.loss || entry.has_failed, number));
        let mut order: Vec<_> = order.collect();
        order.sort_unstable();
        for (.., number) in order.into_iter().filter(|candidate| ![selected, self.worst].contains(&Some(candidate.2))) {
            if self.entries.len() <= MOST_FLOWS / 10 * 9 && self.hops <= MOST_HOPS / 10 * 9 {
                break;
            }
            self.hops -= self.entries.remove(&number).map_or(0, |entry| entry.hops);
            self.forgotten += 1;
        }
        self.relist();
    }

    pub fn relist(&mut self) {
        (self.listed, self.is_stale) =
            (self.arrangement.list(&self.entries, self.paused_at.unwrap_or(self.count)), false);
    }

    /// The place of the row that stands for a flow, if one does.
    pub fn row_of(&self, number: Number) -> Option<usize> {
        if self.arrangement.grouping != Grouping::ByVerdict {
            return self.listed.iter().position(|row| row.number == number);
        }
        let verdict = self.get(number).filter(|flow| self.arrangement.takes(flow))?.verdict;
        self.listed.iter().position(|row| self.get(row.number).is_some_and(|flow| flow.verdict == verdict))
    }

    /// A flow's place in the list, or that of the nearest one.
    pub fn position(&self, number: Option<Number>) -> usize {
        let nearest = || match self.arrangement.appends() {
            true => {
                self.listed.partition_point(|row| Some(row.number) < number).min(self.listed.len().saturating_sub(1))
            }
            false => 0,
        };
        number.and_then(|number| self.row_of(number)).unwrap_or_else(nearest)
    }
}
