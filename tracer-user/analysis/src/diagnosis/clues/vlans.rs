//! VLANs that keep an ARP or NDP request from the host that it is for.

use lasthop_model::{HoldersOf, Link, NetnsId, PortVlans, Stage, VlansOfPort};

use super::links::{link, veth_of};
use super::{clue, decisive_clue};
use crate::diagnosis::checks::silent_neighbour;
use crate::diagnosis::resolution::Resolution;
use crate::diagnosis::{Case, Diagnosis};

pub fn mismatch<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (address, route) = silent_neighbour(case)?;
    let resolution = Resolution::of(case, (case.here(), route.device), address).filter(|one| one.answers.is_empty())?;
    let output = link(case, case.here(), route.device)?;
    filtered_by_a_bridge(case, &resolution, output).or_else(|| tagged_otherwise(case, &resolution, output))
}

/// The first bridge that the request came to does not carry its VLAN, on the port by which it came or on the holder's.
fn filtered_by_a_bridge<'a>(case: &Case<'a>, resolution: &Resolution<'a>, output: &Link) -> Option<Diagnosis<'a>> {
    let vlans =
        |namespace: NetnsId, port: &Link| case.facts.ask(VlansOfPort { namespace, device: port.index })?.as_ref();
    let arrival = resolution.reached().next()?;
    let (namespace, entry) = (arrival.namespace, case.link_in(arrival.namespace, arrival.device.as_ref()?)?);
    let allowed = entry.master.and_then(|_| vlans(namespace, entry))?;
    let (place, request) = (case.facts.name(namespace), resolution.name(false));
    let next = [case.command_in(namespace, &["bridge", "vlan", "show"])];
    let Some(id) = output.vlan.or(allowed.native) else {
        let fact = format!("the {request} has no VLAN tag, and the bridge port {} in {place} has no PVID", entry.name);
        return decisive_clue(fact, next);
    };
    let lacks = |port: &Link, own: &PortVlans| {
        let fact =
            format!("the {request} is on VLAN {id}, and the bridge port {} in {place} has {}", port.name, list(own));
        decisive_clue(fact, next.clone())
    };
    if !allowed.has(id) {
        return lacks(entry, allowed);
    }
    // A port that the request went out by does carry its VLAN. Of the others, one that leads to the holder is to blame.
    let holder = case.facts.ask(HoldersOf { address: resolution.address })?.found.first()?;
    let own = link(case, holder.namespace, holder.device)?;
    let behind = || {
        let (namespace, device) = own.lower?;
        let (namespace, device) = link(case, namespace, device)?.peer?;
        Some((namespace, link(case, namespace, device)?))
    };
    let exit = veth_of(case, holder).or_else(behind).unwrap_or((holder.namespace, own));
    let on_this_bridge = exit.0 == namespace && [exit.1.master, Some(exit.1.index)].contains(&entry.master);
    lacks(exit.1, vlans(namespace, exit.1).filter(|own| on_this_bridge && !own.has(id))?)
}

/// The request got to the holder's namespace, but only one of the two ends has a tag, or they have different ones.
fn tagged_otherwise<'a>(case: &Case<'a>, resolution: &Resolution<'a>, output: &Link) -> Option<Diagnosis<'a>> {
    let holder = case.facts.ask(HoldersOf { address: resolution.address })?.found.first()?;
    let own = link(case, holder.namespace, holder.device).filter(|own| own.vlan != output.vlan)?;
    let mut arrivals = resolution.reached().filter(|one| one.namespace == holder.namespace);
    let lower = own.lower.map_or(own.index, |lower| lower.1);
    arrivals.find(|one| {
        matches!(one.stage, Stage::Receive { .. }) && one.device.as_ref().is_some_and(|at| at.index == lower)
    })?;
    let tag = |link: &Link| link.vlan.map_or("has no VLAN tag".to_owned(), |id| format!("is on VLAN {id}"));
    let fact = format!("{} in {} {}, and {} {}", output.name, case.place(), tag(output), case.holder(holder), tag(own));
    clue([fact], [case.command_in(holder.namespace, &["ip", "-d", "link", "show", "dev", &own.name])])
}

/// `only VLAN 1, 10-20`.
fn list(vlans: &PortVlans) -> String {
    const MOST: usize = 8;
    let range = |&(first, last): &(u16, u16)| if first == last { first.to_string() } else { format!("{first}-{last}") };
    match vlans.ranges.len() {
        0 => "no VLAN".to_owned(),
        1..=MOST => format!("only VLAN {}", vlans.ranges.iter().map(range).collect::<Vec<String>>().join(", ")),
        _ => "only others".to_owned(),
    }
}
