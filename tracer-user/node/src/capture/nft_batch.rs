//! Builds the netlink messages that add nftables tables, chains and rules, and sends them as one transaction.

use std::io;

use netlink_packet_core::{NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};

use crate::inventory::netlink::Netlink;
use lasthop_model::Family;
use lasthop_rules::nla::Body;

const SUBSYSTEM: u16 = 10;
const BATCH_BEGIN: u16 = 16;
const BATCH_END: u16 = 17;
pub const NEW_TABLE: u16 = SUBSYSTEM << 8;
pub const NEW_CHAIN: u16 = SUBSYSTEM << 8 | 3;
pub const NEW_RULE: u16 = SUBSYSTEM << 8 | 6;
pub const DELETE_RULES: u16 = SUBSYSTEM << 8 | 8;

/// The one data register that lasthop's rules use.
pub const REGISTER: u32 = 1;
pub const DROP: u32 = 0;
pub const ACCEPT: u32 = 1;

pub fn message(family: Family) -> Body {
    Body::new(&[family.to_kernel(), 0, 0, 0])
}

/// Appends an expression to a list of them.
pub fn expression(list: Body, name: &str, data: Body) -> Body {
    list.nested(1, Body::default().text(1, name).nested(2, data))
}

/// Appends an expression that puts `value` in [`REGISTER`].
pub fn immediate(list: Body, value: &[u8]) -> Body {
    expression(list, "immediate", Body::default().be32(1, REGISTER).nested(2, Body::default().bytes(1, value)))
}

/// Appends [`DROP`] or [`ACCEPT`].
pub fn verdict(list: Body, code: u32) -> Body {
    const VERDICT_REGISTER: u32 = 0;
    let verdict = Body::default().nested(2, Body::default().be32(1, code));
    expression(list, "immediate", Body::default().be32(1, VERDICT_REGISTER).nested(2, verdict))
}

/// Makes all of the changes, or none.
pub fn commit(netlink: &mut Netlink, changes: &[(u16, Body)]) -> io::Result<()> {
    let [high, low] = SUBSYSTEM.to_be_bytes();
    let bracket = Body::new(&[0, 0, high, low]);
    let flags = NLM_F_CREATE | NLM_F_EXCL | NLM_F_APPEND | NLM_F_ACK;
    let changes = changes.iter().map(|(kind, body)| (*kind, flags, body));
    let batch: Vec<(u16, u16, &Body)> =
        [(BATCH_BEGIN, 0, &bracket)].into_iter().chain(changes).chain([(BATCH_END, 0, &bracket)]).collect();
    netlink.exchange(&batch, |_| {})
}
