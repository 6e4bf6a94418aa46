use lasthop_model::{Private, dns};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const GET: &[u8] = b"GET /secret?pin=1 HTTP/1.1\r\nHost: web\r\nX-Request-Id: 0123456789abcdef\r\n\r\n";
const UNAVAILABLE: &[u8] = b"HTTP/1.1 503 No\r\nContent-Length: 30\r\n\r\n";

/// Gives each piece of a TCP connection the numbers that it would have, and returns what is read.
fn over_tcp(pieces: &[(Direction, &[u8])]) -> Vec<Observed> {
    let (mut conversation, mut next, mut read) = (Conversation::default(), [u32::MAX - 3, 1000], Vec::new());
    for &(sender, bytes) in pieces {
        let own = usize::from(sender.is_reply());
        let data = Data { sender, tcp: Some((next[own], next[1 - own])), length: bytes.len() as u32, bytes };
        read.extend(conversation.read(data).into_iter().map(|reading| reading.what));
        assert_eq!(conversation.read(data), [], "a retransmission says nothing new");
        next[own] = next[own].wrapping_add(data.length);
    }
    read
}

fn over_udp(datagrams: &[(Direction, &[u8])]) -> Vec<Observed> {
    let mut conversation = Conversation::default();
    let data = datagrams.iter().map(|&(sender, bytes)| Data { sender, tcp: None, length: bytes.len() as u32, bytes });
    data.flat_map(|data| conversation.read(data)).map(|reading| reading.what).collect()
}

fn statuses(read: &[Observed]) -> Vec<u16> {
    read.iter()
        .filter_map(|one| if let Observed::HttpResponse { status, .. } = one { Some(*status) } else { None })
        .collect()
}

fn query() -> Vec<u8> {
    dns_message::query(7, &DnsQuestion { name: Private("Web.Example".into()), kind: dns::A }).unwrap()
}

fn response(code: u8) -> Vec<u8> {
    let mut message = query();
    (message[2], message[3]) = (0x81, 0x80 | code);
    message
}

fn hello() -> Vec<u8> {
    [&[22, 3, 1, 0, 80, 1, 0, 0, 76, 3, 3][..], &[9; 74]].concat()
}

use Direction::{Reply, Request};

#[test]
fn a_status_is_read_with_the_place_of_its_body() {
    let body = Some(Body { start: 1000 + UNAVAILABLE.len() as u32, length: 30 });
    assert_eq!(
        over_tcp(&[(Request, GET), (Reply, UNAVAILABLE)]),
        [Observed::HttpRequest, Observed::HttpResponse { status: 503, body }]
    );
    let head = over_tcp(&[(Request, b"HEAD / HTTP/1.1\r\n\r\n"), (Reply, UNAVAILABLE)]);
    assert_eq!(head[1], Observed::HttpResponse { status: 503, body: None });
}

#[test]
fn a_body_that_looks_like_http_is_not_read() {
    let ok = b"HTTP/1.1 200 OK\r\n\r\n";
    let read = over_tcp(&[(Request, GET), (Request, GET), (Reply, ok), (Reply, UNAVAILABLE)]);
    assert_eq!((read.len(), statuses(&read)), (2, vec![200]));
    assert_eq!(over_tcp(&[(Reply, UNAVAILABLE)]), []);
    let upgraded = [(Request, GET), (Reply, b"HTTP/1.1 101 Go\r\n\r\n"), (Request, GET), (Reply, UNAVAILABLE)];
    assert_eq!(statuses(&over_tcp(&upgraded)), [101]);
}

#[test]
fn an_interim_response_is_passed_over() {
    let go_on = b"HTTP/1.1 100 Continue\r\n\r\n";
    assert_eq!(statuses(&over_tcp(&[(Request, GET), (Reply, go_on), (Request, b"x"), (Reply, UNAVAILABLE)])), [503]);
    assert_eq!(statuses(&over_tcp(&[(Request, GET), (Reply, &[go_on, UNAVAILABLE].concat())])), [503]);
}

#[test]
fn a_dns_response_counts_only_for_its_query() {
    let read = over_udp(&[(Request, &query()), (Request, &query()), (Reply, &response(3)), (Reply, &response(0))]);
    let [Observed::DnsQuery(asked), Observed::DnsResponse(answered)] = &read[..] else { panic!("{read:?}") };
    assert_eq!((&*asked.name.0, answered.code), ("web.example", 3));

    let mut other = response(2);
    other[0] = 99;
    assert_eq!(over_udp(&[(Request, &query()), (Reply, &other)]).len(), 1);
}

#[test]
fn dns_over_tcp_is_read_with_its_length_in_any_segment() {
    let length = (query().len() as u16).to_be_bytes();
    let read = over_tcp(&[(Request, &[&length, &*query()].concat()), (Reply, &length), (Reply, &response(5))]);
    assert!(matches!(&read[..], [_, Observed::DnsResponse(answered)] if answered.code == 5), "{read:?}");
}

#[test]
fn a_name_that_is_compressed_in_a_loop_gives_nothing() {
    for name in [&b"\xc0\x0c"[..], b"\x01a\xc0\x0c", b"\xc0\x0e\xc0\x0c"] {
        assert_eq!(over_udp(&[(Request, &[&query()[..12], name, &[0, 1, 0, 1]].concat())]), []);
    }
}

#[test]
fn an_alert_is_read_only_after_a_hello() {
    let alert = [21, 3, 3, 0, 2, 2, 40];
    let expected = [Observed::TlsHello, Observed::TlsAlert { sender: Reply, code: 40 }];
    assert_eq!(over_tcp(&[(Request, &hello()), (Reply, &alert)]), expected);
    assert_eq!(over_tcp(&[(Request, b"hello"), (Reply, &alert)]), []);
}

/// A real message, with a few bytes changed and perhaps cut short.
fn damaged() -> impl Strategy<Value = (Direction, Vec<u8>)> {
    let length = (query().len() as u16).to_be_bytes();
    let messages =
        vec![GET.to_vec(), UNAVAILABLE.to_vec(), query(), response(3), hello(), [&length, &*query()].concat()];
    let changes =
        prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![Just(0xc0), 0u8..16, any::<u8>()]), 0..4);
    (any::<bool>(), prop::sample::select(messages), changes, 1usize..200).prop_map(
        |(reply, mut bytes, changes, keep)| {
            changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
            bytes.truncate(keep);
            (if reply { Reply } else { Request }, bytes)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_response_that_is_split_anywhere_gives_its_status_or_none(at in 1..UNAVAILABLE.len()) {
        let read = over_tcp(&[(Request, GET), (Reply, &UNAVAILABLE[..at]), (Reply, &UNAVAILABLE[at..])]);
        prop_assert_eq!(statuses(&read), if at < 12 { vec![] } else { vec![503] });
    }

    #[test]
    fn random_bytes_give_nothing(pieces in prop::collection::vec((any::<bool>(), prop::collection::vec(any::<u8>(), 1..99)), 1..9)) {
        let pieces: Vec<_> = pieces.iter().map(|(reply, bytes)| (if *reply { Reply } else { Request }, &bytes[..])).collect();
        prop_assert_eq!((over_tcp(&pieces), over_udp(&pieces)), (vec![], vec![]));
    }

    #[test]
    fn damaged_messages_give_no_answer_without_a_request(pieces in prop::collection::vec(damaged(), 1..9)) {
        let pieces: Vec<_> = pieces.iter().map(|(sender, bytes)| (*sender, &bytes[..])).collect();
        for read in [over_tcp(&pieces), over_udp(&pieces)] {
            let is_request = |one: &Observed| matches!(one, Observed::HttpRequest | Observed::DnsQuery(_) | Observed::TlsHello);
            prop_assert!(read.first().is_none_or(is_request), "{:?}", read);
            let text = format!("{read:?}");
            prop_assert!(!text.contains("secret"));
        }
    }
}
