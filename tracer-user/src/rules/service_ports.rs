//! The ports and backends of Services, as kube-proxy's iptables and nftables modes write them.

use std::net::IpAddr;

use rustc_hash::FxHashSet;

use super::{Condition, Operator, Program, Source, Step, Table, Value, Verdict};
use super::{action, address_bytes, address_from, big_endian, meta, service};
use crate::model::{Action, Endpoint, Family, Protocol, ServicePort};

/// The ports at an address, and the NodePort with the endpoint's number. A port with backends comes from nat rules,
/// and one without from the rule that turns it away.
pub fn services_at(endpoint: Endpoint, source: &mut dyn Source) -> Vec<ServicePort> {
    let family = if endpoint.address.is_ipv4() { Family::Ip } else { Family::Ip6 };
    let mut ports = Vec::new();
    for legacy in [false, true] {
        for (table, chain) in [
            ("nat", "KUBE-SERVICES"),
            ("nat", "KUBE-NODEPORTS"),
            ("filter", "KUBE-SERVICES"),
            ("filter", "KUBE-EXTERNAL-SERVICES"),
        ] {
            from_chain(&Table { family, name: table.to_owned(), legacy }, chain, endpoint, source, &mut ports);
        }
    }
    for map in ["service-ips", "service-nodeports", "no-endpoint-services", "no-endpoint-nodeports"] {
        from_map(&Table::nft(family, "kube-proxy"), map, endpoint, source, &mut ports);
    }
    let mut seen = FxHashSet::default();
    ports.retain(|port| seen.insert((port.address, port.protocol, port.port)));
    ports
}

fn wanted(endpoint: Endpoint, address: Option<IpAddr>, port: u16) -> bool {
    address.map_or(endpoint.port == Some(port), |address| address == endpoint.address)
}

/// The one value that a rule allows for something.
fn required<'a>(program: &'a Program, subject: &Value) -> Option<&'a [u8]> {
    program.steps.iter().flat_map(Step::conditions).find_map(|condition| match condition {
        Condition::Compare { value, operator: Operator::Equal, data } if value == subject => Some(&data[..]),
        Condition::Within { value, ranges, negated: false } if value == subject => match &ranges[..] {
            [(first, last)] if first == last => Some(&first[..]),
            _ => None,
        },
        _ => None,
    })
}

fn from_chain(table: &Table, name: &str, endpoint: Endpoint, source: &mut dyn Source, ports: &mut Vec<ServicePort>) {
    let Some(chain) = source.chain(table, name) else { return };
    let ipv6 = table.family == Family::Ip6;
    for index in 0..chain.len() {
        let program = chain.rule(index, source);
        let address = required(program, &Value::address(ipv6, false)).and_then(address_from);
        let port = required(program, &Value::port(false)).map(|port| big_endian(port) as u16);
        let in_header = Value::network(if ipv6 { 6 } else { 9 }, 1);
        if let Some(port) = port.filter(|&port| wanted(endpoint, address, port))
            && let Some(&[protocol]) = required(program, &Value::Meta(meta::L4PROTO)).or(required(program, &in_header))
            && let Some(tag) = service::from_rule(&table.name, name, program)
        {
            let backends = backends(table, jumps(table, program, source), source);
            ports.push(ServicePort { name: tag.name, protocol: Protocol(protocol), address, port, backends });
        }
    }
}

/// A key is an address, unless the map is of NodePorts, then a protocol and a port in four bytes each.
fn from_map(table: &Table, map: &str, endpoint: Endpoint, source: &mut dyn Source, ports: &mut Vec<ServicePort>) {
    let ours = address_bytes(endpoint.address);
    for element in source.elements(table, map).unwrap_or_default().iter() {
        if let Some((address, &[protocol, _, _, _, high, low, _, _])) =
            element.key.as_deref().and_then(<[u8]>::split_last_chunk)
            && (address.is_empty() || address == ours)
            && let (address, port) = (address_from(address), u16::from_be_bytes([high, low]))
            && wanted(endpoint, address, port)
            && let Some(tag) = service::from_element(map, element)
        {
            let backends = backends(table, element.verdict.iter().filter_map(target).collect(), source);
            ports.push(ServicePort { name: tag.name, protocol: Protocol(protocol), address, port, backends });
        }
    }
}

fn target(verdict: &Verdict) -> Option<String> {
    if let Verdict::Jump(chain) | Verdict::Goto(chain) = verdict { Some(chain.clone()) } else { None }
}

fn jumps(table: &Table, program: &Program, source: &mut dyn Source) -> Vec<String> {
    match program.steps.last() {
        Some(Step::Verdict(verdict)) => target(verdict).into_iter().collect(),
        Some(Step::VerdictMap { set, .. }) => {
            let elements = source.elements(table, set).unwrap_or_default();
            elements.iter().filter_map(|element| target(element.verdict.as_ref()?)).collect()
        }
        _ => Vec::new(),
    }
}

/// The destinations of the DNAT rules that can be reached from these chains.
fn backends(table: &Table, mut chains: Vec<String>, source: &mut dyn Source) -> Vec<Endpoint> {
    let (mut seen, mut backends) = (FxHashSet::default(), Vec::new());
    while let Some(name) = chains.pop() {
        let Some(chain) = seen.insert(name.clone()).then(|| source.chain(table, &name)).flatten() else { continue };
        for index in 0..chain.len() {
            let program = chain.rule(index, source);
            chains.extend(jumps(table, program, source));
            if let Action::Dnat(Some(backend)) = action(program) {
                backends.push(backend);
            }
            // One rule may also choose among all the backends, from a map to addresses and ports.
            if let Some(step @ Step::Nat(_)) = program.steps.last()
                && let Some((_, map)) = step.lookup()
            {
                let elements = source.elements(table, map).unwrap_or_default();
                backends.extend(elements.iter().filter_map(|element| {
                    let (address, &[high, low, _, _]) = element.data.as_deref()?.split_last_chunk()?;
                    Some(Endpoint { address: address_from(address)?, port: Some(u16::from_be_bytes([high, low])) })
                }));
            }
        }
    }
    backends.sort();
    backends.dedup();
    backends
}
