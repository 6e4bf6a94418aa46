use super::no_endpoints::turned_away;
use crate::diagnosis::kubernetes::{self, Node};
use crate::diagnosis::{Case, Check, Diagnosis};
use crate::owners::Role;
use crate::owners::kube_proxy::{self, Passage};
use lasthop_model::{Lack, ProxyAt};

pub const CHECK: Check = Check {
    id: "no-local-endpoints",
    meaning: "The Service's traffic policy is Local, and this node has none of its pods.",
    recognised: "kube-proxy dropped the packet, or marked it to be dropped, for a Service without local endpoints.",
    fix: kube_proxy::NO_LOCAL_ENDPOINTS_FIX,
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let mut diagnosis = turned_away(case, Lack::LocalEndpoints, why).or_else(|| marked_but_forwarded(case))?;
    let (namespace, address) = (diagnosis.deciding?.namespace, case.trail.final_ip().destination);
    if case.facts.ask(ProxyAt { namespace, address }).is_some_and(|proxy| kubernetes::has_port(case, &proxy.ports)) {
        diagnosis.evidence.push(format!("{address} is its ClusterIP, so the policy is its internalTrafficPolicy"));
    }
    Some(diagnosis)
}

fn why(service: &str) -> String {
    format!("Service {service} has traffic policy Local, and no endpoint on this node")
}

/// Up to 1.24, the rule that drops marked packets sees only those to and from the node itself. The others go on.
fn marked_but_forwarded<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let node = kubernetes::is_first_contact(case).then(|| Node::of(case))??;
    let marker = Passage::new(case.trail, node.namespace).marked_for_drop()?;
    let (exit, claim) = (node.exit(case)?, case.owner(marker)?.claim);
    case.trail.rewrites().next().is_none().then_some(())?;
    let service = claim.objects.first().filter(|_| claim.role == Role::NoEndpoints(Lack::LocalEndpoints))?;
    let summary = format!("{}: {} {}, untranslated", why(&service.name), case.packet(), exit.describe(&node));
    let evidence =
        vec![format!("kube-proxy marked it to be dropped, but no rule dropped it as {} forwarded it", node.name)];
    Some(Diagnosis { evidence, next: claim.fix?.commands, ..case.blame(marker, summary) })
}
