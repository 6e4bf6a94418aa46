//! From a packet's sightings to its hops. What changed between two sightings is a hop too.

use std::sync::Arc;

use super::{Hop, ProgramHook, Step, Translation, programs};
use crate::diagnosis::words;
use crate::journey::Trail;
use lasthop_model::{
    Action, Basis, Call, Conntrack, Device, DropSite, Endpoint, Facts, Fate, Hook, IpvsStep, LinkAt, NetnsId, NextHop,
    RouteKind, RouteTo, Routing, Sighting, Stage, VirtualServerAt,
};

/// What the hops of one flow's packets share.
pub struct Context<'a> {
    pub facts: &'a Facts,
    /// The time of the flow's first packet.
    pub began: u64,
    /// The call that opened the flow.
    pub call: Option<&'a Call>,
    pub names: Vec<(NetnsId, Arc<str>)>,
}

impl Context<'_> {
    pub fn hop(&mut self, at: &Sighting, step: Step, basis: Basis) -> Hop {
        let known = self.names.iter().position(|name| name.0 == at.namespace).unwrap_or_else(|| {
            self.names.push((at.namespace, self.facts.name(at.namespace).into()));
            self.names.len() - 1
        });
        Hop {
            time: at.time.saturating_sub(self.began),
            namespace: self.names[known].1.clone(),
            device: at.device.clone(),
            step,
            basis,
            headers: at.headers.clone(),
            state: at.state.clone(),
        }
    }
}

struct Builder<'a, 'b> {
    context: &'b mut Context<'a>,
    trail: &'b Trail<'b>,
    hops: Vec<Hop>,
    // The fields below are reset each time that the packet comes in by a device.
    conntrack: Option<Conntrack>,
    route: Option<&'b NextHop>,
    /// The last arrival, unless the packet has been sent on since.
    arrival: Option<&'b Sighting>,
    needs_neighbour: bool,
}

/// The hops of one packet. `opens` says that it is the flow's first packet, which the traced call sent.
pub fn hops(context: &mut Context<'_>, trail: &Trail<'_>, opens: bool) -> Vec<Hop> {
    let hops = Vec::with_capacity(trail.sightings.len() + 8);
    let mut builder =
        Builder { context, trail, hops, conntrack: None, route: None, arrival: None, needs_neighbour: false };
    builder.start(opens);
    for (index, sighting) in trail.sightings.iter().enumerate() {
        // What changed between the ends of an outlined packet's way may have been done by anything.
        if !trail.is_outlined() {
            if index > 0 {
                builder.changes(index);
            }
            builder.state(sighting);
        }
        builder.stage(index);
    }
    builder.hops
}

impl<'b> Builder<'_, 'b> {
    fn push(&mut self, at: &Sighting, step: Step) -> &mut Hop {
        let basis = match (&step, at.rule()) {
            (Step::Rule { .. }, Some(found)) => found.basis,
            (Step::Programs { .. }, _) => Basis::Inferred,
            _ if at.state.reconstructed && at.discard().is_none() => Basis::Inferred,
            _ => Basis::Observed,
        };
        self.hops.push_mut(self.context.hop(at, step, basis))
    }

    /// Adds a hop for the programs on one hook of the device at which the packet is seen at `index`.
    fn programs(&mut self, at: ProgramHook, index: usize) {
        let (now, later) = (self.trail.sightings[index], &self.trail.sightings[index + 1..]);
        if let Some(step) = programs::step(self.context.facts, at, now, later).filter(|_| !self.trail.is_outlined()) {
            self.push(now, step);
        }
    }

    fn start(&mut self, opens: bool) {
        let first = self.trail.first();
        let call = self.context.call.filter(|_| opens);
        if first.is_local_output() || call.is_some() {
            self.push(first, Step::Send { process: call.map(|call| call.process.clone()) });
        }
        let to = first.headers.own().to();
        if let Some(call) = call.filter(|call| call.was_redirected_to(to)) {
            // If the OUTPUT hook was not seen, a DNAT there looks like a socket program's rewrite. Only the conntrack
            // entry tells them apart.
            let by_nat = first.state.conntrack.is_some_and(|entry| entry.has(Conntrack::DST_NAT));
            let how = if by_nat { Translation::Dnat } else { Translation::Connect };
            self.push(first, Step::Translate { how, from: call.destination, to });
        }
    }

    /// What happened to the headers and the mark between the sighting at `index` and the one before.
    fn changes(&mut self, index: usize) {
        let (before, now) = (self.trail.sightings[index - 1], self.trail.sightings[index]);
        // An encrypted packet may enter another tunnel. Any other change of its outermost tunnel uncovers something.
        let may_enter = !before.headers.encrypted || (now.headers.encrypted && now.headers.inner.is_some());
        let (was, is) = (before.headers.tunnel_name(), now.headers.tunnel_name());
        let (enters, leaves) = match (before.headers.is_doubly_tunnelled(), now.headers.is_doubly_tunnelled()) {
            (false, true) => (true, false),
            (true, false) => (was != is && now.headers.encrypted && may_enter, true),
            _ => (was != is && may_enter, was != is),
        };
        match (was, is) {
            (_, Some(tunnel)) if enters => {
                let (vni, ip) = (now.headers.inner.and_then(|inner| inner.vni), &now.headers.ip);
                self.push(now, Step::Encapsulate { tunnel: tunnel.into(), vni, from: ip.from(), to: ip.to() });
                (self.conntrack, self.route, self.arrival) = (None, None, None);
            }
            (Some(tunnel), _) if leaves => {
                self.push(
                    now,
                    Step::Decapsulate { tunnel: tunnel.into(), vni: before.headers.inner.and_then(|inner| inner.vni) },
                );
            }
            _ if !Arc::ptr_eq(&before.headers, &now.headers) => self.translations(index),
            _ => {}
        }
        if now.rule().is_none() {
            self.mark(before, now);
        }
    }

    fn mark(&mut self, before: &Sighting, now: &Sighting) {
        if before.state.mark != now.state.mark && before.namespace == now.namespace {
            self.push(now, Step::Mark { from: before.state.mark, to: now.state.mark });
        }
    }

    fn translations(&mut self, index: usize) {
        let (before, now) = (self.trail.sightings[index - 1], self.trail.sightings[index]);
        let visit = self
            .trail
            .visit_until(index)
            .filter(|_| !matches!(before.stage, Stage::HookPassed(_)))
            .map(|visit| visit.1);
        let reply =
            now.state.conntrack.or(before.state.conntrack).map_or(now.direction.is_reply(), |entry| entry.reply);
        let masquerades =
            |sighting: &&Sighting| sighting.rule().is_some_and(|found| found.rule.action == Action::Masquerade);
        let (source, destination) = match visit {
            None => (Translation::RewriteSource, Translation::RewriteDestination),
            Some(_) if reply => (Translation::UndoDnat, Translation::UndoSnat),
            Some(visit) if visit.iter().any(masquerades) => (Translation::Masquerade, Translation::Dnat),
            Some(_) => (Translation::Snat, Translation::Dnat),
        };
        let (old, new) = (&before.headers.ip, &now.headers.ip);
        let changes: [(Translation, Endpoint, Endpoint); 2] =
            [(destination, old.to(), new.to()), (source, old.from(), new.from())];
        for (how, from, to) in changes.into_iter().filter(|(_, from, to)| from != to) {
            self.push(before, Step::Translate { how, from, to }).headers = now.headers.clone();
        }
    }

    /// Adds a hop for the conntrack entry and one for the route, if this sighting is the first to show them.
    fn state(&mut self, now: &'b Sighting) {
        if matches!(now.stage, Stage::Receive { .. }) {
            (self.conntrack, self.route, self.needs_neighbour) = (None, None, false);
            return;
        }
        if let Some(conntrack) =
            now.state.conntrack.filter(|new| self.conntrack.is_none_or(|old| old.state != new.state))
        {
            self.conntrack = Some(conntrack);
            self.push(now, Step::Conntrack { conntrack });
        }
        let routed = match &now.stage {
            Stage::Hook(visit) => visit.is_ip() && visit.hook != Hook::Prerouting,
            Stage::Output | Stage::Local | Stage::Neighbour | Stage::Queue { .. } | Stage::Dropped(_) => true,
            _ => false,
        };
        if let Some(route) = now.state.route.as_ref().filter(|&new| routed && self.route != Some(new)) {
            self.route(now, route);
        }
    }

    fn route(&mut self, now: &Sighting, route: &'b NextHop) {
        let local = route.kind == RouteKind::Local;
        (self.route, self.needs_neighbour) = (Some(route), !local);
        if route.error != 0 {
            return;
        }
        let ip = &now.headers.ip;
        // IPVS sends a forwarded packet through OUTPUT with its foreign source. The lookup for that has neither an
        // input device nor a source.
        let input = self
            .arrival
            .filter(|_| !now.is_local_output())
            .and_then(|at| at.device.as_ref())
            .map(|device| device.index);
        let source = Some(ip.source).filter(|_| input.is_some() || self.arrival.is_none());
        let query =
            RouteTo { namespace: now.namespace, destination: ip.destination, source, input, mark: now.state.mark };
        let entry = match (!local).then(|| self.context.facts.ask(query)).flatten() {
            Some(Routing::Found(entry)) if (entry.device, entry.gateway) == (Some(route.device), route.gateway) => {
                Some(entry)
            }
            _ => None,
        };
        let prefix = entry.map(|entry| Step::route_prefix(entry.prefix));
        let (table, policy_rule) = (entry.map(|entry| entry.table), entry.and_then(|entry| entry.rule.clone()));
        let (gateway, output) = (route.gateway, route.device_name.clone());
        self.push(now, Step::Route { prefix, table, policy_rule, gateway, output, local });
    }

    fn next_hop(&self, now: &Sighting) -> std::net::IpAddr {
        self.route.and_then(|route| route.gateway).unwrap_or(now.headers.ip.destination)
    }

    fn stage(&mut self, index: usize) {
        let now = self.trail.sightings[index];
        let before = index.checked_sub(1).map(|index| self.trail.sightings[index]);
        let device = || now.device.as_ref().map(|device| device.name.clone()).unwrap_or_default();
        let is_last = index + 1 == self.trail.sightings.len();
        let step = match &now.stage {
            Stage::Hook(visit) => Step::Hook { family: visit.family, hook: visit.hook },
            Stage::Rule(rule) => {
                self.push(now, Step::Rule { rule: rule.clone() });
                return before.map_or((), |before| self.mark(before, now));
            }
            Stage::Ipvs(step) => return self.ipvs(index, *step),
            Stage::Neighbour => Step::Neighbour { address: self.next_hop(now), mac: None },
            Stage::Queue { tc } => return self.queue(index, before, *tc),
            Stage::TcEgress => {
                self.push(now, Step::Tc { ingress: false });
                return self.programs(ProgramHook::TcEgress, index);
            }
            Stage::Transmit => Step::Transmit { by: device() },
            Stage::Receive { tc } => return self.receive(index, *tc),
            Stage::Upcall => Step::Upcall,
            Stage::Socket(socket) if !now.headers.tunnelled() => {
                Step::Deliver { socket: true, listening: socket.listening }
            }
            _ if is_last && self.trail.fate == Fate::Arrived && self.trail.receiver().is_none() => {
                Step::Deliver { socket: false, listening: false }
            }
            Stage::Dropped(discard) => {
                if discard.is_at(DropSite::TcEgress) && before.is_none_or(|before| before.stage != Stage::TcEgress) {
                    self.programs(ProgramHook::TcEgress, index);
                }
                Step::Drop { discard: discard.clone(), meaning: words::meaning(discard) }
            }
            _ => return,
        };
        self.push(now, step);
    }

    fn receive(&mut self, index: usize, tc: bool) {
        let now = self.trail.sightings[index];
        let Some(device) = &now.device else { return };
        let port = self.arrival.filter(|port| port.namespace == now.namespace && device.is("bridge"));
        if let Some(port) = port.and_then(|port| port.device.as_ref()) {
            self.push(now, Step::Bridge { from: port.name.clone(), to: device.name.clone() });
        }
        self.push(now, Step::Receive { by: device.name.clone() });
        // No sighting shows whether a device has an XDP program, and asking for every device is worth it only in detail.
        if now.state.buffer.is_some() || self.trail.dropped_at(DropSite::Xdp) {
            self.programs(ProgramHook::Xdp, index);
        }
        if tc {
            self.push(now, Step::Tc { ingress: true });
            self.programs(ProgramHook::TcIngress, index);
        }
        self.arrival = Some(now);
    }

    fn queue(&mut self, index: usize, before: Option<&Sighting>, tc: bool) {
        let now = self.trail.sightings[index];
        let Some(device) = &now.device else { return };
        if let Some(link) = now.headers.link.filter(|_| std::mem::take(&mut self.needs_neighbour)) {
            self.push(now, Step::Neighbour { address: self.next_hop(now), mac: Some(link.destination) });
        }
        let from_bridge = |device: &&Arc<Device>| device.is("bridge");
        let mut sent = self.trail.sightings.iter().take_while(|one| !std::ptr::eq(**one, now));
        let last_device =
            sent.by_ref().filter(|one| matches!(one.stage, Stage::Transmit | Stage::Receive { .. })).last();
        match last_device.filter(|last| last.namespace == now.namespace).map(|last| (&last.stage, last.device.as_ref()))
        {
            Some((Stage::Transmit, Some(bridge))) if from_bridge(&bridge) => {
                self.push(now, Step::Bridge { from: bridge.name.clone(), to: device.name.clone() });
            }
            Some((Stage::Receive { .. }, Some(port)))
                if self.route.is_none() && self.share_a_bridge(now, port, device) =>
            {
                self.push(now, Step::Bridge { from: port.name.clone(), to: device.name.clone() });
            }
            _ => {}
        }
        if tc && before.is_none_or(|before| before.stage != Stage::TcEgress) {
            self.push(now, Step::Tc { ingress: false });
            self.programs(ProgramHook::TcEgress, index);
        }
        self.arrival = None;
    }

    fn share_a_bridge(&self, now: &Sighting, one: &Device, other: &Device) -> bool {
        let master = |device: &Device| {
            self.context.facts.ask(LinkAt { namespace: now.namespace, device: device.index })?.as_ref()?.master
        };
        master(one).is_some_and(|bridge| master(other) == Some(bridge))
    }

    fn ipvs(&mut self, index: usize, step: IpvsStep) {
        let (now, next) = (self.trail.sightings[index], self.trail.sightings.get(index + 1));
        if step == IpvsStep::Schedule && next.is_some_and(|next| matches!(next.stage, Stage::Ipvs(_))) {
            return;
        }
        let (server, protocol) = (now.headers.ip.to(), now.headers.ip.protocol);
        let found = self.context.facts.ask(VirtualServerAt { namespace: now.namespace, protocol, endpoint: server });
        let scheduler = found.and_then(Option::as_ref).map(|found| found.scheduler.clone());
        let backend = next.filter(|next| next.discard().is_none()).and_then(|next| match step {
            IpvsStep::Nat | IpvsStep::Tunnel => Some(next.headers.ip.to()),
            IpvsStep::Direct => Some(Endpoint { address: next.state.route.as_ref()?.gateway?, port: None }),
            IpvsStep::Schedule | IpvsStep::NoBackend => None,
        });
        self.push(now, Step::Ipvs { step, server, scheduler, backend });
    }
}
