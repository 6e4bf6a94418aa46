//! Following packets and flows.
//!
//! A flow is selected once. After that a packet is known by its buffer's address, and each tuple that it takes on,
//! in each namespace, is learnt with its reverse. Any other buffer with such a tuple joins the flow: replies,
//! retransmissions, clones, segments, and ICMP errors that quote it. So no probe on cloning or freeing is needed,
//! and this works without kprobes. A copy gets a new packet id, and user space finds its parent by fingerprint.
//! Fragments need more than a tuple; see [`fragments`].
//!
//! The kernel reuses addresses at once, and some frees pass no tracepoint. So the probes at the places where a buffer
//! can first appear call [`classify`], which parses the packet and checks its fingerprint. All other probes call
//! [`pass`], which trusts the address; user space checks the headers that those report.
//!
//! Blind spots: headers beyond a buffer's first page, more than two VLAN tags, and tunnels other than vxlan, geneve,
//! GRE, IPIP, WireGuard and IPsec's ESP.

mod classify;
mod filtered;
mod fragments;
mod membership;
mod parsed;
mod pass;
mod tripwire;

pub use self::classify::{Gate, classify, duty};
pub use self::pass::{consume, pass, read_by_a_process};
pub use self::tripwire::{trip_at_a_drop, trip_at_a_socket};
