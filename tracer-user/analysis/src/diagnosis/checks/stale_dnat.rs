use std::net::IpAddr;

use super::neighbour_unreachable::{resolution_protocol, silent_neighbour};
use super::no_route::dropped_in_routing;
use crate::diagnosis::{Case, Check, Diagnosis, commands};
use crate::journey::{Rewrite, Trail};
use crate::owners::{Ownership, Role, portmap};
use lasthop_model::{
    Action, DropSite, HoldersOf, Link, LinkAt, Overlay, OverlaysFor, PodRangesIn, RouteKind, RouteTo, Routing,
    RuleMatch, ShadowedBy,
};

pub const CHECK: Check = Check {
    id: "stale-dnat",
    meaning: "A DNAT rule points at an address that nobody holds, often ahead of the rule of the pod that replaced it.",
    recognised: "A rule translated the destination; that address does not answer ARP or NDP on a bridge or veth of \
                 this machine, or no port of the bridge has its cached MAC, or it is left to the blackhole route \
                 around the node's routed pods; and no device in any namespace has it.",
    fix: portmap::STALE_RULE_FIX,
    run,
};

/// Evidence that the pod which had this address is gone. None if the address is looked for on a real card, because it
/// may then belong to another machine that is down.
pub fn gone(case: &Case<'_>, address: IpAddr) -> Option<Vec<String>> {
    if let Some(fact) = left_to_blackhole(case, address) {
        return Some([fact].into_iter().chain(case.who_holds(address)).collect());
    }
    let (link, silence) = unresolved(case, address).or_else(|| flooded(case, address))?;
    let unassigned = case.facts.ask(HoldersOf { address })?.found.is_empty();
    let local = matches!(link.kind.as_deref(), Some("bridge" | "veth" | "openvswitch"));
    let gone = local && unassigned && !belongs_to_another_node(case, address, link);
    gone.then(|| [silence].into_iter().chain(case.who_holds(address)).collect())
}

/// A node without a bridge has a route to each of its pods, and Calico adds a blackhole route for the rest of their
/// block. A sentence that says so, if that route dropped the packet and nobody holds the address.
fn left_to_blackhole(case: &Case<'_>, address: IpAddr) -> Option<String> {
    /// A wider blackhole may also cover other nodes' pods, whose route is missing.
    const MOST_HOST_BITS: u8 = 8;
    let (namespace, last) = (case.here(), case.trail.last());
    (last.headers.ip.destination == address && dropped_in_routing(case)).then_some(())?;
    let query = RouteTo { namespace, destination: address, source: None, input: None, mark: last.state.mark };
    let Routing::Found(route) = case.facts.ask(query)? else { return None };
    let block = route.prefix;
    (route.kind == RouteKind::Blackhole && block.max_prefix_len() - block.prefix_len() <= MOST_HOST_BITS)
        .then_some(())?;
    let pods = case.facts.ask(PodRangesIn { namespace })?;
    let is_own_block = pods.iter().any(|pod| block.contains(pod)) && !pods.iter().any(|pod| pod.contains(&address));
    (is_own_block && case.facts.ask(HoldersOf { address })?.found.is_empty()).then(|| {
        format!("{} routes to its other pods in {block}, and leaves {address} to a blackhole route", case.place())
    })
}

/// The device on which the address does not answer ARP or NDP, and a sentence that says so.
fn unresolved<'a>(case: &Case<'a>, address: IpAddr) -> Option<(&'a Link, String)> {
    let (_, route) = silent_neighbour(case).filter(|(silent, _)| *silent == address)?;
    let link = case.facts.ask(LinkAt { namespace: case.here(), device: route.device })?.as_ref()?;
    let protocol = resolution_protocol(address);
    Some((link, format!("{address} does not answer {protocol} on {} in {}", link.name, case.place())))
}

/// The bridge that found no host with the MAC that the node still has for the address, and a sentence that says so.
fn flooded<'a>(case: &Case<'a>, address: IpAddr) -> Option<(&'a Link, String)> {
    let trail = case.trail;
    let no_port = trail.dropped_at(DropSite::BridgeForward) || trail.dropped_at(DropSite::BridgeDevice);
    let route = trail.last_route().map(|(route, _)| route);
    let next_hop = route.and_then(|route| route.gateway).unwrap_or(trail.last().headers.ip.destination);
    (next_hop == address && (trail.was_flooded_in_vain() || no_port)).then_some(())?;
    // A frame that a bridge translates and passes on by itself has no route.
    let device = route.map(|route| route.device).or_else(|| case.link(trail.input_device()?)?.master)?;
    let bridge = case.facts.ask(LinkAt { namespace: case.here(), device })?.as_ref()?;
    let (name, place) = (&bridge.name, case.place());
    Some((
        bridge,
        format!("{name} in {place} flooded the frame, as no port has the MAC that is still cached for {address}"),
    ))
}

/// Whether the address may be a pod's on another node, whose network this bridge's overlaps. lasthop cannot look for
/// the address there.
fn belongs_to_another_node(case: &Case<'_>, address: IpAddr, bridge: &Link) -> bool {
    let namespace = case.here();
    let mut hidden = case.routes_for(namespace, address).filter(|route| route.gateway.is_some());
    let tunnelled = |device| case.facts.ask(LinkAt { namespace, device })?.as_ref()?.tunnel.as_ref();
    let foreign = |sign: &Overlay| match sign {
        Overlay::Flannel { subnet: Some(own), .. } => {
            !own.contains(&address) && bridge.addresses.iter().any(|held| own.contains(&held.addr()))
        }
        _ => false,
    };
    hidden.any(|route| route.device.and_then(tunnelled).is_some())
        || case.facts.ask(OverlaysFor { namespace, address }).is_some_and(|signs| signs.iter().any(foreign))
}

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (rewrite, first) = case.last_rewrite()?;
    let (sighting, found) = rewrite.rule.and_then(|sighting| Some((sighting, sighting.rule()?)))?;
    let evidence = gone(case, rewrite.to.address)?;
    let summary =
        format!("{}: {} sends it to {}, which no longer exists", case.headline(), found.rule.place(), rewrite.to);
    let mut diagnosis = Diagnosis { evidence, ..case.blame(sighting, summary) };
    if let Some(Ownership { program, claim }) = case.owner(sighting)
        && claim.role == Role::Endpoint
        && let Some(service) = claim.objects.first()
    {
        // The rules after this one are the Service's other backends, which it does not shadow.
        diagnosis.evidence.push(format!("{program} still lists it as an endpoint of {}", service.name));
        diagnosis.next.extend(claim.fix.into_iter().flat_map(|fix| fix.commands));
    } else {
        add_shadowed(case, &mut diagnosis, first, rewrite);
    }
    Some(diagnosis)
}

/// Adds the DNAT rule that the packet would have met, had the rule of `rewrite` not come first. None if there is none.
pub fn add_shadowed<'a>(
    case: &Case<'a>,
    diagnosis: &mut Diagnosis<'a>,
    trail: &Trail<'a>,
    rewrite: Rewrite<'a>,
) -> Option<()> {
    let (stale, visit) = (rewrite.rule?, trail.visit_until(rewrite.index + 1)?);
    let walk = case.facts.ask(ShadowedBy { packet: Trail::candidate(visit)?, rule: (**stale.rule()?).clone() })?;
    let shadowed = walk.last()?;
    let taken =
        visit.1.iter().take_while(|one| !std::ptr::eq(**one, stale)).chain([&stale]).filter_map(|one| one.rule());
    let (taken, missed) = (jumps_to_last(taken.map(|found| &**found).collect()), jumps_to_last(walk.iter().collect()));
    let divergence = missed.iter().find_map(|later| {
        let sibling =
            |one: &&&RuleMatch| one.rule.chain == later.rule.chain && one.rule.position != later.rule.position;
        Some((*taken.iter().find(sibling)?, *later))
    });

    let mut sentence = match divergence {
        Some((first, later)) => {
            diagnosis.next.insert(0, commands::list_chain(case.facts, stale.namespace, &first.rule));
            format!("{} comes before {}, which", first.rule.place(), later.rule.place())
        }
        None => format!("{} comes before {}, which", stale.rule()?.rule.place(), shadowed.rule.place()),
    };
    match shadowed.rule.action {
        Action::Dnat(Some(live)) => {
            sentence += &format!(" would send it to {live}");
            sentence.extend(case.who_holds(live.address).map(|holder| format!("; {holder}")));
        }
        _ => sentence += " would also translate it",
    }
    diagnosis.evidence.push(sentence);
    diagnosis.shadowed = Some(shadowed);
    Some(())
}

/// The last rule of a walk, after the jumps that led to it.
fn jumps_to_last(walk: Vec<&RuleMatch>) -> Vec<&RuleMatch> {
    let mut path: Vec<&RuleMatch> = Vec::new();
    for found in walk {
        path.retain(|earlier| earlier.depth < found.depth);
        path.push(found);
    }
    path
}
