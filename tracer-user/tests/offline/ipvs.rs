//! IPVS's recorded drops, with other state on the node than they had.

use std::net::{IpAddr, Ipv4Addr};

use lasthop_model::{Answer, Question, RealServer, Record, RouteKind, Routing};

use crate::support::{Recording, fixtures, verdict_with};

fn without_the_table(question: &Question, answer: &mut Option<Answer>) {
    if matches!(question, Question::IpvsEntryFor(_)) {
        *answer = None;
    }
}

#[test]
fn no_cause_rests_on_a_connection_table_that_could_not_be_searched() {
    let of_two = verdict_with("ipvs-no-route", without_the_table);
    assert!(of_two.cause.is_none() && of_two.summary.contains("IPVS could not send it"), "{}", of_two.summary);
    assert_eq!(verdict_with("ipvs-backend-removed", without_the_table).cause, None);
    // The only real server needs no entry to name it.
    assert!(verdict_with("ipvs-ttl", without_the_table).summary.ends_with("the real server 10.42.2.10:8080"));
}

#[test]
fn a_drop_is_not_blamed_on_a_real_server_that_is_still_listed() {
    let verdict = verdict_with("ipvs-backend-removed", |_, answer| {
        if let Some(Answer::VirtualServerAt(Some(server))) = answer {
            server.backends.push(RealServer { endpoint: "10.42.2.10:5353".parse().unwrap(), weight: 0 });
        }
    });
    assert_eq!(verdict.cause, None, "{}", verdict.summary);
}

#[test]
fn a_real_server_on_loopback_takes_nothing_from_a_pod() {
    let (chosen, loopback) = ("10.42.2.10".parse::<IpAddr>().unwrap(), Ipv4Addr::LOCALHOST.into());
    let mut recording = Recording::read(&fixtures().join("ipvs-no-route.hop"));
    for record in &mut recording.records {
        let Record::Fact(fact) = record else { continue };
        match (&mut fact.question, &mut fact.answer) {
            (_, Some(Answer::IpvsEntryFor(Some(entry)))) => entry.backend.address = loopback,
            (Question::RouteTo(asked), Some(Answer::RouteTo(Routing::Found(route)))) if asked.destination == chosen => {
                (asked.destination, route.kind) = (loopback, RouteKind::Local);
            }
            _ => {}
        }
    }
    let summary = recording.report().leading_flow().unwrap().verdict.summary.clone();
    assert!(summary.ends_with("to a loopback address, such as the real server 127.0.0.1:8080"), "{summary}");
}

#[test]
fn a_lost_entry_is_explained_only_as_far_as_the_state_shows() {
    let with = |expire_nodest_conn: &str| {
        let verdict = verdict_with("ipvs-idle", |question, answer| match (question, answer) {
            (_, Some(Answer::IpvsTcpTimeoutIn(seconds))) => *seconds = 900,
            (_, Some(Answer::VirtualServerAt(Some(server)))) => server.backends.clear(),
            (Question::Sysctl(asked), Some(Answer::Sysctl(value))) if asked.path.ends_with("expire_nodest_conn") => {
                *value = Some(expire_nodest_conn.to_owned());
            }
            _ => {}
        });
        verdict.summary.split_once("IPVS has no entry for this connection to 10.43.0.80:80").unwrap().1.to_owned()
    };
    assert_eq!(with("1"), ": its real server 10.42.2.10:8080 was removed");
    assert_eq!(with("0"), "");
}

#[test]
fn the_server_is_not_blamed_for_the_nodes_reset_if_the_trace_began_in_the_pause() {
    const PAUSE_NS: u64 = 2_000_000_000;
    let mut recording = Recording::read(&fixtures().join("ipvs-idle.hop"));
    let time = |record: &Record| if let Record::Sighting(sighting) = record { Some(sighting.time) } else { None };
    let times: Vec<u64> = recording.records.iter().filter_map(time).collect();
    let resumed = times.windows(2).find(|pair| pair[1] > pair[0] + PAUSE_NS).unwrap()[1];
    recording.records.retain(|record| time(record).is_none_or(|time| time >= resumed));
    let summary = recording.report().leading_flow().unwrap().verdict.summary.clone();
    assert!(summary.ends_with("IPVS has no entry for this connection to 10.43.0.80:80"), "{summary}");
}
