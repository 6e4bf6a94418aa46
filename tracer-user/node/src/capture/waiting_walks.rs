//! The walks that the nftables trace has reported, until the visit to a hook that they belong to claims them.
//!
//! The trace runs ahead of the probes' events, by thousands of walks on a busy node. So they are indexed by a header
//! field that NAT leaves alone, and a visit looks only at those that share it.

use std::collections::hash_map::Entry;

use lasthop_model::{Ip, Transport};
use rustc_hash::FxHashMap;

use super::traced_packet::{Shown, TracedPacket};
use super::walk::{Base, Step};

/// One packet's walk through one base chain.
#[derive(Debug)]
pub struct Walk {
    pub base: Base,
    /// Each with the packet's mark after it.
    pub steps: Vec<(Step, u32)>,
    /// The id that all of its messages carry. The kernel derives it from the skb's address.
    pub id: u32,
    pub packet: TracedPacket,
}

impl Walk {
    pub fn drops(&self) -> bool {
        self.steps.last().is_some_and(|step| step.0.drops())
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
        let (key, number) = (
            if walk.packet.shown == Shown::Whole { Key::of(&walk.packet.ip) } else { Key::OtherIpv6 },
            self.next_number,
        );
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
        // Another processor's similar packet may be ahead of this one in the trace, and behind it in the probes' events.
        let exact = |Numbered { walk, .. }: &Numbered| walk.packet.is_exactly(ip) && belongs(walk);
        let mut index = walks.get().iter().position(exact).unwrap_or(0);
        while let Some(Numbered { walk, .. }) = walks.get().get(index) {
            if !walk.packet.may_be(ip) || !belongs(walk) {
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

#[cfg(test)]
mod tests {
    use lasthop_model::Family;

    use super::super::headers;
    use super::*;

    const UDP: u8 = 17;
    const FRAGMENT: u8 = 44;

    fn ipv6(next_header: u8) -> Vec<u8> {
        [&[0x60, 0, 0, 0, 5, 0, next_header, 64][..], &[1; 16], &[2; 16]].concat()
    }

    fn udp(source_port: u8) -> Vec<u8> {
        vec![0, source_port, 0, 53, 5, 0, 0, 0]
    }

    /// A walk for each pair of a message's headers, with its index as its id.
    fn waiting(messages: &[(Option<&[u8]>, &[u8])]) -> WaitingWalks {
        let mut waiting = WaitingWalks::default();
        for (id, &(network, transport)) in (0..).zip(messages) {
            let base = Base { family: Family::Ip6, table: "filter".into(), table_handle: None, chain: "INPUT".into() };
            let packet = TracedPacket::decode(network, Some(transport)).unwrap();
            waiting.push(Walk { base, steps: Vec::new(), id, packet });
        }
        waiting
    }

    fn taken(waiting: &mut WaitingWalks, packet: &[Vec<u8>]) -> Vec<u32> {
        let ip = headers::decode(&packet.concat(), 0).unwrap().ip;
        waiting.take(&ip, |_| true).iter().map(|walk| walk.id).collect()
    }

    #[test]
    fn a_datagram_passes_over_the_walk_of_another_client() {
        let mut waiting = waiting(&[(Some(&ipv6(UDP)), &udp(1)), (Some(&ipv6(UDP)), &udp(2))]);
        assert_eq!(taken(&mut waiting, &[ipv6(UDP), udp(2)]), [1]);
        assert_eq!(taken(&mut waiting, &[ipv6(UDP), udp(1)]), [0]);
    }

    #[test]
    fn fragments_of_one_length_each_take_their_own_walk() {
        let header = ipv6(FRAGMENT);
        let at = |offset: u8| vec![UDP, 0, offset, 1, 0, 0, 0, 9];
        let mut waiting = waiting(&[(Some(&header), &udp(1)), (Some(&header), &udp(2)), (None, &header[..20])]);
        assert_eq!(taken(&mut waiting, &[header.clone(), at(5)]), [2]);
        assert_eq!(taken(&mut waiting, &[header.clone(), at(0), udp(2)]), [1]);
        assert_eq!(taken(&mut waiting, &[header.clone(), at(0), udp(1)]), [0]);
    }
}
