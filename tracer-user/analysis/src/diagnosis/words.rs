//! Packets, ICMP errors and the kernel's drop reasons in plain words.

use crate::journey::{Kind, PacketType, Trail};
use lasthop_model::{Direction, Discard};

/// `SYN`, `data`, `ICMP port unreachable`.
pub fn label(trail: &Trail<'_>) -> String {
    PacketType::of(trail.ip()).to_string()
}

/// A tc filter or a BPF program, with its id if it has one.
pub fn program(name: &str, id: Option<u32>) -> String {
    id.map_or_else(|| name.to_owned(), |id| format!("{name} (id {id})"))
}

/// `the SYN`, or `the reply (SYN-ACK)`.
pub fn own_packet(trail: &Trail<'_>) -> String {
    match trail.direction() {
        Direction::Reply if trail.kind != Kind::EchoReply => format!("the reply ({})", label(trail)),
        _ => format!("the {}", label(trail)),
    }
}

/// As [`own_packet`], or the tunnel packet around that.
pub fn packet(trail: &Trail<'_>) -> String {
    let (own, headers) = (own_packet(trail), &trail.last().headers);
    let through = headers.inner.and_then(|inner| inner.through).map(|kind| format!(" in {kind}")).unwrap_or_default();
    match headers.tunnel_name() {
        Some(tunnel) => format!("the {tunnel} packet to {} that carried {own}{through}", headers.ip.to()),
        None => own,
    }
}

/// Why the kernel dropped a packet, with the kernel's own words in brackets.
pub fn meaning(discard: &Discard) -> String {
    format!("{} ({})", discard.words().unwrap_or("the kernel discarded it"), origin(discard))
}

/// The kernel's reason for a drop, and the function that made it.
pub(crate) fn origin(discard: &Discard) -> String {
    match (&discard.reason, &discard.function) {
        (Some(reason), Some(function)) => format!("{reason} in {function}"),
        (Some(reason), None) => reason.clone(),
        (None, Some(function)) => format!("in {function}"),
        (None, None) => "it gave no reason".into(),
    }
}

/// An errno's usual text. It is Linux's, so that a replay reads the same on any system.
pub fn errno(number: i32) -> String {
    lasthop_model::errno::text(number)
}
