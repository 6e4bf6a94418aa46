use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::{Device, DropSite, Hook, RouteKind, RouteTo, Routing};

pub const CHECK: Check = Check {
    id: "forwarding-off",
    meaning: "The node does not route packets for others.",
    recognised: "Routing refused a packet for another host, forwarding is off on the device by which it came, and there is a route on.",
    fix: "Set net.ipv4.ip_forward (or net.ipv6.conf.all.forwarding) to 1, and find what reset it.",
    run,
};

/// Whether the packet came here by mistake, so that this namespace is not meant to forward it. Either it has no route
/// onward, or the previous router sent the packet straight to its destination and this namespace got it instead.
fn is_a_bystander(case: &Case<'_>, input: &Device) -> bool {
    let (namespace, last) = (case.here(), case.trail.last());
    let destination = last.headers.ip.destination;
    let sent = case.trail.sightings.iter().rev().find_map(|one| Some((one.departure()?, one.headers.ip.destination)));
    match case.facts.ask(RouteTo { namespace, destination, source: None, input: None, mark: last.state.mark }) {
        Some(Routing::Found(route)) => {
            route.device == Some(input.index)
                && sent.is_some_and(|(hop, to)| hop.gateway.is_none() && to == destination)
        }
        Some(Routing::Failed(_)) => {
            case.trail.rewrites().all(|one| case.trail.sightings[one.index].namespace != namespace)
        }
        None => false,
    }
}

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (trail, device) = (case.trail, case.trail.input_device()?);
    let to = trail.last().headers.ip.destination;
    let refused = trail.dropped_at(DropSite::NotForwarding) || trail.dropped_at(DropSite::ForwardV6);
    let for_here = trail.last_route().is_some_and(|(route, _)| route.kind == RouteKind::Local);
    if !refused || for_here || trail.met_hook(Hook::Forward) || is_a_bystander(case, device) {
        return None;
    }
    let (global, own) = match to.is_ipv4() {
        true => ("net/ipv4/ip_forward", format!("net/ipv4/conf/{}/forwarding", device.name)),
        false => ("net/ipv6/conf/all/forwarding", "net/ipv6/conf/all/forwarding".to_owned()),
    };
    // The device's setting decides; the global one only sets every device's at once.
    case.sysctl(case.here(), &own).filter(|value| *value == "0")?;
    let setting = if case.sysctl(case.here(), global) == Some("0") { global } else { &own };
    let name =
        if device.name.contains('.') && setting != global { setting.to_owned() } else { setting.replace('/', ".") };
    Some(Diagnosis {
        summary: format!(
            "{}: {} came in by {} for {to}, and forwarding is off",
            case.headline(),
            case.packet(),
            device.name
        ),
        evidence: vec![format!("{name} is 0")],
        next: vec![case.command(&["sysctl", &name])],
        may_be_astray: true,
        ..Diagnosis::default()
    })
}
