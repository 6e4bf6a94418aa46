//! A packet as rules read it. Any byte or value may be unknown to lasthop.

use std::net::IpAddr;
use std::sync::Arc;

use crate::{Bytes, Element, Layer, Source, Table, Value};
use crate::{address_bytes, address_from, big_endian, ct, fib, meta};
use lasthop_model::{Candidate, Conntrack, ConntrackState, Device, Endpoint, HookVisit, Ip, Transport};

const IPV6_FRAGMENT_HEADER: u8 = 44;

/// Why a value cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// The packet has no such value, so the rule does not match.
    Absent,
    Unknown,
}

pub type Reading<T = Bytes> = Result<T, Missing>;

#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub visit: Arc<HookVisit>,
    pub ip: Ip,
    pub mark: Option<u32>,
    pub conntrack: Option<Conntrack>,
    network: [Option<u8>; 40],
    transport: [Option<u8>; 16],
}

fn known<T>(value: Option<T>) -> Reading<T> {
    value.ok_or(Missing::Unknown)
}

pub fn resized(mut bytes: Bytes, length: usize) -> Bytes {
    bytes.resize(length, 0);
    bytes
}

impl Packet {
    pub fn new(candidate: &Candidate) -> Self {
        let Candidate { ip, mark, conntrack, .. } = *candidate;
        let visit = candidate.visit.clone();
        let mut packet = Self { visit, ip, mark: Some(mark), conntrack, network: [None; 40], transport: [None; 16] };
        packet.fill_network();
        packet.fill_transport();
        packet.readdress(true, Some(ip.from()));
        packet.readdress(false, Some(ip.to()));
        packet
    }

    fn fill_network(&mut self) {
        let ip = self.ip;
        let mut put = |offset, bytes: &[u8]| self.write(&Value::network(offset, bytes.len()), Some(bytes));
        if ip.source.is_ipv4() {
            let fragment = ip.fragment.map_or(0, |fragment| (fragment.offset / 8) | u16::from(fragment.more) << 13);
            put(1, &[ip.tos]);
            put(2, &(ip.length as u16).to_be_bytes());
            put(4, &(ip.id as u16).to_be_bytes());
            put(6, &(fragment | u16::from(ip.dont_fragment) << 14).to_be_bytes());
            put(8, &[ip.ttl, ip.protocol.0]);
        } else {
            // The flow label begins in the second byte. Its other two bytes stay unknown, and so does any test of it.
            put(0, &(0x6000 | u16::from(ip.tos) << 4).to_be_bytes());
            put(4, &(ip.length.saturating_sub(40) as u16).to_be_bytes());
            put(6, &[if ip.fragment.is_some() { IPV6_FRAGMENT_HEADER } else { ip.protocol.0 }, ip.ttl]);
        }
    }

    fn fill_transport(&mut self) {
        let transport = self.ip.transport;
        let mut put = |offset, bytes: &[u8]| self.write(&Value::transport(offset, bytes.len()), Some(bytes));
        match transport {
            Transport::Tcp(tcp) => {
                put(4, &tcp.seq.to_be_bytes());
                put(8, &tcp.ack.to_be_bytes());
                put(12, &[(tcp.header_length / 4) << 4, tcp.flags.0]);
                put(14, &tcp.window.to_be_bytes());
            }
            Transport::Udp(udp) => put(4, &(udp.payload.saturating_add(8) as u16).to_be_bytes()),
            Transport::Icmp(icmp) => {
                put(0, &[icmp.kind, icmp.code]);
                put(4, &icmp.rest.to_be_bytes());
            }
            Transport::Other => {}
        }
    }

    pub fn ipv6(&self) -> bool {
        self.ip.source.is_ipv6()
    }

    /// Changes something that rules can read; with None, to something unknown.
    pub fn write(&mut self, place: &Value, bytes: Option<&[u8]>) {
        let (header, offset, length): (&mut [Option<u8>], _, _) = match *place {
            Value::Payload { layer: Layer::Network, offset, length } => (&mut self.network, offset, length),
            Value::Payload { layer: Layer::Transport, offset, length } => (&mut self.transport, offset, length),
            Value::Meta(meta::MARK) => {
                self.mark = bytes.and_then(<[u8]>::first_chunk).copied().map(u32::from_ne_bytes);
                return;
            }
            _ => return,
        };
        for (index, byte) in header.iter_mut().skip(offset).take(length).enumerate() {
            *byte = bytes.and_then(|bytes| bytes.get(index).copied());
        }
    }

    pub fn readdress(&mut self, source: bool, to: Option<Endpoint>) {
        self.write(&Value::address(self.ipv6(), source), to.map(|to| address_bytes(to.address)).as_deref());
        if self.ip.ports().is_some() {
            let port = to.and_then(|to| to.port).map(u16::to_be_bytes);
            self.write(&Value::port(source), port.as_ref().map(|port| &port[..]));
        }
    }

    /// Makes every byte unknown in which `other` differs, and likewise the mark.
    pub fn intersect(&mut self, other: &Self) {
        self.mark = self.mark.filter(|_| self.mark == other.mark);
        let ours = self.network.iter_mut().chain(&mut self.transport);
        for (ours, theirs) in ours.zip(other.network.iter().chain(&other.transport)) {
            *ours = ours.filter(|_| ours == theirs);
        }
    }

    fn header(&self, place: &Value) -> Reading {
        let (header, offset, length): (&[Option<u8>], _, _) = match *place {
            Value::Payload { layer: Layer::Network, offset, length } => (&self.network, offset, length),
            Value::Payload { layer: Layer::Transport, offset, length } => {
                if self.ip.fragment.is_some_and(|fragment| fragment.offset != 0) {
                    return Err(Missing::Absent);
                }
                (&self.transport, offset, length)
            }
            _ => return Err(Missing::Unknown),
        };
        known(header.get(offset..offset + length).and_then(|bytes| bytes.iter().copied().collect()))
    }

    pub fn address(&self, source: bool) -> Option<IpAddr> {
        address_from(&self.header(&Value::address(self.ipv6(), source)).ok()?)
    }

    pub fn port(&self, source: bool) -> Option<u16> {
        self.ip.ports().and(self.header(&Value::port(source)).ok()).map(|port| big_endian(&port) as u16)
    }

    pub fn read(&self, value: &Value, table: &Table, source: &mut dyn Source) -> Reading {
        match value {
            Value::Constant(bytes) => Ok(bytes.clone()),
            Value::Payload { .. } => self.header(value),
            Value::Meta(key) => known(self.meta(*key)),
            Value::Conntrack { key, .. } => self.tracked(*key),
            Value::Fib { flags: flags @ (fib::SOURCE | fib::DESTINATION), result: fib::ADDRESS_TYPE } => {
                let kind = source.address_type(known(self.address(*flags == fib::SOURCE))?);
                Ok(u32::from(known(kind)?).to_ne_bytes().to_vec())
            }
            Value::Number { modulus: 1, offset, .. } => Ok(offset.to_ne_bytes().to_vec()),
            Value::Bitwise { of, mask, xor } => {
                let of = resized(self.read(of, table, source)?, mask.len());
                Ok(of.iter().zip(mask).zip(xor).map(|((byte, mask), xor)| byte & mask ^ xor).collect())
            }
            Value::Swapped { of, size } => {
                let mut bytes = self.read(of, table, source)?;
                if cfg!(target_endian = "little") {
                    bytes.chunks_mut(*size).for_each(<[u8]>::reverse);
                }
                Ok(bytes)
            }
            Value::Concat(_) => self.parts(value, table, source).map(|parts| parts.concat()),
            Value::Mapped { key, set } => known(self.find(key, set, table, source)?.ok_or(Missing::Absent)?.data),
            _ => Err(Missing::Unknown),
        }
    }

    /// A key's parts, as a set holds them.
    pub fn parts(&self, key: &Value, table: &Table, source: &mut dyn Source) -> Reading<Vec<Bytes>> {
        let Value::Concat(parts) = key else { return Ok(vec![self.read(key, table, source)?]) };
        parts.iter().map(|part| self.read(part, table, source).map(padded)).collect()
    }

    /// The element of a set that this packet selects.
    pub fn find(&self, key: &Value, name: &str, table: &Table, source: &mut dyn Source) -> Reading<Option<Element>> {
        let parts = match self.parts(key, table, source) {
            Err(Missing::Unknown) if self.misses_anyway(key, name, table, source) == Some(true) => return Ok(None),
            parts => parts?,
        };
        let set = known(source.set(table, name))?;
        if !set.anonymous && !set.interval {
            return known(source.element(table, name, &parts.concat()));
        }
        // The catch-all element comes last.
        Ok(known(source.elements(table, name))?.iter().find(|element| covers(element, &parts)).cloned())
    }

    /// Whether the known parts of a key rule out every element, as a ping's protocol does in a set of ports.
    fn misses_anyway(&self, key: &Value, name: &str, table: &Table, source: &mut dyn Source) -> Option<bool> {
        let Value::Concat(parts) = key else { return None };
        source.set(table, name).filter(|set| !set.interval)?;
        let known = parts.iter().map_while(|part| self.read(part, table, source).ok());
        let start: Bytes = known.flat_map(padded).collect();
        let may_match = |element: &Element| element.key.as_ref().is_none_or(|key| key.starts_with(&start));
        Some(!source.elements(table, name)?.iter().any(may_match))
    }

    fn meta(&self, key: u32) -> Option<Bytes> {
        let index = |device: &Option<Arc<Device>>| device.as_ref().map_or(0, |device| device.index.0).to_ne_bytes();
        let name = |device: &Option<Arc<Device>>| {
            resized(device.as_ref().map(|device| device.name.as_bytes().to_vec()).unwrap_or_default(), 16)
        };
        Some(match key {
            meta::LENGTH => self.ip.length.to_ne_bytes().into(),
            meta::PROTOCOL => if self.ipv6() { [0x86, 0xdd] } else { [0x08, 0x00] }.into(),
            meta::MARK => self.mark?.to_ne_bytes().into(),
            meta::IIF => index(&self.visit.input).into(),
            meta::OIF => index(&self.visit.output).into(),
            meta::IIFNAME => name(&self.visit.input),
            meta::OIFNAME => name(&self.visit.output),
            meta::NFPROTO => vec![self.visit.family.to_kernel()],
            meta::L4PROTO => vec![self.ip.protocol.0],
            _ => return None,
        })
    }

    fn tracked(&self, key: u32) -> Reading {
        let conntrack = known(self.conntrack)?;
        let state = match conntrack.state {
            ConntrackState::New => ct::NEW,
            ConntrackState::Established => ct::ESTABLISHED,
            ConntrackState::Related => ct::RELATED,
            ConntrackState::Untracked => ct::UNTRACKED,
        };
        match key {
            ct::STATE => Ok(state.to_ne_bytes().into()),
            _ if state == ct::UNTRACKED => Err(Missing::Absent),
            ct::DIRECTION => Ok(vec![conntrack.reply.into()]),
            ct::STATUS => Ok(conntrack.status.to_ne_bytes().into()),
            _ => Err(Missing::Unknown),
        }
    }
}

/// Each part of a concatenation has a range of its own.
/// Each part of a concatenated key takes whole registers.
fn padded(bytes: Bytes) -> Bytes {
    let length = bytes.len().next_multiple_of(4);
    resized(bytes, length)
}

fn covers(element: &Element, parts: &[Bytes]) -> bool {
    let Some(first) = &element.key else { return true };
    let last = element.last.as_ref().unwrap_or(first);
    let mut start = 0;
    parts.iter().all(|part| {
        let place = start..first.len().min(start + part.len());
        start = place.end;
        let part = &part[..place.len()];
        &first[place.clone()] <= part && last.get(place).is_some_and(|last| part <= last)
    })
}
