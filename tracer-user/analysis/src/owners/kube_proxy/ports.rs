//! The ports and backends of Services, as kube-proxy's iptables and nftables modes write them.

use lasthop_model::{Action, Endpoint, Family, Protocol, ServicePort};
use lasthop_rules::{Condition, Element, Operator, Program, Source, Step, Table, Value, Verdict};
use lasthop_rules::{action, address_from, big_endian, meta, service};
use rustc_hash::FxHashSet;

use super::{ADDRESS_MAPS, EXTERNAL_SERVICES, NFT_TABLE, NODE_PORT_MAPS, NODE_PORTS, SERVICES};

/// The ports at an address, and the NodePort with the endpoint's number. A port with backends comes from nat rules,
/// and one without from the rule that rejects its packets, or that accepts them as health checks.
pub fn services_at(endpoint: Endpoint, source: &mut dyn Source) -> Vec<ServicePort> {
    ports(if endpoint.address.is_ipv4() { Family::Ip } else { Family::Ip6 }, Wanted::At(endpoint), source)
}

/// The ports of one Service, at all of its addresses and as NodePorts.
pub fn ports_named(name: &str, source: &mut dyn Source) -> Vec<ServicePort> {
    [Family::Ip, Family::Ip6].into_iter().flat_map(|family| ports(family, Wanted::Named(name), source)).collect()
}

/// The ports of every Service in one family, at all of their addresses.
pub fn all_ports(family: Family, source: &mut dyn Source) -> Vec<ServicePort> {
    ports(family, Wanted::Addresses, source)
}

#[derive(Clone, Copy)]
enum Wanted<'a> {
    Addresses,
    At(Endpoint),
    Named(&'a str),
}

impl Wanted<'_> {
    fn takes(self, port: &ServicePort) -> bool {
        match self {
            Self::At(at) => port.address.map_or(at.port == Some(port.port), |address| address == at.address),
            Self::Addresses => port.address.is_some(),
            Self::Named(name) => port.name == name,
        }
    }
}

fn ports(family: Family, wanted: Wanted<'_>, source: &mut dyn Source) -> Vec<ServicePort> {
    let mut ports = Vec::new();
    for legacy in [false, true] {
        for (table, chain) in [
            ("nat", SERVICES),
            ("nat", NODE_PORTS),
            ("filter", SERVICES),
            ("filter", EXTERNAL_SERVICES),
            ("filter", NODE_PORTS),
        ] {
            from_chain(&Table { family, name: table.to_owned(), legacy }, chain, wanted, source, &mut ports);
        }
    }
    for map in ADDRESS_MAPS.into_iter().zip(NODE_PORT_MAPS).flat_map(<[_; 2]>::from) {
        from_map(&Table::nft(family, NFT_TABLE), map, wanted, source, &mut ports);
    }
    let mut seen = FxHashSet::default();
    ports.retain(|port| seen.insert((port.address, port.protocol, port.port)));
    ports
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

/// The port that an iptables rule is for, without its backends.
pub(super) fn in_rule(table: &Table, chain: &str, program: &Program) -> Option<ServicePort> {
    let ipv6 = table.family == Family::Ip6;
    let address = required(program, &Value::address(ipv6, false)).and_then(address_from);
    let port = big_endian(required(program, &Value::port(false))?) as u16;
    let in_header = Value::network(if ipv6 { 6 } else { 9 }, 1);
    let &[protocol] = required(program, &Value::Meta(meta::L4PROTO)).or(required(program, &in_header))? else {
        return None;
    };
    let name = service::from_rule(&table.name, chain, program)?.name;
    Some(ServicePort { name, protocol: Protocol(protocol), address, port, backends: Vec::new() })
}

/// A key is an address, unless the map is of NodePorts, then a protocol and a port in four bytes each.
pub(super) fn in_element(map: &str, element: &Element) -> Option<ServicePort> {
    let (address, &[protocol, _, _, _, high, low, _, _]) = element.key.as_deref()?.split_last_chunk()?;
    let (name, port) = (service::from_element(map, element)?.name, u16::from_be_bytes([high, low]));
    Some(ServicePort { name, protocol: Protocol(protocol), address: address_from(address), port, backends: Vec::new() })
}

fn from_chain(table: &Table, name: &str, wanted: Wanted<'_>, source: &mut dyn Source, ports: &mut Vec<ServicePort>) {
    let Some(chain) = source.chain(table, name) else { return };
    let is_for_another = |index: usize| matches!(wanted, Wanted::At(at) if chain.is_for_another(index, at.address));
    for index in (0..chain.len()).filter(|&index| !is_for_another(index)) {
        let program = chain.rule(index, source);
        if let Some(port) = in_rule(table, name, program).filter(|port| wanted.takes(port)) {
            ports.push(ServicePort { backends: backends(table, jumps(table, program, source), source), ..port });
        }
    }
}

fn from_map(table: &Table, map: &str, wanted: Wanted<'_>, source: &mut dyn Source, ports: &mut Vec<ServicePort>) {
    for element in source.elements(table, map).unwrap_or_default().iter() {
        if let Some(port) = in_element(map, element).filter(|port| wanted.takes(port)) {
            let backends = backends(table, element.verdict.iter().filter_map(target).collect(), source);
            ports.push(ServicePort { backends, ..port });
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
