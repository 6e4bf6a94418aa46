//! A BPF program that filters a socket's packets, and the cgroup or unit behind it.

use lasthop_model::{CgroupFilter, CgroupFiltersAt, DropSite};

use super::clue;
use crate::diagnosis::{Case, Diagnosis, kubernetes};
use crate::owners::systemd;

pub fn filtered<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let ingress = case.trail.dropped_at(DropSite::SocketFilter);
    (ingress || case.trail.dropped_at(DropSite::CgroupEgress)).then_some(())?;
    let ip = case.trail.final_ip();
    let (local, remote) = if ingress { (ip.to(), ip.from()) } else { (ip.from(), ip.to()) };
    let found =
        case.facts.ask(CgroupFiltersAt { namespace: case.here(), protocol: ip.protocol, local, remote, ingress })?;
    // A socket can have a filter of its own for what it receives, but only a cgroup filters what it sends.
    (!found.programs.is_empty() && (found.of_the_socket || !ingress)).then_some(())?;
    let describe = |filter: &CgroupFilter| format!("{} on {}", filter.program, filter.cgroup);
    let whose =
        if found.of_the_socket { "its socket's cgroups have" } else { "its socket is gone; this node's cgroups have" };
    let way = if ingress { "ingress" } else { "egress" };
    let evidence = format!("{whose} these {way} filters: {}", kubernetes::list(found.programs.iter().map(describe)));
    let mut diagnosis = clue([evidence], ["bpftool cgroup tree".to_owned()])?;
    if let [only] = &found.programs[..]
        && let Some(ownership) = systemd::of_filter(only, &case.packet())
    {
        diagnosis.summary = ownership.claim.reason.clone().unwrap_or_default();
        diagnosis.add_owner(ownership, &case.place());
    }
    Some(diagnosis)
}
