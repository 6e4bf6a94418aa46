//! The judge against a simulated pair of TCP ends, and against exchanges that are written out.

use lasthop_model::Direction::{self, Reply, Request};
use lasthop_model::{Facts, FlowId, Observation, Observed, Outcome, Stage};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::simulation::{Ending, Plan, Simulation};
use crate::journey::wire::{ACK, CLIENT, End, FIN, MILLISECOND, NODE, RST, SYN, Wire};
use crate::journey::{EarlyClose, Journey, Kind};
use crate::report::AnswerKind;
use crate::request::{Circumstances, Exchange, judge};

fn plans() -> impl Strategy<Value = Plan> {
    use Ending::*;
    let initial = || prop_oneof![any::<u32>(), u32::MAX - 400..];
    let ending = prop::sample::select(vec![ClientCloses, ClientAborts, ServerCloses, ServerAborts, HalfClose]);
    let some_segments = |most| prop::collection::btree_set(0..40_usize, 0..most);
    let ends = ([initial(), initial()], [1..400_u32, 1..400], ending, prop::option::of(1000..u32::MAX - 1000));
    let path = (prop::collection::vec(0..30_u64, 1..7), some_segments(6), some_segments(3));
    (ends, any::<[bool; 3]>(), path).prop_map(|(ends, [fast_open, keepalive, zero_window], path)| {
        let ((initial, sizes, ending, time_wait), (delays, dropped, repeated)) = (ends, path);
        Plan {
            initial,
            sizes,
            ending,
            fast_open,
            time_wait,
            keepalive,
            zero_window,
            delays,
            dropped,
            repeated,
            blocked: None,
        }
    })
}

fn blocks() -> impl Strategy<Value = (usize, Direction)> {
    (0..24_usize, prop::sample::select(vec![Request, Reply]))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(13), ..ProptestConfig::default() })]

    #[test]
    fn occasional_drops_are_never_blamed(plan in plans()) {
        let run = Simulation::run(&plan);
        prop_assert!(run.client_succeeded, "{}", run.wire);
        let journey = Journey::new(&run.wire.sightings);
        prop_assert_eq!((run.wire.outcome(), journey.early_close()), (Some(Outcome::Delivered), None), "{}", run.wire);
        prop_assert!(journey.repaired_losses().all(|lost| lost.last().namespace == NODE), "{}", run.wire);
    }

    #[test]
    fn a_lasting_drop_is_blamed_exactly_if_the_client_fails(plan in plans(), blocked in blocks()) {
        let plan = Plan { blocked: Some(blocked), ..plan };
        let run = Simulation::run(&plan);
        let journey = Journey::new(&run.wire.sightings);
        let finding = journey.finding().unwrap();
        let blamed = (finding.outcome == Outcome::Dropped).then_some(finding.subject.last().namespace);
        prop_assert_eq!(blamed, (!run.client_succeeded).then_some(NODE), "{}", run.wire);
        prop_assert_eq!(finding.outcome == Outcome::Delivered, run.client_succeeded, "{}", run.wire);
    }

    #[test]
    fn a_flow_is_delivered_though_its_bare_acks_go_unseen(plan in plans()) {
        // `watch --losses` begins to follow them at the first drop.
        let mut wire = Simulation::run(&Plan { zero_window: false, ..plan }).wire;
        let journey = Journey::new(&wire.sightings);
        let first_loss = journey.losses().next().map_or(u64::MAX, |lost| lost.last().time);
        let unseen = journey.of_kind(Kind::Ack).filter(|ack| ack.first().time < first_loss);
        let unseen: Vec<_> = unseen.map(|ack| ack.first().packet).collect();
        wire.sightings.retain(|sighting| !unseen.contains(&sighting.packet));
        prop_assert_eq!(wire.outcome(), Some(Outcome::Delivered), "{}", wire);
    }

    #[test]
    fn the_verdict_is_right_though_the_server_is_on_another_machine(plan in plans(), blocked in prop::option::of(blocks())) {
        let plan = Plan { blocked, ..plan };
        let mut run = Simulation::run(&plan);
        run.wire.hide_the_server();
        let expected = if run.client_succeeded { Outcome::Delivered } else { Outcome::Dropped };
        prop_assert_eq!(run.wire.outcome(), Some(expected), "{}", run.wire);
    }

    #[test]
    fn the_verdict_is_right_though_some_packets_go_unreported(
        plan in plans(), blocked in prop::option::of(blocks()), first in 3..12_usize, count in 1..6_usize,
    ) {
        let plan = Plan { blocked, ..plan };
        let mut run = Simulation::run(&plan);
        let journey = Journey::new(&run.wire.sightings);
        // The probes report every SYN, FIN and reset, and every packet after a pause.
        let burst = journey.trails.iter().skip(first).take(count).filter(|trail| trail.first().time < 100 * MILLISECOND);
        let unreported = burst.filter(|trail| matches!(trail.kind, Kind::Data | Kind::Ack));
        let unreported: Vec<_> = unreported.map(|trail| trail.first().packet).collect();
        run.wire.leave_unreported(&unreported);
        let expected = if run.client_succeeded { Outcome::Delivered } else { Outcome::Dropped };
        prop_assert_eq!(run.wire.outcome(), Some(expected), "{}", run.wire);
    }
}

/// A handshake, and a request of 10 bytes. The client goes on at 111, and the server at 501.
fn asked() -> Wire {
    let mut wire = Wire::default();
    wire.send(Request, SYN, (100, 0), 0, End::Arrives);
    wire.send(Reply, SYN | ACK, (500, 101), 0, End::Arrives);
    wire.send(Request, ACK, (101, 501), 10, End::Arrives);
    wire.send(Reply, ACK, (501, 111), 0, End::Arrives);
    wire
}

/// The same, and an answer of 50 bytes. The server goes on at 551.
fn answered() -> Wire {
    let mut wire = asked();
    wire.send(Reply, ACK, (501, 111), 50, End::Arrives);
    wire.send(Request, ACK, (111, 551), 0, End::Arrives);
    wire
}

fn verdict(wire: &Wire) -> (Outcome, Option<EarlyClose>) {
    (wire.outcome().unwrap(), Journey::new(&wire.sightings).early_close())
}

/// The packets blame neither end, and an HTTP request still counts as failed, by the server's close.
#[track_caller]
fn assert_closed_without_an_answer(wire: &Wire) {
    assert_eq!(verdict(wire), (Outcome::Delivered, None));
    let (journey, facts) = (Journey::new(&wire.sightings), Facts::default());
    let request = [Observation { time: 0, flow: FlowId(0), what: Observed::HttpRequest }];
    let (outcome, ended) = (Outcome::Delivered, Some(u64::MAX));
    let watched = Circumstances { facts: &facts, outcome, ended, command_failed: false, watching: true };
    let answer = judge(Exchange::new(&journey, &request), watched).unwrap().answer;
    assert_eq!((answer.ok, answer.kind), (false, AnswerKind::Closed));
}

#[test]
fn a_client_that_closed_before_the_answer_is_said_to_have() {
    let mut wire = asked();
    wire.send(Request, FIN | ACK, (111, 501), 0, End::Arrives);
    wire.send(Reply, ACK, (501, 112), 50, End::Discarded(""));
    wire.send(Request, RST, (112, 0), 0, End::Arrives);
    assert_eq!(verdict(&wire), (Outcome::Delivered, Some(EarlyClose::ClientBeforeAnswer)));
}

#[test]
fn a_reset_for_a_repeated_fin_does_not_show_who_closed_first() {
    let mut server_first = asked();
    server_first.send(Reply, FIN | ACK, (501, 111), 0, End::Arrives);
    server_first.send(Request, FIN | ACK, (111, 502), 0, End::Arrives);
    server_first.send(Reply, FIN | ACK, (501, 111), 0, End::Discarded(""));
    server_first.send(Request, RST, (111, 0), 0, End::Arrives);
    assert_closed_without_an_answer(&server_first);

    let mut client_first = asked();
    client_first.send(Request, FIN | ACK, (111, 501), 0, End::Arrives);
    client_first.send(Reply, FIN | ACK, (501, 112), 0, End::Arrives);
    client_first.send(Request, FIN | ACK, (111, 501), 0, End::Discarded(""));
    client_first.send(Reply, RST, (501, 0), 0, End::Arrives);
    assert_closed_without_an_answer(&client_first);
}

#[test]
fn a_client_that_aborts_after_the_servers_fin_did_not_close_first() {
    let mut wire = asked();
    wire.send(Reply, FIN | ACK, (501, 111), 0, End::Arrives);
    wire.send(Request, RST | ACK, (111, 502), 0, End::Arrives);
    assert_closed_without_an_answer(&wire);
}

#[test]
fn a_client_that_aborts_before_the_servers_fin_closed_first() {
    let mut wire = asked();
    wire.send(Request, RST | ACK, (111, 501), 0, End::Arrives);
    wire.send(Reply, FIN | ACK, (501, 111), 0, End::Discarded(""));
    assert_eq!(verdict(&wire), (Outcome::Delivered, Some(EarlyClose::ClientBeforeAnswer)));
}

#[test]
fn a_drop_that_made_the_client_give_up_is_blamed_though_a_later_try_passes() {
    for lost_answer in [true, false] {
        let mut wire = answered();
        let (request, answer) = (
            |wire: &mut Wire, end| wire.send(Request, ACK, (111, 551), 10, end),
            |wire: &mut Wire, end| wire.send(Reply, ACK, (551, 121), 50, end),
        );
        request(&mut wire, if lost_answer { End::Arrives } else { End::Dropped });
        if lost_answer {
            answer(&mut wire, End::Dropped);
        }
        wire.wait(150 * MILLISECOND);
        wire.send(Request, FIN | ACK, (121, 551), 0, End::Arrives);
        request(&mut wire, End::Arrives);
        answer(&mut wire, End::Discarded(""));
        wire.send(Request, RST, (121, 0), 0, End::Arrives);
        let journey = Journey::new(&wire.sightings);
        let finding = journey.finding().unwrap();
        assert_eq!((finding.outcome, finding.subject.direction().is_reply()), (Outcome::Dropped, lost_answer));
    }
}

#[test]
fn a_request_to_a_server_that_has_closed_is_rejected_but_the_end_of_tls_is_not() {
    for (size, expected) in
        [(80, (Outcome::Rejected, Some(EarlyClose::ServerBeforeRequest))), (24, (Outcome::Delivered, None))]
    {
        let mut wire = answered();
        wire.send(Reply, FIN | ACK, (551, 111), 0, End::Arrives);
        wire.send(Request, ACK, (111, 552), size, End::Discarded("TCP_ABORT_ON_DATA"));
        wire.send(Reply, RST, (552, 0), 0, End::Arrives);
        assert_eq!(verdict(&wire), expected);
    }
}

#[test]
fn a_reset_in_place_of_an_answer_counts_only_if_the_client_accepts_it() {
    let mut wire = asked();
    wire.send(Reply, RST | ACK, (900, 111), 0, End::Arrives);
    wire.send(Request, ACK, (111, 501), 0, End::Arrives);
    assert_eq!(verdict(&wire), (Outcome::Delivered, None));
    assert!(!Journey::new(&wire.sightings).is_closed());
    wire.send(Reply, RST | ACK, (501, 111), 0, End::Dropped);
    assert_eq!(wire.outcome(), Some(Outcome::Dropped));
    wire.send(Reply, RST | ACK, (501, 111), 0, End::Arrives);
    assert_eq!(verdict(&wire), (Outcome::Delivered, Some(EarlyClose::ServerBeforeAnswer)));
    assert!(Journey::new(&wire.sightings).is_closed());
}

#[test]
fn a_reset_that_the_node_sends_for_a_duplicate_breaks_the_connection() {
    let mut wire = answered();
    wire.send(Reply, ACK, (501, 111), 50, End::Dropped);
    assert_eq!(wire.outcome(), Some(Outcome::Delivered));
    assert_eq!(Journey::new(&wire.sightings).repaired_losses().count(), 0);
    let before = wire.sightings.len();
    wire.send(Request, RST, (111, 0), 0, End::Arrives);
    wire.sightings[before..].iter_mut().filter(|one| one.namespace == CLIENT).for_each(|one| one.namespace = NODE);
    assert_eq!(wire.outcome(), Some(Outcome::Dropped));
}

#[test]
fn data_counts_as_repaired_only_once_all_of_it_has_arrived() {
    let mut wire = asked();
    wire.send(Reply, ACK, (501, 111), 300, End::Dropped);
    wire.send(Reply, ACK, (501, 111), 100, End::Arrives);
    assert_eq!(wire.outcome(), Some(Outcome::Dropped));
    wire.send(Reply, ACK, (601, 111), 200, End::Arrives);
    assert_eq!(wire.outcome(), Some(Outcome::Delivered));
    assert_eq!(Journey::new(&wire.sightings).repaired_losses().count(), 1);
}

#[test]
fn a_request_of_the_size_of_the_end_of_tls_is_not_forgiven_after_a_pause() {
    let mut wire = answered();
    wire.send(Reply, FIN | ACK, (551, 111), 0, End::Arrives);
    wire.wait(500 * MILLISECOND);
    wire.send(Request, ACK, (111, 552), 31, End::Discarded(""));
    wire.send(Reply, RST, (552, 0), 0, End::Arrives);
    assert_eq!(verdict(&wire), (Outcome::Delivered, Some(EarlyClose::ServerBeforeRequest)));
}

#[test]
fn a_firewall_that_resets_the_client_has_refused_it_though_the_server_carries_on() {
    for (mut wire, next) in [(asked(), 501), (answered(), 551)] {
        wire.send(Reply, RST | ACK, (next, 111), 0, End::Arrives);
        wire.send(Reply, ACK, (next, 111), 200, End::Discarded("NO_SOCKET"));
        wire.send(Request, RST, (111, 0), 0, End::Arrives);
        wire.hide_the_server();
        assert_eq!(wire.outcome(), Some(Outcome::Rejected), "{wire}");
    }
}

#[test]
fn the_end_of_an_answer_is_needed_though_it_has_the_size_of_the_end_of_tls() {
    let mut wire = answered();
    wire.send(Reply, ACK, (551, 111), 24, End::Dropped);
    wire.wait(500 * MILLISECOND);
    wire.send(Request, RST | ACK, (111, 551), 0, End::Arrives);
    assert_eq!(wire.outcome(), Some(Outcome::Dropped));
}

#[test]
fn the_drop_that_took_most_sendings_is_blamed() {
    let mut wire = asked();
    for end in [End::Dropped, End::Dropped, End::Discarded("SOCKET_FILTER")] {
        wire.send(Reply, ACK, (501, 111), 50, end);
    }
    assert_eq!(Journey::new(&wire.sightings).finding().unwrap().subject.last().namespace, NODE);
}

#[test]
fn a_reused_port_is_a_new_connection() {
    let mut wire = answered();
    wire.send(Request, RST | ACK, (111, 551), 0, End::Arrives);
    wire.send(Request, SYN, (90, 0), 0, End::Dropped);
    let journey = Journey::new(&wire.sightings);
    let finding = journey.finding().unwrap();
    assert_eq!((finding.outcome, finding.subject.tcp().unwrap().seq), (Outcome::Dropped, 90));
    assert!(!journey.is_closed() && matches!(finding.subject.last().stage, Stage::Dropped(_)));
}
