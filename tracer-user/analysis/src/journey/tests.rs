//! Journeys from made-up sightings, in which the truth is known.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use lasthop_model::{
    Device, Discard, Family, FlowId, Headers, Hook, HookVisit, IfIndex, NetnsId, PacketId, PacketState, Tcp, TcpFlags,
    Transport,
};

const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Arrives,
    /// A bridge floods it, and the copy at another pod dies there.
    ArrivesFlooded,
    Dropped,
    /// Sent by a card whose driver frees it as if it dropped it.
    Leaves,
}

#[derive(Default)]
struct Wire {
    sightings: Vec<Sighting>,
    packets: u64,
}

impl Wire {
    fn send(&mut self, direction: Direction, flags: u8, (seq, ack): (u32, u32), payload: u32, end: End) {
        let flags = TcpFlags(flags);
        let tcp =
            Tcp { source_port: 40000, destination_port: 80, seq, ack, flags, window: 1, header_length: 20, payload };
        let ip = Ip {
            source: [192, 0, 2, 1].into(),
            destination: [192, 0, 2, 2].into(),
            protocol: Protocol::TCP,
            ttl: 64,
            tos: 0,
            id: 0,
            dont_fragment: true,
            length: 40 + payload,
            fragment: None,
            transport: Transport::Tcp(tcp),
        };
        let ip = if direction.is_reply() { ip.reversed() } else { ip };
        let dropped = |reason: &str| Stage::Dropped(Arc::new(Discard { reason: Some(reason.into()), function: None }));
        let (queue, receive) = (Stage::Queue { tc: false }, Stage::Receive { tc: false });
        // Each is the buffer's number, its namespace and the stage.
        let mut way = vec![(0, 1, Stage::Output), (0, 1, queue.clone()), (0, 1, Stage::Transmit)];
        match end {
            End::Leaves => way.push((0, 1, dropped("NOMEM"))),
            End::Dropped => way.extend([(0, 2, receive), (0, 2, dropped("NETFILTER_DROP"))]),
            End::Arrives => way.extend([(0, 2, receive), (0, 2, Stage::Local)]),
            End::ArrivesFlooded => way.extend([
                (0, 2, receive.clone()),
                (1, 2, queue.clone()),
                (1, 2, Stage::Transmit),
                (0, 2, queue),
                (0, 2, Stage::Transmit),
                (1, 3, receive.clone()),
                (1, 3, Stage::Local),
                (0, 4, receive),
                (0, 4, dropped("OTHERHOST")),
            ]),
        }
        self.packets += 2;
        let kind = (end != End::Leaves).then(|| "veth".to_owned());
        for (buffer, namespace, stage) in way {
            self.sightings.push(Sighting {
                time: self.sightings.len() as u64,
                flow: FlowId(1),
                packet: PacketId(self.packets + buffer),
                direction,
                namespace: NetnsId(namespace),
                device: Some(Arc::new(Device {
                    index: IfIndex(2),
                    name: "eth0".into(),
                    kind: kind.clone(),
                    mtu: 1500,
                })),
                stage,
                headers: Arc::new(Headers { link: None, ip, inner: None, quoted: None, encrypted: false }),
                state: Arc::new(PacketState { fingerprint: self.packets as u32, ..PacketState::default() }),
            });
        }
    }

    /// A handshake, and segments of a response. Each packet is lost as often as `losses` says, and then gets through.
    fn converse(first: u32, losses: &[u8], end: End) -> Self {
        let mut wire = Self::default();
        let at = |offset: usize| first.wrapping_add(offset as u32);
        let handshake = [(Direction::Request, SYN, (7, 0), 0), (Direction::Reply, SYN | ACK, (first, 8), 0)];
        let response = (0..).flat_map(|segment| {
            let position = at(1 + segment * 100);
            [(Direction::Request, ACK, (8, position), 0), (Direction::Reply, ACK, (position, 8), 100)]
        });
        for ((direction, flags, numbers, payload), &lost) in handshake.into_iter().chain(response).zip(losses) {
            (0..lost).for_each(|_| wire.send(direction, flags, numbers, payload, End::Dropped));
            wire.send(direction, flags, numbers, payload, end);
        }
        wire
    }

    fn outcome(&self) -> Option<Outcome> {
        Journey::new(&self.sightings).finding().map(|finding| finding.outcome)
    }
}

#[test]
fn a_card_that_frees_what_it_sent_has_not_dropped_it() {
    let mut wire = Wire::default();
    wire.send(Direction::Request, SYN, (7, 0), 0, End::Leaves);
    assert_eq!(wire.outcome(), Some(Outcome::LeftNode));
}

#[test]
fn a_repeated_syn_shows_that_the_reply_did_not_arrive() {
    let mut wire = Wire::default();
    wire.send(Direction::Request, SYN, (7, 0), 0, End::Arrives);
    wire.send(Direction::Reply, SYN | ACK, (1, 8), 0, End::Leaves);
    assert_eq!(wire.outcome(), Some(Outcome::Delivered));
    wire.send(Direction::Request, SYN, (7, 0), 0, End::Arrives);
    assert_eq!(wire.outcome(), Some(Outcome::LeftNode));
}

#[test]
fn a_try_whose_hooks_went_unseen_does_not_stand_for_the_others() {
    let mut wire = Wire::default();
    wire.send(Direction::Request, SYN, (7, 0), 0, End::Dropped);
    let visit = HookVisit { family: Family::Ip, hook: Hook::Input, input: None, output: None };
    wire.sightings.insert(4, Sighting { stage: Stage::Hook(Arc::new(visit)), ..wire.sightings[3].clone() });
    wire.send(Direction::Request, SYN, (7, 0), 0, End::Dropped);
    assert!(Journey::new(&wire.sightings).finding().unwrap().subject.fatal_visit().is_some());
}

#[test]
fn a_drop_before_unreported_packets_is_no_verdict() {
    let mut wire = Wire::converse(0, &[0; 3], End::Arrives);
    wire.send(Direction::Reply, ACK, (1, 8), 100, End::Dropped);
    assert_eq!(wire.outcome(), Some(Outcome::Dropped));
    let last = wire.sightings.last().unwrap().clone();
    wire.sightings.push(Sighting { stage: Stage::Unreported, time: last.time + 1, ..last });
    assert_eq!(wire.outcome(), Some(Outcome::Delivered));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

    #[test]
    fn repaired_losses_and_flooded_copies_leave_a_flow_delivered(
        first in prop_oneof![any::<u32>(), u32::MAX - 300..],
        losses in prop::collection::vec(0..3_u8, 3..12),
        end in prop_oneof![Just(End::Arrives), Just(End::ArrivesFlooded)],
    ) {
        let wire = Wire::converse(first, &losses, end);
        prop_assert_eq!(wire.outcome(), Some(Outcome::Delivered));
        let sent = losses.len() + losses.iter().map(|&lost| usize::from(lost)).sum::<usize>();
        prop_assert_eq!(Journey::new(&wire.sightings).trails.len(), sent);
    }

    #[test]
    fn the_verdict_is_about_the_first_try_of_what_stays_lost(
        first in prop_oneof![any::<u32>(), u32::MAX - 300..],
        losses in prop::collection::vec(0..3_u8, 3..4),
        tries in 1..5_usize,
    ) {
        let mut wire = Wire::converse(first, &losses, End::Arrives);
        let since = wire.sightings.len() as u64;
        (0..tries).for_each(|_| wire.send(Direction::Reply, ACK, (first.wrapping_add(1), 8), 100, End::Dropped));
        let journey = Journey::new(&wire.sightings);
        let finding = journey.finding().unwrap();
        prop_assert_eq!((finding.outcome, finding.subject.first().time, finding.losses), (Outcome::Dropped, since, tries));
    }

    #[test]
    fn missing_sightings_never_make_a_healthy_flow_dropped(kept in prop::collection::vec(any::<bool>(), 40)) {
        let mut wire = Wire::converse(5, &[0; 8], End::Arrives);
        let mut kept = kept.into_iter();
        wire.sightings.retain(|_| kept.next().unwrap());
        prop_assert!(matches!(wire.outcome(), Some(Outcome::Delivered | Outcome::Unknown) | None));
    }
}
