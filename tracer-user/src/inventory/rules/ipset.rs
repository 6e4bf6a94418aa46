//! Requests to ipset. They are sent only for a rule that uses a set, so its module is loaded.

use crate::inventory::netlink::Netlink;
use crate::nla::{Attributes, Body};

const SUBSYSTEM: u16 = 6 << 8;
const GET_BY_INDEX: u16 = SUBSYSTEM | 15;
const SET_NAME: u16 = 2;
const INDEX: u16 = 11;
const NETWORK_ORDER: u16 = 1 << 14;

fn request() -> Body {
    const PROTOCOL: u16 = 1;
    Body::new(&[libc::AF_INET as u8, 0, 0, 0]).bytes(PROTOCOL, &[7])
}

pub fn name(socket: &mut Netlink, index: u16) -> Option<String> {
    let answer = socket.get(GET_BY_INDEX, &request().bytes(INDEX | NETWORK_ORDER, &index.to_be_bytes())).ok()?;
    Attributes::after(&answer, 4).text(SET_NAME)
}
