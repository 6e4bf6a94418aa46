//! Why one of kube-proxy's rules stopped a packet.
//!
//! Anyone may add a rule to kube-proxy's chains. So a rule is claimed only if it is one that kube-proxy writes there.

use lasthop_model::{Action, Lack, Rule, ServicesAt};
use lasthop_rules::service::ServiceChain;

use super::{
    ALLOW_CHECK, CLUSTER_IP_CHECK, FIREWALL, FORWARD, IPVS_FILTER, IPVS_OUT_FILTER, IPVS_SOURCE_RANGES,
    LOOPBACK_REJECTS, MARK_DROP, MARKED_COMMENT, NO_ENDPOINTS_FIX, NO_LOCAL_ENDPOINTS_FIX, PROXY_FIREWALL, Passage,
    REJECT_CHAIN, is_in_nftables, is_in_own_chain, kind_of, service_object,
};
use crate::decoded_rule::Side;
use crate::diagnosis::commands;
use crate::owners::{Claim, Fix, Matched, Role};

const SOURCE_RANGES_FIX: &str = "Add the source to the Service's loadBalancerSourceRanges, or use its ClusterIP.";
const LOOPBACK_FIX: &str =
    "Use the node's own address. For TCP, naming a loopback range in kube-proxy's --nodeport-addresses also works.";

/// The claim for a rule that drops or rejects a packet, or marks it to be dropped.
pub(super) fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let rule = matched.rule();
    if matched.decoded.leads_to() == Some(MARK_DROP) {
        return marking(matched, rule);
    }
    if rule.table == "filter" && rule.chain == FIREWALL {
        return dropping_the_marked(matched);
    }
    is_in_own_chain(rule).then_some(())?;
    lacking_endpoints(rule).or_else(|| if is_in_nftables(rule) { in_nftables(matched) } else { in_iptables(matched) })
}

fn in_iptables(matched: &Matched<'_>) -> Option<Claim> {
    let (rule, decoded) = (matched.rule(), &matched.decoded);
    if rule.chain == PROXY_FIREWALL {
        return Some(untranslated_at_load_balancer(matched, name_in(rule)?));
    }
    // None of the other rules has a comment.
    decoded.comments.is_empty().then_some(())?;
    match (&*rule.chain, &rule.action, &decoded.tested_sides[..]) {
        (FORWARD, Action::Drop, []) if decoded.requires_invalid => Some(invalid(matched)),
        (IPVS_SOURCE_RANGES, Action::Drop, []) => Some(outside_source_ranges(matched, None)),
        (IPVS_OUT_FILTER, Action::Drop, [Side::Source]) => {
            let (node, address) = (matched.facts.name(matched.sighting.namespace), matched.ip().source);
            let reason = format!("{node} is outside the source ranges that the Service at {address} allows");
            Some(Claim { reason: Some(reason), ..outside_source_ranges(matched, None) })
        }
        (IPVS_FILTER, Action::Reject, [Side::Destination]) => {
            let ip = matched.ip();
            let sent = ip.to().port.map_or_else(|| ip.protocol.to_string(), |port| format!("{} {port}", ip.protocol));
            let reason = format!("{} is a Service's address, and no Service takes {sent} there", ip.destination);
            Some(Claim { role: Role::UnknownServicePort, reason: Some(reason), ..Claim::default() })
        }
        _ => None,
    }
}

fn in_nftables(matched: &Matched<'_>) -> Option<Claim> {
    let rule = matched.rule();
    match (&*rule.chain, &matched.decoded.tested_sides[..]) {
        // The map's element that led here names the Service.
        (REJECT_CHAIN, []) => {
            Some(matched.jumps().next().and_then(|jump| lacking_endpoints(jump.rule)).unwrap_or_default())
        }
        (CLUSTER_IP_CHECK, [Side::Destination]) => Some(Claim { role: Role::UnknownServicePort, ..Claim::default() }),
        (ALLOW_CHECK, []) => Some(outside_source_ranges(matched, service_sent_to(matched))),
        (chain, []) if LOOPBACK_REJECTS.contains(&chain) => at_loopback(matched),
        (_, [Side::Source]) if kind_of(rule) == Some(ServiceChain::Firewall) => {
            Some(outside_source_ranges(matched, name_in(rule)))
        }
        _ => None,
    }
}

fn name_in(rule: &Rule) -> Option<&str> {
    rule.service.as_ref().map(|service| &*service.name)
}

/// The Service that has the packet's destination, for a rule that does not name it.
fn service_sent_to<'a>(matched: &Matched<'a>) -> Option<&'a str> {
    let (ip, namespace) = (matched.ip(), matched.sighting.namespace);
    let ports = matched.facts.ask(ServicesAt { namespace, endpoint: ip.to() })?;
    let ports = ports.iter().filter(|port| port.protocol == ip.protocol && Some(port.port) == ip.to().port);
    // A port at this very address comes before a NodePort with the same number.
    ports.max_by_key(|port| port.address).map(|port| &*port.name)
}

/// The claim for a rule that itself says what its Service lacks.
fn lacking_endpoints(rule: &Rule) -> Option<Claim> {
    let service = rule.service.as_ref()?;
    Some(lacking(&service.name, service.lacks?))
}

fn lacking(service: &str, lack: Lack) -> Claim {
    let advice = match lack {
        Lack::Endpoints => NO_ENDPOINTS_FIX,
        Lack::LocalEndpoints => NO_LOCAL_ENDPOINTS_FIX,
    };
    let fix = Fix { advice, commands: commands::list_endpoints(service).into_iter().collect(), change: None };
    Claim { objects: vec![service_object(service)], role: Role::NoEndpoints(lack), fix: Some(fix), ..Claim::default() }
}

/// `rule` jumps to the chain that marks the packet to be dropped.
fn marking(matched: &Matched<'_>, rule: &Rule) -> Option<Claim> {
    match kind_of(rule) {
        Some(ServiceChain::Firewall) => Some(outside_source_ranges(matched, Some(name_in(rule)?))),
        Some(_) => lacking_endpoints(rule),
        None => (rule.table == "nat" && rule.chain == FIREWALL).then(|| outside_source_ranges(matched, None)),
    }
}

/// kubelet wrote this rule, but it only carries out what kube-proxy's rule decided.
fn dropping_the_marked(matched: &Matched<'_>) -> Option<Claim> {
    (matched.decoded.uses_mark && matched.decoded.comments == [MARKED_COMMENT]).then_some(())?;
    let marker = &Passage::new(matched.trail, matched.sighting.namespace).marked_for_drop()?.rule()?.rule;
    let evidence = format!("kubelet's rule drops what kube-proxy has marked, here at {}", marker.place());
    Some(Claim { evidence: vec![evidence], ..marking(matched, marker)? })
}

/// This rule drops whatever table nat left untranslated, and comes before the one for a lack of local endpoints.
fn untranslated_at_load_balancer(matched: &Matched<'_>, service: &str) -> Claim {
    let passage = Passage::new(matched.trail, matched.sighting.namespace);
    let (checked, allowed) = (passage.entered(ServiceChain::Firewall), passage.entered(ServiceChain::External));
    if checked && !allowed {
        return outside_source_ranges(matched, Some(service));
    }
    // Only without local endpoints does the external chain lack a last rule that takes every packet.
    if checked && !passage.matched_in(ServiceChain::External) {
        let source = matched.ip().source;
        let evidence = format!("{source} is within the source ranges; the rule drops all that was not translated");
        return Claim { evidence: vec![evidence], ..lacking(service, Lack::LocalEndpoints) };
    }
    let evidence = format!(
        "the rule drops all that table nat has not translated for the load balancer of Service {service}; its source \
         ranges were not seen to refuse {}",
        matched.packet()
    );
    Claim { objects: vec![service_object(service)], evidence: vec![evidence], ..Claim::default() }
}

fn outside_source_ranges(matched: &Matched<'_>, service: Option<&str>) -> Claim {
    let ip = matched.ip();
    let allows = match service {
        Some(name) => format!("Service {name} allows at its load balancer"),
        None => format!("the Service at {} allows", ip.to()),
    };
    Claim {
        reason: Some(format!("{} is outside the source ranges that {allows}", ip.source)),
        ..about(service, SOURCE_RANGES_FIX)
    }
}

fn at_loopback(matched: &Matched<'_>) -> Option<Claim> {
    let ip = matched.ip();
    let service = service_sent_to(matched);
    let whose = service.map(|name| format!(" of Service {name}")).unwrap_or_default();
    let reason = format!("kube-proxy does not serve NodePort {}{whose} at {}", ip.to().port?, ip.destination);
    Some(Claim { reason: Some(reason), ..about(service, LOOPBACK_FIX) })
}

/// A claim with this advice, and a command that shows the Service.
fn about(service: Option<&str>, advice: &'static str) -> Claim {
    let all = || commands::quoted(&["kubectl", "get", "services", "-A"]);
    let fix =
        Fix { advice, commands: vec![service.and_then(commands::describe_service).unwrap_or_else(all)], change: None };
    Claim { objects: service.map(service_object).into_iter().collect(), fix: Some(fix), ..Claim::default() }
}

fn invalid(matched: &Matched<'_>) -> Claim {
    let reason = format!("conntrack judged {} INVALID, and kube-proxy forwards no such packet", matched.packet());
    let evidence = "a packet is INVALID if it fits no connection, as when the other direction bypasses this node";
    Claim { reason: Some(reason), evidence: vec![evidence.to_owned()], ..Claim::default() }
}
