use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::{DropSite, HoldersOf};

pub const CHECK: Check = Check {
    id: "hairpin-off",
    meaning: "A pod's packet to its own Service must go back out of the bridge port by which it came, and the bridge will not do that.",
    recognised: "The bridge dropped a translated packet, the pod behind its arrival port holds the new destination, and that port's hairpin mode is off.",
    fix: "Turn hairpin mode on: hairpinMode in the CNI bridge plugin's or the kubelet's configuration.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    // A bridge that has not learnt the pod's MAC floods the other ports instead.
    let flooded = case.trail.dropped_at(DropSite::OtherHost);
    if !case.trail.dropped_at(DropSite::BridgeForward) && !flooded {
        return None;
    }
    let rewrite = case.trail.rewrites().next_back()?;
    let translated = case.trail.sightings[rewrite.index];
    let arrivals =
        case.trail.sightings[..=rewrite.index].iter().rev().take_while(|one| one.namespace == translated.namespace);
    let device = arrivals.filter_map(|sighting| sighting.device.as_ref()).find(|device| device.is("veth"))?;
    let port = case.link_in(translated.namespace, device).filter(|port| port.hairpin == Some(false))?;
    let holders = case.facts.ask(HoldersOf { address: rewrite.to.address })?;
    holders.found.iter().find(|holder| port.peer == Some((holder.namespace, holder.device)))?;
    Some(Diagnosis {
        summary: format!(
            "Dropped in {}: the pod was sent back to itself ({}), and hairpin mode is off on bridge port {}",
            case.facts.name(translated.namespace),
            rewrite.to,
            port.name
        ),
        next: vec![case.command_in(translated.namespace, &["bridge", "-d", "link", "show", "dev", &port.name])],
        ..Diagnosis::default()
    })
}
