//! A summary of all that kube-proxy's iptables and nftables modes have written.

use std::net::IpAddr;

use ipnet::IpNet;
use lasthop_model::{Family, Protocol, ProxyMode, ServicePort};
use lasthop_rules::service::ServiceChain;
use lasthop_rules::{Condition, Element, Operator, Program, Source, Step, Table, Value, Verdict, address_from};
use rustc_hash::FxHashMap;

use super::ports::{in_element, in_rule};
use super::{
    ADDRESS_MAPS, CLUSTER_IP_COMMENT, CLUSTER_IP_SET, IPVS_NODE_PORTS, NFT_SERVICES, NFT_TABLE, NODE_PORTS, SERVICES,
};

#[derive(Debug, Default)]
pub struct ProxyRules {
    pub mode: Option<ProxyMode>,
    /// Every port of every ClusterIP, without backends. External and load-balancer addresses are left out.
    pub ports: Vec<ServicePort>,
    pub pod_network: Option<IpNet>,
    /// The names of the ports that have one.
    pub port_names: FxHashMap<(Option<IpAddr>, Protocol, u16), String>,
}

impl ProxyRules {
    pub fn port_name(&self, port: &ServicePort) -> &str {
        self.port_names.get(&(port.address, port.protocol, port.port)).map_or("", String::as_str)
    }

    fn add(&mut self, port: ServicePort, name: Option<&str>) {
        self.port_names.extend(name.map(|name| ((port.address, port.protocol, port.port), name.to_owned())));
        self.ports.push(port);
    }
}

/// A comment begins with `namespace/name:port`.
fn port_name(comment: &str) -> Option<&str> {
    Some(comment.split(' ').next()?.split_once(':')?.1)
}

/// A change of mode can leave rules behind, so the mode is the one that has the most Services.
pub fn proxy_rules(family: Family, source: &mut dyn Source) -> ProxyRules {
    let found = [iptables(family, true, "", source), iptables(family, false, "", source), nftables(family, source)];
    found.into_iter().flatten().max_by_key(|rules| rules.ports.len()).unwrap_or_default()
}

/// As [`proxy_rules`], with only the Services whose names hold `name`, which spares decoding the others' rules. None unless
/// legacy iptables alone has Services.
pub fn legacy_rules_about(name: &str, family: Family, source: &mut dyn Source) -> Option<ProxyRules> {
    let others = [(Table::nft(family, "nat"), SERVICES), (Table::nft(family, NFT_TABLE), NFT_SERVICES)];
    others
        .iter()
        .all(|(table, chain)| source.chain(table, chain).is_none())
        .then(|| iptables(family, true, name, source))?
}

fn iptables(family: Family, legacy: bool, name: &str, source: &mut dyn Source) -> Option<ProxyRules> {
    let [nat, filter] = ["nat", "filter"].map(|name| Table { family, name: name.to_owned(), legacy });
    let services = source.chain(&nat, SERVICES)?;
    let mut rules = ProxyRules { mode: Some(ProxyMode::Iptables), ..ProxyRules::default() };
    if source.chain(&nat, IPVS_NODE_PORTS).is_some() && source.chain(&nat, NODE_PORTS).is_none() {
        rules.mode = Some(ProxyMode::Ipvs);
    }
    let mut first_service = None;
    for index in (0..services.len()).filter(|&index| name.is_empty() || services.may_mention(index, name)) {
        let program = services.rule(index, source);
        if program.comments().any(|comment| comment.ends_with(CLUSTER_IP_COMMENT))
            && let Some(port) = in_rule(&nat, SERVICES, program)
        {
            rules.add(port, program.comments().find_map(port_name));
            if let Some(Step::Verdict(Verdict::Jump(chain))) = program.steps.last() {
                first_service.get_or_insert(chain);
            }
        }
    }
    if let Some(empty) = source.chain(&filter, SERVICES) {
        for index in 0..empty.len() {
            let program = empty.rule(index, source);
            if let Some(port) = in_rule(&filter, SERVICES, program).filter(|port| port.address.is_some()) {
                rules.add(port, program.comments().find_map(port_name));
            }
        }
    }
    rules.pod_network = first_service
        .and_then(|chain| pod_network(&nat, chain, source))
        .or_else(|| pod_network(&nat, SERVICES, source));
    Some(rules)
}

fn nftables(family: Family, source: &mut dyn Source) -> Option<ProxyRules> {
    let table = Table::nft(family, NFT_TABLE);
    let mut cluster_ips = cluster_ips(&table, source)?;
    cluster_ips.sort_unstable();
    let mut rules = ProxyRules { mode: Some(ProxyMode::Nftables), ..ProxyRules::default() };
    let mut first_service = None;
    for map in ADDRESS_MAPS {
        for element in source.elements(&table, map).unwrap_or_default().iter() {
            let is_ours = |port: &ServicePort| port.address.is_some_and(|one| cluster_ips.binary_search(&one).is_ok());
            let Some(port) = in_element(map, element).filter(is_ours) else { continue };
            match (&element.comment, &element.verdict) {
                // The chain's name ends with the port's.
                (None, Some(Verdict::Goto(chain))) => {
                    rules.add(port, chain.rsplit('/').next());
                    first_service.get_or_insert_with(|| chain.clone());
                }
                (comment, _) => rules.add(port, comment.as_deref().and_then(port_name)),
            }
        }
    }
    rules.pod_network = first_service
        .and_then(|chain| pod_network(&table, &chain, source))
        .or_else(|| pod_network(&table, NFT_SERVICES, source));
    Some(rules)
}

/// Without the set of them, only the ClusterIPs that have endpoints can be told from external addresses: they lead
/// straight to a chain that chooses one.
fn cluster_ips(table: &Table, source: &mut dyn Source) -> Option<Vec<IpAddr>> {
    if let Some(set) = source.elements(table, CLUSTER_IP_SET) {
        return Some(set.iter().filter_map(|one| address_from(one.key.as_ref()?)).collect());
    }
    let [served, _] = ADDRESS_MAPS;
    let is_internal = |element: &&Element| {
        matches!(&element.verdict, Some(Verdict::Goto(chain))
            if matches!(ServiceChain::of(NFT_TABLE, chain), Some(ServiceChain::Cluster | ServiceChain::Local)))
    };
    let elements = source.elements(table, served)?;
    Some(elements.iter().filter(is_internal).filter_map(|element| in_element(served, element)?.address).collect())
}

/// One of a chain's first rules masquerades what does not come from a pod. That is each Service's own chain, or in IPVS
/// mode, and in nftables mode after 1.35, the chain that looks up Services.
fn pod_network(table: &Table, chain: &str, source: &mut dyn Source) -> Option<IpNet> {
    let chain = source.chain(table, chain)?;
    (0..chain.len().min(3)).find_map(|index| excluded_sources(chain.rule(index, source), table.family == Family::Ip6))
}

fn excluded_sources(program: &Program, ipv6: bool) -> Option<IpNet> {
    let Value::Payload { layer, offset, length: whole } = Value::address(ipv6, true) else { return None };
    program.steps.iter().flat_map(Step::conditions).find_map(|condition| {
        let Condition::Compare { value, operator: Operator::NotEqual, data } = condition else { return None };
        let (value, mask) = value.unmasked();
        (*value == Value::Payload { layer, offset, length: data.len() }).then_some(())?;
        let bits = mask.map_or(8 * data.len() as u32, |mask| mask.iter().map(|byte| byte.count_ones()).sum());
        let mut address = data.clone();
        address.resize(whole, 0);
        IpNet::new(address_from(&address)?, bits.try_into().ok()?).ok()
    })
}
