//! A list of many flows: the banner, groups, orders and filters; and the folded path.

use lasthop::cli::replay::Replay;
use lasthop::report::Report;
use lasthop::tui::{App, Look, Update};

use crate::{Screen, report};

const SMALL: (u16, u16) = (80, 24);

fn fixture(name: &str) -> Report {
    Replay::open(format!("{}/../tests/fixtures/{name}.hop", env!("CARGO_MANIFEST_DIR")).as_ref())
        .unwrap()
        .report()
        .unwrap()
}

/// A live watch of ten flows, from the ports 1 to 10. Those from 4 and 8 meet a policy, and that from 6 a stale rule.
fn watching() -> Screen {
    let [good, policy, stale] = ["healthy", "policy-drop", "stale-hostport"].map(|name| report(name).flows.remove(0));
    let mut screen = Screen::started(&report("watch"), SMALL);
    for port in 1..=10u16 {
        let mut flow = match port {
            4 | 8 => policy.clone(),
            6 => stale.clone(),
            _ => good.clone(),
        };
        (flow.original.source, flow.began) = (format!("192.0.2.1:{port}"), port.into());
        flow.request.timing.total = flow.succeeded().then_some(f64::from(port % 7));
        screen.update(Update::Flow(flow.into()));
    }
    screen
}

fn first_line(screen: &Screen) -> String {
    screen.text().lines().next().unwrap().to_owned()
}

#[test]
fn the_first_line_tells_of_the_worst_flow_whichever_is_selected() {
    let mut screen = watching();
    assert!(screen.shows("[policy-drop]").selected()[0].contains("192.0.2.1:4 "));
    assert_eq!(
        first_line(screen.press("g").shows("Delivered")),
        " ✗ 3 of 10 flows failed; the worst is policy-drop in node-b (W)"
    );
    assert!(screen.press("W").selected()[0].contains("192.0.2.1:4 "));
}

#[test]
fn flows_are_grouped_by_verdict_and_a_group_opens() {
    let mut screen = watching();
    let text = screen.press("b").shows("1 of 3").text();
    let rows: Vec<&str> = text.lines().filter(|line| line.contains("× ")).collect();
    assert!(
        rows[0].contains("2× ✗ policy-drop in node-b")
            && rows[1].contains("1× ✗ stale-dnat")
            && rows[2].contains("7× ✓"),
        "{text}"
    );
    assert!(screen.press("\rj").shows("2 of 2").selected()[0].contains("192.0.2.1:8 "));
    screen.press("\x1b").shows("1 of 3").press("b").shows("8 of 10");

    screen.press("b").update(Update::Flow(report("policy-drop").flows.remove(0).into())).shows("3× ✗ policy-drop");
}

#[test]
fn flows_are_sorted_and_filtered() {
    let mut screen = watching();
    assert!(screen.press("sgj").shows("worst first").selected()[0].contains("192.0.2.1:6 "));
    assert!(screen.press("sg").shows("slowest first").selected()[0].contains("192.0.2.1:5 "));
    assert!(screen.press("sg").shows("by destination").selected()[0].contains("10.43.0.80"));
    assert!(screen.press("sfG").shows("3 of 3 · failures only").selected()[0].contains("192.0.2.1:8 "));
    screen.press("f").shows("8 of 10");
}

#[test]
fn a_request_that_failed_though_it_was_delivered_is_a_failure() {
    let mut screen = Screen::started(&report("watch"), SMALL);
    for name in ["answer-503-repaired", "answer-503"] {
        screen.update(Update::Flow(fixture(name).flows.remove(0).into()));
    }
    assert!(first_line(&screen).starts_with(" ! 1 of 2 flows failed"));
    screen.press("g").shows("Answer HTTP 200").press("f").shows("1 of 1").shows("503");
}

#[test]
fn linked_flows_stay_together_in_any_order() {
    let mut story = fixture("onward-dropped");
    let mut between = report("healthy").flows.remove(0);
    between.began = story.flows[0].began;
    story.flows.insert(1, between);
    let mut screen = Screen::new(App::showing(Look::FULL, story), (120, 40));
    screen.shows("taken by socat");
    for _ in 0..4 {
        let text = screen.press("s").text();
        let rows: Vec<&str> = text.lines().filter(|line| line.contains(" tcp  ")).collect();
        let onward = rows.iter().position(|row| row.contains('└')).unwrap();
        assert!(rows[onward - 1].contains("! tcp"), "{text}");
    }
}

#[test]
fn a_path_opens_folded_and_whole_with_the_time_between_its_lines() {
    let mut screen = Screen::showing("policy-drop", SMALL);
    let folded = screen.shows("sent by").shows("DNAT").shows("✗ filter FORWARD, policy DROP").shows(" +").text();
    assert!(!folded.contains("hook "), "{folded}");
    assert!(screen.press("\r").shows("hook FORWARD").selected()[0].contains("dropped"));
    assert_eq!(screen.press("z").text(), folded);
}
