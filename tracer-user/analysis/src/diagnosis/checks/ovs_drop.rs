use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::{DropSite, Fate, LinkAt, Stage};

pub const CHECK: Check = Check {
    id: "ovs-drop",
    meaning: "The Open vSwitch datapath drops the packet, or has no flow for it.",
    recognised: "The kernel names Open vSwitch; or the packet came in by one of its ports, was taken by it, and no try came out again.",
    fix: "Trace the packet through the OpenFlow tables with ovs-appctl ofproto/trace.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let trail = case.trail;
    let named = trail.dropped_at(DropSite::OpenVswitch);
    let stopped = trail.fate == Fate::Unknown
        && matches!(trail.last().stage, Stage::Upcall | Stage::Receive { .. } | Stage::Transmit);
    let port = trail
        .sightings
        .iter()
        .rfind(|one| matches!(one.stage, Stage::Receive { .. } | Stage::Transmit))?
        .device
        .as_ref()?;
    let is_port = || {
        let datapath = case.facts.ask(LinkAt { namespace: case.here(), device: case.link(port)?.master? })?.as_ref()?;
        Some(datapath.kind.as_deref() == Some("openvswitch") && trail.last().stage != Stage::Transmit)
    };
    let upcall = trail.sightings.iter().any(|sighting| sighting.stage == Stage::Upcall);
    let silent = stopped
        && (upcall || port.is("openvswitch") && trail.last().stage == Stage::Transmit || is_port() == Some(true));
    if !named && !silent {
        return None;
    }
    let evidence = match trail.discard() {
        Some(discard) => crate::diagnosis::words::meaning(discard),
        None if upcall => {
            "inferred: the datapath had no flow and passed it to ovs-vswitchd, which did not send it back".into()
        }
        None => "inferred: it went into the datapath, and came out of no port".into(),
    };
    Some(Diagnosis {
        summary: format!(
            "Dropped in {}: Open vSwitch drops {}, which came in by port {}",
            case.place(),
            case.packet(),
            port.name
        ),
        evidence: vec![evidence],
        next: vec![case.command(&["ovs-appctl", "dpctl/dump-flows", "--names"])],
        drops_silently: true,
        ..Diagnosis::default()
    })
}
