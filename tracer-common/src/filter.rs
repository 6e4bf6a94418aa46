//! A `watch` filter as the probes run it: a list of tests, each of which names the next one.
//!
//! The first test runs first, and jumps only go forward, so a run ends within [`MAX_TESTS`] steps. An empty list
//! accepts every packet. The kinds from [`CONSTANT`] on do arithmetic, on a stack of [`STACK`] numbers.

pub const MAX_TESTS: usize = 64;
pub const STACK: usize = 4;

/// Jump targets that end the run.
pub const ACCEPT: u8 = 254;
pub const REJECT: u8 = 255;

/// The addresses are of IP version `low`: 4 or 6.
pub const VERSION: u8 = 0;
/// The transport's protocol number is `low`.
pub const PROTOCOL: u8 = 1;
/// The port is in `low..=high`. False for a packet without ports.
pub const SOURCE_PORT: u8 = 2;
pub const DESTINATION_PORT: u8 = 3;
/// The address, under `mask`, is `address`.
pub const SOURCE: u8 = 4;
pub const DESTINATION: u8 = 5;
/// Pushes `address[0]`.
pub const CONSTANT: u8 = 6;
/// Pushes the [`property`] `low`.
pub const PROPERTY: u8 = 7;
/// Replaces an offset with the `high` bytes there, in the [`layer`] `low`. False if the packet ends before them.
pub const LOAD: u8 = 8;
/// Replaces two numbers with the result of the [`operator`] `low`. False for a division by zero.
pub const OPERATE: u8 = 9;
/// Takes two numbers, and tests the [`relation`] `low`.
pub const COMPARE: u8 = 10;

/// What ARP has in place of a protocol number. Its sender and target count as its addresses.
pub const ARP: u16 = 0x1ff;

pub mod property {
    /// The bytes of the packet, with an Ethernet header.
    pub const LENGTH: u16 = 0;
    /// 1 for a fragment other than the first.
    pub const LATER_FRAGMENT: u16 = 1;
    /// The id in its VLAN tag, or [`UNTAGGED`].
    pub const VLAN: u16 = 2;
    pub const MARK: u16 = 3;
    /// The inode of the namespace that it is in.
    pub const NAMESPACE: u16 = 4;
    /// The index of the device that it is at, that it came in by, and that its route leads to. 0 if there is none.
    pub const DEVICE: u16 = 5;
    pub const INPUT_DEVICE: u16 = 6;
    pub const ROUTE_DEVICE: u16 = 7;

    pub const UNTAGGED: u32 = 4096;
}

pub mod layer {
    pub const LINK: u16 = 0;
    pub const NETWORK: u16 = 1;
    /// Behind an IPv4 header.
    pub const TRANSPORT: u16 = 2;
    /// Behind IPv6's fixed header.
    pub const AFTER_IPV6: u16 = 3;
}

pub mod operator {
    pub const ADD: u16 = 0;
    pub const SUBTRACT: u16 = 1;
    pub const MULTIPLY: u16 = 2;
    pub const DIVIDE: u16 = 3;
    pub const REMAINDER: u16 = 4;
    pub const AND: u16 = 5;
    pub const OR: u16 = 6;
    pub const XOR: u16 = 7;
    pub const SHIFT_LEFT: u16 = 8;
    pub const SHIFT_RIGHT: u16 = 9;
}

/// Each relation is the sum of the orders that satisfy it.
pub mod relation {
    pub const LESS: u16 = 1;
    pub const EQUAL: u16 = 2;
    pub const GREATER: u16 = 4;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Test {
    pub kind: u8,
    /// The index of a later test, [`ACCEPT`] or [`REJECT`].
    pub on_true: u8,
    pub on_false: u8,
    /// Taken if a [`LOAD`] cannot see its bytes at this place, as a link header at most hooks.
    pub on_unknown: u8,
    /// In host order.
    pub low: u16,
    pub high: u16,
    /// 16 bytes in network order, read as native words. IPv4 is mapped, as `::ffff:a.b.c.d`.
    pub address: [u32; 4],
    pub mask: [u32; 4],
}

impl Test {
    pub const NONE: Self =
        Self { kind: 0, on_true: 0, on_false: 0, on_unknown: 0, low: 0, high: 0, address: [0; 4], mask: [0; 4] };
}

const _: () = assert!(size_of::<Test>() == 40);
