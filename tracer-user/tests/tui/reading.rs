//! A recording whose flows are listed while it is read, and fetched when they are selected.

use std::sync::Arc;

use anyhow::bail;
use lasthop::report::{Flow, Report};
use lasthop_view::tui::{App, ListedFlow, Look};

use crate::{Screen, report};

fn reading() -> (Screen, Report) {
    let watch = report("watch");
    (Screen::new(App::reading(Look::FULL, watch.recordings[0].clone()), (80, 24)), watch)
}

/// A flow of the named recording, from a port that is also the time at which it began.
fn flow(name: &str, port: u16) -> Flow {
    let mut flow = report(name).flows.remove(0);
    (flow.original.source, flow.began) = (format!("192.0.2.1:{port}"), port.into());
    flow
}

fn add(screen: &mut Screen, flow: &Flow) {
    let kept = Arc::new(flow.clone());
    screen.app.add_read_flow(ListedFlow::stored(flow, move || Ok(kept.clone())));
    screen.redraw();
}

#[test]
fn the_selection_follows_the_worst_flow_until_the_user_moves() {
    let (mut screen, watch) = reading();
    screen.shows("Reading the recording").shows("READING");
    add(&mut screen, &flow("healthy", 40));
    screen.shows("Delivered");
    add(&mut screen, &flow("policy-drop", 30));
    screen.shows("[policy-drop]").shows("2 of 2").press("[").shows("192.0.2.1:40 ");
    add(&mut screen, &flow("policy-drop", 20));
    screen.shows("1 of 3").shows("192.0.2.1:40 ");

    screen.app.finish_reading(watch);
    screen.redraw();
    assert!(!screen.shows("3 of 3").shows("192.0.2.1:40 ").text().contains("READING"));
    screen.press("[[").shows("1 of 3").shows("192.0.2.1:20 ");
}

#[test]
fn no_flow_of_a_recording_is_forgotten() {
    let ((mut screen, _), mut flow) = (reading(), flow("healthy", 1));
    flow.packets.clear();
    add(&mut screen, &flow);
    for _ in 0..20_000 {
        screen.app.add_read_flow(ListedFlow::stored(&flow, || bail!("only a selected flow is fetched")));
    }
    screen.redraw();
    assert!(!screen.shows("1 of 20001").text().contains("fetched"));
    screen.press("]").shows("only a selected flow is fetched").shows("1 of 20001");
}
