use crate::diagnosis::kubernetes::Node;
use crate::diagnosis::{Case, Check, Diagnosis, clues, commands};
use crate::owners::flannel;
use lasthop_model::{LinkAt, Overlay, OverlaysFor};

pub const CHECK: Check = Check {
    id: "overlay-route-missing",
    meaning: "The tunnel device or its route to another node's pods is gone, so their packets take the default route.",
    recognised: "A packet for the pod network took the node's default route, unwrapped, and was lost. And there should \
                 be an overlay: flannel's subnet.env leaves room for a tunnel's header, the CNI configuration names \
                 flannel, or a tunnel device serves other parts of the pod network.",
    fix: "Restart the network plugin on this node, which makes the device and its routes again. A tunnel device is \
          deleted along with the device that it runs over, as when a VPN restarts.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let node = Node::of(case)?;
    // A packet that the next router passed on, or that a firewall met, was not lost for want of a route.
    let exit = node.exit(case).filter(|exit| exit.by_default_route && exit.beyond <= 1)?;
    // Where IPsec carries the pods' packets, they rightly take the default route.
    clues::escaped_by_snat(case).is_none().then_some(())?;
    if case.trail.fatal_visit().is_some() {
        return None;
    }
    let (namespace, address) = (node.namespace, case.trail.final_ip().destination);
    // If some table has a route, then a policy rule skipped it, and it is not missing.
    if case.routes_for(namespace, address).next().is_some() {
        return None;
    }
    let signs = case.facts.ask(OverlaysFor { namespace, address })?;
    let is_local =
        |sign: &Overlay| matches!(sign, Overlay::Flannel { subnet: Some(own), .. } if own.contains(&address));
    let card = case.facts.ask(LinkAt { namespace, device: exit.hop.device }).and_then(Option::as_ref);
    let describe = |sign: &Overlay| match sign {
        // flannel also has backends without a tunnel, and those give pods the card's MTU.
        Overlay::Flannel { network, pod_mtu, .. } => (*pod_mtu != card.map(|card| card.mtu))
            .then(|| format!("flannel's subnet.env has {network} as the network that it carries")),
        Overlay::FlannelUnstarted { network } => {
            Some(format!("the CNI configuration names flannel for {network}, but it has written no subnet.env"))
        }
        Overlay::Tunnel { network, device_name, up, route } => Some(match route {
            Some(route) => {
                format!("the tunnel {device_name} carries {route}, another part of the pod network {network}")
            }
            None if *up => format!("the tunnel {device_name} is in the pod network {network}, but has no route"),
            None => format!("the tunnel {device_name} is in the pod network {network}, but is down"),
        }),
    };
    let mut evidence: Vec<String> = signs.iter().filter_map(describe).collect();
    if evidence.is_empty() || signs.iter().any(is_local) {
        return None;
    }
    if !signs.iter().any(|sign| matches!(sign, Overlay::Tunnel { .. })) {
        evidence.push(format!("no tunnel device in {} has an address or a route in that network", node.name));
    }
    evidence
        .extend(case.last_rewrite().map(|(rewrite, _)| format!("{} was translated to {}", rewrite.from, rewrite.to)));
    let family = if address.is_ipv4() { "-4" } else { "-6" };
    let mut diagnosis = Diagnosis {
        summary: format!("No overlay route to the pod address {address}: {} {}", case.packet(), exit.describe(&node)),
        evidence,
        next: [&["ip", "-d", "link", "show"][..], &["ip", family, "route", "show"]]
            .map(|command| commands::within(case.facts, namespace, command))
            .into(),
        ..Diagnosis::default()
    };
    if signs.iter().any(|sign| !matches!(sign, Overlay::Tunnel { .. })) {
        diagnosis.add_owner(flannel::of_missing_route(), &node.name);
    }
    Some(diagnosis)
}
