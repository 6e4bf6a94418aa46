use crate::diagnosis::{Case, Check, Diagnosis, commands};
use lasthop_model::{Lack, ServiceTag};

pub const CHECK: Check = Check {
    id: "no-endpoints",
    meaning: "The Service has no ready pod, so kube-proxy turns its connections away.",
    recognised: "The rule that dropped the packet, or one that led to it, is kube-proxy's for a Service without endpoints.",
    fix: "Make the Service's selector match a pod, and that pod ready.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    turned_away(case, Lack::Endpoints, |service| format!("Service {service} has no ready endpoints"))
}

/// The diagnosis for a packet that kube-proxy's rules dropped for this lack.
pub fn turned_away<'a>(case: &Case<'a>, lack: Lack, why: impl Fn(&str) -> String) -> Option<Diagnosis<'a>> {
    let (sighting, _) = case.dropping_rule()?;
    // In nftables mode a map's element names the Service, and leads to a shared chain that rejects.
    let rules = case.trail.sightings.iter().rev().skip(1).map_while(|sighting| sighting.rule());
    let tag: &ServiceTag =
        rules.take(2).find_map(|found| found.rule.service.as_ref().filter(|tag| tag.lacks == Some(lack)))?;
    let summary = format!("{} by kube-proxy: {}", case.headline(), why(&tag.name));
    Some(Diagnosis { next: commands::list_endpoints(&tag.name).into_iter().collect(), ..case.blame(sighting, summary) })
}
