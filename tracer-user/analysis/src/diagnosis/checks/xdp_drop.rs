use crate::diagnosis::{Case, Check, Diagnosis, words};
use lasthop_model::{DropSite, Fate, LinkAt, Stage};

pub const CHECK: Check = Check {
    id: "xdp-drop",
    meaning: "An XDP program drops the packet ahead of the network stack, where tcpdump cannot see it.",
    recognised: "The kernel's XDP code freed it, or it was sent into a veth whose other end has an XDP program and never came out.",
    fix: "Look at the program, and at whatever loaded it.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let trail = case.trail;
    let freed = trail.dropped_at(DropSite::Xdp);
    let vanished = trail.fate == Fate::Unknown && trail.last().stage == Stage::Transmit && case.finding.losses > 1;
    let device = trail.last_device().filter(|_| freed || vanished)?;
    let (namespace, link) = match case.link(device)? {
        link if freed && link.xdp.is_some() => (case.here(), link),
        link => link.peer.and_then(|(namespace, device)| {
            Some((namespace, case.facts.ask(LinkAt { namespace, device })?.as_ref()?))
        })?,
    };
    let (program, place) = (words::program(link.xdp.as_ref()?, link.xdp_id), case.facts.name(namespace));
    let inferred = "inferred: XDP reports no drop, but every try entered the veth and none came out";
    Some(Diagnosis {
        summary: format!("Dropped in {place}: XDP program {program} on {} drops {}", link.name, case.packet()),
        evidence: vanished.then(|| inferred.to_owned()).into_iter().collect(),
        next: vec![case.command_in(namespace, &["ip", "link", "show", "dev", &link.name])],
        drops_silently: true,
        ..Diagnosis::default()
    })
}
