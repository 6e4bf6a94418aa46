//! Which flows the list shows, and in what order.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::flows::{ListedFlow, Number};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Time,
    Worst,
    Slowest,
    Destination,
}

impl Order {
    pub fn next(self) -> Self {
        match self {
            Self::Time => Self::Worst,
            Self::Worst => Self::Slowest,
            Self::Slowest => Self::Destination,
            Self::Destination => Self::Time,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Filter {
    #[default]
    All,
    /// Those whose verdict has no ✓.
    Failures,
    /// Those that lost a packet, also if they got over it.
    Losses,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    None,
    /// One row stands for all the flows that have the same verdict.
    ByVerdict,
    /// Only the flows with this [`ListedFlow::verdict`] are listed.
    Within(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arrangement {
    pub order: Order,
    pub filter: Filter,
    pub grouping: Grouping,
}

/// A row of the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listing {
    pub number: Number,
    /// How many flows it stands for.
    pub flows: usize,
}

impl Arrangement {
    pub fn takes(&self, flow: &ListedFlow) -> bool {
        let passes = match self.filter {
            Filter::All => true,
            Filter::Failures => flow.has_failed,
            Filter::Losses => flow.loss,
        };
        passes && !matches!(self.grouping, Grouping::Within(verdict) if verdict != flow.verdict)
    }

    /// Whether a new flow that it takes belongs at the end of the list.
    pub fn appends(&self) -> bool {
        self.order == Order::Time && self.grouping != Grouping::ByVerdict
    }

    /// The rows for the flows before `end`. The flows of a story stay together, in the place of the one that comes first.
    pub fn list(&self, entries: &BTreeMap<Number, Box<ListedFlow>>, end: Number) -> Vec<Listing> {
        let taken = entries.range(..end).map(|(number, flow)| (*number, &**flow)).filter(|one| self.takes(one.1));
        let mut flows: Vec<(Number, &ListedFlow)> = taken.collect();
        match self.order {
            Order::Time => {}
            Order::Worst => flows.sort_by_key(|one| Reverse(one.1.rank)),
            Order::Slowest => flows.sort_by_key(|one| Reverse(one.1.nanoseconds)),
            Order::Destination => flows.sort_by_key(|one| one.1.destination),
        }
        if self.grouping == Grouping::ByVerdict {
            return self.groups(&flows);
        }
        if flows.iter().any(|(number, flow)| flow.story != *number) {
            let mut places = FxHashMap::default();
            for (place, (_, flow)) in flows.iter().enumerate() {
                places.entry(flow.story).or_insert(place);
            }
            flows.sort_by_cached_key(|(number, flow)| (places[&flow.story], *number));
        }
        flows.into_iter().map(|(number, _)| Listing { number, flows: 1 }).collect()
    }

    /// Unless the user has chosen an order, failures come first, and of those the most common.
    fn groups(&self, flows: &[(Number, &ListedFlow)]) -> Vec<Listing> {
        let (mut groups, mut places) = (Vec::<(Listing, &ListedFlow)>::new(), FxHashMap::default());
        for &(number, flow) in flows {
            let place = *places.entry(flow.verdict).or_insert(groups.len());
            match groups.get_mut(place) {
                Some(group) => group.0.flows += 1,
                None => groups.push((Listing { number, flows: 1 }, flow)),
            }
        }
        if self.order == Order::Time {
            groups.sort_by_key(|(row, flow)| Reverse((flow.has_failed, flow.outcome.severity(), row.flows)));
        }
        groups.into_iter().map(|group| group.0).collect()
    }

    /// What sets the list apart from all flows in the order of time.
    pub fn remarks(&self) -> impl Iterator<Item = &'static str> {
        let filter = match self.filter {
            Filter::All => None,
            Filter::Failures => Some("failures only"),
            Filter::Losses => Some("losses only"),
        };
        let grouping = match self.grouping {
            Grouping::None => None,
            Grouping::ByVerdict => Some("by verdict"),
            Grouping::Within(_) => Some("one verdict"),
        };
        let order = match self.order {
            Order::Time => None,
            Order::Worst => Some("worst first"),
            Order::Slowest => Some("slowest first"),
            Order::Destination => Some("by destination"),
        };
        [filter, grouping, order].into_iter().flatten()
    }
}
