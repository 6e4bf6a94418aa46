//! How far the nodes' clocks are apart, judged by packets that two of them saw.

use std::collections::BTreeMap;

use super::Node;
use super::crossing::{self, Crossings};

const SECOND: i128 = 1_000_000_000;

pub struct Clocks {
    /// For each node: the node whose clock it was set by, and the nanoseconds by which its own runs ahead of that.
    skews: Vec<(usize, i128)>,
    started: Vec<i128>,
}

impl Clocks {
    pub fn calibrate(nodes: &[Node], crossings: &Crossings) -> Self {
        let started: Vec<i128> = nodes.iter().map(|node| node.header().started.into()).collect();
        // Each sample is the skew plus the time on the wire, so the least is the best.
        let mut least: BTreeMap<(usize, usize), i128> = BTreeMap::new();
        for (from, to) in crossings.all() {
            let (a, b) = (from.0.0, to.0.0);
            let times = |print| nodes[a].witness.transmitted.get(print).zip(nodes[b].witness.received.get(print));
            for (left, came) in crossing::packet(nodes, from).fingerprints.iter().filter_map(times) {
                let sample = started[b] + i128::from(*came) - started[a] - i128::from(*left);
                least.entry((a, b)).and_modify(|least| *least = sample.min(*least)).or_insert(sample);
            }
        }
        let ahead = |a, b| match (least.get(&(a, b)), least.get(&(b, a))) {
            (Some(there), Some(back)) => Some((there - back) / 2),
            (there, back) => there.copied().or(back.map(|back| -back)),
        };
        let mut skews: Vec<Option<(usize, i128)>> = vec![None; nodes.len()];
        for reference in 0..nodes.len() {
            let mut reached = vec![(reference, 0)];
            while let Some((node, skew)) = reached.pop() {
                if skews[node].is_none() {
                    skews[node] = Some((reference, skew));
                    reached.extend((0..nodes.len()).filter_map(|other| Some((other, skew + ahead(node, other)?))));
                }
            }
        }
        Self { skews: skews.into_iter().flatten().collect(), started }
    }

    /// Whether shared packets have shown the offset between these two nodes, so that their clocks need not be trusted.
    pub fn calibrated(&self, a: usize, b: usize) -> bool {
        self.skews[a].0 == self.skews[b].0
    }

    /// A time in one node's recording, as nanoseconds from the start of another's.
    pub fn convert(&self, time: u64, from: usize, to: usize) -> i128 {
        let start = |node: usize| self.started[node] - self.skews[node].1;
        start(from) + i128::from(time) - start(to)
    }

    pub fn notes(&self, nodes: &[Node]) -> Vec<String> {
        let note = |(node, (reference, skew)): (&Node, &(usize, i128))| {
            let (way, other) = (if *skew > 0 { "ahead of" } else { "behind" }, &nodes[*reference].name);
            format!("by the packets that both saw, the clock of {} is {} {way} that of {other}", node.name, span(*skew))
        };
        nodes.iter().zip(&self.skews).filter(|(_, skew)| skew.1.abs() >= SECOND).map(note).collect()
    }
}

/// A length of time, to the precision that a person needs.
pub fn span(nanoseconds: i128) -> String {
    match (nanoseconds.abs() + SECOND / 2) / SECOND {
        0..120 => format!("{:.1} s", nanoseconds.abs() as f64 / SECOND as f64),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 172_800.. => format!("{} days", seconds / 86_400),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}
