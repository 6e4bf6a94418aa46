//! Where the kernel keeps the fields that the probes read. User space fills them in from BTF.

/// The offset of a field that this kernel lacks.
pub const ABSENT: u32 = u32::MAX;

/// A field, by the paths that kernels have given it: `struct.member.member`. After `:bit`, its offset counts bits.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub paths: &'static [&'static str],
    /// Nothing can be traced without it.
    pub required: bool,
}

macro_rules! offsets {
    (required { $($name:ident: $($path:literal)|+,)* } optional { $($extra:ident: $($extra_path:literal)|+,)* }) => {
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        pub struct Offsets {
            $(pub $name: u32,)*
            $(pub $extra: u32,)*
        }

        impl Offsets {
            pub const NONE: Self = Self { $($name: ABSENT,)* $($extra: ABSENT,)* };

            /// The required fields come first, and take this many bytes.
            pub const REQUIRED_BYTES: usize = [$(stringify!($name)),*].len() * size_of::<u32>();

            pub fn from_fn(mut find: impl FnMut(Field) -> u32) -> Self {
                Self {
                    $($name: find(Field { paths: &[$($path),+], required: true }),)*
                    $($extra: find(Field { paths: &[$($extra_path),+], required: false }),)*
                }
            }
        }
    };
}

offsets! {
    required {
        skb_head: "sk_buff.head",
        skb_data: "sk_buff.data",
        skb_tail: "sk_buff.tail",
        skb_end: "sk_buff.end",
        skb_data_len: "sk_buff.data_len",
        skb_protocol: "sk_buff.protocol",
        skb_network_header: "sk_buff.network_header",
        skb_mac_header: "sk_buff.mac_header",
        skb_dev: "sk_buff.dev",
        skb_sk: "sk_buff.sk",
        skb_cb: "sk_buff.cb",
        skb_mark: "sk_buff.mark",
        skb_refdst: "sk_buff._skb_refdst",
        shinfo_gso_size: "skb_shared_info.gso_size",
        dev_name: "net_device.name",
        dev_index: "net_device.ifindex",
        dev_mtu: "net_device.mtu",
        dev_type: "net_device.type",
        dev_net: "net_device.nd_net",
        dev_link_ops: "net_device.rtnl_link_ops",
        link_ops_kind: "rtnl_link_ops.kind",
        net_inode: "net.ns.inum",
        dst_dev: "dst_entry.dev",
        dst_ops: "dst_entry.ops",
        dst_flags: "dst_entry.flags",
        dst_error: "dst_entry.error",
        dst_ops_family: "dst_ops.family",
        rt_type: "rtable.rt_type",
        rt_gateway_family: "rtable.rt_gw_family",
        rt_gateway: "rtable.rt_gw4",
        sk_family: "sock_common.skc_family",
        sk_state: "sock_common.skc_state",
        sk_net: "sock_common.skc_net",
        sk_protocol: "sock.sk_protocol",
        sk_socket: "sock.sk_socket",
        sk_backlog: "sock.sk_ack_backlog",
        sk_max_backlog: "sock.sk_max_ack_backlog",
        sk_queue_tail: "sock.sk_receive_queue.prev",
        socket_sk: "socket.sk",
        socket_file: "socket.file",
        task_files: "task_struct.files",
        files_table: "files_struct.fdt",
        table_size: "fdtable.max_fds",
        table_files: "fdtable.fd",
        file_inode: "file.f_inode",
        file_private: "file.private_data",
        inode_mode: "inode.i_mode",
        inode_number: "inode.i_ino",
    }
    optional {
        rt6_gateway: "rt6_info.rt6i_gateway",
        rt6_flags: "rt6_info.rt6i_flags",
        dev_tc_ingress: "net_device.tcx_ingress" | "net_device.miniq_ingress",
        dev_tc_egress: "net_device.tcx_egress" | "net_device.miniq_egress",
        shinfo_frags: "skb_shared_info.frags",
        shinfo_frag_count: "skb_shared_info.nr_frags",
        pipe_buffers: "pipe_inode_info.bufs",
        pipe_buffer_page: "pipe_buffer.page",
        task_mm: "task_struct.mm",
        mm_page_table: "mm_struct.pgd",
        page_table_owner: "ptdesc.pt_mm" | "page.pt_mm",
        task_cred: "task_struct.cred",
        task_leader: "task_struct.group_leader",
        task_name: "task_struct.comm",
        file_cred: "file.f_cred",
        sk_locked_by_task: "sock.sk_lock.owned",
        sk_ports: "sock_common.skc_portpair",
        sk_addresses: "sock_common.skc_addrpair",
        sk_remote6: "sock_common.skc_v6_daddr",
        sk_local6: "sock_common.skc_v6_rcv_saddr",
        tcp_unacknowledged: "tcp_sock.snd_una",
        tcp_timeouts: "inet_connection_sock.icsk_retransmits",
        skb_length: "sk_buff.len",
        skb_priority: "sk_buff.priority",
        skb_hash: "sk_buff.hash",
        skb_input: "sk_buff.skb_iif",
        skb_addressed: "sk_buff.pkt_type:bit",
        skb_checksum: "sk_buff.ip_summed:bit",
        skb_vlan_present: "sk_buff.vlan_present:bit",
        skb_vlan_protocol: "sk_buff.vlan_proto",
        skb_vlan_tag: "sk_buff.vlan_tci",
        skb_nfct: "sk_buff._nfct",
        ct_status: "nf_conn.status",
        ct_hashes: "nf_conn.tuplehash",
        ct_hash_tuple: "nf_conntrack_tuple_hash.tuple",
        hook_number: "nf_hook_state.hook",
        hook_family: "nf_hook_state.pf",
        hook_in: "nf_hook_state.in",
        hook_out: "nf_hook_state.out",
        hook_net: "nf_hook_state.net",
        ops_family: "nf_hook_ops.pf",
        ops_hook: "nf_hook_ops.hooknum",
        ops_priority: "nf_hook_ops.priority",
        ops_chain: "nf_hook_ops.priv",
        array_values: "bpf_array.pptrs",
        xt_table_name: "xt_table.name",
        xt_table_info: "xt_table.private",
        xt_info_entries: "xt_table_info.entries",
        nft_packet_skb: "nft_pktinfo.skb",
        nft_info_trace: "nft_traceinfo.trace",
        nft_info_packet: "nft_traceinfo.pkt",
        nft_info_rule: "nft_traceinfo.rule",
        nft_info_verdict: "nft_traceinfo.verdict",
        nft_info_base_chain: "nft_traceinfo.basechain",
        nft_base_policy: "nft_base_chain.policy",
        nft_verdict_chain: "nft_verdict.chain",
        nft_chain_name: "nft_chain.name",
        nft_chain_table: "nft_chain.table",
        nft_table_name: "nft_table.name",
        nft_table_handle: "nft_table.handle",
    }
}
