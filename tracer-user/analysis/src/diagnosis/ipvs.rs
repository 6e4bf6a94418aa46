//! What IPVS's state says about a lost packet, for the checks and clues that share it.
//!
//! IPVS gives no reason for a drop. The probes show which of its steps a packet reached, but not which real server
//! was chosen, so that comes from its connection table.

use super::{Case, dead_end};
use crate::journey::{Kind, Trail};
use lasthop_model::{
    Direction, DropSite, Endpoint, Hook, Ip, IpvsEntry, IpvsEntryFor, IpvsStep, LinkAt, NetnsId, Route, RouteKind,
    RouteTo, Routing, Sighting, Stage, VirtualServer, VirtualServerAt,
};

const IPV4_HEADER: u32 = 20;
const IPV6_HEADER: u32 = 40;

/// A request as it came to IPVS in one namespace, still addressed to the virtual server.
#[derive(Clone, Copy)]
pub struct Arrival<'c, 'a> {
    case: &'c Case<'a>,
    pub namespace: NetnsId,
    pub ip: &'a Ip,
}

impl<'c, 'a> Arrival<'c, 'a> {
    pub fn at(case: &'c Case<'a>, sighting: &'a Sighting) -> Self {
        Self { case, namespace: sighting.namespace, ip: &sighting.headers.ip }
    }

    /// For a request that netfilter dropped at one of IPVS's hooks, where neither a rule nor a step of IPVS was seen.
    pub fn dropped_silently(case: &'c Case<'a>, trail: &Trail<'a>) -> Option<Self> {
        let (visit, sightings) = trail.fatal_visit()?;
        let at_its_hook = visit.is_ip() && matches!(visit.hook, Hook::Input | Hook::Output);
        let silent =
            trail.dropping_rule().is_none() && !sightings.iter().any(|one| matches!(one.stage, Stage::Ipvs(_)));
        let request = trail.direction() == Direction::Request && !trail.last().headers.tunnelled();
        (at_its_hook && silent && request).then(|| Self::at(case, trail.last()))
    }

    /// `Some(None)` if there is no such virtual server, and `None` if that is not known.
    pub fn server(&self) -> Option<Option<&'a VirtualServer>> {
        let query = VirtualServerAt { namespace: self.namespace, protocol: self.ip.protocol, endpoint: self.ip.to() };
        self.case.facts.ask(query).map(Option::as_ref)
    }

    /// `Some(None)` if IPVS has no entry for the connection, and `None` if that is not known.
    pub fn connection(&self) -> Option<Option<&'a IpvsEntry>> {
        self.entry(self.ip.from())
    }

    /// The entry that keeps the client on one real server.
    pub fn template(&self) -> Option<&'a IpvsEntry> {
        self.entry(Endpoint { address: self.ip.source, port: Some(0) })?
    }

    fn entry(&self, client: Endpoint) -> Option<Option<&'a IpvsEntry>> {
        self.ip.ports()?;
        let query = IpvsEntryFor {
            namespace: self.namespace,
            protocol: self.ip.protocol,
            sender: client,
            server: self.ip.to(),
        };
        self.case.facts.ask(query).map(Option::as_ref)
    }

    /// The value of `net.ipv4.vs.NAME`, which holds for IPv6 too.
    pub fn setting(&self, name: &str) -> Option<&'a str> {
        self.case.sysctl(self.namespace, &format!("net/ipv4/vs/{name}"))
    }

    /// `net.ipv4.vs.NAME is VALUE`.
    pub fn describe_setting(&self, name: &str) -> Option<String> {
        Some(format!("net.ipv4.vs.{name} is {}", self.setting(name)?))
    }

    /// The real server that was chosen for it.
    fn backend(&self) -> Option<Endpoint> {
        let only_one = || if let [only] = &self.server()??.backends[..] { Some(only.endpoint) } else { None };
        self.connection().flatten().map(|entry| entry.backend).or_else(only_one)
    }
}

/// Why IPVS did not send a packet on to the real server that it had chosen.
pub enum Obstacle {
    /// With the reason why the lookup leads nowhere.
    NoRoute(String),
    /// The packet is from a loopback address, and the real server is on another host.
    LoopbackSource,
    /// The packet came in by a device, and the real server has a loopback address.
    LoopbackBackend,
    /// The real server is this host, but the packet was routed elsewhere, and only NAT may turn it back.
    LocalBackend,
    TtlExpired,
    TooBig {
        mtu: u32,
    },
}

/// A packet that one of IPVS's transmit functions dropped.
pub struct Unsent {
    pub backend: Option<Endpoint>,
    pub obstacle: Option<Obstacle>,
}

impl Unsent {
    /// Repeats the tests that the kernel makes, in its order.
    pub fn of(case: &Case<'_>) -> Option<Self> {
        case.trail.dropped_at(DropSite::IpvsTransmit).then_some(())?;
        let backend = Arrival::at(case, case.trail.last()).backend();
        let by_its_route = backend.and_then(|backend| obstacle(case, backend));
        Some(Self { backend, obstacle: by_its_route.or_else(|| told_to_the_sender(case)) })
    }

    /// `the real server 192.0.2.7:80`.
    pub fn real_server(&self) -> String {
        self.backend.map_or_else(|| "its real server".to_owned(), |backend| format!("the real server {backend}"))
    }
}

fn obstacle(case: &Case<'_>, backend: Endpoint) -> Option<Obstacle> {
    let (trail, ip) = (case.trail, &case.trail.last().headers.ip);
    // IPVS looks the real server up by its address alone.
    let lookup = RouteTo { namespace: case.here(), destination: backend.address, source: None, input: None, mark: 0 };
    if let Some(why) = dead_end(case.facts, lookup.clone()) {
        return Some(Obstacle::NoRoute(why));
    }
    let Routing::Found(route) = case.facts.ask(lookup)? else { return None };
    if route.kind == RouteKind::Local {
        if trail.ipvs(IpvsStep::Direct).or(trail.ipvs(IpvsStep::Tunnel)).is_some() {
            return (trail.last_route()?.0.kind != RouteKind::Local).then_some(Obstacle::LocalBackend);
        }
        return (backend.address.is_loopback() && trail.input_device().is_some()).then_some(Obstacle::LoopbackBackend);
    }
    if ip.source.is_loopback() {
        return Some(Obstacle::LoopbackSource);
    }
    if ip.ttl <= 1 {
        return Some(Obstacle::TtlExpired);
    }
    // A route may have a smaller MTU than its device, and only the error names that.
    told_to_the_sender(case).or_else(|| too_big_for_the_device(case, route))
}

/// What the ICMP error says that IPVS sent about the packet.
fn told_to_the_sender(case: &Case<'_>) -> Option<Obstacle> {
    let ip = &case.trail.last().headers.ip;
    let errors = case.journey.of_kind(Kind::Error);
    errors.filter(|error| error.first().namespace == case.here() && !error.came_from_outside()).find_map(|error| {
        let too_big = error.ip().mtu_named().filter(|&mtu| mtu < ip.length).map(|mtu| Obstacle::TooBig { mtu });
        too_big.or((error.ip().is_time_exceeded() && ip.ttl <= 1).then_some(Obstacle::TtlExpired))
    })
}

/// For when the kernel's limit on ICMP errors held that error back.
fn too_big_for_the_device(case: &Case<'_>, route: &Route) -> Option<Obstacle> {
    let (last, ip) = (case.trail.last(), &case.trail.last().headers.ip);
    let link = case.facts.ask(LinkAt { namespace: case.here(), device: route.device? })?.as_ref()?;
    let outer_header = if route.prefix.addr().is_ipv4() { IPV4_HEADER } else { IPV6_HEADER };
    let mtu = link.mtu.saturating_sub(case.trail.ipvs(IpvsStep::Tunnel).map_or(0, |_| outer_header));
    // IPVS lets a packet pass that will be segmented, or may be fragmented.
    let indivisible = last.state.segment_size == 0 && (ip.dont_fragment || ip.source.is_ipv6());
    (indivisible && ip.length > mtu).then_some(Obstacle::TooBig { mtu })
}

/// A segment of an open connection to a virtual server, for which IPVS has no entry. IPVS schedules only a SYN, so it
/// left this one to the node's own TCP, which has no socket for it.
pub fn forgotten<'c, 'a>(case: &'c Case<'a>) -> Option<Arrival<'c, 'a>> {
    let trail = case.trail;
    let in_mid_connection = matches!(trail.kind, Kind::Data | Kind::Ack | Kind::Fin);
    let untouched = !trail.last_stretch().any(|one| matches!(one.stage, Stage::Ipvs(_)));
    (in_mid_connection && untouched && trail.direction() == Direction::Request && trail.met_a_closed_port())
        .then_some(())?;
    let arrival = Arrival::at(case, trail.last());
    arrival.server()??;
    // If the table cannot be searched, the lack of a step shows that there was no entry. But that takes kprobes.
    let is_absent = arrival.connection().map_or_else(|| steps_are_seen(case), |entry| entry.is_none());
    is_absent.then_some(arrival)
}

fn steps_are_seen(case: &Case<'_>) -> bool {
    case.journey.trails.iter().flat_map(|trail| &trail.sightings).any(|one| matches!(one.stage, Stage::Ipvs(_)))
}
