//! Each test cuts a recording of both nodes into the two that the nodes would have made on their own.

use std::collections::HashMap;
use std::sync::Arc;

use lasthop::model::*;
use lasthop::report::{Flow, Report, Step};

use crate::support::{Recording, cli, fixtures, recording};

const HOUR: u64 = 3_600_000_000_000;
const WAITED: u64 = 5_000_000_000;

/// What `node` and its `pod` saw, had the node's `eth0` been a card.
fn half(whole: &Recording, node: &str, pod: &str) -> Recording {
    let name = |record: &Record| match record {
        Record::Fact(fact) => match (&fact.question, &fact.answer) {
            (Question::NameOf(asked), Some(Answer::NameOf(found))) => Some((found.name.clone(), asked.namespace)),
            _ => None,
        },
        _ => None,
    };
    let ids: HashMap<String, NetnsId> = whole.records.iter().filter_map(name).collect();
    let keep = |mut record: Record| {
        match &mut record {
            Record::Sighting(sighting) if sighting.namespace == ids[node] => {
                sighting
                    .device
                    .iter_mut()
                    .filter(|device| device.name == "eth0")
                    .for_each(|eth0| Arc::make_mut(eth0).kind = None);
            }
            Record::Sighting(sighting) if Some(&sighting.namespace) != ids.get(pod) => return None,
            Record::Fact(fact) if matches!(fact.question, Question::LinkAt(LinkAt { namespace, .. }) if namespace != ids[node]) =>
            {
                return None;
            }
            Record::FlowEnd { time, .. } | Record::End(End { time, .. }) => *time += WAITED,
            _ => {}
        }
        Some(record)
    };
    Recording {
        header: Header { host: node.into(), ..whole.header.clone() },
        records: whole.records.iter().cloned().filter_map(keep).collect(),
    }
}

/// A trace on node-a, and a watch on node-b.
fn halves(name: &str) -> (Recording, Recording) {
    let whole = Recording::read(&recording(name));
    let (near, mut far) = (half(&whole, "node-a", "client"), half(&whole, "node-b", "web"));
    far.header.mode = Mode::Watch { filter: "host 10.42.2.10".into(), losses: false };
    far.records.retain(|record| !matches!(record, Record::Call(_)));
    let card = serde_json::json!({"index": 2, "name": "eth0", "mtu": 1500, "up": true, "carrier": true, "addresses": ["192.0.2.2/24"]});
    let question = LinkAt { namespace: NetnsId(1), device: IfIndex(2) }.into();
    let answer = Some(Answer::LinkAt(serde_json::from_value(card).unwrap()));
    far.records.insert(0, Record::Fact(Box::new(Fact { question, answer })));
    (near, far)
}

/// node-a's SYNs leave, and node-b sees nothing.
fn cable_cut() -> (Recording, Recording) {
    let (near, mut far) = halves("added-drop");
    far.records.retain(|record| !matches!(record, Record::Sighting(_) | Record::FlowEnd { .. }));
    (near, far)
}

fn joined_with(flag: &str, first: &Recording, second: &Recording) -> Flow {
    let folder = tempfile::tempdir().unwrap();
    let (one, other) = (folder.path().join("one.hop"), folder.path().join("other.hop"));
    first.write(&one);
    second.write(&other);
    let mut report: Report = serde_json::from_str(&cli!("show", "--json", flag, one, other).out).unwrap();
    assert_eq!(report.flows.len(), 1);
    println!("{}", cli!("show", flag, one, other).out);
    report.flows.remove(0)
}

fn joined(first: &Recording, second: &Recording) -> Flow {
    joined_with("--", first, second)
}

fn namespaces(flow: &Flow) -> Vec<&str> {
    let hops = &flow.packets[flow.shown_packet().unwrap()].hops;
    let mut names: Vec<&str> =
        hops.iter().map(|hop| if matches!(hop.step, Step::Wire { .. }) { "wire" } else { &hop.namespace }).collect();
    names.dedup();
    names
}

#[test]
fn a_healthy_flow_is_one_path_in_either_order_whatever_the_clocks() {
    for name in ["format-1", "udp"] {
        let (near, mut far) = halves(name);
        far.header.started -= 7 * HOUR;
        for flow in [joined(&near, &far), joined(&far, &near)] {
            assert_eq!(flow.verdict.outcome, Outcome::Delivered);
            assert_eq!(namespaces(&flow), ["client", "node-a", "wire", "node-b", "web"]);
            assert!(flow.packets.iter().all(|packet| packet.fate == Fate::Arrived));
            assert!(flow.packets[0].hops.last().unwrap().time < WAITED);
        }
    }
}

#[test]
fn the_far_nodes_drop_or_refusal_is_the_verdict() {
    for (name, alone, cause) in
        [("added-drop", Outcome::LeftNode, "rule-drop"), ("no-listener", Outcome::Rejected, "no-listener")]
    {
        let (near, mut far) = halves(name);
        far.header.started += 7 * HOUR;
        assert_eq!(near.report().flows[0].verdict.outcome, alone);
        let flow = joined(&near, &far);
        assert_eq!(flow.verdict.cause.as_deref(), Some(cause));
        assert_eq!(namespaces(&flow)[..4], ["client", "node-a", "wire", "node-b"]);
        assert_eq!(flow.verdict.place.hop, Some(flow.packets[flow.shown_packet().unwrap()].hops.len() - 1));
    }
}

#[test]
fn a_packet_that_a_watching_node_never_saw_is_lost_between_them() {
    let (near, far) = cable_cut();
    let verdict = joined(&near, &far).verdict;
    assert!(verdict.outcome == Outcome::Dropped && verdict.summary.starts_with("Lost between node-a and node-b"));
    assert!(verdict.evidence.iter().any(|line| line.contains("if the two clocks agree")));
}

#[test]
fn a_far_nodes_pod_range_shows_that_a_natively_routed_packet_was_for_it() {
    for (range, outcome) in [("10.42.2.0/24", Outcome::Dropped), ("10.42.3.0/24", Outcome::LeftNode)] {
        let (mut near, mut far) = cable_cut();
        // What is left has no tunnel, and a next hop that no recording knows.
        for record in &mut near.records {
            if let Record::Sighting(sighting) = record {
                let headers = Arc::make_mut(&mut sighting.headers);
                *headers = Headers { ip: *headers.own(), inner: None, ..*headers };
            }
        }
        let question = lasthop_model::PodRangesIn { namespace: NetnsId(1) }.into();
        let answer = Some(Answer::PodRangesIn(vec![range.parse().unwrap()]));
        far.records.retain(|record| !matches!(record, Record::Fact(_)));
        far.records.insert(0, Record::Fact(Box::new(Fact { question, answer })));
        assert_eq!(joined(&near, &far).verdict.outcome, outcome, "{range}");
    }
}

#[test]
fn a_far_nodes_pod_range_does_not_hide_that_the_sender_lost_its_tunnel() {
    let (near, (_, mut far)) = (Recording::read(&fixtures().join("vpn-restarted.hop")), cable_cut());
    let question = lasthop_model::PodRangesIn { namespace: NetnsId(1) }.into();
    let answer = Some(Answer::PodRangesIn(vec!["10.42.2.0/24".parse().unwrap()]));
    far.records.insert(0, Record::Fact(Box::new(Fact { question, answer })));
    assert_eq!(joined_with("--overlapping", &near, &far).verdict.cause.as_deref(), Some("overlay-route-missing"));
}

#[test]
fn a_lost_reply_is_found_too_and_the_request_sets_the_clocks() {
    let (mut near, mut far) = halves("healthy");
    let syn = |sighting: &Sighting| sighting.headers.own().tcp().is_some_and(|tcp| tcp.flags.has(TcpFlags::SYN));
    near.records
        .retain(|record| !matches!(record, Record::Sighting(seen) if !syn(seen) || seen.direction == Direction::Reply));
    far.records.retain(|record| !matches!(record, Record::Sighting(seen) if !syn(seen)));
    far.header.started += 7 * HOUR;
    let verdict = joined(&near, &far).verdict;
    assert!(verdict.summary.starts_with("Lost between node-b and node-a: the SYN-ACK"), "{}", verdict.summary);
}

#[test]
fn absence_proves_nothing_unless_that_node_was_watching_for_it_then() {
    type Flaw = fn(&mut Recording);
    let flaws: [(Flaw, &str); 7] = [
        (|far| far.header.mode = Mode::Watch { filter: "port 443".into(), losses: false }, "does not cover"),
        (|far| far.header.mode = Mode::Watch { filter: String::new(), losses: true }, "only flows that lost"),
        (|far| far.header.started += HOUR, "after this was sent"),
        (|far| far.header.started -= HOUR, "before this was sent"),
        (|far| drop(far.records.pop()), "incomplete"),
        (|far| far.records.insert(0, Record::Lost(1)), "lost events"),
        (|far| far.records.retain(|record| !matches!(record, Record::Fact(_))), "no other recording shows"),
    ];
    for (flaw, why) in flaws {
        let (near, mut far) = cable_cut();
        flaw(&mut far);
        let verdict = joined(&near, &far).verdict;
        assert!(
            verdict.outcome == Outcome::LeftNode && verdict.evidence.iter().any(|line| line.contains(why)),
            "{verdict:#?}"
        );
    }
}

#[test]
fn the_user_may_vouch_for_the_time() {
    let (near, mut far) = cable_cut();
    far.header.started += HOUR;
    assert_eq!(joined_with("--overlapping", &near, &far).verdict.outcome, Outcome::Dropped);
}

#[test]
fn another_connection_is_not_taken_for_this_one() {
    let ((near, _), (_, far)) = (halves("added-drop"), halves("healthy"));
    assert!(!namespaces(&joined(&near, &far)).contains(&"node-b"));
}

#[test]
fn the_same_recording_twice_is_one_flow() {
    let whole = Recording::read(&recording("healthy"));
    assert_eq!(joined(&whole, &whole).verdict, whole.report().flows[0].verdict);
}
