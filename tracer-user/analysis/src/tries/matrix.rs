//! Which nodes reach which, from the pings that each node's pod sent to the others.

use serde::Serialize;

use super::Tries;
use crate::report::{Flow, Outcome, Report, Standing};

/// How the two pings from one node to another fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reach {
    Works,
    /// The small packet got its answer, and the full-sized one did not.
    SmallOnly,
    Fails,
    /// A ping was not made, or its end is not known.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Pair {
    pub from: String,
    pub to: String,
    pub reach: Reach,
    /// The indexes in `flows` of the small ping and of the full-sized one.
    pub small: Option<usize>,
    pub full: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Matrix {
    pub nodes: Vec<String>,
    /// Each ordered pair, row by row.
    pub pairs: Vec<Pair>,
}

const FULL_SIZED: &str = ", full-sized";

/// The node that a try of `from` went to, and whether its packet was full-sized. Each node sends a small packet to each
/// other one in their order, and then a full-sized one.
pub fn destination<'a>(nodes: &'a [String], from: &str, number: u32) -> Option<(&'a String, bool)> {
    let (others, number) = (nodes.len().checked_sub(1).filter(|&others| others > 0)?, number as usize);
    Some((nodes.iter().filter(|node| *node != from).nth(number % others)?, number >= others))
}

/// Names a try of the node `from` by its two nodes, in place of its pods.
pub fn name_by_nodes(flow: &mut Flow, nodes: &[String], from: &str) {
    let Some(tried) = &mut flow.request.tried else { return };
    if let Some((to, is_full)) = destination(nodes, from, tried.number) {
        (tried.from, tried.target) = (Some(from.to_owned()), format!("{to}{}", if is_full { FULL_SIZED } else { "" }));
    }
}

/// The node that a try which [`name_by_nodes`] has named went to.
pub fn far_node(target: &str) -> &str {
    target.strip_suffix(FULL_SIZED).unwrap_or(target)
}

impl Matrix {
    /// The report's tries are [named by their nodes](name_by_nodes).
    pub fn new(nodes: Vec<String>, report: &Report) -> Self {
        let attempts = Tries::of(report).map(|tries| tries.attempts).unwrap_or_default();
        let flows: rustc_hash::FxHashMap<(Option<&str>, &str), &Flow> =
            attempts.iter().map(|one| ((one.tried.from.as_deref(), &*one.tried.target), one.leading)).collect();
        let pair = |from: &String, to: &String| {
            let [small, full] = [to.clone(), format!("{to}{FULL_SIZED}")]
                .map(|target| flows.get(&(Some(from.as_str()), target.as_str())).copied());
            let has_failed = |flow: Option<&Flow>| {
                flow.is_some_and(|flow| {
                    !flow.was_not_found()
                        && (flow.verdict.standing() == Standing::Lost || flow.verdict.outcome == Outcome::LeftNode)
                })
            };
            let reach = match [small, full].map(|flow| flow.is_some_and(Flow::succeeded)) {
                [true, true] => Reach::Works,
                _ if has_failed(small) => Reach::Fails,
                [true, false] if has_failed(full) => Reach::SmallOnly,
                _ => Reach::Unknown,
            };
            let index = |flow: Option<&Flow>| report.flows.element_offset(flow?);
            Pair { from: from.clone(), to: to.clone(), reach, small: index(small), full: index(full) }
        };
        let pairs = nodes.iter().flat_map(|from| nodes.iter().filter(move |to| *to != from).map(move |to| (from, to)));
        Self { pairs: pairs.map(|(from, to)| pair(from, to)).collect(), nodes }
    }

    pub fn failed(&self) -> impl Iterator<Item = &Pair> + Clone {
        self.pairs.iter().filter(|pair| matches!(pair.reach, Reach::Fails | Reach::SmallOnly))
    }

    /// The node that no other one reaches, if every failure is to or from it. Of two nodes, either could be meant.
    pub fn outcast(&self) -> Option<&str> {
        let is_it = |node: &&String| {
            self.pairs.iter().filter(|pair| pair.to == **node).all(|pair| pair.reach == Reach::Fails)
                && self.failed().all(|pair| pair.from == **node || pair.to == **node)
        };
        self.nodes.iter().filter(|_| self.nodes.len() > 2).find(is_it).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matrix(nodes: &[&str], fails: impl Fn(&str, &str) -> bool) -> Matrix {
        let pairs =
            nodes.iter().flat_map(|from| nodes.iter().filter(move |to| *to != from).map(move |to| (*from, *to)));
        let pair = |(from, to): (&str, &str)| {
            let reach = if fails(from, to) { Reach::Fails } else { Reach::Works };
            Pair { from: from.into(), to: to.into(), reach, small: None, full: None }
        };
        Matrix { nodes: nodes.iter().map(|&node| node.into()).collect(), pairs: pairs.map(pair).collect() }
    }

    #[test]
    fn a_node_is_singled_out_only_if_it_is_in_every_failure() {
        assert_eq!(matrix(&["a", "b", "c"], |from, to| from == "b" || to == "b").outcast(), Some("b"));
        assert_eq!(matrix(&["a", "b", "c"], |_, _| true).outcast(), None);
        assert_eq!(matrix(&["a", "b", "c"], |from, to| (from, to) == ("a", "b")).outcast(), None);
        assert_eq!(matrix(&["a", "b"], |_, _| true).outcast(), None);
    }

    #[test]
    fn tries_are_numbered_by_size_and_then_by_node() {
        let nodes = ["a", "b", "c"].map(String::from);
        let named = |number| destination(&nodes, "b", number).map(|(to, is_full)| (to.as_str(), is_full));
        assert_eq!([0, 1, 2, 3].map(named), [("a", false), ("c", false), ("a", true), ("c", true)].map(Some));
    }
}
