//! What became of the ARP or NDP request that a packet waited for, and of its answer.

use std::net::IpAddr;

use lasthop_model::{
    Discard, DropSite, Fate, Holder, HoldersOf, IfIndex, LinkAt, NeighbourFrame, NeighbourFramesFor, NetnsId, Sighting,
    Stage,
};
use rustc_hash::FxHashSet;

use super::Case;
use crate::journey::Trail;

const SECOND: u64 = 1_000_000_000;

/// The frames with which one namespace asked for one address, and those that answered it.
pub struct Resolution<'a> {
    pub address: IpAddr,
    pub asker: NetnsId,
    pub requests: Vec<Trail<'a>>,
    pub answers: Vec<(&'a NeighbourFrame, Trail<'a>)>,
    /// Every frame was followed.
    pub complete: bool,
}

/// Where a lookup that failed came to its end.
pub enum End<'r, 'a> {
    /// A request or, with `answer`, an answer was dropped on its way.
    Dropped { frame: &'r Trail<'a>, answer: bool },
    /// An answer was sent, and was last seen so.
    AnswerUnused(&'r Trail<'a>),
    /// The request got to this namespace, which holds the address and did not answer.
    Ignored(&'r Trail<'a>, &'a Holder),
    /// The request went out by a card or the like, and no answer came in.
    Left(&'r Trail<'a>),
    /// The request was delivered to so many other namespaces, of which none holds the address.
    Unclaimed(usize),
}

impl<'a> Resolution<'a> {
    /// The lookup that `asker` made on `device` while the flow lasted. None if none was seen.
    pub fn of(case: &Case<'a>, (asker, device): (NetnsId, IfIndex), address: IpAddr) -> Option<Self> {
        let times =
            case.journey.trails.first()?.first().time..=case.trail.last().time.max(case.trail.first().time + SECOND);
        let query =
            NeighbourFramesFor { address, first_second: times.start() / SECOND, last_second: times.end() / SECOND };
        let found = case.facts.ask(query)?;
        let begins_here = |frame: &&NeighbourFrame| {
            let at_the_device = |one: &Sighting| {
                one.device.as_ref().map(|at| at.index).or(one.state.route.as_ref().map(|route| route.device))
                    == Some(device)
            };
            !frame.answers && frame.sightings.iter().take_while(|one| is_sending(one, asker)).any(at_the_device)
        };
        let own = found.frames.iter().find(begins_here)?.asker;
        let frames = found.frames.iter().filter(|frame| frame.asker == own);
        let reached = reach(asker, frames.clone().filter(|frame| !frame.answers).collect());
        let frames =
            frames.filter(|frame| frame.sightings.first().is_some_and(|first| reached.contains(&first.namespace)));
        let trails = frames.filter_map(|frame| Some((frame, Trail::new(frame.sightings.iter().collect())?)));
        let (answers, requests): (Vec<_>, Vec<_>) = trails.partition(|(frame, _)| frame.answers);
        let requests = requests.into_iter().map(|(_, trail)| trail).collect();
        Some(Self { address, asker, requests, answers, complete: found.complete })
    }

    /// `ARP request`, `neighbour advertisement`.
    pub fn name(&self, answer: bool) -> &'static str {
        match (self.address.is_ipv4(), answer) {
            (true, false) => "ARP request",
            (true, true) => "ARP reply",
            (false, false) => "neighbour solicitation",
            (false, true) => "neighbour advertisement",
        }
    }

    /// Where it ended, for a lookup that is known to have failed.
    pub fn end(&self, case: &Case<'a>) -> Option<End<'_, 'a>> {
        // A bridge that has not learnt the asker's MAC copies an answer to bystanders, which drop it.
        let answers = self.answers.iter().map(|(_, trail)| trail).filter(|one| !one.dropped_at(DropSite::OtherHost));
        let furthest = answers.max_by_key(|one| (one.last().namespace == self.asker, was_lost(one), one.last().time));
        if let Some(frame) = furthest.or(self.answers.last().map(|(_, trail)| trail)) {
            return Some(if was_lost(frame) { End::Dropped { frame, answer: true } } else { End::AnswerUnused(frame) });
        }
        let holders = &case.facts.ask(HoldersOf { address: self.address })?.found;
        let holders = || holders.iter().filter(|holder| holder.namespace != self.asker);
        let arrives = |holder: &Holder| self.requests.iter().rfind(|one| !was_lost(one) && ends_at(one, holder));
        if let Some((frame, holder)) = holders().find_map(|holder| Some((arrives(holder)?, holder))) {
            return self.complete.then_some(End::Ignored(frame, holder));
        }
        // A bystander may drop its own copy for reasons of its own, so a drop counts only on the way to the holder, or
        // if no copy went on.
        let mut lost = self.requests.iter().filter(|one| was_lost(one));
        // Nor is it the loss if a bridge has no use for its own copy, having passed the request to no port.
        let is_the_loss = |only: &Trail<'_>| was_lost(only) && !only.dropped_at(DropSite::Bridge);
        let none_went_on = self.complete && matches!(&self.requests[..], [only] if is_the_loss(only));
        if let Some(frame) = lost.rfind(|one| none_went_on || holders().any(|holder| was_bound_for(case, one, holder)))
        {
            return Some(End::Dropped { frame, answer: false });
        }
        self.complete.then_some(())?;
        if let Some(frame) = self.requests.iter().rfind(|one| went_out(one)) {
            return Some(End::Left(frame));
        }
        let mut reached = self.reached().map(|one| one.namespace).collect::<Vec<NetnsId>>();
        reached.sort();
        reached.dedup();
        if let Some((frame, holder)) = holders().find_map(|holder| {
            Some((self.requests.iter().rfind(|one| one.last().namespace == holder.namespace)?, holder))
        }) {
            return Some(End::Ignored(frame, holder));
        }
        Some(End::Unclaimed(reached.len()))
    }

    /// Each arrival of a request at a device outside the asker's namespace.
    pub fn reached(&self) -> impl Iterator<Item = &'a Sighting> {
        let sightings = self.requests.iter().flat_map(|trail| trail.sightings.iter().copied());
        sightings.filter(|one| matches!(one.stage, Stage::Receive { .. }) && one.namespace != self.asker)
    }
}

/// The namespaces that the asker's requests and their copies got to. Another network on this machine may use the same
/// addresses, and its frames begin in none of these.
fn reach(asker: NetnsId, mut requests: Vec<&NeighbourFrame>) -> FxHashSet<NetnsId> {
    let mut reached = FxHashSet::from_iter([asker]);
    loop {
        let follows_on = |frame: &mut &NeighbourFrame| {
            frame.sightings.first().is_some_and(|first| reached.contains(&first.namespace))
        };
        let next: Vec<&NeighbourFrame> = requests.extract_if(.., follows_on).collect();
        if next.is_empty() {
            return reached;
        }
        reached.extend(next.iter().flat_map(|frame| &frame.sightings).map(|one| one.namespace));
    }
}

fn is_sending(sighting: &Sighting, namespace: NetnsId) -> bool {
    sighting.namespace == namespace && !matches!(sighting.stage, Stage::Receive { .. })
}

/// Whether a frame was dropped before its protocol had it. Some kernels free NDP that they have used as if they dropped it.
fn was_lost(frame: &Trail<'_>) -> bool {
    // A solicitation goes to a group that only the address's holder joins.
    let is_harmless =
        |discard: &Discard| frame.delivered() || discard.is_routine() || discard.is_at(DropSite::OtherGroup);
    frame.discard().is_some_and(|discard| discard.is_by_netfilter() || !is_harmless(discard))
}

/// Whether it was handed to a card, or to a tunnel through which it is not followed.
fn went_out(frame: &Trail<'_>) -> bool {
    let last = frame.last();
    frame.fate == Fate::Left || last.stage == Stage::Transmit && last.device.as_ref().is_some_and(|by| !by.is("bridge"))
}

fn ends_at(frame: &Trail<'_>, holder: &Holder) -> bool {
    frame.last().namespace == holder.namespace
        && frame.input_device().is_some_and(|device| device.index == holder.device)
}

/// Whether a request was dropped at the holder's device, at the other end of that veth, or as it came into the holder's
/// namespace.
fn was_bound_for(case: &Case<'_>, frame: &Trail<'_>, holder: &Holder) -> bool {
    let Some(device) = frame.last_device() else { return false };
    let at = (frame.last().namespace, device.index);
    let link = case.facts.ask(LinkAt { namespace: holder.namespace, device: holder.device }).and_then(Option::as_ref);
    at == (holder.namespace, holder.device)
        || link.is_some_and(|link| link.peer == Some(at))
        || at.0 == holder.namespace && frame.input_device() == Some(device)
}
