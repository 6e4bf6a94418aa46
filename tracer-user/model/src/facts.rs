//! Questions about the node, and their answers.
//!
//! Analysis never reads the node. It asks [`Facts`], which notes each question that it cannot answer. A live trace
//! answers those from the node, records the answers and analyses again; a replay finds the answers recorded. So a
//! recording holds just the facts that its flows touched.

use std::cell::RefCell;
use std::net::IpAddr;

use ipnet::IpNet;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Allowance, ApiPolicy, ApiService, Candidate, CgroupFilters, CiliumRule, Covering, Endpoint, ForwardingEntry,
    Holders, IfIndex, IpsecMiss, IpsecPolicy, IpvsEntry, Link, Listener, Mac, Namespace, NearMiss, Neighbour,
    NeighbourFrames, NetnsId, Overlay, PortVlans, Private, Protocol, Proxy, ProxyProcess, Routing, RuleMatch,
    ServerSocket, ServiceHint, ServicePort, TcFilter, VirtualServer, WireGuardPeer,
};
use crate::redact::walk;

/// A question whose answer has a known type.
pub trait Query: Into<Question> {
    type Answer;

    fn unwrap(answer: &Answer) -> Option<&Self::Answer>;
}

/// Declares each question with the type of its answer. `String as Kind` tells redaction what a string holds.
macro_rules! questions {
    ($(
        $(#[$doc:meta])*
        $name:ident { $($field:ident: $kind:ty $(as $text:ident)?),* } -> $answer:ty $(as $answer_text:ident)?;
    )*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
            pub struct $name { $(pub $field: $kind),* }

            impl From<$name> for Question {
                fn from(query: $name) -> Self {
                    Self::$name(query)
                }
            }

            impl Query for $name {
                type Answer = $answer;

                fn unwrap(answer: &Answer) -> Option<&$answer> {
                    if let Answer::$name(answer) = answer { Some(answer) } else { None }
                }
            }
        )*

        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Question { $($name($name)),* }

        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Answer { $($name($answer)),* }

        walk::structs! { $($name { $($field $(: $text)?),* })* }
        walk::enums! {
            Question { $($name(query)),* }
            Answer { $($name(answer $(: $answer_text)?)),* }
        }
    };
}

questions! {
    /// A namespace's name and path.
    NameOf { namespace: NetnsId } -> Namespace;
    LinkAt { namespace: NetnsId, device: IfIndex } -> Option<Link>;
    /// A namespace's vxlan and geneve devices.
    TunnelsIn { namespace: NetnsId } -> Vec<Link>;
    /// As `ip route get fibmatch`. With `input`, for a packet that arrives there.
    RouteTo { namespace: NetnsId, destination: IpAddr, source: Option<IpAddr>, input: Option<IfIndex>, mark: u32 }
        -> Routing;
    /// The routes in any table that cover an address, the main table's first.
    RoutesTo { namespace: NetnsId, destination: IpAddr } -> Vec<Covering>;
    /// The policy rules for a lookup's own source or mark that it passed in vain, as their tables have no route for it.
    FruitlessRulesFor { lookup: RouteTo } -> Vec<String> as RoutingRule;
    /// The prefixes that the main table routes by a device, at most eight.
    RoutesBy { namespace: NetnsId, device: IfIndex } -> Vec<IpNet>;
    IpsecFor { namespace: NetnsId, protocol: Protocol, source: Endpoint, destination: Endpoint, mark: u32 }
        -> Vec<IpsecPolicy>;
    /// For each direction, the policy that may have been meant for the packet, and failed on only one selector.
    IpsecMissesFor { packet: IpsecFor } -> Vec<IpsecMiss>;
    NeighbourAt { namespace: NetnsId, device: IfIndex, address: IpAddr } -> Option<Neighbour>;
    /// The ARP or NDP frames about a followed packet's next hop, between two whole seconds of the recording.
    NeighbourFramesFor { address: IpAddr, first_second: u64, last_second: u64 } -> NeighbourFrames;
    /// None unless the device is a bridge that filters by VLAN, or a port of one.
    VlansOfPort { namespace: NetnsId, device: IfIndex } -> Option<PortVlans>;
    /// The devices, in any namespace, that hold an address.
    HoldersOf { address: IpAddr } -> Holders;
    /// The devices, in any namespace, that have a MAC.
    HoldersOfMac { mac: Mac } -> Holders;
    /// The far nodes to which a vxlan device sends frames for a MAC, its default entries included.
    PeersOf { namespace: NetnsId, device: IfIndex, mac: Mac } -> Vec<IpAddr>;
    /// For a MAC that a vxlan device has no entry for: the entry that may have been meant for it.
    ForwardingMissFor { namespace: NetnsId, device: IfIndex, mac: Mac } -> Option<ForwardingEntry>;
    /// The peer whose allowed IPs hold an address, or else come nearest to it. None if no peer has any of its family.
    WireGuardPeerFor { namespace: NetnsId, device: IfIndex, address: IpAddr } -> Option<WireGuardPeer>;
    /// The sockets that listen on a port, at any address of either family.
    ListenersOn { namespace: NetnsId, protocol: Protocol, port: u16 } -> Vec<Listener>;
    /// Every port on which a socket takes what is sent to an address, in ascending order.
    PortsAt { namespace: NetnsId, protocol: Protocol, address: IpAddr } -> Vec<u16>;
    /// The socket at `local` that takes what `remote` sends. None if there is no such socket, and no listener.
    ServerSocketAt { namespace: NetnsId, protocol: Protocol, local: Endpoint, remote: Endpoint } -> Option<ServerSocket>;
    /// The cgroup programs that filter what the socket at `local` receives from `remote`, or else sends to it.
    CgroupFiltersAt { namespace: NetnsId, protocol: Protocol, local: Endpoint, remote: Endpoint, ingress: bool }
        -> CgroupFilters;
    VirtualServerAt { namespace: NetnsId, protocol: Protocol, endpoint: Endpoint } -> Option<VirtualServer>;
    /// For how many seconds an IPVS virtual server keeps a client on one real server. None if it does not.
    PersistenceAt { namespace: NetnsId, protocol: Protocol, endpoint: Endpoint } -> Option<u32>;
    /// IPVS's entry for a connection to a virtual server. With the sender's port 0, its persistence template.
    IpvsEntryFor { namespace: NetnsId, protocol: Protocol, sender: Endpoint, server: Endpoint } -> Option<IpvsEntry>;
    /// After how many idle seconds IPVS forgets an established TCP connection.
    IpvsTcpTimeoutIn { namespace: NetnsId } -> u32;
    /// A value under `/proc/sys`, by a path such as `net/ipv4/conf/eth0/rp_filter`.
    Sysctl { namespace: NetnsId, path: String as SysctlPath } -> Option<String> as SysctlValue;
    /// Other programs' tc filters and tcx programs.
    TcFiltersOn { namespace: NetnsId, device: IfIndex } -> Vec<TcFilter>;
    /// The DNAT rule that the packet would have matched had `rule` not, after the jumps that lead to it. Empty if none.
    ShadowedBy { packet: Candidate, rule: RuleMatch } -> Vec<RuleMatch>;
    /// The rule that came closest to matching, and would have kept the packet from the drop or policy `rule`.
    NearMissOf { packet: Candidate, rule: RuleMatch } -> Option<NearMiss>;
    /// The rules of `chains` that would have kept the packet from the drop `rule`, the nearest to matching first.
    AllowancesIn { packet: Candidate, rule: RuleMatch, chains: Vec<String> as Identifier } -> Vec<Allowance>;
    /// The first rule of the chain that `jump` leads to.
    FirstRuleAfter { namespace: NetnsId, jump: RuleMatch } -> Option<RuleMatch>;
    /// For a packet that no rule translated: the NAT rule that came closest to matching.
    NatMissOf { packet: Candidate } -> Option<NearMiss>;
    /// The Service ports that kube-proxy's rules have at an address, and the NodePort with that number.
    ServicesAt { namespace: NetnsId, endpoint: Endpoint } -> Vec<ServicePort>;
    /// The same in lasthop's own namespace, which the flow need not have passed.
    ServicesHereAt { endpoint: Endpoint } -> Vec<ServicePort>;
    /// A summary of kube-proxy's rules, and the Service ports that they have at one address.
    ProxyAt { namespace: NetnsId, address: IpAddr } -> Proxy;
    ProxyProcessIn { namespace: NetnsId } -> ProxyProcess;
    ServiceHintsFor { address: IpAddr } -> Vec<ServiceHint>;
    /// The Service with this ClusterIP. There is no answer without a kubeconfig.
    ServiceInApi { address: IpAddr } -> Option<ApiService>;
    /// The NetworkPolicy `namespace/name`. There is no answer without a kubeconfig.
    PolicyInApi { name: Private } -> Option<ApiPolicy>;
    /// The labels of one of Cilium's security identities, from its agent.
    CiliumLabelsOf { identity: u32 } -> Vec<Private>;
    /// The policy rules that Cilium's agent enforces for the local pod with this address.
    CiliumRulesAt { address: IpAddr } -> Vec<CiliumRule>;
    /// The addresses that a node routes to its own pods: by a veth, or by a bridge that has only veths.
    PodRangesIn { namespace: NetnsId } -> Vec<IpNet>;
    /// Evidence that an address belongs to a pod, and should be reached through a tunnel.
    OverlaysFor { namespace: NetnsId, address: IpAddr } -> Vec<Overlay>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fact {
    pub question: Question,
    /// None if the node could not be asked, which is not the same as a "no".
    pub answer: Option<Answer>,
}

/// The newest answer to each question.
#[derive(Debug, Default)]
pub struct Facts {
    answers: FxHashMap<Question, Option<Answer>>,
    /// The questions asked since [`Self::note_questions`]. None while they are not being collected.
    asked: RefCell<Option<Vec<Question>>>,
}

impl Facts {
    pub fn learn(&mut self, fact: Fact) {
        self.answers.insert(fact.question, fact.answer);
    }

    /// Drops an answer that no later flow may rely on.
    pub fn forget(&mut self, question: &Question) {
        self.answers.remove(question);
    }

    /// The answer, or None if it is not known.
    pub fn ask<Q: Query>(&self, query: Q) -> Option<&Q::Answer> {
        let question: Question = query.into();
        let answer = self.answers.get(&question);
        if let Some(asked) = self.asked.borrow_mut().as_mut().filter(|asked| !asked.contains(&question)) {
            asked.push(question);
        }
        Q::unwrap(answer?.as_ref()?)
    }

    /// A namespace's name, or `net:[INODE]` if none is recorded.
    pub fn name(&self, namespace: NetnsId) -> String {
        self.ask(NameOf { namespace }).map_or_else(|| namespace.fallback_name(), |described| described.name.clone())
    }

    pub fn note_questions(&self) {
        self.asked.replace(Some(Vec::new()));
    }

    pub fn take_asked(&self) -> Vec<Question> {
        self.asked.take().unwrap_or_default()
    }
}
