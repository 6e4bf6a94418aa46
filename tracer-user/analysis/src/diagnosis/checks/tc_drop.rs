use crate::diagnosis::{Case, Check, Diagnosis, words};
use crate::owners::{Claim, Ownership, aws, cilium};
use lasthop_model::{DropSite, Stage, TcFiltersOn};

pub const CHECK: Check = Check {
    id: "tc-drop",
    meaning: "A tc filter or BPF program on a device drops the packet.",
    recognised: "The kernel names tc. Where it gives no reasons: the packet was freed by the code that runs tc, at a device that has filters in that direction.",
    fix: "Look at the filter. If it is Cilium's or Calico's, a network policy is the likely reason.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (trail, device) = (case.trail, case.trail.last_device()?);
    let before = trail.sightings.iter().rev().nth(1).map(|before| &before.stage);

    // lasthop's own tcx program runs before any classic filter, and reports the packet there.
    let ingress =
        trail.dropped_at(DropSite::TcIngress) && matches!(before, Some(Stage::Receive { .. } | Stage::TcIngress));
    let is_before_the_queue = before.map_or(trail.is_reconstructed(), |before| !matches!(before, Stage::Queue { .. }));
    let egress = trail.dropped_at(DropSite::TcEgress) && is_before_the_queue;
    if !ingress && !egress {
        return None;
    }
    let filters = case.facts.ask(TcFiltersOn { namespace: case.here(), device: device.index }).into_iter().flatten();
    let attached = filters.filter(|filter| filter.ingress == ingress);
    let listed: Vec<String> = attached.clone().map(|filter| words::program(&filter.text, filter.id)).collect();
    let filters: Vec<&str> = attached.map(|filter| filter.text.as_str()).collect();
    if filters.is_empty() && trail.discard()?.reason.is_none() {
        return None;
    }
    let side = if ingress { "ingress" } else { "egress" };
    let diagnosis = Diagnosis {
        summary: format!(
            "{}: a filter or eBPF program (tc on {} {side}) drops {}",
            case.headline(),
            device.name,
            case.packet()
        ),
        evidence: (!filters.is_empty()).then(|| format!("attached there: {}", listed.join("; "))).into_iter().collect(),
        next: vec![
            case.command(&["tc", "-s", "filter", "show", "dev", &device.name, side]),
            case.command(&["bpftool", "net", "show", "dev", &device.name]),
        ],
        ..Diagnosis::default()
    };
    let by_aws = || aws::of_tc_drop(&device.name, &filters, &case.packet());
    Some(match cilium::of_tc_drop(trail, &filters, case.facts).or_else(by_aws) {
        Some(ownership) => in_its_owners_terms(case, diagnosis, ownership),
        None => diagnosis,
    })
}

fn in_its_owners_terms<'a>(case: &Case<'a>, mut diagnosis: Diagnosis<'a>, ownership: Ownership) -> Diagnosis<'a> {
    let Claim { reason, evidence, .. } = &ownership.claim;
    if let Some(reason) = reason {
        diagnosis.summary = format!("{}: {reason}", case.headline());
    }
    diagnosis.evidence.splice(..0, evidence.iter().cloned());
    diagnosis.add_owner(ownership, &case.place());
    diagnosis
}
