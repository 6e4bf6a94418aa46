//! A `watch` filter as the probes run it: a list of tests, each of which names the next one.
//!
//! The first test runs first, and jumps only go forward, so a run ends within [`MAX_TESTS`] steps. An empty list
//! accepts every packet.

pub const MAX_TESTS: usize = 64;

/// Jump targets that end the run.
pub const ACCEPT: u8 = 254;
pub const REJECT: u8 = 255;

/// The IP version is `low`: 4 or 6.
pub const VERSION: u8 = 0;
/// The transport's protocol number is `low`.
pub const PROTOCOL: u8 = 1;
/// The port is in `low..=high`. False for a packet without ports.
pub const SOURCE_PORT: u8 = 2;
pub const DESTINATION_PORT: u8 = 3;
/// The address, under `mask`, is `address`.
pub const SOURCE: u8 = 4;
pub const DESTINATION: u8 = 5;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Test {
    pub kind: u8,
    /// The index of a later test, [`ACCEPT`] or [`REJECT`].
    pub on_true: u8,
    pub on_false: u8,
    pub _pad: u8,
    /// In host order.
    pub low: u16,
    pub high: u16,
    /// 16 bytes in network order, read as native words. IPv4 is mapped, as `::ffff:a.b.c.d`.
    pub address: [u32; 4],
    pub mask: [u32; 4],
}

const _: () = assert!(size_of::<Test>() == 40);
