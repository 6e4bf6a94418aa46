//! What the probes put in the ring buffer. The first byte of each event is its `kind`.

/// Values of `kind`.
pub mod kind {
    pub const SIGHTING: u8 = 1;
    /// A [`super::RuleEvent`].
    pub const RULE: u8 = 2;
    pub const CALL: u8 = 3;
    /// A [`super::LegacyEvent`].
    pub const LEGACY: u8 = 4;
    /// A [`super::Recalled`].
    pub const RECALLED: u8 = 5;
    /// A [`super::Payload`].
    pub const PAYLOAD: u8 = 6;
    /// A [`super::Server`].
    pub const SERVER: u8 = 7;
    /// A [`super::Stack`].
    pub const STACK: u8 = 8;
    /// A [`crate::tripwire::Trip`].
    pub const TRIP: u8 = 9;
}

/// Values of [`Server::action`].
pub mod action {
    /// The process holds the accepted socket of the flow.
    pub const ACCEPTED: u8 = 1;
    /// It has read a request of the flow.
    pub const READ: u8 = 2;
    /// It has opened the flow, soon after it accepted or read another.
    pub const OPENED: u8 = 3;
    /// It has read from a flow that is not followed, soon after it accepted or read one that is.
    pub const READ_ANOTHER: u8 = 4;
}

/// Values of [`Sighting::stage`], and what `args` then holds.
pub mod stage {
    /// Family and hook number.
    pub const HOOK: u8 = 1;
    /// Family and hook number.
    pub const HOOK_PASSED: u8 = 2;
    pub const RULE: u8 = 3;
    pub const CONFIRM: u8 = 4;
    pub const IPVS_SCHEDULE: u8 = 5;
    pub const IPVS_NO_BACKEND: u8 = 6;
    pub const IPVS_NAT: u8 = 7;
    pub const IPVS_DIRECT: u8 = 8;
    pub const IPVS_TUNNEL: u8 = 9;
    pub const OUTPUT: u8 = 10;
    pub const NEIGHBOUR: u8 = 11;
    pub const TC_EGRESS: u8 = 12;
    pub const TC_INGRESS: u8 = 13;
    pub const QUEUE: u8 = 14;
    pub const TRANSMIT: u8 = 15;
    pub const RECEIVE: u8 = 16;
    pub const UPCALL: u8 = 17;
    pub const LOCAL: u8 = 18;
    /// The socket's state; and its backlog, with the limit in the upper half.
    pub const SOCKET: u8 = 19;
    /// The address of the code that freed it; and the reason, with the index of its input device in the upper half.
    pub const DROPPED: u8 = 20;
    pub const CONSUMED: u8 = 21;
    /// The flow has used up its allowance: this packet and the next ones are reported only if they are dropped.
    pub const UNREPORTED: u8 = 22;
    /// As [`HOOK`], for a packet that comes in a list. That event follows too, unless its function was inlined.
    pub const HOOK_IN_A_LIST: u8 = 23;
    /// An address in a function that `--probe` names, and which of its arguments the packet is.
    pub const FUNCTION: u8 = 24;
}

/// Bits of [`Sighting::flags`].
pub mod flag {
    pub const REPLY: u8 = 1;
    /// The packet is inside WireGuard's, or inside IPsec's ESP.
    pub const ENCRYPTED: u8 = 2;
    /// `link` holds an Ethernet header.
    pub const LINK: u8 = 4;
    /// The device has tc programs or filters in the packet's direction.
    pub const TC: u8 = 8;
    /// The packet has no trace flag, and no counter is sampled. Under `--losses`, its flow had lost nothing yet.
    pub const UNTRACED: u8 = 16;
    /// The event comes from its flow's history, in which the latest comes first.
    pub const RECALLED: u8 = 32;
    /// Only the two ends of the packet's way are reported. It has `UNTRACED` too.
    pub const OUTLINED: u8 = 64;
    /// The nftables probe was off as the packet set out, and reports none of its rules.
    pub const UNPROBED: u8 = 128;
}

/// The [`Sighting::flow`] of every ARP and NDP frame that is followed.
pub const LOOKUPS: u64 = 0;

/// Enough for IPv6 in geneve with options in IPv6, or for an ICMP error that quotes vxlan.
pub const HEADER_BYTES: usize = 192;
pub const NAME_BYTES: usize = 16;
/// nftables' own limit.
pub const NFT_NAME_BYTES: usize = 256;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// 0 if there is no device.
    pub index: u32,
    pub mtu: u32,
    /// `ARPHRD_*`.
    pub hardware: u16,
    pub _pad: u16,
    pub name: [u8; NAME_BYTES],
    pub kind: [u8; NAME_BYTES],
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// `AF_INET` or `AF_INET6`; 0 if the packet has no route.
    pub family: u8,
    /// `RTN_*`.
    pub kind: u8,
    /// 0 if there is no gateway.
    pub gateway_family: u8,
    pub _pad: u8,
    pub error: i32,
    pub gateway: [u8; 16],
    pub device: u32,
    pub device_name: [u8; NAME_BYTES],
}

/// Fields of the `sk_buff` that decide nothing, and are only shown.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub length: u32,
    pub paged: u32,
    pub headroom: u32,
    pub tailroom: u32,
    pub priority: u32,
    pub hash: u32,
    pub input: u32,
    /// As [`crate::filter::property::VLAN`].
    pub vlan: u16,
    /// `PACKET_*` and `CHECKSUM_*`.
    pub addressed: u8,
    pub checksum: u8,
}

/// A followed packet at one place.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub kind: u8,
    pub stage: u8,
    pub flags: u8,
    /// The low bits of `skb->_nfct`, plus 1; 0 if it has no entry.
    pub conntrack: u8,
    pub namespace: u32,
    /// `CLOCK_MONOTONIC`.
    pub time: u64,
    pub flow: u64,
    pub packet: u64,
    /// The inode of the traced socket, on the packet that opens a flow.
    pub socket: u64,
    pub args: [u64; 2],
    pub fingerprint: u32,
    pub mark: u32,
    pub conntrack_status: u32,
    /// Bytes from the network header to the packet's end, and how many of them are in `bytes`.
    pub length: u32,
    pub captured: u16,
    pub segment_size: u16,
    /// At a hook, the input device.
    pub device: Device,
    /// At a hook, the output device. At a drop, that of its route, even of the stand-in that a bridge attaches.
    pub output: Device,
    pub route: Route,
    pub link: [u8; 12],
    /// At a drop, the part of the packet's control block that tc programs know as `__sk_buff.cb`.
    pub control: [u32; 5],
    /// Set only if the settings ask for it.
    pub buffer: Buffer,
    /// From the network header on. User space keeps the headers and discards the rest.
    pub bytes: [u8; HEADER_BYTES],
}

/// One step of a walk through an nftables base chain.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct RuleEvent {
    pub sighting: Sighting,
    /// The word of the rule that holds its handle.
    pub rule: u64,
    /// 0 if the kernel's layout is not known.
    pub table_handle: u64,
    /// `NFT_TRACETYPE_*`.
    pub step: u32,
    pub verdict: i32,
    /// The base chain's.
    pub priority: i32,
    pub family: u8,
    pub hook: u8,
    pub _pad: u16,
    /// Empty if the kernel's layout is not known.
    pub table: [u8; NFT_NAME_BYTES],
    pub base_chain: [u8; NFT_NAME_BYTES],
    /// Where a jump or goto leads.
    pub target: [u8; NFT_NAME_BYTES],
}

/// The most entries of a legacy table whose counters are sampled.
pub const LEGACY_ENTRIES: usize = 8192;

/// One pass through a table of legacy iptables. If it could be counted, a byte for each entry follows: how often
/// that entry matched.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct LegacyEvent {
    pub sighting: Sighting,
    /// `Counters::replacements` at the time.
    pub generation: u64,
    /// The table's bytes, and its entries.
    pub size: u32,
    pub entries: u32,
    /// The table's name, and whatever lies around it if the kernel's BTF does not say where it is.
    pub table: [u8; 96],
    pub family: u8,
    pub hook: u8,
    /// 1 if the table is known to have dropped the packet.
    pub dropped: u8,
    pub _pad: [u8; 5],
}

/// A traced process's `connect`, or a socket's first send to an address since; and again if the call fails.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub kind: u8,
    pub connect: u8,
    pub protocol: u16,
    pub namespace: u32,
    pub time: u64,
    /// The socket's inode.
    pub socket: u64,
    pub error: i32,
    /// A `sockaddr_in` or `sockaddr_in6`.
    pub address: [u8; 28],
    pub process: [u8; NAME_BYTES],
}

/// The end of a flow's history.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Recalled {
    pub kind: u8,
    /// 1 if it reached back to the flow's first event.
    pub whole: u8,
    pub _pad: [u8; 6],
    pub flow: u64,
}

/// The most bytes that are copied from each of a buffer's two parts. The verifier needs a mask for a bound.
pub const PAYLOAD_BYTES: usize = 0x3ff;

/// The start of a TCP or UDP packet's data. User space looks for an answer in it, and keeps none of the bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Payload {
    pub kind: u8,
    /// `flag::REPLY`, or 0.
    pub flags: u8,
    pub protocol: u8,
    pub _pad: u8,
    pub fingerprint: u32,
    pub time: u64,
    pub flow: u64,
    /// TCP's sequence and acknowledgement numbers.
    pub seq: u32,
    pub ack: u32,
    /// How many bytes of data the packet has, and how many of them are in `bytes`.
    pub length: u32,
    pub captured: u32,
    pub bytes: [u8; 2 * (PAYLOAD_BYTES + 1)],
}

/// Something that the process at the server's end of a followed flow did.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Server {
    pub kind: u8,
    /// One of [`action`].
    pub action: u8,
    /// For `OPENED`: 1 if the flow would have been followed anyway, for its socket or by the filter.
    pub selected: u8,
    pub _pad: [u8; 5],
    pub time: u64,
    pub flow: u64,
    /// The ids of the process and the thread, in the machine's first PID namespace.
    pub process: u32,
    pub thread: u32,
    /// When the process last read from a flow that is not followed. 0 if never. Another process may
    /// share the slot that holds this time, so it can be too late, but never too early.
    pub process_read_another: u64,
    pub name: [u8; NAME_BYTES],
}

pub const STACK_FRAMES: usize = 64;

/// The kernel's stack as it drops a followed packet. The sighting of the drop comes after it.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Stack {
    pub kind: u8,
    pub _pad: [u8; 7],
    pub packet: u64,
    /// Return addresses, innermost first, and then zeros.
    pub frames: [u64; STACK_FRAMES],
}

const _: () = assert!(size_of::<Payload>() == 40 + 2048 && size_of::<Server>() == 56);
const _: () = assert!(size_of::<Recalled>() == 16);
const _: () = assert!(size_of::<Device>() == 44 && size_of::<Route>() == 44);
const _: () = assert!(size_of::<Sighting>() == 76 + 3 * 44 + 12 + HEADER_BYTES + 20 + 32);
const _: () = assert!(size_of::<RuleEvent>() == size_of::<Sighting>() + 32 + 3 * NFT_NAME_BYTES);
const _: () = assert!(size_of::<LegacyEvent>() == size_of::<Sighting>() + 120);
const _: () = assert!(size_of::<Call>() == 72);
