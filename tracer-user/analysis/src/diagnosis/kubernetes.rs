//! What the checks about Kubernetes share: which namespace is the node, how the packet left it, and kube-proxy's state.

use std::net::IpAddr;

use super::Case;
use crate::journey::{Kind, Trail};
use crate::owners::Role;
use lasthop_model::{
    ApiService, Direction, DropSite, Fate, NameOf, NetnsId, NextHop, Proxy, ProxyAt, ProxyMode, ProxyProcess,
    ProxyProcessIn, RouteKind, RouteTo, Routing, ServiceHint, ServiceHintsFor, ServiceInApi, ServicePort, Sighting,
    Stage,
};

const MOST_LISTED: usize = 8;

/// The namespace that acts as the Kubernetes node for a packet: the one that should have sent it on to a pod.
pub struct Node<'a> {
    pub namespace: NetnsId,
    pub name: String,
    pub proxy: &'a Proxy,
    /// The packet's sightings from the last change of its destination on.
    since_rewrite: &'a [&'a Sighting],
}

/// How a packet left a node.
pub struct Exit<'a> {
    pub hop: &'a NextHop,
    pub by_default_route: bool,
    /// How many other namespaces it then came to.
    pub beyond: usize,
}

impl<'a> Node<'a> {
    /// Of the namespaces that the packet passed with its last destination, the first that has kube-proxy's rules.
    /// Without one, the namespace from which the packet left this machine, or else lasthop's own.
    pub fn of(case: &Case<'a>) -> Option<Self> {
        let (trail, address) = (case.trail, case.trail.final_ip().destination);
        let since_rewrite = &trail.sightings[trail.rewrites().next_back().map_or(0, |rewrite| rewrite.index + 1)..];
        let mut passed: Vec<NetnsId> = since_rewrite.iter().map(|sighting| sighting.namespace).collect();
        passed.dedup();
        let proxy = |namespace| case.facts.ask(ProxyAt { namespace, address });
        let is_own = |namespace| case.facts.ask(NameOf { namespace }).is_some_and(|described| described.own);
        let namespace = (passed.iter().copied().find(|&one| proxy(one).is_some_and(|proxy| proxy.mode.is_some())))
            .or_else(|| (trail.fate == Fate::Left).then(|| case.here()))
            .or_else(|| passed.iter().copied().find(|&one| is_own(one)))?;
        Some(Self { namespace, name: case.facts.name(namespace), proxy: proxy(namespace)?, since_rewrite })
    }

    /// How the packet left the node, if it left this machine outside any tunnel, or if it took the node's default route
    /// and was dropped later. None if it was delivered, or went any other way.
    pub fn exit(&self, case: &Case<'a>) -> Option<Exit<'a>> {
        if self.since_rewrite.iter().any(|sighting| sighting.headers.tunnelled()) || case.trail.delivered() {
            return None;
        }
        let start = self.since_rewrite.iter().position(|sighting| sighting.namespace == self.namespace)?;
        let inside =
            self.since_rewrite[start..].iter().take_while(|sighting| sighting.namespace == self.namespace).count();
        let (within, after) = self.since_rewrite[start..].split_at(inside);
        let (hop, routed) = within.iter().rev().find_map(|one| Some((one.state.route.as_ref()?, one)))?;
        let destination = routed.headers.ip.destination;
        let query =
            RouteTo { namespace: self.namespace, destination, source: None, input: None, mark: routed.state.mark };
        // A VPN replaces the default route with two /1 routes, so those count as default too.
        let by_default_route = matches!(case.facts.ask(query), Some(Routing::Found(route))
            if route.prefix.prefix_len() <= 1 && route.device.is_none_or(|device| device == hop.device));
        let mut beyond: Vec<NetnsId> = after.iter().map(|sighting| sighting.namespace).collect();
        beyond.dedup();
        let no_gateway = case.trail.dropped_at(DropSite::NeighbourFailed);
        let was_sent = no_gateway || within.iter().any(|sighting| sighting.stage == Stage::Transmit);
        let escaped =
            case.trail.fate == Fate::Left || (by_default_route && was_sent && case.trail.fate == Fate::Dropped);
        (escaped && hop.kind == RouteKind::Unicast).then_some(Exit { hop, by_default_route, beyond: beyond.len() })
    }

    /// The rule that dropped the packet, if it is one of kube-proxy's catch-all rules for Service addresses.
    pub fn refused_by_proxy(&self, case: &Case<'a>) -> Option<&'a Sighting> {
        let sighting = case.trail.dropping_rule().filter(|sighting| sighting.namespace == self.namespace)?;
        (case.owner(sighting)?.claim.role == Role::UnknownServicePort).then_some(sighting)
    }

    /// kube-proxy's mode, and whether it runs.
    pub fn proxy_state(&self, case: &Case<'a>) -> [String; 2] {
        let (name, process) = (&self.name, self.process(case));
        let asked = if let Some(ProxyProcess::Running { mode, .. }) = process { *mode } else { None };
        let written = match (self.proxy.mode, self.proxy.cluster_ips, asked) {
            (Some(ProxyMode::Ipvs), 0, _) => format!("kube-proxy is in IPVS mode, and {name} has no virtual server"),
            (Some(mode), 0, _) => format!("kube-proxy is in {mode} mode, and has written no Service's rules in {name}"),
            (Some(mode), count, _) => format!("kube-proxy is in {mode} mode; ClusterIPs known in {name}: {count}"),
            (None, _, Some(mode)) => {
                format!("kube-proxy was started in {mode} mode, and has written nothing in {name}")
            }
            (None, _, None) => {
                format!("kube-proxy's mode is unknown: {name} has nothing of iptables, nftables or IPVS mode")
            }
        };
        let runs = match process {
            Some(ProxyProcess::Running { pid, .. }) => format!("kube-proxy runs on this node, as pid {pid}"),
            Some(ProxyProcess::StandIn { pid, program }) => {
                format!(
                    "no kube-proxy process runs on this node, but {program} (pid {pid}) does, which can do its work"
                )
            }
            Some(ProxyProcess::Absent { everywhere: true }) => "kube-proxy does not run on this node".to_owned(),
            Some(ProxyProcess::Absent { everywhere: false }) => {
                "no kube-proxy runs in lasthop's PID namespace, and it sees no other".to_owned()
            }
            None => "whether kube-proxy runs on this node is not known".to_owned(),
        };
        [written, runs]
    }

    pub fn process(&self, case: &Case<'a>) -> Option<&'a ProxyProcess> {
        case.facts.ask(ProxyProcessIn { namespace: self.namespace })
    }
}

impl Exit<'_> {
    /// `left NODE by DEVICE, on the default route`.
    pub fn describe(&self, node: &Node<'_>) -> String {
        let route = if self.by_default_route { ", on the default route" } else { "" };
        format!("left {} by {}{route}", node.name, self.hop.device_name)
    }
}

/// Whether the lost packet is a request, and the server has never answered. Only then can the destination be wrong.
pub fn is_first_contact(case: &Case<'_>) -> bool {
    let answered = |trail: &Trail<'_>| !matches!(trail.kind, Kind::Error | Kind::Reset);
    case.trail.direction() == Direction::Request && !case.journey.going(Direction::Reply).any(answered)
}

pub fn in_api<'a>(case: &Case<'a>, address: IpAddr) -> Option<&'a ApiService> {
    case.facts.ask(ServiceInApi { address })?.as_ref()
}

pub fn hints<'a>(case: &Case<'a>, address: IpAddr) -> &'a [ServiceHint] {
    case.facts.ask(ServiceHintsFor { address }).map_or(&[], Vec::as_slice)
}

/// The name of the Service at a ClusterIP. IPVS mode keeps no names, so there the name comes from the API or from the
/// traced process's environment, if at all.
pub fn service_name(case: &Case<'_>, ports: &[ServicePort], address: IpAddr) -> Option<String> {
    let in_rules = ports.first().map(|port| port.name.clone()).filter(|name| !name.is_empty());
    in_rules.or_else(|| in_api(case, address).map(|service| service.name.clone())).or_else(|| {
        let is_api = hints(case, address).iter().any(|hint| matches!(hint, ServiceHint::Environment { .. }));
        is_api.then(|| "default/kubernetes".to_owned())
    })
}

/// Whether one of these is the port that the packet was last sent to.
pub fn has_port(case: &Case<'_>, ports: &[ServicePort]) -> bool {
    let ip = case.trail.final_ip();
    ports.iter().any(|port| port.protocol == ip.protocol && Some(port.port) == ip.to().port)
}

/// `tcp 80, udp 53`.
pub fn list_ports(ports: &[ServicePort]) -> String {
    list(ports.iter().map(|port| format!("{} {}", port.protocol, port.port)))
}

pub fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(MOST_LISTED);
    let shown = items.take(MOST_LISTED).collect::<Vec<String>>().join(", ");
    if more > 0 { format!("{shown} and {more} more") } else { shown }
}
