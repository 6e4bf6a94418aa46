//! Turns the probes' events into sightings: with small ids, decoded headers, named drops and whole rules.

mod depth;
mod devices;
mod direction;
mod followed;
mod fragments;
mod last_headers;
mod neighbours;
mod reconstruct;
mod requests;
mod stages;
mod trips;
mod visits;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_common::event::{self as raw, flag, stage};

use self::devices::Devices;
use self::followed::Followed;
use self::last_headers::LastHeaders;
pub use self::trips::Trip;
use self::visits::Visits;
use super::activity::Activity;
use super::boundary::Boundary;
use super::event::{self, Event};
use super::neighbour_frames::{self, RecentFrames};
use super::payload::Conversation;
use super::rule_hops::RuleHops;
use super::walk::Walker;
use crate::inventory::Inventory;
use crate::inventory::namespaces::Namespaces;
use crate::kernel::function_names::FunctionNames;
use crate::kernel::layout::Layout;
use lasthop_model::{
    Call, Direction, FlowId, Headers, NetnsId, PacketId, PacketState, Protocol, Record, Sighting, SocketId, Stage,
};
use lasthop_rules::filter::Filter;
use lasthop_rules::nla::c_text;

/// How many ended flows are remembered, in case more of their packets come.
const MAX_ENDED: usize = 16_384;
/// The number of the one hook that packets come to in lists.
const PREROUTING: u64 = 0;

/// A flow as the probes know it. It lasts as long as its connection, and may be recorded as several flows in turn.
struct Connection {
    first: FlowId,
    open: Option<FlowId>,
    /// The first packet that the probes saw was a reply, so the directions that they report are swapped.
    reversed: bool,
    shed: bool,
    /// It is followed only because a process opened it while it served a followed flow.
    unselected: bool,
    /// The time of its latest sighting.
    last_seen: u64,
    conversation: Conversation,
    packets: FxHashMap<u64, Box<Followed>>,
}

impl Connection {
    fn new(first: FlowId) -> Self {
        Self {
            first,
            open: None,
            reversed: false,
            shed: false,
            unselected: false,
            last_seen: 0,
            conversation: Conversation::default(),
            packets: FxHashMap::default(),
        }
    }
}

pub struct Annotator {
    pub layout: Layout,
    pub rules: RuleHops,
    pub functions: FunctionNames,
    /// Without kprobes, the namespaces that have hook programs.
    pub hooked: Option<FxHashSet<NetnsId>>,
    pub boundary: Option<Boundary>,
    /// When the capture began, on the probes' clock.
    pub began: u64,
    pub records: Vec<Record>,
    pub activity: Vec<Activity>,
    pub neighbour_frames: RecentFrames,
    pub trips: Vec<Trip>,
    /// Each function that `--probe` names, with a bit for every argument that is a packet.
    pub packet_arguments: BTreeMap<String, u64>,
    /// The stacks whose drops have not come yet, each with its packet.
    stacks: VecDeque<Box<raw::Stack>>,
    /// That of a watch.
    filter: Option<Filter>,
    /// The flows that a server has opened, until their first sighting.
    unseen: FxHashMap<u64, raw::Server>,
    devices: Devices,
    last_headers: LastHeaders,
    connections: FxHashMap<u64, Connection>,
    open: FxHashMap<FlowId, u64>,
    ended: VecDeque<u64>,
    /// The namespaces in which a packet has been seen.
    met: FxHashSet<NetnsId>,
    last_flow: u64,
    last_packet: u64,
}

/// `new`, or the equal value that is shared already.
fn shared<T: PartialEq>(old: Option<&Arc<T>>, new: T) -> Arc<T> {
    old.filter(|old| ***old == new).cloned().unwrap_or_else(|| Arc::new(new))
}

impl Annotator {
    pub fn new(layout: Layout, filter: Option<Filter>) -> Self {
        Self {
            layout,
            rules: RuleHops::default(),
            functions: FunctionNames::default(),
            hooked: None,
            boundary: None,
            began: 0,
            records: Vec::new(),
            activity: Vec::new(),
            neighbour_frames: RecentFrames::default(),
            trips: Vec::new(),
            packet_arguments: BTreeMap::new(),
            stacks: VecDeque::new(),
            filter,
            unseen: FxHashMap::default(),
            devices: Devices::default(),
            last_headers: LastHeaders::default(),
            connections: FxHashMap::default(),
            open: FxHashMap::default(),
            ended: VecDeque::new(),
            met: FxHashSet::default(),
            last_flow: 0,
            last_packet: 0,
        }
    }

    /// Returns whether a namespace that had hook programs is gone. The next one may get its id.
    pub fn forget_if_deleted(&mut self, namespaces: &mut Namespaces, namespace: NetnsId) -> bool {
        let gone = namespaces.get(namespace).is_none();
        if gone {
            self.rules.remove_stream(namespace);
            self.hooked.get_or_insert_default().remove(&namespace);
            self.met.remove(&namespace);
        }
        gone
    }

    pub fn end_flow(&mut self, flow: FlowId) {
        let Some(key) = self.open.remove(&flow) else { return };
        if let Some(connection) = self.connections.get_mut(&key) {
            (connection.open, connection.packets) = (None, FxHashMap::default());
        }
        self.ended.push_back(key);
        if self.ended.len() > MAX_ENDED
            && let Some(oldest) = self.ended.pop_front()
            && self.connections.get(&oldest).is_some_and(|connection| connection.open.is_none())
        {
            self.connections.remove(&oldest);
        }
    }

    pub fn shed_flow(&mut self, flow: FlowId) {
        if let Some(connection) = self.open.get(&flow).and_then(|key| self.connections.get_mut(key)) {
            connection.shed = true;
        }
        self.end_flow(flow);
    }

    pub fn continues(&self, flow: FlowId) -> Option<FlowId> {
        Some(self.connections.get(self.open.get(&flow)?)?.first).filter(|&first| first != flow)
    }

    pub fn is_unselected(&self, flow: FlowId) -> bool {
        self.open.get(&flow).and_then(|key| self.connections.get(key)).is_some_and(|connection| connection.unselected)
    }

    pub fn take(&mut self, inventory: &mut Inventory, event: &Event) {
        if let Some(sighting) = event.sighting().filter(|sighting| sighting.flow == raw::LOOKUPS) {
            if sighting.stage != stage::FUNCTION {
                self.neighbour_frame(inventory, sighting, event);
            }
            return;
        }
        match event {
            Event::Sighting(call) if call.stage == stage::FUNCTION => self.function(call),
            Event::Stack(stack) => self.keep_stack(stack),
            Event::Trip(trip) => self.trip(inventory, trip),
            Event::Sighting(sighting) => self.sighting(inventory, sighting, event),
            Event::Rule(rule) => self.sighting(inventory, &rule.sighting, event),
            Event::Legacy(walk, _) => self.sighting(inventory, &walk.sighting, event),
            Event::Call(call) => self.call(call),
            Event::Payload(payload) => self.payload(payload),
            Event::Server(server) => self.server(server),
            Event::Recalled(_) => None,
        };
    }

    fn call(&mut self, call: &raw::Call) -> Option<()> {
        let protocol = Protocol(u8::try_from(call.protocol).unwrap_or(Protocol::TCP.0));
        let mut destination: lasthop_model::Endpoint = event::destination(call)?.into();
        destination.port = destination.port.filter(|_| matches!(protocol, Protocol::TCP | Protocol::UDP));
        self.records.push(Record::Call(Call {
            time: call.time.saturating_sub(self.began),
            socket: SocketId(call.socket),
            namespace: NetnsId(call.namespace),
            process: c_text(&call.process),
            protocol,
            destination,
            connect: call.connect != 0,
            error: Some(call.error).filter(|&error| error != 0),
        }));
        Some(())
    }

    /// The id under which an event's connection is being recorded, and whether its directions are swapped.
    fn flow(&mut self, event: &raw::Sighting, headers: &Headers, state: &PacketState) -> (FlowId, bool) {
        let (key, next) = (event.flow, FlowId(self.last_flow + 1));
        let reversed = self.filter.is_some()
            && !headers.own().is_icmp_error()
            && direction::is_reply(headers, state).is_some_and(|reply| reply != (event.flags & flag::REPLY != 0));
        let unselected = !self.unseen.is_empty() && self.note_opener(key, next);
        let connection = self.connections.entry(key).or_insert_with(|| Connection {
            reversed: reversed && !unselected,
            unselected,
            ..Connection::new(next)
        });
        // The filter may match only after a translation, when the probes no longer ask it.
        if let Some(filter) = self.filter.as_ref().filter(|_| connection.unselected) {
            connection.unselected = !filter.matches(&headers.ip) && !filter.matches(headers.own());
        }
        connection.last_seen = event.time.saturating_sub(self.began);
        let flow = *connection.open.get_or_insert_with(|| {
            self.last_flow = next.0;
            self.open.insert(next, key);
            next
        });
        (flow, connection.reversed)
    }

    fn sighting(&mut self, inventory: &mut Inventory, event: &raw::Sighting, whole: &Event) -> Option<()> {
        let time = event.time.checked_sub(self.began)?;
        if self.boundary.as_mut().is_some_and(|boundary| boundary.excludes(&mut inventory.namespaces, event)) {
            return None;
        }
        let card = self.boundary.as_mut().and_then(|boundary| boundary.card(&mut inventory.namespaces, event));
        let headers = self.last_headers.decode(event)?;
        let mut known = None;
        if let Some(Connection { shed, packets, .. }) = self.connections.get_mut(&event.flow) {
            let moving = event.stage == stage::CONSUMED
                && packets.get(&event.packet).is_some_and(|held| fragments::may_move_to_another_buffer(held));
            if *shed || moving {
                return None;
            }
            if event.stage == stage::HOOK
                && packets.get_mut(&event.packet).is_some_and(|held| std::mem::take(&mut held.came_in_a_list))
                && event.args[1] == PREROUTING
            {
                log::debug!("a hook was reported for a list, and again for its packet");
                return None;
            }
            known = packets.remove(&event.packet).and_then(|held| fragments::packet_now_in(held, &headers, packets));
        }
        let last = known.as_ref().map(|known| &known.last);
        let classified = matches!(event.stage, stage::HOOK | stage::OUTPUT | stage::QUEUE..=stage::RECEIVE)
            || matches!(event.stage, stage::DROPPED | stage::UNREPORTED);
        let mut state = self.state(event);
        if !classified {
            // At the other stages the probes trust the buffer's address, which another packet may have by now.
            let same = |last: &Headers| match state.outlined {
                // It may have left a tunnel since.
                true => Headers { ip: *last.own(), ..*last }.is_same_packet(&headers),
                false => last.is_same_packet(&headers) || fragments::is_cut_from(&headers.ip, &last.ip),
            };
            // They also report the fingerprint from before any reassembly.
            state.fingerprint = last.filter(|last| same(&last.headers))?.state.fingerprint;
        }

        let (flow, reversed) = self.flow(event, &headers, &state);
        let reply = (event.flags & flag::REPLY != 0) != reversed;
        let mut sighting = Sighting {
            time,
            flow,
            packet: last.map_or(PacketId(self.last_packet + 1), |last| last.packet),
            direction: if reply { Direction::Reply } else { Direction::Request },
            namespace: NetnsId(event.namespace),
            device: card.or_else(|| self.devices.get(event.namespace, &event.device)),
            stage: Stage::Consumed,
            headers: last.map(|last| &last.headers).filter(|last| **last == headers).cloned().unwrap_or(headers),
            state: shared(last.map(|last| &last.state), state),
        };
        let output = self.devices.get(event.namespace, &event.output);
        self.last_packet = self.last_packet.max(sighting.packet.0);
        // A request for an address goes to bystanders too, whose blind spots are of no interest.
        if flow != neighbour_frames::FLOW {
            self.note_blind_spots(&mut inventory.namespaces, sighting.namespace);
        }
        if event.socket != 0 {
            self.records
                .push(Record::Sighting(Sighting { stage: Stage::Opened(SocketId(event.socket)), ..sighting.clone() }));
        }

        let is_alone = known.is_none() && self.layout.settings.history != 0 && flow != neighbour_frames::FLOW;
        let mut visits = Visits {
            inventory,
            rules: &mut self.rules,
            layout: &self.layout,
            records: &mut self.records,
            began: self.began,
            without_kprobes: self.hooked.is_some(),
        };
        let stage = match (whole, &mut known) {
            (Event::Rule(rule), Some(known)) => visits.probed_rule(rule, known, &sighting),
            (Event::Legacy(walk, counts), Some(known)) => visits.probed_table(walk, counts, known, &sighting).and(None),
            _ => stages::stage(event, &sighting, output, &self.layout, &mut self.functions),
        };
        let mut followed = known.unwrap_or_else(|| {
            Box::new(Followed {
                last: sighting.clone(),
                visit: None,
                came_in_a_list: false,
                walker: Walker::default(),
                uncounted: Vec::new(),
                untraced: event.flags & flag::UNTRACED != 0,
                unprobed: event.flags & flag::UNPROBED != 0,
            })
        });
        followed.came_in_a_list = event.stage == stage::HOOK_IN_A_LIST;
        if let Some(stage) = stage {
            sighting.stage = stage;
            stages::add_drop_note(&mut sighting, event);
            if matches!(whole, Event::Sighting(_)) && !sighting.state.outlined {
                visits.finish(&mut followed, &sighting);
            }
            if is_alone && sighting.discard().is_some_and(|discard| discard.is_by_netfilter()) {
                let mut way = self.fatal_visit(inventory, event, sighting);
                sighting = way.pop()?;
                self.records.extend(way.into_iter().map(Record::Sighting));
            }
            if let Stage::Hook(visit) = &sighting.stage {
                followed.visit = Some((sighting.clone(), visit.clone()));
            }
            self.records.push(Record::Sighting(sighting.clone()));
            followed.last = sighting;
        }
        if !matches!(event.stage, stage::DROPPED | stage::CONSUMED | stage::UNREPORTED) {
            self.connections.get_mut(&event.flow)?.packets.insert(event.packet, followed);
        }
        Some(())
    }

    /// Notes, the first time a packet is in a namespace, what cannot be seen there.
    fn note_blind_spots(&mut self, namespaces: &mut Namespaces, namespace: NetnsId) {
        let has_hooks = || self.hooked.as_ref().is_none_or(|hooked| hooked.contains(&namespace));
        if !self.met.insert(namespace) || (namespace == namespaces.own().id() && has_hooks()) {
            return;
        }
        let name = namespaces.name(namespace);
        if namespaces.get(namespace).is_none() {
            let hooks = if self.hooked.is_some() { "hooks, " } else { "" };
            let note = format!("{name} cannot be opened from here, so its {hooks}rule texts and settings are unknown");
            self.records.push(Record::Blind(note));
        } else if !has_hooks() {
            self.records.push(Record::Blind(format!("{name} has no hook programs, so its hooks and rules are unseen")));
        }
    }
}
