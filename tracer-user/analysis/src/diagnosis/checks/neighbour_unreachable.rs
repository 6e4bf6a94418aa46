use std::net::IpAddr;

use crate::diagnosis::resolution::{End, Resolution};
use crate::diagnosis::{Case, Check, Diagnosis, clues, words};
use crate::journey::Trail;
use crate::owners;
use lasthop_model::{DropSite, Fate, HoldersOf, Neighbour, NeighbourAt, NextHop, ServicesHereAt, TcFiltersOn};

pub const CHECK: Check = Check {
    id: "neighbour-unreachable",
    meaning: "The next hop never answers ARP or NDP.",
    recognised: "The packet waited for its next hop's link address, and the lookup failed: the kernel dropped it for that, or the sender was told so and the entry is unresolved. The request and its answer are followed too, to where they end.",
    fix: "Check that something holds that address, and that its link is up and on the same segment.",
    run,
};

/// The next hop that did not answer ARP or NDP, and the route to it.
pub fn silent_neighbour<'a>(case: &Case<'a>) -> Option<(IpAddr, &'a NextHop)> {
    let seen = case.trail.dropped_at(DropSite::NeighbourFailed);
    let told = case.finding.refusal.is_some_and(|error| error.ip().is_host_unreachable());
    let (route, sighting) = case.trail.last_route().filter(|_| seen || told && case.trail.fate == Fate::Unknown)?;
    let address = route.gateway.unwrap_or(sighting.headers.ip.destination);
    let unresolved = || {
        let entry = case.facts.ask(NeighbourAt { namespace: case.here(), device: route.device, address });
        entry.and_then(Option::as_ref).is_some_and(Neighbour::is_unresolved)
    };
    (seen || unresolved()).then_some((address, route))
}

pub fn resolution_protocol(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ARP" } else { "NDP" }
}

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (address, route) = silent_neighbour(case)?;
    let resolution = Resolution::of(case, (case.here(), route.device), address);
    let end = resolution.as_ref().and_then(|resolution| Some((resolution, resolution.end(case)?)));
    if let Some((resolution, End::Dropped { frame, answer })) = &end {
        return Some(frame_dropped(case, resolution, frame, *answer));
    }
    let followed = end.and_then(|(resolution, end)| last_seen(case, resolution, &end));
    let role = if route.gateway.is_some() { "the gateway " } else { "" };
    let device = &route.device_name;
    let mut holders = case.facts.ask(HoldersOf { address }).into_iter().flat_map(|holders| &holders.found);
    let is_own = holders.any(|holder| holder.namespace == case.here());
    let though =
        if is_own { format!(", where {} looks for that address of its own", case.place()) } else { String::new() };
    Some(Diagnosis {
        summary: format!(
            "{}: {role}{address} does not answer {} on {device}{though}",
            case.headline(),
            resolution_protocol(address)
        ),
        evidence: followed.into_iter().chain(case.who_holds(address)).chain(unannounced(case, address)).collect(),
        next: vec![case.command(&["ip", "neigh", "show", &address.to_string(), "dev", device])],
        may_be_astray: true,
        ..Diagnosis::default()
    })
}

/// `on eth0 in NAMESPACE`, for the end of a frame's way.
fn place_of(case: &Case<'_>, frame: &Trail<'_>) -> String {
    let device = frame.last_device().map(|device| format!("on {} ", device.name)).unwrap_or_default();
    format!("{device}in {}", case.facts.name(frame.last().namespace))
}

/// Blames what dropped the request, or with `answer` its answer.
fn frame_dropped<'a>(case: &Case<'a>, resolution: &Resolution<'a>, frame: &Trail<'a>, answer: bool) -> Diagnosis<'a> {
    let (address, name, namespace) = (resolution.address, resolution.name(answer), frame.last().namespace);
    let lead = format!("{}: the {name} for {address} is dropped {}", case.headline(), place_of(case, frame));
    let waited =
        format!("{} waited for the MAC of {address}, and {} got none", case.packet(), resolution_protocol(address));
    let mut diagnosis = match frame.dropping_rule().and_then(|sighting| Some((sighting, sighting.rule()?))) {
        Some((sighting, found)) => {
            let by_rule = format!("{lead}, by {}", found.rule.place());
            match owners::of(frame, sighting, case.facts) {
                Some(mut ownership) => {
                    // A command that lets a connection pass does nothing for ARP or NDP.
                    ownership.claim.fix = ownership.claim.fix.map(|fix| fix.with(None));
                    let mut diagnosis = case.blame_owner(sighting, &ownership, by_rule);
                    diagnosis.evidence.splice(..0, ownership.claim.reason.clone());
                    Diagnosis { ownership: Some(ownership), ..diagnosis }
                }
                None => case.blame(sighting, by_rule),
            }
        }
        None => {
            let why = frame.discard().map(|discard| words::meaning(discard)).unwrap_or_default();
            let (evidence, next) = unnamed_filters(case, frame);
            let next = next.map(|command| case.command_in(namespace, &command)).into_iter().collect();
            Diagnosis { summary: format!("{lead}: {why}"), evidence, next, ..Diagnosis::default() }
        }
    };
    diagnosis.evidence.extend(clues::only_bridged(frame).into_iter().chain([waited]).chain(case.who_holds(address)));
    diagnosis
}

/// For a frame that netfilter or tc dropped by no rule that was seen: what is known of the filters there, and a command
/// that lists them.
fn unnamed_filters<'a>(case: &Case<'a>, frame: &Trail<'a>) -> (Vec<String>, Option<Vec<&'a str>>) {
    if frame.dropped_at(DropSite::Netfilter) {
        let hint = "the rule was not seen; look in the arp, bridge and netdev families, and in ebtables and arptables";
        return (vec![hint.to_owned()], Some(vec!["nft", "list", "ruleset"]));
    }
    let ingress = frame.dropped_at(DropSite::TcIngress);
    let Some(device) = frame.last_device().filter(|_| ingress || frame.dropped_at(DropSite::TcEgress)) else {
        return (Vec::new(), None);
    };
    let filters = case.facts.ask(TcFiltersOn { namespace: frame.last().namespace, device: device.index });
    let side = if ingress { "ingress" } else { "egress" };
    let filters = filters.into_iter().flatten().filter(|filter| filter.ingress == ingress);
    let evidence = filters.map(|filter| format!("on the {side} of {}: {}", device.name, filter.text)).collect();
    (evidence, Some(vec!["tc", "filter", "show", "dev", &device.name, side]))
}

/// Where a lookup ended that nothing dropped, as a sentence.
fn last_seen(case: &Case<'_>, resolution: &Resolution<'_>, end: &End<'_, '_>) -> Option<String> {
    let request = resolution.name(false);
    Some(match *end {
        End::Dropped { .. } => return None,
        End::AnswerUnused(frame) => {
            let sender = case.facts.name(frame.first().namespace);
            let from = if frame.came_from_outside() { String::new() } else { format!(" from {sender}") };
            format!("an answer did come{from}; it was last seen {}", place_of(case, frame))
        }
        End::Ignored(frame, holder) => {
            format!(
                "the {request} arrived {}, and {} did not answer",
                place_of(case, frame),
                case.facts.name(holder.namespace)
            )
        }
        End::Left(frame) => format!("the {request} went out {}, and no answer came in", place_of(case, frame)),
        End::Unclaimed(0) => format!("the {request} got no further than {}", case.place()),
        End::Unclaimed(1) => {
            let only = resolution.reached().next()?;
            format!("the {request} reached only {}, which did not answer", case.facts.name(only.namespace))
        }
        End::Unclaimed(count) => format!("the {request} reached {count} other namespaces, and none answered"),
    })
}

/// Says so if the silent address is a Service's. No device has such an address, so some program must answer for it.
fn unannounced(case: &Case<'_>, address: IpAddr) -> Option<String> {
    let endpoint = Some(case.trail.ip().to()).filter(|sent_to| sent_to.address == address)?;
    let ports = case.facts.ask(ServicesHereAt { endpoint })?;
    let service = ports.iter().find(|port| port.address == Some(address))?;
    Some(format!(
        "{address} is an address of Service {}; if it is the load balancer's, a program such as MetalLB must announce it",
        service.name
    ))
}
