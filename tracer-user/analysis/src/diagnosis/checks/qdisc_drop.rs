use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::{DropSite, Stage};

pub const CHECK: Check = Check {
    id: "qdisc-drop",
    meaning: "A device's egress queue discards the packet: it is full, shaped, or set to lose packets.",
    recognised: "The packet was handed to a device's queue and dropped there, and the device is up and has a qdisc.",
    fix: "Look at the qdisc's limits and drop counts, and at the pod's bandwidth annotations.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let queued = case.trail.sightings.iter().rev().nth(1)?;
    let by_qdisc = case.trail.dropped_at(DropSite::Qdisc);
    let device = queued.device.as_ref().filter(|_| by_qdisc && matches!(queued.stage, Stage::Queue { .. }))?;
    // A device that is down, or has no carrier, drops everything in the `noop` qdisc. That is no fault of its own
    // qdisc.
    let link = case.link(device).filter(|link| link.up && link.carrier)?;
    let qdisc = link.qdisc.as_deref().filter(|kind| !matches!(*kind, "noop" | "noqueue"))?;
    Some(Diagnosis {
        summary: format!(
            "{}: the send queue (the {qdisc} qdisc on {}) discards {}",
            case.headline(),
            device.name,
            case.packet()
        ),
        next: vec![case.command(&["tc", "-s", "qdisc", "show", "dev", &device.name])],
        ..Diagnosis::default()
    })
}
