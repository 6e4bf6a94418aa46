//! Journeys from made-up sightings, in which the truth is known.

use std::sync::Arc;

use lasthop_model::{Family, Hook, HookVisit};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::wire::{ACK, End, MILLISECOND, SYN, Wire};
use super::*;

/// A handshake, and segments of a response. Each packet is lost as often as `losses` says, and then gets through.
fn converse(first: u32, losses: &[u8], end: End) -> Wire {
    let mut wire = Wire::default();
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

#[test]
fn a_card_that_frees_what_it_sent_has_not_dropped_it() {
    let mut wire = Wire::default();
    wire.send(Direction::Request, SYN, (7, 0), 0, End::Leaves);
    assert_eq!(wire.outcome(), Some(Outcome::LeftNode));
}

#[test]
fn an_infiniband_device_is_a_card() {
    let mut wire = Wire::default();
    wire.send(Direction::Request, SYN, (7, 0), 0, End::Leaves);
    for device in wire.sightings.iter_mut().filter_map(|sighting| sighting.device.as_mut()) {
        Arc::make_mut(device).kind = Some("ipoib".into());
    }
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
    let mut wire = converse(0, &[0; 3], End::Arrives);
    wire.send(Direction::Reply, ACK, (1, 8), 100, End::Dropped);
    assert_eq!(wire.outcome(), Some(Outcome::Dropped));
    let last = wire.sightings.last().unwrap().clone();
    wire.sightings.push(Sighting { stage: Stage::Unreported, time: last.time + 1, ..last });
    assert_eq!(wire.outcome(), Some(Outcome::Delivered));
}

/// The outcome of a UDP flow, and how many of its losses were repaired. Each step is a direction, a size, what becomes of
/// the datagram, and the milliseconds that pass before it.
fn datagrams(steps: &[(Direction, u32, End, u64)]) -> (Outcome, usize) {
    let mut wire = Wire::default();
    for &(direction, size, end, pause) in steps {
        wire.wait(pause * MILLISECOND);
        wire.send_datagram(direction, size, end);
    }
    (wire.outcome().unwrap(), Journey::new(&wire.sightings).repaired_losses().count())
}

#[test]
fn a_datagram_is_repaired_only_by_a_retry_that_is_answered() {
    use Direction::{Reply, Request};
    let (lost, answer) = ((Request, 40, End::Dropped, 0), (Reply, 90, End::Arrives, 0));
    let next = |size, pause| (Request, size, End::Arrives, pause);
    assert_eq!(datagrams(&[lost, next(40, 1000), answer]), (Outcome::Delivered, 1));
    assert_eq!(
        datagrams(&[next(40, 0), (Reply, 90, End::Dropped, 0), next(40, 1000), answer]),
        (Outcome::Delivered, 1)
    );
    // One-way traffic; another question; and the second of two questions that were sent together.
    assert_eq!(datagrams(&[lost, next(40, 1000)]), (Outcome::Dropped, 0));
    assert_eq!(datagrams(&[lost, next(41, 1000), answer]), (Outcome::Dropped, 0));
    assert_eq!(datagrams(&[lost, next(40, 0), answer]), (Outcome::Dropped, 0));
    // The ends talk on.
    assert_eq!(datagrams(&[lost, next(50, 0), answer, next(60, 0), answer]), (Outcome::Delivered, 0));
}

#[test]
fn a_retry_that_a_slow_server_had_not_yet_answered_repairs_a_lost_reply() {
    use Direction::{Reply, Request};
    let (ask, answer) = (|size, pause| (Request, size, End::Arrives, pause), (Reply, 90, End::Arrives, 0));
    let lost = |pause| (Reply, 90, End::Dropped, pause);
    assert_eq!(datagrams(&[ask(40, 0), ask(40, 400), lost(500), answer]), (Outcome::Delivered, 1));
    assert_eq!(datagrams(&[ask(40, 0), lost(395), ask(40, 5), answer]), (Outcome::Delivered, 1));
    // Another question; two questions sent together; and a later question, whose own reply is lost.
    assert_eq!(datagrams(&[ask(40, 0), ask(41, 400), lost(500), answer]), (Outcome::Dropped, 0));
    assert_eq!(datagrams(&[ask(40, 0), ask(40, 30), lost(500), answer]), (Outcome::Dropped, 0));
    assert_eq!(datagrams(&[ask(40, 0), ask(40, 400), answer, ask(40, 100), lost(0)]), (Outcome::Dropped, 0));
}

#[test]
fn a_busy_flow_whose_datagrams_are_all_dropped_from_some_time_on_has_failed() {
    let mut wire = Wire::default();
    wire.send_datagram(Direction::Request, 40, End::Arrives);
    wire.send_datagram(Direction::Reply, 90, End::Arrives);
    (0..3).for_each(|_| wire.send_datagram(Direction::Request, 40, End::Dropped));
    let mark = |wire: &mut Wire| {
        let last = wire.sightings.last().unwrap().clone();
        wire.sightings.push(Sighting { stage: Stage::Unreported, time: last.time + 1, ..last });
    };
    mark(&mut wire);
    assert_eq!(wire.outcome(), Some(Outcome::Dropped));
    wire.send_datagram(Direction::Request, 40, End::Arrives);
    mark(&mut wire);
    assert_eq!(wire.outcome(), Some(Outcome::Delivered));
}

#[test]
fn a_datagram_for_a_client_that_has_closed_is_no_loss() {
    let mut wire = Wire::default();
    wire.send_datagram(Direction::Request, 40, End::Arrives);
    wire.send_datagram(Direction::Reply, 90, End::Discarded("NO_SOCKET"));
    let journey = Journey::new(&wire.sightings);
    assert_eq!(
        (wire.outcome(), journey.early_close()),
        (Some(Outcome::Delivered), Some(EarlyClose::ClientBeforeAnswer))
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

    #[test]
    fn repaired_losses_and_flooded_copies_leave_a_flow_delivered(
        first in prop_oneof![any::<u32>(), u32::MAX - 300..],
        losses in prop::collection::vec(0..3_u8, 3..12),
        end in prop_oneof![Just(End::Arrives), Just(End::ArrivesFlooded)],
    ) {
        let wire = converse(first, &losses, end);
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
        let mut wire = converse(first, &losses, End::Arrives);
        let before = wire.sightings.len();
        (0..tries).for_each(|_| wire.send(Direction::Reply, ACK, (first.wrapping_add(1), 8), 100, End::Dropped));
        let journey = Journey::new(&wire.sightings);
        let finding = journey.finding().unwrap();
        prop_assert_eq!((finding.outcome, finding.subject.first().time, finding.losses), (Outcome::Dropped, wire.sightings[before].time, tries));
    }

    #[test]
    fn missing_sightings_never_make_a_healthy_flow_dropped(kept in prop::collection::vec(any::<bool>(), 56)) {
        let mut wire = converse(5, &[0; 8], End::Arrives);
        let mut kept = kept.into_iter();
        wire.sightings.retain(|_| kept.next().unwrap());
        prop_assert!(matches!(wire.outcome(), Some(Outcome::Delivered | Outcome::Unknown) | None));
    }
}
