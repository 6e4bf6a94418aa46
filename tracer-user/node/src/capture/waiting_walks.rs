//! The walks that the nftables trace has reported, until the visit to a hook that they belong to claims them.
//!
//! The trace runs ahead of the probes' events, by thousands of walks on a busy node. So they are indexed by a header
//! field that NAT leaves alone, and a visit looks only at those that share it.

use std::collections::hash_map::Entry;

use lasthop_model::{Ip, Transport};
use rustc_hash::FxHashMap;

use super::walk::{Base, Step};

/// One packet's walk through one base chain.
#[derive(Debug)]
pub struct Walk {
    pub base: Base,
    /// Each with the packet's mark after it.
    pub steps: Vec<(Step, u32)>,
    /// The id that all of its messages carry. The kernel derives it from the skb's address.
    pub id: u32,
    pub ip: Ip,
    /// It has IPv6 extension headers, which a message leaves out, so its protocol is unknown.
    pub extended: bool,
}

impl Walk {
    pub fn drops(&self) -> bool {
        self.steps.last().is_some_and(|step| step.0.drops())
    }

    /// Whether its packet is the one that came to a hook as `ip`. NAT in that hook may have changed one end.
    fn is_of(&self, ip: &Ip) -> bool {
        if self.extended {
            return self.ip.length == ip.length
                && (self.ip.source == ip.source || self.ip.destination == ip.destination);
        }
        let same_transport = match (self.ip.transport, ip.transport) {
            (Transport::Tcp(one), Transport::Tcp(other)) => (one.seq, one.ack) == (other.seq, other.ack),
            _ => true,
        };
        let same_end = self.ip.from() == ip.from() || self.ip.to() == ip.to() || self.ip.ports().is_none();
        same_transport && same_end && (self.ip.protocol, self.ip.id) == (ip.protocol, ip.id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Key {
    Tcp {
        seq: u32,
        ack: u32,
    },
    Ipv4 {
        id: u32,
    },
    /// IPv6 has no id, and a message does not show what follows an extension header.
    OtherIpv6,
}

impl Key {
    fn of(ip: &Ip) -> Self {
        match ip.transport {
            Transport::Tcp(tcp) => Self::Tcp { seq: tcp.seq, ack: tcp.ack },
            _ if ip.source.is_ipv4() => Self::Ipv4 { id: ip.id },
            _ => Self::OtherIpv6,
        }
    }
}

#[derive(Debug)]
struct Numbered {
    /// Walks are numbered in the order in which they began.
    number: u64,
    walk: Walk,
}

#[derive(Debug, Default)]
pub struct WaitingWalks {
    /// Each list is in the order in which its walks began, and none is empty.
    by_key: FxHashMap<Key, Vec<Numbered>>,
    /// For each id, the key and number of the latest walk that has it.
    latest: FxHashMap<u32, (Key, u64)>,
    next_number: u64,
    count: usize,
}

impl WaitingWalks {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn push(&mut self, walk: Walk) {
        let (key, number) = (if walk.extended { Key::OtherIpv6 } else { Key::of(&walk.ip) }, self.next_number);
        self.latest.insert(walk.id, (key, number));
        self.by_key.entry(key).or_default().push(Numbered { number, walk });
        (self.next_number, self.count) = (number + 1, self.count + 1);
    }

    /// The walk that a further message with this id belongs to.
    pub fn latest(&mut self, id: u32) -> Option<&mut Walk> {
        let (key, number) = self.latest.get(&id)?;
        self.by_key.get_mut(key)?.iter_mut().rfind(|one| one.number == *number).map(|one| &mut one.walk)
    }

    /// Forgets the oldest walks, so that at most `keep` remain.
    pub fn forget_oldest(&mut self, keep: u64) {
        let oldest = self.next_number.saturating_sub(keep);
        self.by_key.retain(|_, walks| {
            walks.retain(|one| one.number >= oldest);
            !walks.is_empty()
        });
        self.latest.retain(|_, (_, number)| *number >= oldest);
        self.count = self.by_key.values().map(Vec::len).sum();
    }

    /// Takes the oldest walks of a packet that `belongs` accepts, as far as they can be one visit to a hook.
    pub fn take(&mut self, ip: &Ip, mut belongs: impl FnMut(&Walk) -> bool) -> Vec<Walk> {
        let key = Key::of(ip);
        let taken = self.take_under(key, ip, &mut belongs);
        let may_be_extended = ip.source.is_ipv6() && key != Key::OtherIpv6;
        if taken.is_empty() && may_be_extended { self.take_under(Key::OtherIpv6, ip, &mut belongs) } else { taken }
    }

    fn take_under(&mut self, key: Key, ip: &Ip, belongs: &mut impl FnMut(&Walk) -> bool) -> Vec<Walk> {
        let Entry::Occupied(mut walks) = self.by_key.entry(key) else { return Vec::new() };
        let mut taken: Vec<Walk> = Vec::new();
        let mut index = 0;
        while let Some(Numbered { walk, .. }) = walks.get().get(index) {
            if !walk.is_of(ip) || !belongs(walk) {
                index += 1;
            } else if taken.iter().any(|earlier| earlier.base == walk.base || earlier.drops()) {
                break;
            } else {
                let Numbered { number, walk } = walks.get_mut().remove(index);
                if self.latest.get(&walk.id) == Some(&(key, number)) {
                    self.latest.remove(&walk.id);
                }
                taken.push(walk);
            }
        }
        if walks.get().is_empty() {
            walks.remove();
        }
        self.count -= taken.len();
        taken
    }
}
