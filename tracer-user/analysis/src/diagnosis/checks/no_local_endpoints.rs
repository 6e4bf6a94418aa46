use super::no_endpoints::turned_away;
use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::Lack;

pub const CHECK: Check = Check {
    id: "no-local-endpoints",
    meaning: "The Service's traffic policy is Local, and this node has none of its pods.",
    recognised: "The rule that dropped the packet is kube-proxy's for a Service without local endpoints.",
    fix: "Send the traffic to a node that runs a pod of the Service, or set the traffic policy to Cluster.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let why = |service: &str| format!("Service {service} has traffic policy Local, and no endpoint on this node");
    turned_away(case, Lack::LocalEndpoints, why)
}
