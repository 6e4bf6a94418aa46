//! Every field of every stored type, as redaction sees it.
//!
//! A field that stands alone is redacted according to its type. `field: Kind` marks a `String` with the kind of
//! [`Text`] that it holds. Questions and answers are marked in `facts.rs`, where they are declared.

use std::net::{IpAddr, Ipv4Addr};

use super::Redactor;
use super::walk::{Redact, RedactText, Text, enums, field, structs};
use crate::{Icmp, Ip, Mode, Protocol, Rule, Transport};

// The recording, and what the kernel reported.
structs! {
    Header { version: Public, kernel: KernelRelease, host: Name, started, probes, mode }
    End { time, interrupted }
    Fact { question, answer }
    Sighting { time, flow, packet, direction, namespace, device, stage, headers, state }
    Device { index, name: Device, kind: Public, mtu }
    Discard { reason: Public, function: Public }
    Receiver { listening, backlog, max_backlog }
    Call { time, socket, namespace, process: Process, protocol, destination, connect, error }
    HookVisit { family, hook, input, output }
    Try { number, target: Target, from, service, purpose, handshake_only, time, sockets, error: Message }
}

enums! {
    Record {
        Sighting(sighting), Call(call), Fact(fact), Forget(question), Blind(note: Message), Added(note: Message),
        Lost(count), FlowEnd { flow, time }, End(end), Observation(observation), Exit(exit), Unresolved,
        Try(tried),
    }
    Stage {
        Opened(socket), Hook(visit), HookPassed(hook), Rule(rule), Confirm, Ipvs(step), Output, Neighbour, TcEgress,
        TcIngress, Queue { tc }, Transmit, Receive { tc }, Upcall, Local, Socket(receiver), Dropped(discard), Consumed,
        Unreported, Function(name: Public),
    }
    ProbeSet { Kprobes, Hooks }
    Purpose { Target, Service, Backend, Dns }
    Direction { Request, Reply }
    IpvsStep { Schedule, NoBackend, Nat, Direct, Tunnel }
    Hook { Prerouting, Input, Forward, Output, Postrouting, Ingress, Egress }
    Family { Ip, Ip6, Inet, Bridge, Netdev, Arp }
}

impl Redact for Mode {
    fn redact(&mut self, redactor: &mut Redactor) {
        match self {
            Self::Target { target, from, repeat, handshake_only } => {
                field!(redactor, target, Target);
                field!(redactor, from, Name);
                field!(redactor, repeat);
                field!(redactor, handshake_only);
            }
            // What a word means depends on the words before it, so the command is redacted as a whole.
            Self::Command { words, from } => {
                *words = redactor.command(words);
                field!(redactor, from, Name);
            }
            Self::Watch { filter, losses } => {
                field!(redactor, filter, Rule);
                field!(redactor, losses);
            }
            Self::Tries { sweep, planned } => {
                field!(redactor, sweep);
                field!(redactor, planned);
            }
        }
    }
}

// A request, and its answer.
structs! {
    Observation { time, flow, what }
    Body { start, length }
    DnsQuestion { name, kind }
    DnsResponse { question, code, empty, truncated }
    Origin { flow, process: Process, linked_by }
    Attempted { ending, reply, refused, partial_body, certificate, tls, first_byte }
    PartialBody { received, expected }
    Exit { status, signal, duration }
    ServerSocket { process: Process, unit, accepted, unread }
}

enums! {
    Observed {
        HttpRequest, HttpResponse { status, body }, TlsHello, TlsAlert { sender, code }, DnsQuery(question),
        DnsResponse(response), Taken { process: Process, read }, OpenedFor(origin), Unlinked { failed },
        Attempted(attempted),
    }
    LinkedBy { Token, Question, Thread, Destination, Timing }
    ClientEnding { Answered, Closed, Reset, TimedOut, OtherProtocol, TlsFailed, Failed }
    Reply { Http { status }, Dns(response), TlsAlert { code } }
    CertificateFault { Expired, NotYetValid, OtherName, UnknownIssuer, Invalid }
}

// A packet.
structs! {
    Headers { link, ip, inner, quoted, encrypted }
    Inner { kind, vni, through, link, ip }
    Ethernet { source, destination }
    Fragment { offset, more }
    Tcp { source_port, destination_port, seq, ack, flags, window, header_length, payload }
    Udp { source_port, destination_port, payload }
    Icmp { kind, code, rest }
    Endpoint { address, port }
    PacketState { fingerprint, mark, segment_size, conntrack, route, outlined, drop_note, reconstructed, buffer, stack: Public }
    Buffer { len, data_len, headroom, tailroom, priority, hash, skb_iif, vlan, pkt_type, ip_summed }
    DropNote { reason, source, destination, endpoint }
    Conntrack { state, reply, status }
    NextHop { kind, device, device_name: Device, gateway, error }
}

enums! {
    Transport { Tcp(tcp), Udp(udp), Icmp(icmp), Other }
    TunnelKind { Vxlan, Geneve, Ipip, Gre }
    ConntrackState { New, Established, Related, Untracked }
    RouteKind { Unicast, Local, Broadcast, Multicast, Blackhole, Unreachable, Prohibit, Other }
}

impl Redact for Ip {
    fn redact(&mut self, redactor: &mut Redactor) {
        const ICMP_REDIRECT: u8 = 5;
        let Self {
            source,
            destination,
            protocol,
            ttl: _,
            tos: _,
            id: _,
            dont_fragment: _,
            length: _,
            fragment,
            transport,
        } = self;
        source.redact(redactor);
        destination.redact(redactor);
        fragment.redact(redactor);
        transport.redact(redactor);
        // The second word of a redirect is the address of a gateway.
        if let (Protocol::ICMP, Transport::Icmp(Icmp { kind: ICMP_REDIRECT, rest, .. })) = (*protocol, transport)
            && let IpAddr::V4(gateway) = redactor.address(Ipv4Addr::from_bits(*rest).into())
        {
            *rest = gateway.to_bits();
        }
    }
}

// Rules.
impl Redact for Rule {
    fn redact(&mut self, redactor: &mut Redactor) {
        let Self {
            backend,
            family,
            table,
            chain,
            position,
            text,
            action,
            policy,
            partial,
            unread,
            service,
            neighbours,
        } = self;
        // A rule that could not be read has one of lasthop's messages in place of its text.
        text.redact_as(if unread.is_some() { Text::Message } else { Text::Rule }, redactor);
        field!(redactor, backend);
        field!(redactor, family);
        field!(redactor, table, Identifier);
        field!(redactor, chain, Identifier);
        field!(redactor, position);
        field!(redactor, action);
        field!(redactor, policy);
        field!(redactor, partial);
        field!(redactor, unread, Message);
        field!(redactor, service);
        field!(redactor, neighbours);
    }
}

structs! {
    NeighbourRule { position, text: Rule }
    RuleMatch { rule, basis, depth, element: Rule }
    ServiceTag { name: Name, lacks }
    Candidate { namespace, visit, ip, mark, conntrack }
    NearMiss { rule, failed: FailedCondition }
    Allowance { rule, unmet }
    Unmet { wanted, failed: FailedCondition }
}

enums! {
    Action {
        Accept, Drop, Reject, Return, Jump(chain: Identifier), Goto(chain: Identifier), Dnat(destination), Redirect,
        Snat, Masquerade, Queue, Mark, Continue, Other,
    }
    Backend { IptablesNft, IptablesLegacy, Nftables }
    Basis { Observed, Inferred }
    Lack { Endpoints, LocalEndpoints }
    Wanted { Source, Destination, Ports(ranges), Protocol(protocol), Other }
}

// The node.
structs! {
    Namespace { name: Name, path: Name, own }
    Link {
        index, name: Device, kind: Public, mtu, mac, up, carrier, addresses, master, hairpin, port_state, isolated,
        peer, parent, vlan, lower, tunnel, qdisc: Public, xdp: BpfProgram, xdp_id,
    }
    Tunnel { vni, port, local, remote }
    Route { kind, prefix, table, gateway, device, device_name: Device, rule: RoutingRule, origin }
    Covering { route, rules: RoutingRule }
    IpsecPolicy { way, source, destination, blocks }
    IpsecMiss { way, source, destination, encrypts, unmet }
    WireGuardPeer { endpoint, allowed, alone }
    ForwardingEntry { device_name: Device, mac, node }
    Neighbour { mac, state: Public }
    NeighbourFrames { frames, complete }
    NeighbourFrame { answers, asker, mac, sightings }
    PortVlans { native, ranges }
    Holder { namespace, device, device_name: Device, up, tentative }
    Holders { found, searched }
    Listener { local, v6_only, device, backlog, max_backlog }
    VirtualServer { scheduler: Public, backends }
    RealServer { endpoint, weight }
    IpvsEntry { backend, state: Public }
    CgroupFilters { of_the_socket, programs }
    CgroupFilter { program: BpfProgram, cgroup }
    TcFilter { ingress, text: BpfProgram, id }
}

enums! {
    Routing { Found(route), Failed(errno) }
    IpsecWay { In, Forward, Out }
    IpsecSelector { Source, Destination, SourcePort(port), DestinationPort(port), Protocol(protocol), Mark { value, mask } }
}

// Kubernetes.
structs! {
    ServicePort { name: Name, protocol, address, port, backends }
    Proxy { mode, cluster_ips, service_range, pod_network, api_address, ports }
    CiliumRule { ingress, kind: Public, namespace, name, protocol, ports, allows, denies }
    ApiService { name: Name, ports, selective }
    ApiPolicy { pods, ingress, egress }
    PolicyRule { peers, ports }
    LabelTest { key, values, negated }
}

enums! {
    ProxyMode { Iptables, Nftables, Ipvs }
    PolicyPeer { Pods { namespaces, pods }, Block { network, except } }
    PolicyPort { Any { protocol }, Range { protocol, first, last }, Named { protocol, name } }
    ProxyProcess { Running { pid, mode }, StandIn { pid, program: Process }, Absent { everywhere } }
    ServiceHint { Range { network }, Environment { traced } }
    Overlay {
        Flannel { network, subnet, pod_mtu }, FlannelUnstarted { network },
        Tunnel { network, device_name: Device, up, route },
    }
}
