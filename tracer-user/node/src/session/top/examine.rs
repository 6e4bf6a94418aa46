//! Finds the kind of each loss that the tripwire reports, and of those that it only counts.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use lasthop_analysis::top::Kind;
use lasthop_model::{
    Action, Direction, Discard, Endpoint, NameOf, NetnsId, Protocol, Record, RuleMatch, ServicesHereAt, Sighting,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::allowance::Allowance;
use super::kinds::{KindId, Kinds};
use super::pods::Pods;
use super::scans::{Ports, Scans};
use crate::capture::Trip;
use crate::session::clock::SECOND;
use crate::session::state::Session;

/// The node's state may change what a loss means, so losses that look alike are diagnosed anew after this long.
const LOOKS_LAST: u64 = 30 * SECOND;
const MAX_LOOKS: usize = 4096;
/// A packet that waits for its next hop is dropped after three seconds. Its retransmission comes sooner, and is
/// counted only if no such drop follows.
const AWAITING_A_DROP: u64 = 5 * SECOND / 2;

/// What a loss looks like, without a diagnosis. Two that look alike are of one kind.
#[derive(PartialEq, Eq, Hash)]
struct Look {
    setting: Setting,
    ports: Ports,
}

#[derive(PartialEq, Eq, Hash)]
struct Setting {
    namespace: NetnsId,
    /// The tripwire's own name for the place.
    site: u32,
    discard: Option<Arc<Discard>>,
    rule: Option<Arc<RuleMatch>>,
    device: Option<u32>,
    protocol: Protocol,
    direction: Direction,
    /// As the client addressed it, and as the packet did.
    server: [IpAddr; 2],
    pod: Option<NetnsId>,
}

#[derive(Clone, Copy)]
struct Examined {
    kind: KindId,
    /// It is taken for one more port of a scan.
    is_assumed: bool,
}

/// What the last loss in one of the tripwire's strata was.
#[derive(Clone, Copy, Default)]
enum Sample {
    #[default]
    Unknown,
    NoLoss,
    Of(KindId),
}

#[derive(Clone, Copy, Default)]
struct Stratum {
    sample: Sample,
    /// How many of its unreported flows have been counted.
    counted: u64,
}

struct Retry {
    sequence: Option<u32>,
    kind: Option<KindId>,
    due: u64,
}

pub struct Examiner {
    looks: FxHashMap<Look, (KindId, u64)>,
    strata: FxHashMap<usize, Stratum>,
    retries: VecDeque<Retry>,
    pods: Pods,
    scans: Scans,
    /// For diagnoses, which read the node.
    time: Allowance,
    is_estimating: bool,
}

/// The rule or policy that dropped a packet, among its last sightings.
pub fn dropping_rule<'a>(way: impl DoubleEndedIterator<Item = &'a Sighting>) -> Option<&'a Arc<RuleMatch>> {
    way.rev().skip(1).map_while(Sighting::rule).find(|found| matches!(found.rule.action, Action::Drop | Action::Reject))
}

/// The server's end, as a packet has it.
pub fn server_of(sighting: &Sighting) -> Endpoint {
    let ip = sighting.headers.own();
    if sighting.direction.is_reply() { ip.from() } else { ip.to() }
}

impl Examiner {
    pub fn new() -> Self {
        let (looks, strata, retries, pods, scans, is_estimating) = Default::default();
        Self { looks, strata, retries, pods, scans, time: Allowance::new(100, 3 * SECOND), is_estimating }
    }

    /// Whether the last [`Self::count_the_rest`] found flows that the tripwire had only counted.
    pub fn is_estimating(&self) -> bool {
        self.is_estimating
    }

    pub fn take(&mut self, session: &mut Session<'_>, kinds: &mut Kinds, trip: &Trip) -> Result<()> {
        let now = session.capture.now();
        if !trip.is_a_loss || trip.is_elsewhere {
            self.note_sample(trip, Sample::NoLoss);
            return if trip.is_a_loss { Ok(()) } else { session.capture.ignore(trip.site) };
        }
        let examined = self.kind_of(session, kinds, trip, now);
        let (is_estimated, examined) = (examined.is_none_or(|one| one.is_assumed), examined.map(|one| one.kind));
        let like_the_last = || match self.strata.get(&trip.strata[0].into())?.sample {
            Sample::Of(id) => Some(id),
            Sample::Unknown | Sample::NoLoss => None,
        };
        let kind = examined.or_else(like_the_last);
        if let Some((id, counted)) = examined.and_then(|id| Some((id, kinds.all.get_mut(&id)?))) {
            (counted.latest, counted.last_seen) = (trip.clone(), now);
            self.note_sample(trip, Sample::Of(id));
        }
        if trip.is_retry {
            self.retries.push_back(Retry { sequence: trip.sequence, kind, due: now + AWAITING_A_DROP });
        } else {
            self.retries.retain(|retry| retry.sequence != trip.sequence);
            kinds.count(kind, 1, is_estimated, now);
        }
        Ok(())
    }

    fn note_sample(&mut self, trip: &Trip, sample: Sample) {
        for stratum in trip.strata {
            self.strata.entry(stratum.into()).or_default().sample = sample;
        }
    }

    /// Counts the flows that the tripwire has not reported, and the retransmissions that have waited `until` then.
    pub fn count_the_rest(&mut self, session: &Session<'_>, kinds: &mut Kinds, until: u64) {
        let now = session.capture.now();
        while let Some(retry) = self.retries.pop_front_if(|retry| retry.due <= until) {
            kinds.count(retry.kind, 1, false, now);
        }
        self.is_estimating = false;
        for (index, unreported) in session.capture.unreported().enumerate().filter(|stratum| stratum.1 > 0) {
            let stratum = self.strata.entry(index).or_default();
            let flows = unreported - std::mem::replace(&mut stratum.counted, unreported);
            self.is_estimating |= flows > 0;
            match stratum.sample {
                Sample::Of(id) if flows > 0 => kinds.count(Some(id), flows, true, now),
                Sample::Unknown if flows > 0 => kinds.count(None, flows, true, now),
                _ => {}
            }
        }
    }

    /// None if there is no time to find out, or no room for one more kind.
    fn kind_of(&mut self, session: &mut Session<'_>, kinds: &mut Kinds, trip: &Trip, now: u64) -> Option<Examined> {
        let end = trip.end();
        let mut holder = |end: Endpoint| self.pods.holder(&mut session.inventory, end.address, now);
        let client = holder(trip.client);
        let servers = [trip.server, server_of(end)];
        let setting = Setting {
            namespace: end.namespace,
            site: trip.site,
            discard: trip.discard().cloned(),
            rule: dropping_rule(trip.way.iter()).cloned(),
            device: end.device.as_ref().map(|device| device.index.0),
            protocol: end.headers.own().protocol,
            direction: end.direction,
            server: servers.map(|server| server.address),
            pod: client.or_else(|| holder(server_of(end))),
        };
        let digest = FxBuildHasher.hash_one(&setting);
        let look = Look { setting, ports: servers.map(|server| server.port) };
        let known = self.looks.get(&look).filter(|(id, _)| kinds.all.contains_key(id));
        if known.is_some_and(|(_, since)| now - since < LOOKS_LAST) || self.time.left(now) == 0 {
            return known.map(|&(kind, _)| Examined { kind, is_assumed: false });
        }
        if known.is_none()
            && let Some(kind) = self.scans.assume(digest, look.ports, now).filter(|id| kinds.all.contains_key(id))
        {
            return Some(Examined { kind, is_assumed: true });
        }
        let kind = diagnose(session, kinds, trip, look.setting.pod);
        self.time.spend(now, session.capture.now() - now);
        if self.looks.len() >= MAX_LOOKS {
            self.looks.clear();
        }
        let kind = kind?;
        kinds.all.get_mut(&kind)?.is_of_a_client = client.is_some();
        if self.looks.insert(look, (kind, now)).is_none() {
            self.scans.note_diagnosis(digest, kind, now);
        }
        Some(Examined { kind, is_assumed: false })
    }
}

/// The Service that has this address and port. Its rules name it too, but only a flow's first packet runs them.
pub fn service_at(
    session: &mut Session<'_>,
    protocol: Protocol,
    endpoint: Endpoint,
    is_translated: bool,
) -> Option<String> {
    let question = ServicesHereAt { endpoint };
    session.ask(question.clone().into());
    let ports = session.analysis.facts().ask(question).into_iter().flatten();
    let mut ports = ports.filter(|port| (port.protocol, Some(port.port)) == (protocol, endpoint.port));
    ports.find(|port| !port.name.is_empty() && (port.address.is_some() || is_translated)).map(|port| port.name.clone())
}

fn diagnose(session: &mut Session<'_>, kinds: &mut Kinds, trip: &Trip, pod: Option<NetnsId>) -> Option<KindId> {
    let (flow, way) = session.capture.flow_of(&mut session.inventory, trip);
    way.into_iter().for_each(|sighting| _ = session.analysis.feed(Record::Sighting(sighting)));
    let example = session.take_example(flow, trip.end().time + 1)?;
    let mut kind = Kind::of(&example.0);
    let is_translated = trip.server != server_of(trip.end()) || trip.end().direction.is_reply();
    let protocol = trip.end().headers.own().protocol;
    kind.service = kind.service.or_else(|| service_at(session, protocol, trip.server, is_translated));
    kind.address = kind.service.is_none().then(|| trip.server.address.to_string());
    kind.pod = pod.map(|namespace| {
        session.ask(NameOf { namespace }.into());
        session.analysis.facts().name(namespace)
    });
    kinds.id(kind, example, trip, session.capture.now())
}
