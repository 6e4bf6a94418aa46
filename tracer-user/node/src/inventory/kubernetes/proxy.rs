//! What kube-proxy has written on the node, in any of its modes.

use std::net::{IpAddr, Ipv4Addr};
use std::{fs, io};

use ipnet::IpNet;
use rustc_hash::FxHashSet;

use crate::inventory::links;
use crate::inventory::netns::Netns;
use crate::inventory::rules::Rulesets;
use lasthop_analysis::owners::kube_proxy::{IPVS_DEVICE, ProxyRules};
use lasthop_model::{Endpoint, Family, Protocol, Proxy, ProxyMode, ServicePort};

/// What kube-proxy's rules say about one address, and about the cluster as a whole.
pub fn at(written: &ProxyRules, address: IpAddr) -> Proxy {
    let cluster_ips: FxHashSet<IpAddr> = written.ports.iter().filter_map(|port| port.address).collect();
    let api = written.ports.iter().find(|port| port.name == "default/kubernetes");
    let mut ports: Vec<ServicePort> =
        written.ports.iter().filter(|port| port.address == Some(address)).cloned().collect();
    ports.sort_by_key(|port| (port.port, port.protocol));
    ports.dedup();
    Proxy {
        mode: written.mode,
        cluster_ips: cluster_ips.len() as u32,
        service_range: covering(&cluster_ips),
        pod_network: written.pod_network,
        api_address: api.and_then(|port| port.address),
        ports,
    }
}

/// The Service ports that kube-proxy has set up: from its rules or, in IPVS mode, from the virtual servers.
pub fn read(rules: &mut Rulesets, netns: &Netns, family: Family) -> Option<ProxyRules> {
    let written = rules.proxy_rules(netns, family)?;
    let Some(held) = ipvs_device_addresses(netns).ok()? else { return Some(written) };
    let is_ours = |address: IpAddr| address.is_ipv4() == (family == Family::Ip) && held.contains(&address);
    // Asking about an ipset would load its module, so ask only if rules that use the set show it to be loaded.
    let has_sets = written.mode == Some(ProxyMode::Ipvs);
    let ports: Vec<ServicePort> = (virtual_servers(netns).ok()?.into_iter())
        .filter(|(_, endpoint)| is_ours(endpoint.address))
        .filter(|&(protocol, endpoint)| !has_sets || rules.is_cluster_port(netns, protocol, endpoint) != Some(false))
        .filter_map(|(protocol, Endpoint { address, port })| {
            Some(ServicePort {
                name: String::new(),
                protocol,
                address: Some(address),
                port: port?,
                backends: Vec::new(),
            })
        })
        .collect();
    // After a switch from IPVS to another mode, the device may be left over.
    let left_over = ports.is_empty() && !written.ports.is_empty();
    Some(if left_over { written } else { ProxyRules { mode: Some(ProxyMode::Ipvs), ports, ..written } })
}

/// The addresses of [`IPVS_DEVICE`]. None if there is no such device.
fn ipvs_device_addresses(netns: &Netns) -> io::Result<Option<FxHashSet<IpAddr>>> {
    let mut netlink = netns.netlink(None)?;
    let Some(device) = links::all(&mut netlink)?.into_iter().find(|link| link.name == IPVS_DEVICE) else {
        return Ok(None);
    };
    let addresses = links::addresses(&mut netlink)?.into_iter();
    Ok(Some(addresses.filter(|entry| entry.0 == device.index).map(|entry| entry.1.addr()).collect()))
}

fn virtual_servers(netns: &Netns) -> io::Result<Vec<(Protocol, Endpoint)>> {
    match netns.enter(|| fs::read_to_string("/proc/thread-self/net/ip_vs")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        table => Ok(table?.lines().filter_map(virtual_server).collect()),
    }
}

/// Parses a line of `/proc/net/ip_vs`, such as `TCP  C0000250:0050 rr`. An IPv6 address is in brackets.
fn virtual_server(line: &str) -> Option<(Protocol, Endpoint)> {
    let mut words = line.split_whitespace();
    let protocol = protocol_named(words.next()?)?;
    let (address, port) = words.next()?.rsplit_once(':')?;
    let address = match address.strip_prefix('[') {
        Some(six) => six.strip_suffix(']')?.parse().ok()?,
        None => Ipv4Addr::from(u32::from_str_radix(address, 16).ok()?).into(),
    };
    Some((protocol, Endpoint { address, port: Some(u16::from_str_radix(port, 16).ok()?) }))
}

pub fn protocol_named(name: &str) -> Option<Protocol> {
    [Protocol::TCP, Protocol::UDP, Protocol::SCTP].into_iter().find(|one| one.to_string().eq_ignore_ascii_case(name))
}

/// The smallest network that holds all the addresses. None if that is larger than a Service range can be, which means
/// that the cluster has several ranges.
fn covering(addresses: &FxHashSet<IpAddr>) -> Option<IpNet> {
    let (lowest, highest) = (*addresses.iter().min()?, addresses.iter().max()?);
    let shortest = if lowest.is_ipv4() { 12 } else { 64 };
    let networks = std::iter::successors(Some(IpNet::from(lowest)), IpNet::supernet);
    networks.take_while(|network| network.prefix_len() >= shortest).find(|network| network.contains(highest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_no_wider_than_its_addresses_prove() {
        let range = |list: &[&str]| covering(&list.iter().map(|one| one.parse().unwrap()).collect());
        assert_eq!(range(&["192.0.2.1", "192.0.2.84"]), "192.0.2.0/25".parse().ok());
        assert_eq!(range(&["192.0.2.1", "198.51.100.1"]), None);
        assert_eq!(range(&[]), None);
    }

    #[test]
    fn only_virtual_servers_are_taken_from_the_table() {
        let shown = |line| virtual_server(line).map(|(protocol, endpoint)| format!("{protocol} {endpoint}"));
        assert_eq!(shown("TCP  C0000250:0050 rr ").unwrap(), "tcp 192.0.2.80:80");
        assert_eq!(shown("UDP  [2001:0db8:0000:0000:0000:0000:0000:000a]:0035 rr").unwrap(), "udp [2001:db8::a]:53");
        assert_eq!(shown("  -> C6336402:1F90      Masq    1      0          0"), None);
    }
}
