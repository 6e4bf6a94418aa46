//! Requests to ipset. They are sent only for a rule that uses a set, so its module is loaded.

use std::net::IpAddr;

use crate::inventory::netlink::Netlink;
use lasthop_model::Protocol;
use lasthop_rules::nla::{Attributes, Body};
use lasthop_rules::{IpsetKey, address_bytes};

const SUBSYSTEM: u16 = 6 << 8;
const TEST: u16 = SUBSYSTEM | 11;
const HEADER: u16 = SUBSYSTEM | 12;
const GET_BY_INDEX: u16 = SUBSYSTEM | 15;

const SET_NAME: u16 = 2;
const TYPE_NAME: u16 = 3;
const FAMILY: u16 = 5;
const DATA: u16 = 7;
const INDEX: u16 = 11;
/// Within `DATA`.
const ADDRESSES: [u16; 2] = [1, 20];
const PORT: u16 = 4;
const PROTOCOL: u16 = 7;
const NETWORK_ORDER: u16 = 1 << 14;

/// `IPSET_ERR_EXIST`, which a test answers for what is not in the set.
const NOT_IN_SET: i32 = 4103;

/// A set whose keys are addresses and ports.
#[derive(Clone, Debug)]
pub struct Shape {
    /// For each dimension, whether it is a port.
    pub ports: Vec<bool>,
    bitmap: bool,
    ipv6: bool,
}

fn request() -> Body {
    const VERSION: u16 = 1;
    Body::new(&[libc::AF_INET as u8, 0, 0, 0]).bytes(VERSION, &[7])
}

pub fn name(socket: &mut Netlink, index: u16) -> Option<String> {
    let answer = socket.get(GET_BY_INDEX, &request().bytes(INDEX | NETWORK_ORDER, &index.to_be_bytes())).ok()?;
    Attributes::after(&answer, 4).text(SET_NAME)
}

/// Returns None also for a set of anything else, such as MACs, devices or other sets.
pub fn shape(socket: &mut Netlink, name: &str) -> Option<Shape> {
    let answer = socket.get(HEADER, &request().text(SET_NAME, name)).ok()?;
    let header = Attributes::after(&answer, 4);
    let kind = header.text(TYPE_NAME)?;
    let (storage, dimensions) = kind.split_once(':')?;
    let ports = dimensions.split(',').map(|part| matches!(part, "ip" | "net" | "port").then_some(part == "port"));
    let ipv6 = header.u8(FAMILY)? == libc::AF_INET6 as u8;
    Some(Shape { ports: ports.collect::<Option<_>>()?, bitmap: storage == "bitmap", ipv6 })
}

/// Asks the kernel whether the set holds a key. That changes neither the set nor its counters.
pub fn holds(socket: &mut Netlink, name: &str, shape: &Shape, protocol: Protocol, keys: &[IpsetKey]) -> Option<bool> {
    if keys.len() < shape.ports.len() {
        return Some(false);
    }
    let (mut data, mut addresses) = (Body::default(), ADDRESSES.into_iter());
    for (&port, key) in shape.ports.iter().zip(keys) {
        if !port {
            let address: IpAddr = key.address?;
            if address.is_ipv6() != shape.ipv6 {
                return Some(false);
            }
            let value = Body::default().bytes((1 + u16::from(shape.ipv6)) | NETWORK_ORDER, &address_bytes(address));
            data = data.nested(addresses.next()?, value);
        } else if shape.bitmap && !matches!(protocol, Protocol::TCP | Protocol::UDP) {
            return Some(false);
        } else {
            data = data.bytes(PORT | NETWORK_ORDER, &key.port?.to_be_bytes());
            data = if shape.bitmap { data } else { data.bytes(PROTOCOL, &[protocol.0]) };
        }
    }
    match socket.get(TEST, &request().text(SET_NAME, name).nested(DATA, data)) {
        Ok(_) => Some(true),
        Err(error) => (error.raw_os_error() == Some(NOT_IN_SET)).then_some(false),
    }
}
