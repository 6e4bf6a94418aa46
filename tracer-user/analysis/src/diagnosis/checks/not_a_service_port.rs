use crate::diagnosis::kubernetes::{self, Node};
use crate::diagnosis::{Case, Check, Diagnosis, commands};
use crate::journey::Kind;
use lasthop_model::{Endpoint, Protocol, ProxyMode};

pub const CHECK: Check = Check {
    id: "not-a-service-port",
    meaning: "A ClusterIP exists only for its Service's ports. A ping, or another port, reaches no pod.",
    recognised: "The node's rules or the API have a Service at the address, but not with this protocol and port. The \
                 packet left the node untranslated, or kube-proxy's nftables or IPVS mode turned it away.",
    fix: "The network works. Test one of the Service's ports, or add the port to the Service.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let node = kubernetes::is_first_contact(case).then(|| Node::of(case))??;
    let (exit, refused) = (node.exit(case), node.refused_by_proxy(case));
    let closed = node.proxy.mode == Some(ProxyMode::Ipvs) && case.trail.met_a_closed_port();
    if exit.is_none() && refused.is_none() && !(closed && case.here() == node.namespace) {
        return None;
    }
    let ip = case.trail.final_ip();
    let (address, in_api) = (ip.destination, kubernetes::in_api(case, ip.destination));
    let ports = in_api.map_or(&node.proxy.ports, |service| &service.ports);
    if ports.is_empty() || kubernetes::has_port(case, ports) || kubernetes::has_port(case, &node.proxy.ports) {
        return None;
    }

    let sent = match ip.to().port {
        Some(port) => format!("{} {port}", ip.protocol),
        None if case.trail.kind == Kind::EchoRequest => format!("ping ({})", ip.protocol),
        None => ip.protocol.to_string(),
    };
    let service = kubernetes::service_name(case, &node.proxy.ports, address);
    let service = service.map_or_else(|| "a Service".to_owned(), |name| format!("Service {name}"));
    let listed = kubernetes::list_ports(ports);
    let mut evidence = vec![match &exit {
        Some(exit) => format!("only those ports are translated, so {} {}", case.packet(), exit.describe(&node)),
        None => format!("only those ports are translated, so {} turned {} away", node.name, case.packet()),
    }];
    if in_api.is_none() && ip.to().port.is_some() {
        evidence.push("the ports are those in the node's rules; if the Service has more, kube-proxy is behind".into());
    }
    evidence.extend(node.proxy_state(case));
    let usable = ports.iter().filter(|port| port.protocol != Protocol::SCTP).min_by_key(|port| port.protocol);
    let next = usable.map(|port| {
        let target = format!("{}://{}", port.protocol, Endpoint { address, port: Some(port.port) });
        commands::within(case.facts, case.trail.first().namespace, &["lasthop", "trace", &target])
    });
    Some(Diagnosis {
        summary: format!("No such port: {address} is {service}, which takes only {listed}, and not {sent}"),
        deciding: refused,
        evidence,
        next: next.into_iter().collect(),
        ..Diagnosis::default()
    })
}
