//! WireGuard, which picks a packet's peer by its destination alone, whatever the route's gateway is.

use super::decisive_clue;
use crate::diagnosis::{Case, Diagnosis};
use lasthop_model::{DropSite, Nearness, WireGuardPeerFor};

pub fn no_peer<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let device = case.trail.last_device().filter(|device| device.is("wireguard"))?;
    case.trail.dropped_at(DropSite::WireGuardPeer).then_some(())?;
    let (name, address) = (&device.name, case.trail.last().headers.ip.destination);
    let peer = case.facts.ask(WireGuardPeerFor { namespace: case.here(), device: device.index, address })?.as_ref();
    let next = ["allowed-ips", "endpoints"].map(|part| case.command(&["wg", "show", name, part]));
    if let Some(peer) = peer.filter(|peer| peer.allowed.contains(&address)) {
        let fact = format!("the peer of {name} whose allowed IPs have {} has no endpoint yet", peer.allowed);
        return decisive_clue(fact, next).filter(|_| peer.endpoint.is_none());
    }
    let mut diagnosis = decisive_clue(format!("no peer of {name} has {address} among its allowed IPs"), next)?;
    diagnosis.evidence.extend(peer.filter(|peer| peer.alone || peer.allowed.is_near(address)).map(|peer| {
        let which = peer.endpoint.map_or_else(|| "one with no endpoint".to_owned(), |at| format!("the one at {at}"));
        format!("nearest peer: {which}, but destination {address} is not in {}", peer.allowed)
    }));
    Some(diagnosis)
}
