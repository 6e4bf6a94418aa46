//! The IPsec policy that nearly took a packet which went on in the clear, or which another policy stopped.

use super::{clue, ipsec};
use crate::diagnosis::{Case, Diagnosis};
use lasthop_model::{DropSite, Fate, IpsecFor, IpsecMiss, IpsecMissesFor, IpsecSelector, IpsecWay, Sighting};

pub fn nearest_policy<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (trail, last) = (case.trail, case.trail.last());
    if case.dropping_rule().is_some() || last.headers.encrypted || ipsec::escaped_by_snat(case).is_some() {
        return None;
    }
    let stopped = trail.fate == Fate::Dropped && ipsec::in_the_way(case).is_some();
    let where_it_stopped = || ipsec::ways(trail).iter().find_map(|&way| miss(case, last, way));
    // A packet for a network behind a tunnel that is not encrypted takes the default route, or finds no route.
    let strayed = || {
        let no_route = trail.dropped_at(DropSite::NoRoute) || trail.dropped_at(DropSite::NotForwarding);
        trail.fate == Fate::Left || no_route || (!trail.delivered() && case.uplink_exit(trail).is_some())
    };
    let on_its_way = || {
        let in_the_clear = !trail.sightings.iter().any(|one| one.headers.encrypted);
        (in_the_clear && (stopped || strayed())).then_some(())?;
        let mut departures = trail.sightings.iter().rev().filter(|one| one.departure().is_some());
        departures.find_map(|one| miss(case, one, IpsecWay::Out))
    };
    stopped.then(where_it_stopped).flatten().or_else(on_its_way)
}

fn miss<'a>(case: &Case<'a>, sighting: &Sighting, way: IpsecWay) -> Option<Diagnosis<'a>> {
    let packet = ipsec::query(sighting);
    let miss = case.facts.ask(IpsecMissesFor { packet: packet.clone() })?.iter().find(|miss| miss.way == way)?;
    let fact = format!(
        "nearest IPsec policy in {}: src {} dst {} dir {}, which {}, but {}",
        case.facts.name(packet.namespace),
        miss.source,
        miss.destination,
        ipsec::way_name(way),
        match (miss.encrypts, way) {
            (true, IpsecWay::Out) => "encrypts",
            (true, _) => "takes encrypted packets",
            (false, _) => "lets packets pass in the clear",
        },
        difference(miss, &packet)
    );
    clue([fact], [case.command_in(packet.namespace, &["ip", "xfrm", "policy"])])
}

fn difference(miss: &IpsecMiss, packet: &IpsecFor) -> String {
    let port = |side: &str, own: Option<u16>, wanted: u16| match own {
        Some(own) => format!("{side} port {own} is not {wanted}"),
        None => format!("it is only for {side} port {wanted}"),
    };
    match miss.unmet {
        IpsecSelector::Source => format!("source {} is not in {}", packet.source.address, miss.source),
        IpsecSelector::Destination => {
            format!("destination {} is not in {}", packet.destination.address, miss.destination)
        }
        IpsecSelector::SourcePort(wanted) => port("source", packet.source.port, wanted),
        IpsecSelector::DestinationPort(wanted) => port("destination", packet.destination.port, wanted),
        IpsecSelector::Protocol(wanted) => format!("it is for {wanted}, not {}", packet.protocol),
        IpsecSelector::Mark { value, mask } => format!("mark {:#x} is not {value:#x}/{mask:#x}", packet.mark),
    }
}
