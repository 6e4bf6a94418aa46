//! The recent ARP and NDP frames about the next hops of followed packets.
//!
//! Most are answered and matter to nobody, so none is recorded unless the analysis asks for it.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv6Addr};

use lasthop_model::{FlowId, Mac, NeighbourFrame, NeighbourFrames, NeighbourFramesFor, PacketId, Protocol, Sighting};
use rustc_hash::FxHashSet;

use super::headers;

/// The flow in their sightings. No reported flow has this id.
pub const FLOW: FlowId = FlowId(0);
/// Enough for three requests, each of which a bridge copies to a few hundred pods.
pub const MOST: usize = 2048;

const SECOND: u64 = 1_000_000_000;

/// What a frame says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    about: IpAddr,
    answers: bool,
    asker: IpAddr,
    mac: Option<Mac>,
}

impl Message {
    /// `bytes` start at an ARP message, or at the IPv6 header of a neighbour solicitation or advertisement, or at
    /// that of a tunnel around either.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let bytes = headers::innermost(bytes);
        if let Some((sender, mac, target)) = headers::arp(bytes) {
            return Some(match bytes[7] {
                1 => Self { about: target, answers: false, asker: sender, mac: None },
                _ => Self { about: sender, answers: true, asker: target, mac: Some(mac) },
            });
        }
        const TARGET_LINK_ADDRESS: [u8; 2] = [2, 1];
        let address = |at: usize| Some(IpAddr::from(Ipv6Addr::from(*bytes.get(at..)?.first_chunk::<16>()?)));
        let mac = bytes.get(64..).and_then(|option| option.strip_prefix(&TARGET_LINK_ADDRESS)?.first_chunk());
        match (bytes.first()? >> 4, Protocol(*bytes.get(6)?), bytes.get(40)?) {
            (6, Protocol::ICMPV6, 135) => {
                Some(Self { about: address(48)?, answers: false, asker: address(8)?, mac: None })
            }
            (6, Protocol::ICMPV6, 136) => {
                Some(Self { about: address(48)?, answers: true, asker: address(24)?, mac: mac.copied().map(Mac) })
            }
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct RecentFrames {
    /// Oldest first, each with the address that it is about.
    frames: VecDeque<(IpAddr, PacketId, NeighbourFrame)>,
    /// The latest time at which a frame was left out, or is no longer kept.
    last_gap: Option<u64>,
    /// The probes' count of the frames that they did not follow.
    unfollowed: u64,
}

impl RecentFrames {
    pub fn add(&mut self, Message { about, answers, asker, mac }: Message, sighting: Sighting) {
        if let Some((.., frame)) = self.frames.iter_mut().rev().find(|one| one.1 == sighting.packet) {
            return frame.sightings.push(sighting);
        }
        if self.frames.len() == MOST {
            self.last_gap = self.last_gap.max(self.frames.pop_front().map(|(.., oldest)| oldest.sightings[0].time));
        }
        let packet = sighting.packet;
        self.frames.push_back((about, packet, NeighbourFrame { answers, asker, mac, sightings: vec![sighting] }));
    }

    /// Takes the probes' running count of the frames that they did not follow, and of lost events.
    pub fn count_unfollowed(&mut self, total: u64, now: u64) {
        if std::mem::replace(&mut self.unfollowed, total) != total {
            self.last_gap = Some(now);
        }
    }

    pub fn answer(&self, query: &NeighbourFramesFor) -> NeighbourFrames {
        let times = query.first_second * SECOND..(query.last_second + 1) * SECOND;
        let wanted = self.frames.iter().rev().filter(|one| one.0 == query.address).map(|one| &one.2);
        let mut seen = FxHashSet::default();
        let is_new = |frame: &&NeighbourFrame| {
            let place = |one: &Sighting| (one.namespace, one.device.as_ref().map(|device| device.index));
            let ends = (
                frame.sightings.first().map(place),
                frame.sightings.last().map(|last| (place(last), last.stage.clone())),
            );
            seen.insert((frame.answers, frame.asker, frame.mac, ends))
        };
        let frames = wanted.filter(|frame| times.contains(&frame.sightings[0].time)).filter(is_new);
        let mut frames: Vec<NeighbourFrame> = frames.cloned().collect();
        frames.reverse();
        NeighbourFrames { frames, complete: self.last_gap.is_none_or(|gap| gap < times.start) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn a_request_and_its_answer_name_the_same_two_hosts(asker: [u8; 4], about: [u8; 4], mac: [u8; 6], cut in 0..28_usize) {
            let request = [&[0, 1, 8, 0, 6, 4, 0, 1][..], &[2; 6], &asker, &[0; 6], &about].concat();
            let answer = [&[0, 1, 8, 0, 6, 4, 0, 2][..], &mac, &about, &[2; 6], &asker].concat();
            let asked = Message { about: about.into(), answers: false, asker: asker.into(), mac: None };
            prop_assert_eq!(Message::read(&request), Some(asked));
            prop_assert_eq!(Message::read(&answer), Some(Message { answers: true, mac: Some(Mac(mac)), ..asked }));
            prop_assert_eq!(Message::read(&answer[..cut]), None);
        }

        #[test]
        fn an_advertisement_gives_its_mac_only_if_it_is_whole(asker: [u8; 16], about: [u8; 16], mac: [u8; 6], cut in 0..72_usize) {
            let ip = [&[0x60, 0, 0, 0, 0, 32, 58, 255][..], &about, &asker].concat();
            let answer = [&ip[..], &[136, 0, 0, 0, 0x60, 0, 0, 0], &about, &[2, 1], &mac].concat();
            let said = Message { about: about.into(), answers: true, asker: asker.into(), mac: Some(Mac(mac)) };
            prop_assert_eq!(Message::read(&answer), Some(said));
            prop_assert_eq!(Message::read(&answer[..cut]), (cut >= 64).then_some(Message { mac: None, ..said }));
        }
    }
}
