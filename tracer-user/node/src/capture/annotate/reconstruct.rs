//! Infers the last steps of a packet that was seen only as it was dropped.
//!
//! The buffer still shows the device that it came in by, its route and its conntrack entry. That leaves one or two hooks
//! at which netfilter can have dropped it, and the evaluator finds the rule there.

use std::sync::Arc;

use lasthop_model::{
    Action, Candidate, Conntrack, ConntrackState, Device, Discard, DropSite, Family, Headers, Hook, HookVisit, IfIndex,
    Ip, PacketState, RouteKind, RuleMatch, Sighting, Stage,
};
use tracer_common::event as raw;

use super::Annotator;
use crate::inventory::rules::Engines;
use crate::inventory::{Inventory, devices};

const EVERY_ENGINE: Engines = Engines { nft: true, legacy: true };

/// The index of the device that a dropped packet came in by. None if it was sent from its namespace.
pub fn input_of(event: &raw::Sighting) -> Option<IfIndex> {
    Some(IfIndex((event.args[1] >> 32) as u32)).filter(|index| index.0 != 0)
}

pub fn marked(sighting: Sighting) -> Sighting {
    Sighting { state: Arc::new(PacketState { reconstructed: true, ..(*sighting.state).clone() }), ..sighting }
}

/// The hooks that a packet can be at, the likeliest first. `routed` is the device of its route.
fn possible_hooks(drop: &Sighting, input: Option<IfIndex>, routed: Option<&Device>) -> &'static [Hook] {
    let at = drop.device.as_ref().map(|device| device.index);
    let Some(route) = &drop.state.route else {
        // A bridge attaches a stand-in for a route once it has chosen a port.
        return if routed.is_some() { &[Hook::Forward, Hook::Postrouting] } else { &[Hook::Prerouting] };
    };
    // A packet is at its route's device only from POSTROUTING on, unless it also came in by that.
    match (input, at == Some(route.device)) {
        (Some(_), true) if route.kind == RouteKind::Local => &[Hook::Input, Hook::Prerouting],
        (Some(_), false) if route.kind == RouteKind::Local => &[Hook::Input],
        (Some(_), true) if input == at => &[Hook::Forward, Hook::Postrouting],
        (_, true) => &[Hook::Postrouting],
        (Some(_), false) => &[Hook::Forward],
        (None, false) => &[Hook::Output],
    }
}

fn visit(ip: &Ip, hook: Hook, input: Option<&Arc<Device>>, output: Option<&Arc<Device>>) -> Arc<HookVisit> {
    let family = if ip.source.is_ipv4() { Family::Ip } else { Family::Ip6 };
    let input = input.filter(|_| matches!(hook, Hook::Prerouting | Hook::Input | Hook::Forward)).cloned();
    let output = output.filter(|_| matches!(hook, Hook::Forward | Hook::Output | Hook::Postrouting)).cloned();
    Arc::new(HookVisit { family, hook, input, output })
}

/// The sightings of a visit to a hook, for a packet that came to it as `packet`.
fn sightings(packet: &Sighting, visit: Arc<HookVisit>, rules: Vec<Arc<RuleMatch>>) -> Vec<Sighting> {
    let arrival = Sighting { device: visit.input.clone(), stage: Stage::Hook(visit), ..packet.clone() };
    let rules = rules.into_iter().map(|rule| Sighting { device: None, stage: Stage::Rule(rule), ..packet.clone() });
    std::iter::once(arrival).chain(rules).collect()
}

impl Annotator {
    /// The way of a packet from the hook at which netfilter dropped it, up to and with the drop.
    pub(super) fn fatal_visit(
        &mut self,
        inventory: &mut Inventory,
        event: &raw::Sighting,
        drop: Sighting,
    ) -> Vec<Sighting> {
        let (drop, routed) = (marked(drop), self.devices.get(event.namespace, &event.output));
        let is_bridged = drop.state.route.is_none() && routed.is_some();
        let input = if is_bridged { routed.as_ref() } else { drop.device.as_ref() };
        let packet = before(&drop);
        let hooks = possible_hooks(&drop, input_of(event), routed.as_deref());
        let mut visits = hooks.iter().filter_map(|&hook| {
            let (visit, netns) = (
                visit(&drop.headers.ip, hook, input, routed.as_ref()),
                inventory.namespaces.keep_open(drop.namespace)?,
            );
            let rules = inventory.rules.infer_at(
                event.time,
                netns,
                EVERY_ENGINE,
                &Candidate::new(&packet, visit.clone()),
                None,
            );
            let drops = rules.iter().any(|found| matches!(found.rule.action, Action::Drop | Action::Reject));
            // Conntrack drops a packet without any rule, if its table is full.
            let is_at_conntrack = hooks == [Hook::Prerouting] && packet.state.conntrack.is_none();
            (drops || is_at_conntrack).then(|| sightings(&packet, visit, if drops { rules } else { Vec::new() }))
        });
        let mut way = visits.next().unwrap_or_default();
        way.push(drop);
        way
    }

    /// Puts before a `way` the packet's arrival by the device `input`, and its translation if it was sent as `original`.
    pub(super) fn with_start(
        &mut self,
        inventory: &mut Inventory,
        way: &[Sighting],
        input: Option<IfIndex>,
        original: Ip,
    ) -> Vec<Sighting> {
        let Some((drop, netns)) = way.last().and_then(|drop| Some((drop, inventory.namespaces.get(drop.namespace)?)))
        else {
            return way.to_vec();
        };
        let device = input.and_then(|index| devices::device(&netns, index).ok().flatten()).map(Arc::new);
        // XDP runs before the kernel notes the input device.
        let is_arriving = |discard: &Arc<Discard>| discard.is_at(DropSite::Xdp);
        let device = device.or_else(|| drop.device.clone().filter(|_| drop.discard().is_some_and(is_arriving)));
        let conntrack = drop.state.conntrack.map(Conntrack::as_on_arrival);
        let state = PacketState { conntrack, route: None, mark: 0, ..(*before(drop).state).clone() };
        let headers = Arc::new(Headers { ip: original, ..*drop.headers });
        let packet = Sighting { headers, state: Arc::new(state), ..drop.clone() };

        let mut start = Vec::new();
        if let Some(device) = &device {
            let (device, state) =
                (Some(device.clone()), Arc::new(PacketState { conntrack: None, ..(*packet.state).clone() }));
            start.push(Sighting { stage: Stage::Receive { tc: false }, device, state, ..packet.clone() });
        }
        if original.to() != drop.headers.ip.to() {
            let hook = if device.is_some() { Hook::Prerouting } else { Hook::Output };
            let visit = visit(&original, hook, device.as_ref(), None);
            // An entry that has seen a reply may be far older than the rules.
            let is_first = conntrack.is_some_and(|entry| entry.state == ConntrackState::New);
            let infer = || {
                let (time, candidate) = (drop.time + self.began, Candidate::new(&packet, visit.clone()));
                inventory.rules.infer_at(time, &netns, EVERY_ENGINE, &candidate, Some(&drop.headers.ip))
            };
            let rules = is_first.then(infer).unwrap_or_default();
            start.extend(sightings(&packet, visit, rules));
        }
        start.extend_from_slice(way);
        start
    }
}

/// A dropped packet without what only its drop shows.
fn before(drop: &Sighting) -> Sighting {
    let state = PacketState { drop_note: None, stack: Vec::new(), ..(*drop.state).clone() };
    Sighting { state: Arc::new(state), ..drop.clone() }
}
