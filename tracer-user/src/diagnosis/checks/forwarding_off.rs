use crate::diagnosis::{Case, Check, Diagnosis};
use crate::model::{Hook, RouteKind};

pub const CHECK: Check = Check {
    id: "forwarding-off",
    meaning: "The node does not route packets for others.",
    recognised: "Routing refused a packet for another host, and forwarding is off on the device by which it came.",
    fix: "Set net.ipv4.ip_forward (or net.ipv6.conf.all.forwarding) to 1, and find what reset it.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (trail, device) = (case.trail, case.trail.input_device()?);
    let to = trail.last().headers.ip.destination;
    let refused = trail.dropped(&["IP_INADDRERRORS"], &["ip_error"]) || trail.discard()?.is_in(&["ip6_forward"]);
    let for_here = trail.last_route().is_some_and(|(route, _)| route.kind == RouteKind::Local);
    if !refused || for_here || trail.met_hook(Hook::Forward) {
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
        ..Diagnosis::default()
    })
}
