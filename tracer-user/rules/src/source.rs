//! The interface through which rules read the node: its chains, sets, routes and devices.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Base, Bytes, Chain, Engines, Table, Verdict};
use lasthop_model::{Family, Protocol};

/// An nftables set or map, without its elements.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Set {
    pub anonymous: bool,
    pub interval: bool,
    /// nft's own type numbers, six bits to each part of a concatenation.
    pub key_type: u32,
    pub data_type: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Element {
    /// None for the catch-all element.
    pub key: Option<Bytes>,
    /// The last key of an interval.
    pub last: Option<Bytes>,
    pub data: Option<Bytes>,
    pub verdict: Option<Verdict>,
    pub comment: Option<String>,
}

/// A chain that is on a hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hooked {
    pub table: Table,
    pub chain: String,
    pub base: Base,
}

/// One end of a packet, as far as it is known. An ipset takes its address or its port.
#[derive(Clone, Copy, Debug)]
pub struct IpsetKey {
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
}

/// One network namespace. Each method gives None if the answer cannot be read.
pub trait Source {
    /// The active base chains, oldest first: at least those that see packets of a family.
    fn hooked(&mut self, family: Family, engines: Engines) -> Option<Vec<Hooked>>;
    fn chain(&mut self, table: &Table, name: &str) -> Option<Arc<Chain>>;
    fn set(&mut self, table: &Table, name: &str) -> Option<Set>;
    /// Every element, in the order of their keys.
    fn elements(&mut self, table: &Table, set: &str) -> Option<Arc<[Element]>>;
    /// The element that a key selects, if any.
    fn element(&mut self, table: &Table, set: &str, key: &[u8]) -> Option<Option<Element>>;
    fn ipset_name(&mut self, index: u16) -> Option<String>;
    /// For each of an ipset's dimensions, whether it is a port and not an address.
    fn ipset_dimensions(&mut self, name: &str) -> Option<Vec<bool>>;
    fn ipset_holds(&mut self, name: &str, protocol: Protocol, keys: &[IpsetKey]) -> Option<bool>;
    /// The address's `RTN_*` type.
    fn address_type(&mut self, address: IpAddr) -> Option<u8>;
    fn device_name(&mut self, index: u32) -> Option<String>;
}
