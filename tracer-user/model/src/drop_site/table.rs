//! The table of drop sites. [`Row`] says what each of a site's three lists means.
//!
//! A list holds a function's names on every kernel. `"name" => "words"` also gives the words for a drop with that
//! name. A name that is listed at several sites has its words at only one of them.

use super::{Name, Row};

pub(super) const REASON_PREFIX: &str = "SKB_DROP_REASON_";
pub(super) const NO_REASON: &str = "NOT_SPECIFIED";

macro_rules! names {
    (@words) => { None };
    (@words $words:literal) => { Some($words) };
    ($([$($pattern:literal $(=> $words:literal)?),* $(,)?])?) => {
        &[$($(Name { pattern: $pattern, words: names!(@words $($words)?) }),*)?]
    };
}

macro_rules! sites {
    ($(
        $(#[$doc:meta])* $site:ident {
            $(reasons $reasons:tt)? $(functions $functions:tt)? $(without_reason $without_reason:tt)?
        }
    )*) => {
        /// A place in the kernel, or a test there, at which packets are dropped.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DropSite { $($(#[$doc])* $site),* }

        impl DropSite {
            pub const ALL: &[Self] = &[$(Self::$site),*];

            pub(super) fn row(self) -> &'static Row {
                match self {
                    $(Self::$site => &Row {
                        reasons: names!($($reasons)?),
                        functions: names!($($functions)?),
                        without_reason: names!($($without_reason)?),
                    }),*
                }
            }
        }
    };
}

sites! {
    // Devices.

    /// An XDP program, on a veth or in the kernel's generic XDP code.
    Xdp {
        reasons ["XDP" => "an XDP program dropped it"]
        functions [
            "do_xdp_generic", "netif_receive_generic_xdp", "generic_xdp_tx", "veth_xdp_rcv_skb", "veth_xdp_rcv",
            "veth_poll",
        ]
    }
    TcIngress {
        reasons ["TC_INGRESS" => "an ingress tc filter or program dropped it"]
        without_reason ["__netif_receive_skb_core", "sch_handle_ingress"]
    }
    TcEgress {
        reasons ["TC_EGRESS" => "an egress tc filter or program dropped it"]
        without_reason ["__dev_queue_xmit", "sch_handle_egress"]
    }
    /// A device's egress queue.
    Qdisc {
        reasons ["QDISC_DROP" => "the device's queue discarded it, or the device is down", "QDISC*", "FQ_*", "CAKE*"]
        without_reason ["kfree_skb_list", "kfree_skb_list_reason", "__dev_queue_xmit", "__dev_xmit_skb"]
    }
    /// A device that cannot take or send the packet.
    Device {
        reasons [
            "DEV_READY" => "the device is down, or its program is gone",
            "NO_CARRIER" => "the device has no carrier",
            "FULL_RING" => "the device's ring is full",
            "NO_TX_TARGET" => "the device has nowhere to send it",
            "RECURSION_LIMIT" => "it went through too many tunnels or redirects, one inside another",
        ]
    }
    /// The test of a packet's size against a link's MTU.
    TooBig {
        reasons ["PKT_TOO_BIG" => "it is larger than the MTU"]
        without_reason [
            "__dev_forward_skb" => "the veth's other end is down, or its MTU too small",
            "__dev_forward_skb2" => "the veth's other end is down, or its MTU too small",
            "veth_xmit" => "the veth's other end is gone or down, or its MTU too small",
            "dev_forward_skb", "br_dev_queue_push_xmit", "br_nf_dev_queue_xmit", "ip_forward", "ip6_forward",
            "ip_fragment", "ip_do_fragment", "ip6_fragment", "__ip_finish_output",
        ]
    }

    // Bridges, tunnels and Open vSwitch.

    /// Any of the bridge's code, which includes the four sites after this one.
    Bridge { functions ["br_handle_frame" => "the bridge port is not forwarding", "br_*"] }
    /// The bridge's choice of a port for a frame that came in by another.
    BridgeForward {
        functions [
            "br_forward" => "the bridge would not pass it to that port",
            "br_flood" => "the bridge had no port to pass it to",
            "br_handle_frame_finish" => "the bridge would not pass it on",
        ]
    }
    /// The bridge's choice of a port for a frame that was routed to the bridge's own device.
    BridgeDevice { functions ["br_dev_xmit" => "the bridge had no working port for it"] }
    /// Any of the bridge's code that sends a frame.
    BridgeTransmit {
        functions ["br_dev_queue_push_xmit" => "the bridge port is down, or its MTU too small", "br_*xmit"]
    }
    /// br_netfilter, which runs IP's PREROUTING hook and routing for a bridged frame.
    BridgePrerouting { functions ["br_nf_pre_routing*"] }
    /// The spanning tree state of the port by which the frame came.
    BridgePortState { reasons ["BRIDGE_INGRESS_STP_STATE" => "the bridge port is not forwarding"] }
    /// A tunnel device that is to encapsulate the packet.
    TunnelTransmit {
        reasons ["VXLAN_NO_REMOTE" => "the vxlan device knows no node for its MAC"]
        functions [
            "vxlan_xmit" => "the vxlan device could not send it",
            "vxlan_xmit_one" => "the vxlan device could not send it",
            "wg_xmit" => "no WireGuard peer with an endpoint has its destination among its allowed IPs",
            "wg_packet_purge_staged_packets" => "its WireGuard peer never completed a handshake",
        ]
    }
    /// WireGuard's choice of a peer, by the packet's destination.
    WireGuardPeer { functions ["wg_xmit"] }
    /// The vxlan or geneve socket that is to decapsulate the packet.
    TunnelReceive {
        reasons [
            "VXLAN_VNI_NOT_FOUND" => "no vxlan device here has its VNI",
            "LOCAL_MAC" => "its inner source MAC is the receiving device's own",
        ]
        functions ["vxlan_rcv" => "vxlan could not unwrap it", "geneve_udp_encap_recv"]
    }
    OpenVswitch { reasons ["OVS_*"] functions ["ovs_*", "do_execute_actions"] }

    // IP, routing and neighbours.

    /// IP's test that the frame was addressed to the device by which it came.
    OtherHost {
        reasons ["OTHERHOST" => "its destination MAC is not this device's"]
        without_reason ["ip_rcv_core" => "IP refused it on arrival", "ip6_rcv_core", "ip_rcv", "ipv6_rcv"]
    }
    /// A packet that is malformed, or of a protocol that is not handled here.
    BadHeader {
        reasons [
            "IP_INHDR" => "its IP header is invalid, or its TTL ran out",
            "PKT_TOO_SMALL" => "it is cut short",
            "IP_NOPROTO" => "nothing here handles its protocol",
            "UNHANDLED_PROTO" => "nothing here handles its protocol",
            "IPV6DISABLED" => "IPv6 is disabled on the device",
        ]
    }
    BadChecksum {
        reasons [
            "IP_CSUM" => "its IP checksum is wrong",
            "TCP_CSUM" => "its TCP checksum is wrong",
            "UDP_CSUM" => "its UDP checksum is wrong",
            "ICMP_CSUM" => "its ICMP checksum is wrong",
            "*_CSUM",
        ]
    }
    /// The route lookup for an IPv4 packet that has arrived. It tests both addresses. A kernel that gives no reasons
    /// reports the three sites after this one only as this one.
    InputRouting {
        functions [
            "ip_rcv_finish_core" => "routing refused its source or destination",
            "ip_rcv_finish",
            "br_nf_pre_routing_finish" => "routing refused its source, or its new destination",
        ]
    }
    RpFilter { reasons ["IP_RPFILTER" => "the reverse-path filter refused its source"] }
    BadSource {
        reasons [
            "IP_LOCAL_SOURCE" => "routing takes its source for one of this namespace's own addresses",
            "IP_INVALID_SOURCE" => "its source address is invalid",
        ]
    }
    /// An address that may not appear on this device.
    Martian {
        reasons [
            "IP_LOCALNET" => "it has a loopback address, and route_localnet is off",
            "IP_INVALID_DEST" => "its destination address is invalid",
        ]
    }
    /// A route lookup that found no route.
    NoRoute {
        reasons [
            "IP_INNOROUTES" => "there is no route to its destination",
            "IP_OUTNOROUTES" => "there is no route to its destination",
        ]
    }
    /// The handler of a route that leads nowhere: a blackhole, an unreachable route, or a failed lookup's.
    RejectRoute {
        functions [
            "ip_error" => "its route leads nowhere",
            "dst_discard" => "its route is a blackhole",
            "dst_discard_out" => "its route is a blackhole",
            "ip6_pkt_drop",
        ]
    }
    /// An IPv4 packet for another host, in a namespace that does not forward.
    NotForwarding {
        reasons ["IP_INADDRERRORS" => "it is not addressed to this namespace, which does not forward it"]
        without_reason ["ip_error"]
    }
    /// IPv4's forwarding, which tests the TTL, the size and IPsec policies.
    ForwardV4 { functions ["ip_forward" => "it could not be forwarded"] }
    /// IPv6's forwarding, which also tests whether forwarding is on.
    ForwardV6 { functions ["ip6_forward"] }
    /// IPv6 multicast for a group that the device has not joined.
    OtherGroup { functions ["ip6_mc_input" => "nothing here has joined its multicast group"] }
    IpsecPolicy { reasons ["XFRM_POLICY" => "an IPsec policy refused it"] }
    /// Finding an ESP packet's security association, and decrypting it.
    IpsecInput { functions ["xfrm_input" => "IPsec could not decrypt it"] }
    Reassembly { reasons ["FRAG_REASM_TIMEOUT" => "the rest of its fragments never came"] }
    /// The end of a wait for the next hop's link address.
    NeighbourFailed {
        reasons ["NEIGH_FAILED" => "the next hop did not answer ARP or NDP"]
        without_reason [
            "arp_error_report" => "the next hop did not answer ARP",
            "ndisc_error_report" => "the next hop did not answer NDP",
            "neigh_invalidate",
        ]
    }
    NeighbourTable {
        reasons [
            "NEIGH_QUEUEFULL" => "too many packets were waiting for the next hop's address",
            "NEIGH_CREATEFAIL" => "the neighbour table is full",
            "NEIGH_DEAD" => "the neighbour entry was removed",
        ]
    }

    // Netfilter.

    /// A netfilter hook: a rule, a policy, conntrack, NAT or IPVS.
    Netfilter {
        reasons ["NETFILTER_DROP" => "the firewall dropped it"]
        without_reason [
            "nf_hook_slow" => "the firewall dropped it",
            "nf_hook_slow_list" => "the firewall dropped it",
            "nft_do_chain" => "the firewall dropped it",
            "nf_reinject", "nfqnl_reinject",
        ]
    }
    /// IPVS's functions that send a packet to its real server, by NAT, direct routing or a tunnel.
    IpvsTransmit {
        functions [
            "ip_vs_nat_xmit*" => "IPVS could not send it to its real server",
            "ip_vs_dr_xmit*" => "IPVS could not send it to its real server",
            "ip_vs_tunnel_xmit*" => "IPVS could not send it to its real server",
        ]
    }
    /// The way into an NFQUEUE.
    NfQueue { functions ["nf_queue" => "its NFQUEUE has no reader, or is full", "__nf_queue"] }
    /// The way back from an NFQUEUE, with the verdict of the program that reads it.
    NfReinject {
        functions ["nfqnl_reinject" => "the firewall dropped it as it came back from an NFQUEUE", "nf_reinject"]
    }

    // Sockets.

    /// The lookup of a TCP or UDP socket, which found none.
    NoSocket {
        reasons ["NO_SOCKET" => "no socket takes that address and port"]
        without_reason ["tcp_v4_rcv", "tcp_v6_rcv", "__udp4_lib_rcv", "__udp6_lib_rcv"]
    }
    ListenOverflow { reasons ["TCP_LISTEN_OVERFLOW" => "the listener's accept queue is full"] }
    /// A socket that refuses a TCP segment before it looks at the sequence numbers, so the data may be needed.
    SocketRefused {
        reasons [
            "SOCKET_FILTER" => "a socket's or cgroup's BPF filter dropped it",
            "SOCKET_BACKLOG" => "the socket's backlog is full",
            "PROTO_MEM" => "the protocol is out of memory",
            "TCP_MINTTL" => "its TTL is below the socket's minimum",
            "TCP_CSUM", "TCP_MD5NOTFOUND", "TCP_MD5FAILURE", "TCP_MD5UNEXPECTED",
        ]
    }
    /// A raw socket, which gets only a copy.
    RawSocket { functions ["raw_rcv*", "rawv6_rcv*"] }
    /// A BPF filter of the receiving socket, or of its cgroup.
    SocketFilter { reasons ["SOCKET_FILTER"] }
    /// TCP's handling of a segment, mostly the tests of its numbers against a socket's state. It overlaps other sites.
    Tcp { reasons ["TCP_*"] without_reason ["tcp_*"] }
    TcpTimestamp { reasons ["TCP_RFC7323_PAWS" => "its TCP timestamp is older than the connection's"] }
    CgroupEgress { reasons ["BPF_CGROUP_EGRESS" => "a cgroup's BPF program dropped it"] }

    // Buffers and queues.

    /// A lack of memory, or a full receive queue.
    NoRoom {
        reasons [
            "SOCKET_RCVBUFF" => "the socket's receive buffer is full",
            "CPU_BACKLOG" => "the processor's receive queue is full",
            "NOMEM" => "the kernel is out of memory",
        ]
    }
    /// A queue that is emptied, as when its socket closes; or a sniffer that is done with its copy.
    QueuePurge {
        reasons [
            "QUEUE_PURGE" => "the queue that it waited in was emptied, as when a link goes down",
            "PACKET_SOCK_ERROR",
        ]
        without_reason [
            "skb_queue_purge", "skb_queue_purge_reason", "__skb_queue_purge", "inet_sock_destruct",
            "udp_destruct_sock", "udp_destruct_common", "sk_stream_kill_queues", "packet_rcv", "packet_rcv_spkt",
            "tpacket_rcv",
        ]
    }
    /// A list of buffers that is freed as a whole, as a datagram's fragments are with the datagram.
    BufferList { functions ["skb_release_data", "kfree_skb_list", "kfree_skb_list_reason"] }
}
