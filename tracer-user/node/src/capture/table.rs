//! Where each program is attached.

use tracer_common::event::stage;
use tracer_common::settings::site;

use lasthop_model::Family;

/// When a probe is attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Always,
    /// Under `trace`, which finds flows through processes.
    Processes,
    /// The same, unless the functions of [`CALLS`] are probed.
    EveryCall,
    /// Unless only losses are watched.
    Servers,
    WithoutKprobes,
}

#[derive(Clone, Copy, Debug)]
pub struct Tracepoint {
    pub program: &'static str,
    pub name: &'static str,
    pub when: When,
}

const fn tracepoint(program: &'static str, name: &'static str, when: When) -> Tracepoint {
    Tracepoint { program, name, when }
}

/// On a kernel without this tracepoint, `lasthop_consume` does its work.
pub const SOCKET_READS: &str = "sock_recv_length";

pub const TRACEPOINTS: &[Tracepoint] = &[
    tracepoint("lasthop_consume", "consume_skb", When::Always),
    tracepoint("lasthop_drop", "kfree_skb", When::Always),
    tracepoint("lasthop_transmit", "net_dev_start_xmit", When::Always),
    tracepoint("lasthop_queue", "net_dev_queue", When::Always),
    tracepoint("lasthop_receive", "netif_receive_skb", When::Always),
    tracepoint("lasthop_tcp", "tcp_probe", When::WithoutKprobes),
    tracepoint("lasthop_queued", "sk_data_ready", When::WithoutKprobes),
    tracepoint("lasthop_read", "skb_copy_datagram_iovec", When::Servers),
    tracepoint("lasthop_recv", SOCKET_READS, When::Servers),
    tracepoint("lasthop_state", "inet_sock_set_state", When::Servers),
    tracepoint("lasthop_exit", "sched_process_exit", When::Processes),
    tracepoint("lasthop_fork", "sched_process_fork", When::Processes),
    tracepoint("lasthop_call", "sys_enter", When::EveryCall),
    tracepoint("lasthop_return", "sys_exit", When::EveryCall),
];

/// All that `top` keeps attached.
pub const TRIPWIRE: [Tracepoint; 3] = [
    tracepoint("lasthop_trip", "kfree_skb", When::Always),
    tracepoint("lasthop_retry", "tcp_retransmit_skb", When::Always),
    tracepoint("lasthop_reset", "tcp_receive_reset", When::Always),
];

/// The system calls that can open a flow.
pub const CALLS: [&str; 4] = ["connect", "sendto", "sendmsg", "sendmmsg"];

#[derive(Clone, Copy, Debug)]
pub struct Kprobe {
    pub program: &'static str,
    pub functions: &'static [&'static str],
    /// The module that has the functions, unless every kernel does.
    pub module: Option<&'static str>,
    /// What is not seen without it.
    pub shows: &'static str,
    /// What `lasthop_many` or `lasthop_entry` is told, to do the same as `program`.
    pub site: u16,
}

impl Kprobe {
    /// With the stage that it reports, and the argument that is the packet.
    const fn at(self, stage: u8, argument: u8) -> Self {
        Self { site: site(stage, argument), ..self }
    }
}

const fn kprobe(
    program: &'static str,
    functions: &'static [&'static str],
    module: Option<&'static str>,
    shows: &'static str,
) -> Kprobe {
    Kprobe { program, functions, module, shows, site: 0 }
}

/// The test for kprobes: if this one attaches, the kernel has kprobes.
pub const HOOKS: Kprobe = kprobe("lasthop_hook", &["nf_hook_slow"], None, "netfilter hooks").at(stage::HOOK, 0);

/// Only for a kernel whose compiler may have inlined the function of [`HOOKS`] into this one.
pub const HOOK_LISTS: Kprobe = kprobe("lasthop_list", &["nf_hook_slow_list"], None, "PREROUTING on real cards");

pub const NFT_RULES: Kprobe =
    kprobe("lasthop_nft", &["__nft_trace_packet"], Some("nf_tables"), "nftables rules").at(stage::RULE, 0);

const LEGACY: &str = "legacy iptables rules";

pub const LEGACY_CHANGES: [Kprobe; 2] = [
    kprobe("lasthop_swap", &["xt_replace_table"], None, LEGACY),
    kprobe("lasthop_swapped", &["xt_replace_table"], None, LEGACY),
];

/// The return comes first, so that no sample is opened that nothing would close.
pub const LEGACY_RULES: [(Family, [Kprobe; 2]); 2] = [
    (
        Family::Ip,
        [
            kprobe("lasthop_xt_end", &["ipt_do_table"], None, LEGACY),
            kprobe("lasthop_xt", &["ipt_do_table"], None, LEGACY),
        ],
    ),
    (
        Family::Ip6,
        [
            kprobe("lasthop_xt_end", &["ip6t_do_table"], None, LEGACY),
            kprobe("lasthop_xt", &["ip6t_do_table"], None, LEGACY),
        ],
    ),
];

/// Like [`HOOKS`] and [`NFT_RULES`], these see most packets, and get an `fentry` program where they can.
pub const BUSY: &[Kprobe] = &[
    kprobe("lasthop_output", &["ip_output"], None, "IPv4 output").at(stage::OUTPUT, 2),
    kprobe("lasthop_output", &["ip6_output"], Some("ipv6"), "IPv6 output").at(stage::OUTPUT, 2),
    kprobe("lasthop_local", &["ip_protocol_deliver_rcu"], None, "IPv4 delivery").at(stage::LOCAL, 1),
    kprobe("lasthop_socket", &["__udp_enqueue_schedule_skb"], None, "receiving UDP sockets").at(stage::SOCKET, 1),
];

pub fn busy_functions() -> Vec<&'static str> {
    [&HOOKS, &NFT_RULES].into_iter().chain(BUSY).flat_map(|probe| probe.functions).copied().collect()
}

/// These share one link where they can. The packet is their first or second argument.
pub const KPROBES: &[Kprobe] = &[
    kprobe("lasthop_neighbour", &["__neigh_event_send"], None, "waiting for a neighbour").at(stage::NEIGHBOUR, 1),
    kprobe("lasthop_local", &["ip6_protocol_deliver_rcu"], Some("ipv6"), "IPv6 delivery").at(stage::LOCAL, 1),
    kprobe("lasthop_socket", &["tcp_v4_do_rcv"], None, "receiving sockets").at(stage::SOCKET, 1),
    kprobe("lasthop_socket", &["tcp_v6_do_rcv"], Some("ipv6"), "receiving IPv6 sockets").at(stage::SOCKET, 1),
    kprobe("lasthop_confirm", &["__nf_conntrack_confirm"], Some("nf_conntrack"), "new conntrack entries")
        .at(stage::CONFIRM, 0),
    kprobe("lasthop_vs_schedule", &["ip_vs_schedule"], Some("ip_vs"), "IPVS scheduling").at(stage::IPVS_SCHEDULE, 1),
    kprobe("lasthop_vs_leave", &["ip_vs_leave"], Some("ip_vs"), "IPVS without a backend").at(stage::IPVS_NO_BACKEND, 1),
    kprobe("lasthop_vs_nat", &["ip_vs_nat_xmit", "ip_vs_nat_xmit_v6"], Some("ip_vs"), "IPVS NAT")
        .at(stage::IPVS_NAT, 0),
    kprobe("lasthop_vs_direct", &["ip_vs_dr_xmit", "ip_vs_dr_xmit_v6"], Some("ip_vs"), "IPVS direct routing")
        .at(stage::IPVS_DIRECT, 0),
    kprobe("lasthop_vs_tunnel", &["ip_vs_tunnel_xmit", "ip_vs_tunnel_xmit_v6"], Some("ip_vs"), "IPVS tunnelling")
        .at(stage::IPVS_TUNNEL, 0),
    kprobe("lasthop_upcall", &["ovs_dp_upcall"], Some("openvswitch"), "Open vSwitch upcalls").at(stage::UPCALL, 1),
];

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSymbol};

    use super::*;

    #[test]
    fn the_object_has_every_program_in_the_table() {
        let bytes = crate::capture::object::bytes(None).unwrap();
        let object = object::File::parse(&*bytes).unwrap();
        let symbols: Vec<&str> = object.symbols().filter_map(|symbol| symbol.name().ok()).collect();
        let kprobes = KPROBES
            .iter()
            .chain(BUSY)
            .chain([&HOOKS, &HOOK_LISTS, &NFT_RULES])
            .chain(&LEGACY_CHANGES)
            .chain(&LEGACY_RULES[0].1)
            .map(|probe| probe.program);
        for program in TRACEPOINTS.iter().chain(&TRIPWIRE).map(|probe| probe.program).chain(kprobes) {
            assert!(symbols.contains(&program), "{program}");
        }
    }
}
