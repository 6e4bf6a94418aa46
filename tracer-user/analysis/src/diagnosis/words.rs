//! Packets, ICMP errors and the kernel's drop reasons in plain words.

use crate::journey::{Kind, Trail};
use lasthop_model::{Direction, Discard, Ip, Protocol};

/// `SYN`, `data`, `ICMP port unreachable`.
pub fn label(trail: &Trail<'_>) -> String {
    let label = match trail.kind {
        Kind::Syn => "SYN",
        Kind::SynAck => "SYN-ACK",
        Kind::Ack => "ACK",
        Kind::Data => "data",
        Kind::Fin => "FIN",
        Kind::Reset => "RST",
        Kind::Datagram => "datagram",
        Kind::EchoRequest => "echo request",
        Kind::EchoReply => "echo reply",
        Kind::Fragment => "fragment",
        Kind::Other => "packet",
        Kind::Error => return format!("ICMP {}", error(trail.ip())),
    };
    label.to_owned()
}

/// `the SYN`, `the reply (SYN-ACK)`, or the tunnel packet around either.
pub fn packet(trail: &Trail<'_>) -> String {
    let own = match trail.direction() {
        Direction::Reply if trail.kind != Kind::EchoReply => format!("the reply ({})", label(trail)),
        _ => format!("the {}", label(trail)),
    };
    let headers = &trail.last().headers;
    match headers.tunnel_name() {
        Some(tunnel) => format!("the {tunnel} packet to {} that carried {own}", headers.ip.to()),
        None => own,
    }
}

fn error(ip: &Ip) -> String {
    let Some(icmp) = ip.icmp() else { return "error".into() };
    if let Some(mtu) = ip.mtu_named() {
        return format!("packet too big (MTU {mtu})");
    }
    let text = match (ip.protocol == Protocol::ICMP, icmp.kind, icmp.code) {
        (true, 3, 0) | (false, 1, 0) => "network unreachable",
        (true, 3, 1) | (false, 1, 3) => "host unreachable",
        (true, 3, 2) => "protocol unreachable",
        (true, 3, 3) | (false, 1, 4) => "port unreachable",
        (true, 3, 9 | 10 | 13) | (false, 1, 1 | 5 | 6) => "prohibited",
        (true, 3, _) | (false, 1, _) => "destination unreachable",
        (true, 11, _) | (false, 3, _) => "time exceeded",
        _ => "parameter problem",
    };
    text.to_owned()
}

const REASONS: &[(&str, &str)] = &[
    ("NETFILTER_DROP", "netfilter dropped it"),
    ("NO_SOCKET", "no socket takes that address and port"),
    ("OTHERHOST", "its destination MAC is not this device's"),
    ("NEIGH_FAILED", "the next hop did not answer ARP or NDP"),
    ("NEIGH_QUEUEFULL", "too many packets were waiting for the next hop's address"),
    ("NEIGH_CREATEFAIL", "the neighbour table is full"),
    ("NEIGH_DEAD", "the neighbour entry was removed"),
    ("QUEUE_PURGE", "the queue that it waited in was emptied, as when a link goes down"),
    ("IP_RPFILTER", "the reverse-path filter refused its source"),
    ("IP_INADDRERRORS", "it is not addressed to this namespace, which does not forward it"),
    ("IP_INNOROUTES", "there is no route to its destination"),
    ("IP_OUTNOROUTES", "there is no route to its destination"),
    ("IP_INHDR", "its IP header is invalid, or its TTL ran out"),
    ("IP_LOCAL_SOURCE", "routing takes its source for one of this namespace's own addresses"),
    ("IP_LOCALNET", "it has a loopback address, and route_localnet is off"),
    ("IP_INVALID_SOURCE", "its source address is invalid"),
    ("IP_INVALID_DEST", "its destination address is invalid"),
    ("IP_NOPROTO", "nothing here handles its protocol"),
    ("IPV6DISABLED", "IPv6 is disabled on the device"),
    ("PKT_TOO_BIG", "it is larger than the MTU"),
    ("PKT_TOO_SMALL", "it is cut short"),
    ("IP_CSUM", "its IP checksum is wrong"),
    ("TCP_CSUM", "its TCP checksum is wrong"),
    ("UDP_CSUM", "its UDP checksum is wrong"),
    ("ICMP_CSUM", "its ICMP checksum is wrong"),
    ("TC_INGRESS", "an ingress tc filter or program dropped it"),
    ("TC_EGRESS", "an egress tc filter or program dropped it"),
    ("XDP", "an XDP program dropped it"),
    ("QDISC_DROP", "the device's queue discarded it, or the device is down"),
    ("CPU_BACKLOG", "the processor's receive queue is full"),
    ("DEV_READY", "the device is down, or its program is gone"),
    ("NO_CARRIER", "the device has no carrier"),
    ("FULL_RING", "the device's ring is full"),
    ("SOCKET_FILTER", "a socket's or cgroup's BPF filter dropped it"),
    ("BPF_CGROUP_EGRESS", "a cgroup's BPF program dropped it"),
    ("SOCKET_RCVBUFF", "the socket's receive buffer is full"),
    ("SOCKET_BACKLOG", "the socket's backlog is full"),
    ("PROTO_MEM", "the protocol is out of memory"),
    ("NOMEM", "the kernel is out of memory"),
    ("XFRM_POLICY", "an IPsec policy refused it"),
    ("TCP_LISTEN_OVERFLOW", "the listener's accept queue is full"),
    ("TCP_MINTTL", "its TTL is below the socket's minimum"),
    ("TCP_RFC7323_PAWS", "its TCP timestamp is older than the connection's"),
    ("NO_TX_TARGET", "the device has nowhere to send it"),
    ("VXLAN_NO_REMOTE", "the vxlan device knows no node for its MAC"),
    ("LOCAL_MAC", "its inner source MAC is the receiving device's own"),
    ("RECURSION_LIMIT", "it went through too many tunnels or redirects, one inside another"),
    ("VXLAN_VNI_NOT_FOUND", "no vxlan device here has its VNI"),
    ("BRIDGE_INGRESS_STP_STATE", "the bridge port is not forwarding"),
    ("FRAG_REASM_TIMEOUT", "the rest of its fragments never came"),
    ("UNHANDLED_PROTO", "nothing here handles its protocol"),
];

/// For kernels and places that give no reason.
const FUNCTIONS: &[(&str, &str)] = &[
    ("nf_hook_slow", "netfilter dropped it"),
    ("nfqnl_reinject", "netfilter dropped it as it came back from an NFQUEUE"),
    ("nft_do_chain", "netfilter dropped it"),
    ("nf_queue", "its NFQUEUE has no reader, or is full"),
    ("ip_error", "its route leads nowhere"),
    ("dst_discard_out", "its route is a blackhole"),
    ("dst_discard", "its route is a blackhole"),
    ("ip_rcv_finish_core", "routing refused its source or destination"),
    ("br_nf_pre_routing_finish", "routing refused its source, or its new destination"),
    ("ip_rcv_core", "IP refused it on arrival"),
    ("ip_forward", "it could not be forwarded"),
    ("arp_error_report", "the next hop did not answer ARP"),
    ("ndisc_error_report", "the next hop did not answer NDP"),
    ("br_forward", "the bridge would not pass it to that port"),
    ("br_dev_xmit", "the bridge had no working port for it"),
    ("br_flood", "the bridge had no port to pass it to"),
    ("br_handle_frame_finish", "the bridge would not pass it on"),
    ("br_handle_frame", "the bridge port is not forwarding"),
    ("br_dev_queue_push_xmit", "the bridge port is down, or its MTU too small"),
    ("__dev_forward_skb", "the veth's other end is down, or its MTU too small"),
    ("__dev_forward_skb2", "the veth's other end is down, or its MTU too small"),
    ("veth_xmit", "the veth's other end is gone or down, or its MTU too small"),
    ("vxlan_xmit", "the vxlan device could not send it"),
    ("vxlan_xmit_one", "the vxlan device could not send it"),
    ("wg_xmit", "no WireGuard peer with an endpoint has its destination among its allowed IPs"),
    ("wg_packet_purge_staged_packets", "its WireGuard peer never completed a handshake"),
    ("vxlan_rcv", "vxlan could not unwrap it"),
];

/// Why the kernel dropped a packet, with the kernel's own words in brackets.
pub fn meaning(discard: &Discard) -> String {
    let look_up = |table: &[(&str, &'static str)], key: &Option<String>| {
        table.iter().find(|row| Some(row.0) == key.as_deref()).map(|row| row.1)
    };
    let plain = look_up(REASONS, &discard.reason).or_else(|| look_up(FUNCTIONS, &discard.function));
    let plain = plain.unwrap_or("the kernel discarded it");
    match (&discard.reason, &discard.function) {
        (Some(reason), Some(function)) => format!("{plain} ({reason} in {function})"),
        (Some(reason), None) => format!("{plain} ({reason})"),
        (None, Some(function)) => format!("{plain} (in {function})"),
        (None, None) => format!("{plain} (it gave no reason)"),
    }
}

/// An errno's usual text. It is fixed here, so that a replay reads the same on any system.
pub fn errno(number: i32) -> String {
    let text = match number {
        1 => "operation not permitted",
        13 => "permission denied",
        22 => "invalid argument",
        90 => "message too long",
        97 => "address family not supported",
        99 => "cannot assign requested address",
        100 => "network is down",
        101 => "network is unreachable",
        105 => "no buffer space available",
        111 => "connection refused",
        113 => "no route to host",
        _ => return format!("errno {number}"),
    };
    text.to_owned()
}
