use crate::diagnosis::{Case, Check, Diagnosis};
use crate::owners::{Role, kube_proxy};
use lasthop_model::Lack;

pub const CHECK: Check = Check {
    id: "no-endpoints",
    meaning: "The Service has no ready pod, so kube-proxy turns its connections away.",
    recognised: "The rule that dropped the packet, or one that led to it, is kube-proxy's for a Service without endpoints.",
    fix: kube_proxy::NO_ENDPOINTS_FIX,
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    turned_away(case, Lack::Endpoints, |service| format!("Service {service} has no ready endpoints"))
}

/// The diagnosis for a packet that kube-proxy's rules dropped because its Service lacks endpoints, or local ones.
pub fn turned_away<'a>(case: &Case<'a>, lack: Lack, why: impl Fn(&str) -> String) -> Option<Diagnosis<'a>> {
    let sighting = case.trail.dropping_rule()?;
    let claim = case.owner(sighting)?.claim;
    let service = claim.objects.first().filter(|_| claim.role == Role::NoEndpoints(lack))?;
    let summary = format!("{} by kube-proxy: {}", case.headline(), why(&service.name));
    Some(Diagnosis { evidence: claim.evidence, next: claim.fix?.commands, ..case.blame(sighting, summary) })
}
