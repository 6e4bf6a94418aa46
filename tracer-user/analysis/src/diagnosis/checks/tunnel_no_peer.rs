use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::{Device, ForwardingEntry, ForwardingMissFor, Mac, PeersOf, Stage};

pub const CHECK: Check = Check {
    id: "tunnel-no-peer",
    meaning: "No forwarding entry tells the vxlan device which node has the packet's inner MAC.",
    recognised: "The packet ended at a vxlan device without being wrapped, and the device has no entry for that MAC and no default.",
    fix: "Restart the overlay's agent, such as flannel, which writes these entries.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let sent = case.trail.sightings.iter().rfind(|sighting| sighting.discard().is_none())?;
    let device = sent.device.as_ref().filter(|device| device.is("vxlan") && sent.stage == Stage::Transmit)?;
    let mac = sent.headers.link.filter(|_| case.trail.discard().is_some())?.destination;
    // A device in external mode takes its peer from the route.
    case.link(device)?.tunnel.as_ref()?.vni?;
    case.facts.ask(PeersOf { namespace: case.here(), device: device.index, mac }).filter(|peers| peers.is_empty())?;
    Some(Diagnosis {
        summary: format!(
            "{}: {} knows no node for {mac}, the next hop of {}",
            case.headline(),
            device.name,
            case.packet()
        ),
        evidence: [format!("its forwarding table has no entry for {mac}, and no default")]
            .into_iter()
            .chain(nearest_entry(case, device, mac))
            .collect(),
        next: vec![case.command(&["bridge", "fdb", "show", "dev", &device.name])],
        ..Diagnosis::default()
    })
}

fn nearest_entry(case: &Case<'_>, device: &Device, wanted: Mac) -> Option<String> {
    let query = ForwardingMissFor { namespace: case.here(), device: device.index, mac: wanted };
    let ForwardingEntry { device_name, mac, node } = case.facts.ask(query)?.as_ref()?;
    Some(match *mac == wanted {
        true => format!("nearest entry: {mac} dst {node}, but it is on {device_name}"),
        false => format!("nearest entry: {mac} dst {node}, the only one whose MAC no neighbour on {device_name} has"),
    })
}
