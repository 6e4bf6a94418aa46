use crate::diagnosis::kubernetes::{self, Exit, Node};
use crate::diagnosis::{Case, Check, Diagnosis, commands};
use crate::journey::Trail;
use crate::owners::kube_proxy::{self, Passage};
use lasthop_model::{Hook, NatMissOf, ProxyMode, ProxyProcess, ServiceHint, ServiceInApi, ServicesAt};

pub const CHECK: Check = Check {
    id: "no-service-rule",
    meaning: "The node has no kube-proxy rule or IPVS entry for a Service address, so nothing translates it to a pod's.",
    recognised: "The packet left the node untranslated, or met kube-proxy's rule for unknown Service addresses. Its \
                 address is known as a Service's from the API, --service-cidr, the process's KUBERNETES_SERVICE_HOST \
                 or the range of the other ClusterIPs, and the node's rules lack it. Or it met a closed port \
                 that is a NodePort, at an address of the node that the rules for NodePorts leave out.",
    fix: "If the Service exists, read kube-proxy's log on this node: it has crashed, or cannot reach the API server. \
          If not, the client has an old address. For a NodePort, see kube-proxy's --nodeport-addresses.",
    run,
};

/// The port on which an API server itself listens. The Service `default/kubernetes` has port 443.
const API_SERVER_PORT: u16 = 6443;

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    unknown_address(case).or_else(|| node_port_at_another_address(case))
}

/// The nftables mode serves NodePorts only at the node's primary address, unless it is told otherwise. The iptables
/// mode can be told to do the same.
fn node_port_at_another_address<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (trail, namespace, ip) = (case.trail, case.here(), case.trail.final_ip());
    let is_closed = kubernetes::is_first_contact(case) && trail.met_a_closed_port();
    (is_closed && trail.rewrites().next().is_none() && Passage::new(trail, namespace).matched_no_service())
        .then_some(())?;
    let ports = case.facts.ask(ServicesAt { namespace, endpoint: ip.to() })?;
    let port = ports
        .iter()
        .find(|port| port.address.is_none() && port.protocol == ip.protocol && !port.backends.is_empty())?;
    // The rules may have got the NodePort since the packet passed. Then they would translate it now, and have no miss.
    let inside = (0..trail.sightings.len()).filter(|&index| trail.sightings[index].namespace == namespace);
    let visit = inside
        .filter_map(|index| trail.visit_until(index))
        .find(|(visit, _)| visit.is_ip() && matches!(visit.hook, Hook::Prerouting | Hook::Output))?;
    let miss = case.facts.ask(NatMissOf { packet: Trail::candidate(visit)? })?.as_ref()?;
    kube_proxy::looks_up_services(&miss.rule.rule).then_some(())?;
    let (address, number, service) = (ip.destination, port.port, &port.name);
    let advice = match address.is_loopback() {
        true => "these rules serve no NodePort at a loopback address; use the node's own address",
        false => {
            "kube-proxy's --nodeport-addresses chooses the addresses; in nftables mode the default is the primary one"
        }
    };
    Some(Diagnosis {
        summary: format!(
            "{}: kube-proxy serves NodePort {number} of Service {service}, but not at {address}",
            case.headline()
        ),
        evidence: vec![advice.to_owned()],
        ..Diagnosis::default()
    })
}

fn unknown_address<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let node = kubernetes::is_first_contact(case).then(|| Node::of(case))??;
    let (exit, refused) = (node.exit(case), node.refused_by_proxy(case));
    let unserved = node.proxy.mode == Some(ProxyMode::Ipvs) && case.trail.met_a_closed_port();
    if (exit.is_none() && refused.is_none() && !unserved) || kubernetes::has_port(case, &node.proxy.ports) {
        return None;
    }
    let to = case.trail.final_ip().to();
    let service = kubernetes::in_api(case, to.address);
    let known = match service {
        Some(service) if kubernetes::has_port(case, &service.ports) => {
            format!("the API has {to} as a port of Service {}", service.name)
        }
        _ if service.is_some() || !node.proxy.ports.is_empty() => return None,
        _ => in_range(case, &node, exit.as_ref()).or_else(|| {
            let in_nftables = refused.is_some() && node.proxy.mode == Some(ProxyMode::Nftables);
            in_nftables.then(|| format!("{} is in the Service range of kube-proxy's own rule", to.address))
        })?,
    };
    // A program that replaces kube-proxy keeps its Services where lasthop cannot read them. Like kube-proxy it does not
    // translate a ping, so an untranslated ping proves nothing.
    let replaced = node.proxy.mode.is_none() && matches!(node.process(case), Some(ProxyProcess::StandIn { .. }));
    if replaced && to.port.is_none() {
        return None;
    }

    let entry = if node.proxy.mode == Some(ProxyMode::Ipvs) { "IPVS virtual server" } else { "rule" };
    let fate = match &exit {
        Some(exit) => format!("{} {}, untranslated", case.packet(), exit.describe(&node)),
        None => format!("{} was turned away in {}", case.packet(), node.name),
    };
    let mut evidence = vec![known];
    if case.facts.ask(ServiceInApi { address: to.address }) == Some(&None) {
        evidence.push(format!("the API has no Service at {}, so the client's address may be out of date", to.address));
    }
    evidence.extend(node.proxy_state(case));
    let next = vec![
        commands::quoted(&["kubectl", "get", "services", "-A"])
            + " | "
            + &commands::quoted(&["grep", "-wF", &to.address.to_string()]),
        commands::within(case.facts, node.namespace, &["crictl", "ps", "-a", "--name", kube_proxy::PROGRAM]),
    ];
    let summary = format!("kube-proxy has no {entry} for the Service address {to}: {fate}");
    Some(Diagnosis { summary, deciding: refused, evidence, next, ..Diagnosis::default() })
}

/// Why the address is taken for a Service's, though no Service is known there.
fn in_range(case: &Case<'_>, node: &Node<'_>, exit: Option<&Exit<'_>>) -> Option<String> {
    let to = case.trail.final_ip().to();
    let address = to.address;
    // An address that has a route of its own is a real host's. So is KUBERNETES_SERVICE_HOST, if the pod was told to
    // call the API server directly.
    let unrouted = exit.is_some_and(|exit| exit.by_default_route) || node.refused_by_proxy(case).is_some();
    let direct = to.port == Some(API_SERVER_PORT) || node.proxy.api_address.is_some_and(|api| api != address);
    let hinted = kubernetes::hints(case, address).iter().find_map(|hint| match hint {
        ServiceHint::Range { network } if *network == address.into() => {
            Some(format!("lasthop was told that {address} is a ClusterIP"))
        }
        ServiceHint::Range { network } => Some(format!("{address} is in {network}, which --service-cidr gave")),
        ServiceHint::Environment { traced } => (unrouted && !direct).then(|| {
            let whose = if *traced { "the traced process" } else { "a process in the source" };
            format!("{address} is the KUBERNETES_SERVICE_HOST of {whose}")
        }),
    });
    hinted.or_else(|| {
        let range = node.proxy.service_range.filter(|range| unrouted && range.contains(&address))?;
        Some(format!("{address} is in {range}, which the other Services' rules show to be for ClusterIPs (inferred)"))
    })
}
