use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::{DropSite, Link, Stage, Tunnel, TunnelsIn};

pub const CHECK: Check = Check {
    id: "tunnel-mismatch",
    meaning: "A tunnel packet arrives, but its inner MAC, VNI or port is not the receiving device's.",
    recognised: "The receiver dropped the packet as not its own, and its tunnel devices differ from the packet in that field.",
    fix: "Restart the overlay's agent on both nodes, so that they agree again.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    case.trail.discard()?;
    let Mismatch { field, sent, device, expected } = wrong_mac(case).or_else(|| wrong_port_or_vni(case))?;
    Some(Diagnosis {
        summary: format!(
            "{}: the tunnel packet has {field} {sent}, but {} has {expected}",
            case.headline(),
            device.name
        ),
        next: vec![case.command(&["ip", "-d", "link", "show", "dev", &device.name])],
        may_be_astray: true,
        ..Diagnosis::default()
    })
}

/// A header field that differs between a tunnel packet and the device that should take it.
struct Mismatch<'a> {
    field: &'static str,
    sent: String,
    device: &'a Link,
    expected: String,
}

impl<'a> Mismatch<'a> {
    fn new(field: &'static str, sent: impl ToString, device: &'a Link, expected: impl ToString) -> Self {
        Self { field, sent: sent.to_string(), device, expected: expected.to_string() }
    }
}

fn wrong_mac<'a>(case: &Case<'a>) -> Option<Mismatch<'a>> {
    let arrival = case.trail.last_stretch().last().filter(|first| matches!(first.stage, Stage::Receive { .. }))?;
    let link = case.link(arrival.device.as_ref()?).filter(|link| link.tunnel.is_some() && link.master.is_none())?;
    let (sent, own) = (arrival.headers.link?.destination, link.mac?);
    let refused = case.trail.dropped_at(DropSite::OtherHost);
    (refused && sent != own).then(|| Mismatch::new("inner MAC", sent, link, own))
}

fn wrong_port_or_vni<'a>(case: &Case<'a>) -> Option<Mismatch<'a>> {
    let headers = &case.trail.last().headers;
    let (vni, port) = (headers.inner?.vni?, headers.ip.ports()?.1);
    let closed = case.trail.dropped_at(DropSite::NoSocket);
    if !closed && !case.trail.dropped_at(DropSite::TunnelReceive) {
        return None;
    }
    let links = case.facts.ask(TunnelsIn { namespace: case.here() })?;
    let mut tunnels = links.iter().filter_map(|link| Some((link, link.tunnel.as_ref()?)));
    let takes_vni = |tunnel: &Tunnel| tunnel.vni.is_none_or(|own| own == vni);
    if tunnels.clone().any(|(_, tunnel)| tunnel.port == port && takes_vni(tunnel)) {
        return None;
    }
    tunnels.find_map(|(link, tunnel)| match closed {
        true => takes_vni(tunnel).then(|| Mismatch::new("port", port, link, tunnel.port)),
        false => tunnel.vni.filter(|_| tunnel.port == port).map(|own| Mismatch::new("VNI", vni, link, own)),
    })
}
