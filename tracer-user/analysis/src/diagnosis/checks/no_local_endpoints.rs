use super::no_endpoints::turned_away;
use crate::diagnosis::{Case, Check, Diagnosis};
use crate::owners::kube_proxy;
use lasthop_model::Lack;

pub const CHECK: Check = Check {
    id: "no-local-endpoints",
    meaning: "The Service's traffic policy is Local, and this node has none of its pods.",
    recognised: "The rule that dropped the packet is kube-proxy's for a Service without local endpoints.",
    fix: kube_proxy::NO_LOCAL_ENDPOINTS_FIX,
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let why = |service: &str| format!("Service {service} has traffic policy Local, and no endpoint on this node");
    turned_away(case, Lack::LocalEndpoints, why)
}
