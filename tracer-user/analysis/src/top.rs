//! What `top` shows: a node's losses by kind, each with one example.

use std::sync::Arc;

use lasthop_model::Basis;
use serde::{Deserialize, Serialize};

use crate::report::{Coverage, Flow, Outcome, SCHEMA};

/// The whole table, which is also what `top --json` prints.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Losses {
    pub schema: u32,
    /// The kind with the most flows first.
    pub losses: Vec<Row>,
    /// The flows that were counted, and are in no row.
    pub other_flows: u64,
    pub coverage: Coverage,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub count: Count,
    pub example: Arc<Flow>,
}

/// A row without its example.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Count {
    pub flows: u64,
    /// How many of them came too fast to be examined, and are here because the last such one was.
    pub estimated: u64,
    /// Flows a second, over the last ten seconds.
    pub rate: f64,
    /// The seconds since the last one.
    pub last_seen: u64,
    #[serde(flatten)]
    pub kind: Kind,
    /// Observed once the full probes have followed such a flow.
    pub basis: Basis,
    /// When they last did, it got over its loss.
    pub recovers: bool,
    /// Set where the tables of several nodes are put together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
}

/// What makes two losses the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Kind {
    /// The cause, or else the outcome.
    pub cause: String,
    /// The namespace in which the packet ended.
    pub place: String,
    /// The rule to blame, or else the kernel's reason or the device.
    pub at: Option<String>,
    /// The program that wrote that rule.
    pub owner: Option<String>,
    pub service: Option<String>,
    /// Unless there is a Service, the destination without its port, so that a scan is one kind.
    pub address: Option<String>,
    /// The client's namespace if that is on this node, and else the server's.
    pub pod: Option<String>,
}

impl Kind {
    /// The kind of a flow that failed, but for its pod.
    pub fn of(flow: &Flow) -> Self {
        let (verdict, place) = (&flow.verdict, &flow.verdict.place);
        let rule = verdict.deciding_rule.as_ref().map(|rule| rule.matched.rule.place());
        Self {
            cause: verdict.cause.clone().unwrap_or_else(|| verdict.outcome.to_string()),
            place: place.namespace.clone(),
            at: rule
                .or_else(|| place.reason.clone())
                .or_else(|| place.function.clone())
                .or_else(|| place.device.clone()),
            owner: verdict.owner.as_ref().map(|owner| owner.program.clone()),
            service: flow.service.clone(),
            address: flow.original.to().filter(|_| flow.service.is_none()).map(|to| to.address.to_string()),
            pod: None,
        }
    }
}

impl Losses {
    /// Sorts the rows, and makes one of those that have the same kind on the same node.
    pub fn new(mut rows: Vec<Row>, other_flows: u64, coverage: Coverage) -> Self {
        // Of equal rows, the first keeps its example.
        rows.sort_by(|one, other| {
            let key = |row: &Row| row.count.basis == Basis::Inferred;
            (&one.count.node, &one.count.kind, key(one)).cmp(&(&other.count.node, &other.count.kind, key(other)))
        });
        rows.dedup_by(|Row { count: more, .. }, Row { count: kept, .. }| {
            let is_same = (&more.node, &more.kind) == (&kept.node, &kept.kind);
            if is_same {
                (kept.flows, kept.estimated) = (kept.flows + more.flows, kept.estimated + more.estimated);
                (kept.rate, kept.last_seen) = (kept.rate + more.rate, kept.last_seen.min(more.last_seen));
            }
            is_same
        });
        rows.sort_by_key(|row| std::cmp::Reverse(row.count.flows));
        Self { schema: SCHEMA, losses: rows, other_flows, coverage }
    }

    pub fn flows(&self) -> u64 {
        self.other_flows + self.losses.iter().map(|row| row.count.flows).sum::<u64>()
    }

    /// That of the worst example, or 0 if nothing was lost.
    pub fn exit_status(&self) -> u8 {
        let outcomes = self.losses.iter().map(|row| row.example.verdict.outcome);
        let outcomes = outcomes.chain((self.other_flows > 0).then_some(Outcome::Unknown));
        outcomes.max_by_key(|outcome| outcome.severity()).map_or(0, Outcome::exit_status)
    }
}

impl Default for Losses {
    fn default() -> Self {
        Self::new(Vec::new(), 0, Coverage::default())
    }
}

/// One line of what a node's `top` sends to the plugin: the table, with only the examples that the last line lacked.
#[derive(Debug, Serialize, Deserialize)]
pub struct Update {
    rows: Vec<(Count, Example)>,
    other_flows: u64,
    coverage: Coverage,
}

#[derive(Debug, Serialize, Deserialize)]
enum Example {
    New(Arc<Flow>),
    /// That of this row of the table before.
    AsIn(usize),
}

impl Update {
    pub fn between(before: &Losses, after: &Losses) -> Self {
        let row = |row: &Row| {
            let earlier = before.losses.iter().position(|earlier| Arc::ptr_eq(&earlier.example, &row.example));
            (row.count.clone(), earlier.map_or_else(|| Example::New(row.example.clone()), Example::AsIn))
        };
        Self {
            rows: after.losses.iter().map(row).collect(),
            other_flows: after.other_flows,
            coverage: after.coverage.clone(),
        }
    }

    /// None if it does not follow from that table.
    pub fn applied_to(self, before: &Losses) -> Option<Losses> {
        let row = |(count, example): (Count, Example)| match example {
            Example::New(example) => Some(Row { count, example }),
            Example::AsIn(index) => Some(Row { count, example: before.losses.get(index)?.example.clone() }),
        };
        let losses = self.rows.into_iter().map(row).collect::<Option<_>>()?;
        Some(Losses { schema: SCHEMA, losses, other_flows: self.other_flows, coverage: self.coverage })
    }
}
