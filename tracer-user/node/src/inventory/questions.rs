//! The reader of each question that the analysis can ask about the node.
//!
//! The match in [`read`] has no wildcard, so a new question in the model does not compile until it has a row here.

use std::io;

use lasthop_model::{Answer, Question};

use super::kubernetes::{Cluster, pod_ranges};
use super::namespaces::Namespaces;
use super::rules::Rulesets;
use super::{
    bridge_vlans, cgroups, devices, forwarding_miss, ipsec, ipvs, ipvs_connections, neighbours, procfs, routes,
    server_socket, sockets, tc, wireguard,
};

/// Reads the answer from the node. Returns None if it cannot be read, which is not the same as the answer "no".
pub fn answer(
    namespaces: &mut Namespaces,
    rules: &mut Rulesets,
    cluster: &mut Cluster,
    question: &Question,
) -> Option<Answer> {
    let answer = read(namespaces, rules, cluster, question);
    answer.inspect_err(|error| log::debug!("cannot answer {question:?}: {error}")).ok()
}

#[deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]
fn read(
    namespaces: &mut Namespaces,
    rules: &mut Rulesets,
    cluster: &mut Cluster,
    question: &Question,
) -> io::Result<Answer> {
    let mut open = |id| namespaces.get(id).ok_or_else(|| io::Error::other("the namespace cannot be opened"));
    match question {
        // Namespaces and devices.
        Question::NameOf(q) => known(namespaces.describe(q.namespace)).map(Answer::NameOf),
        Question::LinkAt(q) => {
            let netns = open(q.namespace)?;
            devices::link(namespaces, &netns, q.device).map(Answer::LinkAt)
        }
        Question::TunnelsIn(q) => devices::tunnels(&open(q.namespace)?).map(Answer::TunnelsIn),
        Question::HoldersOf(q) => devices::with_address(namespaces, q.address).map(Answer::HoldersOf),
        Question::HoldersOfMac(q) => devices::with_mac(namespaces, q.mac).map(Answer::HoldersOfMac),
        Question::VlansOfPort(q) => {
            bridge_vlans::of_port(&mut open(q.namespace)?.netlink(None)?, q.device).map(Answer::VlansOfPort)
        }
        Question::TcFiltersOn(q) => tc::filters(&open(q.namespace)?, q.device).map(Answer::TcFiltersOn),

        // Routes, neighbours, sockets and settings.
        Question::RouteTo(q) => routes::lookup(&mut open(q.namespace)?.netlink(None)?, q).map(Answer::RouteTo),
        Question::RoutesTo(q) => {
            routes::covering(&mut open(q.namespace)?.netlink(None)?, q.destination).map(Answer::RoutesTo)
        }
        Question::RoutesBy(q) => {
            routes::by_device(&mut open(q.namespace)?.netlink(None)?, q.device).map(Answer::RoutesBy)
        }
        Question::FruitlessRulesFor(q) => {
            routes::fruitless_rules(&mut open(q.lookup.namespace)?.netlink(None)?, &q.lookup)
                .map(Answer::FruitlessRulesFor)
        }
        Question::IpsecFor(q) => ipsec::policies(&open(q.namespace)?, q).map(Answer::IpsecFor),
        Question::IpsecMissesFor(q) => ipsec::misses(&open(q.packet.namespace)?, &q.packet).map(Answer::IpsecMissesFor),
        Question::NeighbourAt(q) => {
            neighbours::neighbour(&mut open(q.namespace)?.netlink(None)?, q.device, q.address).map(Answer::NeighbourAt)
        }
        Question::NeighbourFramesFor(_) => Err(io::Error::other("only a running capture has seen them")),
        Question::PeersOf(q) => {
            neighbours::peers(&mut open(q.namespace)?.netlink(None)?, q.device, q.mac).map(Answer::PeersOf)
        }
        Question::ForwardingMissFor(q) => forwarding_miss::find(&open(q.namespace)?, q).map(Answer::ForwardingMissFor),
        Question::WireGuardPeerFor(q) => wireguard::peer(&open(q.namespace)?, q).map(Answer::WireGuardPeerFor),
        Question::ListenersOn(q) => {
            sockets::listeners(&open(q.namespace)?, q.protocol, q.port).map(Answer::ListenersOn)
        }
        Question::PortsAt(q) => sockets::ports(&open(q.namespace)?, q.protocol, q.address).map(Answer::PortsAt),
        Question::ServerSocketAt(q) => server_socket::find(&open(q.namespace)?, q).map(Answer::ServerSocketAt),
        Question::CgroupFiltersAt(q) => cgroups::filters(&open(q.namespace)?, q).map(Answer::CgroupFiltersAt),
        Question::VirtualServerAt(q) => {
            ipvs::virtual_server(&open(q.namespace)?, q.protocol, q.endpoint).map(Answer::VirtualServerAt)
        }
        Question::PersistenceAt(q) => {
            ipvs::persistence(&open(q.namespace)?, q.protocol, q.endpoint).map(Answer::PersistenceAt)
        }
        Question::IpvsEntryFor(q) => ipvs_connections::entry(&open(q.namespace)?, q).map(Answer::IpvsEntryFor),
        Question::IpvsTcpTimeoutIn(q) => ipvs::tcp_timeout(&open(q.namespace)?).map(Answer::IpvsTcpTimeoutIn),
        Question::Sysctl(q) => procfs::sysctl(&open(q.namespace)?, &q.path).map(Answer::Sysctl),

        // Netfilter rules.
        Question::ShadowedBy(q) => known(rules.shadowed_by(&open(q.packet.namespace)?, q)).map(Answer::ShadowedBy),
        Question::NearMissOf(q) => known(rules.near_miss(&open(q.packet.namespace)?, q)).map(Answer::NearMissOf),
        Question::AllowancesIn(q) => known(rules.allowances(&open(q.packet.namespace)?, q)).map(Answer::AllowancesIn),
        Question::FirstRuleAfter(q) => {
            known(rules.first_rule_after(&open(q.namespace)?, &q.jump.rule)).map(Answer::FirstRuleAfter)
        }
        Question::NatMissOf(q) => known(rules.nat_miss(&open(q.packet.namespace)?, &q.packet)).map(Answer::NatMissOf),
        Question::ServicesAt(q) => known(rules.services_at(&open(q.namespace)?, q.endpoint)).map(Answer::ServicesAt),
        Question::ServicesHereAt(q) => {
            known(rules.services_at(&namespaces.own(), q.endpoint)).map(Answer::ServicesHereAt)
        }

        // Kubernetes.
        Question::ProxyAt(q) => known(cluster.proxy_at(rules, &open(q.namespace)?, q.address)).map(Answer::ProxyAt),
        Question::ProxyProcessIn(q) => Ok(Answer::ProxyProcessIn(cluster.proxy_process(q.namespace))),
        Question::ServiceHintsFor(q) => Ok(Answer::ServiceHintsFor(cluster.hints(q.address))),
        Question::ServiceInApi(q) => known(cluster.service_in_api(q.address)).map(Answer::ServiceInApi),
        Question::PolicyInApi(q) => known(cluster.policy_in_api(&q.name.0)).map(Answer::PolicyInApi),
        Question::CiliumLabelsOf(q) => cluster.cilium.labels(q.identity).map(Answer::CiliumLabelsOf),
        Question::CiliumRulesAt(q) => cluster.cilium.rules(q.address).map(Answer::CiliumRulesAt),
        Question::PodRangesIn(q) => pod_ranges::read(&open(q.namespace)?).map(Answer::PodRangesIn),
        Question::OverlaysFor(q) => cluster.overlays(rules, &open(q.namespace)?, q.address).map(Answer::OverlaysFor),
    }
}

/// For the readers that give no reason for a failure.
fn known<T>(answer: Option<T>) -> io::Result<T> {
    answer.ok_or_else(|| io::Error::other("it cannot be read here"))
}
