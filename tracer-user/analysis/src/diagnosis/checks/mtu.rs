use crate::diagnosis::ipvs::{Obstacle, Unsent};
use crate::diagnosis::{Case, Check, Diagnosis};
use crate::journey::Kind;
use lasthop_model::{DropSite, LinkAt, NetnsId};

pub const CHECK: Check = Check {
    id: "mtu",
    meaning: "A packet is too big for a link, and the sender never learns to send smaller ones.",
    recognised: "The packet was dropped where the kernel or IPVS tests sizes, it is larger than that link's MTU, and no retry got through.",
    fix: "Lower the pods' MTU to fit the path with its tunnel headers, or raise the link's; and let ICMP \"too big\" through.",
    run,
};

/// The links that the packet was about to cross: each with its namespace, name and MTU.
fn links(case: &Case<'_>) -> Vec<(NetnsId, String, u32)> {
    let here = case.here();
    let routed = case.trail.last().state.route.as_ref().map(|route| route.device);
    let last =
        case.trail.last_device().filter(|last| routed.is_none() || Some(last) != case.trail.input_device().as_ref());
    let read = |(namespace, device)| Some((namespace, case.facts.ask(LinkAt { namespace, device })?.as_ref()?));
    let near: Vec<_> =
        last.map(|last| last.index).into_iter().chain(routed).filter_map(|index| read((here, index))).collect();
    let far: Vec<_> = near.iter().filter_map(|(_, link)| read(link.peer?)).collect();
    near.into_iter().chain(far).map(|(namespace, link)| (namespace, link.name.clone(), link.mtu)).collect()
}

/// What became of the error that asks the sender for smaller packets.
fn warning(case: &Case<'_>) -> String {
    let mut warnings = case.journey.of_kind(Kind::Error).filter(|error| error.ip().mtu_named().is_some());
    match warnings.next_back() {
        None => "no ICMP \"too big\" was sent, so the sender keeps to its size".to_owned(),
        Some(error) if error.got_through() => "an ICMP \"too big\" went back, and the sender did not adapt".to_owned(),
        Some(error) => format!("the ICMP \"too big\" got no further than {}", case.facts.name(error.last().namespace)),
    }
}

/// IPVS tests the size itself, against its route to the real server.
fn in_ipvs<'a>(case: &Case<'a>, unsent: &Unsent) -> Option<Diagnosis<'a>> {
    let Some(Obstacle::TooBig { mtu }) = unsent.obstacle else { return None };
    let (size, server) = (case.trail.last().headers.ip.length, unsent.real_server());
    let lookup = unsent.backend.map(|backend| case.command(&["ip", "route", "get", &backend.address.to_string()]));
    Some(Diagnosis {
        summary: format!("{}: {} is {size} bytes, and IPVS's MTU to {server} is {mtu}", case.headline(), case.packet()),
        evidence: vec![warning(case)],
        next: lookup.into_iter().chain([case.command(&["ip", "link", "show"])]).collect(),
        ..Diagnosis::default()
    })
}

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    if let Some(unsent) = Unsent::of(case) {
        return in_ipvs(case, &unsent);
    }
    let last = case.trail.last();
    if !case.trail.dropped_at(DropSite::TooBig) {
        return None;
    }
    // A large packet is measured by the segments that it would be cut into.
    let (whole, payload) = (last.headers.ip.length, last.headers.own().tcp().map_or(0, |tcp| tcp.payload));
    let segment = Some(u32::from(last.state.segment_size)).filter(|&size| size > 0 && size < payload);
    let size = segment.map_or(whole, |segment| whole.saturating_sub(payload) + segment);
    let (namespace, device, mtu) = links(case).into_iter().filter(|link| link.2 < size).min_by_key(|link| link.2)?;

    let elsewhere =
        if namespace == case.here() { String::new() } else { format!(" in {}", case.facts.name(namespace)) };
    Some(Diagnosis {
        summary: format!(
            "{}: {} is {size} bytes, and the MTU of {device}{elsewhere} is {mtu}",
            case.headline(),
            case.packet()
        ),
        evidence: vec![warning(case)],
        next: vec![case.command_in(namespace, &["ip", "link", "show", "dev", &device])],
        ..Diagnosis::default()
    })
}
