use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::{Direction, Hook, Stage};

pub const CHECK: Check = Check {
    id: "bridge-nat-bypassed",
    meaning: "The reply of a backend on the same bridge skips netfilter, so it keeps the pod's address and the client does not know it.",
    recognised: "The request was translated; the reply was bridged through that namespace and arrived with the backend's own source; and bridge-nf-call-iptables is not 1.",
    fix: "Load br_netfilter, and set net.bridge.bridge-nf-call-iptables to 1.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let reply = case.trail;
    let request = case.journey.going(Direction::Request).next()?;
    let (rewrite, source) = (request.rewrites().next_back()?, reply.final_ip().from());
    let namespace = request.sightings[rewrite.index].namespace;
    if reply.direction() != Direction::Reply || !reply.delivered() || source != rewrite.to {
        return None;
    }
    let mut there = reply.sightings.iter().filter(|sighting| sighting.namespace == namespace);
    let port = there.clone().find(|sighting| matches!(sighting.stage, Stage::Receive { .. }))?.device.as_ref()?;
    case.link_in(namespace, port)?.master?;
    if there.any(
        |sighting| matches!(&sighting.stage, Stage::Hook(visit) if visit.is_ip() && visit.hook == Hook::Prerouting),
    ) {
        return None;
    }
    let name = if source.address.is_ipv4() { "bridge-nf-call-iptables" } else { "bridge-nf-call-ip6tables" };
    let state =
        match case.facts.ask(lasthop_model::Sysctl { namespace, path: format!("net/bridge/{name}") })?.as_deref() {
            None => format!("br_netfilter is not loaded, so there is no net.bridge.{name}"),
            Some(value) if value.trim() == "0" => format!("net.bridge.{name} is 0"),
            Some(_) => return None,
        };
    let node = case.facts.name(namespace);
    Some(Diagnosis {
        summary: format!(
            "{}: the reply came from {source}, not {}, as the bridge in {node} skips NAT",
            case.headline(),
            rewrite.from
        ),
        evidence: vec![format!("in {node}, {state}")],
        next: vec![case.command_in(namespace, &["sysctl", &format!("net.bridge.{name}")])],
        ..Diagnosis::default()
    })
}
