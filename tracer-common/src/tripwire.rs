//! What `top`'s tripwire shares with user space.
//!
//! Each flow that loses a packet is counted once. Most are reported, as a [`Trip`]. If they come too fast for that, they
//! are only counted, in a [`Stratum`] of similar losses.

use crate::event::Sighting;

/// Values of [`Trip::sign`].
pub mod sign {
    /// The kernel freed a packet as dropped.
    pub const DROP: u8 = 0;
    /// A socket sent its SYN again, or its data for the third time, and no drop of it was seen.
    pub const RETRY: u8 = 1;
    /// A socket's SYN was answered with a reset, and no drop of it was seen.
    pub const REFUSAL: u8 = 2;
}

/// There are so many strata for places, and after them so many for a place and a destination together.
pub const PLACES: u32 = 256;
pub const TARGETS: u32 = 1024;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Stratum {
    /// The flows that were counted here, and not reported.
    pub unreported: u64,
    /// The time until which the flows that were reported have used up its allowance.
    pub spent: u64,
}

/// A flow's two ends, the client first. IPv4 addresses are mapped, as `::ffff:a.b.c.d`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub addresses: [[u32; 4]; 2],
    /// In host order.
    pub ports: [u16; 2],
}

/// The first sign that a flow has lost a packet at one place.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Trip {
    /// For a sign other than a drop, only its kind, time and namespace are set.
    pub sighting: Sighting,
    /// As the client addressed the flow, if conntrack knows that.
    pub ends: Ends,
    /// The number of the segment that TCP would send again.
    pub sequence: u32,
    /// What to give [`IGNORE`](crate::control::IGNORE), if drops like this one are no loss.
    pub site: u32,
    /// What to give [`WANT`](crate::control::WANT), to follow the retry or the next such flow.
    pub keys: [u32; 4],
    /// Its two strata.
    pub strata: [u16; 2],
    pub sign: u8,
    /// 1 if the packet goes from the server to the client.
    pub reply: u8,
    /// 1 if it may open its flow: it is a SYN, or a datagram from the client.
    pub opens: u8,
    pub _pad: [u8; 5],
}

const _: () = assert!(size_of::<Trip>() == size_of::<Sighting>() + 72);
