//! Makes one report of several nodes' reports.
//!
//! A packet that left one node is recognised in another by its fingerprint and headers, never by its time (`crossing`).
//! Flows that share a packet become one flow (`path`), which takes the verdict of the node that saw its end
//! (`verdict`). Clocks matter only for the claim that a packet was lost between two nodes (`wire`), and are first
//! calibrated with the packets that both nodes saw (`clock`).

mod clock;
mod crossing;
mod node;
mod path;
mod verdict;
mod wire;

pub use node::{Node, Witness};

use self::clock::Clocks;
use self::crossing::Crossings;
use crate::report::{self, Coverage, Flow, OpenedBy, Report};
use lasthop_model::Mode;
use rustc_hash::FxHashMap;

/// A flow, by its node's index and its own.
type FlowAt = (usize, usize);
/// A packet, by its flow and its index there.
type PacketAt = (FlowAt, usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Assume that the recordings ran at the same time, whatever their clocks say. A packet that two of them share
    /// overrides this, because it shows the real offset between the clocks.
    pub overlapping: bool,
}

/// What every part of a join looks at.
struct Cluster {
    nodes: Vec<Node>,
    crossings: Crossings,
    clocks: Clocks,
    options: Options,
}

pub fn join(mut nodes: Vec<Node>, options: Options) -> Report {
    node::remove_duplicate_flows(&mut nodes);
    node::disambiguate_names(&mut nodes);
    let crossings = Crossings::find(&nodes);
    let clocks = Clocks::calibrate(&nodes, &crossings);
    let cluster = Cluster { nodes, crossings, clocks, options };
    let nodes = &cluster.nodes;

    // If one recording is a trace, only the flows that it sent are reported. Other flows that a watch saw must not
    // decide the answer.
    let traced = |node: usize| !matches!(nodes[node].header().mode, Mode::Watch { .. });
    let any_traced = (0..nodes.len()).any(traced);
    let groups = cluster.crossings.groups(nodes);
    let group_of: FxHashMap<FlowAt, usize> =
        groups.iter().enumerate().flat_map(|(index, group)| group.iter().map(move |at| (*at, index))).collect();
    let parent = |index: usize| {
        let at = groups[index][0];
        group_of.get(&(at.0, crossing::flow(nodes, at).parent()?)).copied()
    };
    // A proxy on a watched node opens its onward flows for the trace too.
    let is_wanted = |index: &usize| {
        let mut ancestry = std::iter::successors(Some(*index), |&index| parent(index)).take(groups.len());
        !any_traced || ancestry.any(|index| groups[index].iter().any(|at| traced(at.0)))
    };
    let (wanted, unrelated): (Vec<usize>, Vec<usize>) = (0..groups.len()).partition(is_wanted);
    let joined = |index: usize| {
        let mut flow = verdict::joined_flow(&cluster, &groups[index]);
        let opened_by = flow.request.opened_by.take().zip(parent(index));
        flow.request.opened_by = opened_by.map(|(opened, flow)| OpenedBy { flow, ..opened });
        (index, flow)
    };
    let mut flows: Vec<(usize, Flow)> = wanted.into_iter().map(joined).collect();
    flows.sort_by_key(|(_, flow)| flow.began);

    let mut notes: Vec<String> = nodes.iter().flat_map(|node| node.report.notes.clone()).collect();
    if cluster.crossings.is_empty() {
        notes.push("no packet passes from one of these recordings into another".into());
    }
    notes.extend(cluster.clocks.notes(nodes));
    if !unrelated.is_empty() {
        let flows = format!("{} watched flow{}", unrelated.len(), if unrelated.len() == 1 { "" } else { "s" });
        notes.push(format!("left out: {flows} that the trace did not send; show the watch's recording alone"));
    }
    let recordings = nodes.iter().map(|node| node.header().clone()).collect();
    let mut report = Report {
        flows: report::rearrange(flows),
        command: nodes.iter().find_map(|node| node.report.command),
        unresolved: nodes.iter().any(|node| node.report.unresolved),
        ..Report::empty(recordings, coverage(nodes), notes)
    };
    report::conclude(&mut report);
    report
}

fn coverage(nodes: &[Node]) -> Coverage {
    // A line that every node has is given once, after the prefix `everywhere`. Any other line is given with its node's
    // name.
    let gather = |everywhere: &str, part: fn(&Coverage) -> &Vec<String>| {
        let mut all: Vec<String> = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            for item in part(&node.report.coverage) {
                if !nodes.iter().all(|other| part(&other.report.coverage).contains(item)) {
                    all.push(format!("on {}: {item}", node.name));
                } else if index == 0 {
                    all.push(format!("{everywhere}{item}"));
                }
            }
        }
        all
    };
    Coverage {
        lost_events: nodes.iter().map(|node| node.report.coverage.lost_events).fold(0, u64::saturating_add),
        blind: gather("", |coverage| &coverage.blind),
        added: gather("on each node: ", |coverage| &coverage.added),
        incomplete: nodes.iter().any(|node| node.report.coverage.incomplete),
    }
}
