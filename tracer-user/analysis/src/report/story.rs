//! A story is a client's flow and the onward flows that proxies and resolvers opened for it.
//!
//! In a list of flows, each onward flow has the index of the flow that led to it. All that moves flows is here.

use lasthop_model::Basis;

use super::{Flow, Leg, Outcome, Report, Step, conclusion};

/// No real chain of proxies is longer. The limit also ends a walk through a damaged recording's links.
pub(super) const MAX_DEPTH: usize = 16;
/// How many flows of a story are listed with each of them.
const MAX_LEGS: usize = 12;

impl Flow {
    /// This flow and then the onward flows that it holds, each with the verdict that it has as part of the story.
    pub fn into_story(self) -> Vec<Flow> {
        let mut flows = Vec::new();
        flatten(self, None, &mut flows);
        if flows.len() > 1 {
            conclusion::within_stories(&mut flows);
            tell(&mut flows);
        }
        flows
    }

    /// Whether it holds onward flows, which [`Self::into_story`] would take out.
    pub fn has_onward_flows(&self) -> bool {
        !self.request.onward.is_empty()
    }

    /// How many levels of onward flows it holds.
    pub(super) fn depth(&self) -> usize {
        self.request.onward.iter().map(|onward| onward.depth() + 1).max().unwrap_or(0)
    }

    pub(crate) fn parent(&self) -> Option<usize> {
        self.request.opened_by.as_ref().map(|opened| opened.flow)
    }

    /// The process that opened it, if that is known.
    pub(super) fn opener(&self) -> Option<&str> {
        let sender = self.packets.first().and_then(|packet| match &packet.hops.first()?.step {
            Step::Send { process } => process.as_deref(),
            _ => None,
        });
        self.request.opened_by.as_ref().map(|opened| &*opened.process).or(sender)
    }

    /// `nginx in shop/web`, or as much of that as is known.
    pub(super) fn origin(&self) -> String {
        let namespace = self.packets.first().and_then(|packet| packet.hops.first()).map_or("", |hop| &hop.namespace);
        self.opener().map_or_else(|| self.original.source.clone(), |process| format!("{process} in {namespace}"))
    }
}

impl Report {
    /// Whether two of its flows, by their indexes, are parts of one story.
    pub fn share_a_story(&self, one: usize, other: usize) -> bool {
        root(&self.flows, one) == root(&self.flows, other)
    }
}

/// Appends a flow and all that it holds.
pub(super) fn flatten(mut flow: Flow, parent: Option<usize>, flows: &mut Vec<Flow>) {
    let (mut onward, index) = (std::mem::take(&mut flow.request.onward), flows.len());
    flow.request.opened_by =
        flow.request.opened_by.take().zip(parent).map(|(opened, flow)| super::OpenedBy { flow, ..opened });
    if let Some(parent) = parent {
        flow.request.tried = flows[parent].request.tried.clone();
    }
    flows.push(flow);
    onward.sort_by_key(|flow| flow.began);
    onward.into_iter().for_each(|flow| flatten(flow, Some(index), flows));
}

/// The index of a flow, then that of the flow that led to it, and so on.
pub(super) fn ancestry(flows: &[Flow], index: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(index), |&index| flows[index].parent().filter(|&parent| parent < flows.len()))
        .take(MAX_DEPTH)
}

fn root(flows: &[Flow], index: usize) -> usize {
    ancestry(flows, index).last().unwrap_or(index)
}

/// Makes a list of flows that had these indexes in another. One whose parent is not among them loses its link.
pub fn rearrange(flows: Vec<(usize, Flow)>) -> Vec<Flow> {
    let has_links = flows.iter().any(|(_, flow)| flow.parent().is_some());
    let places: rustc_hash::FxHashMap<usize, usize> =
        flows.iter().map(|(old, _)| *old).zip(0..).filter(|_| has_links).collect();
    let relink = |(_, mut flow): (usize, Flow)| {
        let moved = |opened: super::OpenedBy| Some(super::OpenedBy { flow: *places.get(&opened.flow)?, ..opened });
        flow.request.opened_by = flow.request.opened_by.take().and_then(moved);
        flow
    };
    flows.into_iter().map(relink).collect()
}

/// The indexes of each story's flows, in the order of the stories' first flows.
fn members(flows: &[Flow]) -> Vec<Vec<usize>> {
    let mut members = vec![Vec::new(); flows.len()];
    (0..flows.len()).for_each(|index| members[root(flows, index)].push(index));
    members.retain(|story| !story.is_empty());
    members
}

/// Splits a report's flows into their stories.
pub fn stories(flows: Vec<Flow>) -> Vec<Vec<Flow>> {
    let (members, mut flows): (_, Vec<Option<Flow>>) = (members(&flows), flows.into_iter().map(Some).collect());
    let mut take =
        |story: Vec<usize>| story.into_iter().filter_map(|index| Some((index, flows[index].take()?))).collect();
    members.into_iter().map(|story| rearrange(take(story))).collect()
}

/// Gives each flow of a story the list of them all.
pub(super) fn tell(flows: &mut [Flow]) {
    for mut story in members(flows) {
        // Each flow comes after the one that led to it, and before that one's later flows.
        story.sort_by_cached_key(|&index| {
            ancestry(flows, index).collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>()
        });
        let listed = story.iter().take(if story.len() > 1 { MAX_LEGS } else { 0 });
        let legs: Vec<Leg> = listed.map(|&index| leg(&flows[index], ancestry(flows, index).count() - 1)).collect();
        story.into_iter().for_each(|index| flows[index].request.story = legs.clone());
    }
}

fn leg(flow: &Flow, depth: usize) -> Leg {
    let (verdict, request) = (&flow.verdict, &flow.request);
    let backend = flow.backend.as_ref().map(|backend| format!(" → {backend}")).unwrap_or_default();
    let taken = request.served_by.as_ref().filter(|_| verdict.outcome == Outcome::Delivered);
    let end = taken.map_or_else(|| verdict.outcome.to_string(), |process| format!("taken by {process}"));
    let answer = verdict.answer.as_ref().filter(|_| verdict.outcome == Outcome::Delivered);
    let answer = answer.map(|answer| format!(", {answer}")).unwrap_or_default();
    let inferred = request.opened_by.as_ref().is_some_and(|opened| opened.basis == Basis::Inferred);
    let caveat = if inferred { " (the link is inferred)" } else { "" };
    let (origin, to, place) = (flow.origin(), &flow.original.destination, &verdict.place.namespace);
    Leg {
        depth,
        standing: verdict.standing(),
        text: format!("{origin} → {to}{backend}: {end} in {place}{answer}{caveat}"),
    }
}
