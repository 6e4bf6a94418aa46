//! Random keys, clicks and updates at random sizes, on reports whose every name is hostile.

use std::sync::LazyLock;

use crossterm::event::{KeyCode, MouseButton, MouseEventKind};
use lasthop::report::Report;
use lasthop::tui::{App, Look, Request, Update};
use lasthop::view::safe;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use ratatui::style::Color;
use serde_json::Value;

use crate::{Screen, compared_runs, report};

const HOSTILE: &str =
    "\x1b]0;title\x07\x1b[2J\n\u{9b}\u{202e} 世界e\u{301}👩‍🔧 and-a-very-long-word-that-no-column-has-room-for";
const FREE_TEXT: &str =
    "namespace name chain text summary cause label by output meaning host evidence next blind service";

static REPORTS: LazyLock<Vec<Report>> = LazyLock::new(|| {
    let mut reports: Vec<Report> = ["healthy", "policy-drop", "stale-hostport", "watch"].map(report).into();
    for index in 1..4 {
        let mut json = serde_json::to_value(&reports[index]).unwrap();
        make_hostile(&mut json, false);
        reports.push(serde_json::from_value(json).unwrap());
    }
    let mut bare = reports[3].clone();
    bare.flows[0].packets.clear();
    bare.flows[1].packets[0].hops.clear();
    reports.push(Report { flows: Vec::new(), ..reports[0].clone() });
    reports.push(bare);
    reports
});

fn make_hostile(value: &mut Value, free: bool) {
    match value {
        Value::String(text) if free => text.insert_str(0, HOSTILE),
        Value::Array(items) => items.iter_mut().for_each(|item| make_hostile(item, free)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, field)| make_hostile(field, FREE_TEXT.split(' ').any(|name| name == key)))
        }
        _ => {}
    }
}

#[derive(Clone, Debug)]
enum Act {
    Key(KeyCode),
    Mouse(MouseEventKind, u16, u16),
    Resize((u16, u16)),
    /// Its kind, and the report that it is taken from.
    Updates(u8, usize),
}

fn size() -> impl Strategy<Value = (u16, u16)> {
    prop_oneof![(0..12u16, 0..12u16), (1..200u16, 1..60u16), Just((80, 24)), Just((1, 1))]
}

fn act() -> impl Strategy<Value = Act> {
    use KeyCode::{BackTab, Backspace, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Tab, Up};
    let named =
        vec![BackTab, Backspace, Down, End, Enter, Enter, Esc, Home, Left, PageDown, PageUp, Right, Tab, Tab, Up];
    let letters: Vec<char> = "jkgG[] ave/nNxpywrd?qé".chars().collect();
    let mouse = vec![MouseEventKind::Down(MouseButton::Left), MouseEventKind::ScrollUp, MouseEventKind::ScrollDown];
    prop_oneof![
        6 => select(named).prop_map(Act::Key),
        6 => select(letters).prop_map(|letter| Act::Key(KeyCode::Char(letter))),
        3 => (select(mouse), 0..100u16, 0..30u16).prop_map(|(kind, x, y)| Act::Mouse(kind, x, y)),
        2 => size().prop_map(Act::Resize),
        2 => (0..7u8, 0..REPORTS.len()).prop_map(|(kind, report)| Act::Updates(kind, report)),
    ]
}

fn updates(kind: u8, report: &Report) -> Vec<Update> {
    match kind {
        0 => vec![Update::Started(report.recordings[0].clone().into())],
        1 => vec![Update::Report(report.clone().into())],
        2 => vec![Update::Report(report.clone().into()), compared_runs(&REPORTS[0], report)],
        3 => vec![Update::Output(HOSTILE.into()), Update::Output(vec![0xff, b'\t', 0xe4])],
        4 => vec![Update::Failed(HOSTILE.into())],
        _ => report.flows.iter().map(|flow| Update::Flow(flow.clone().into())).collect(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(64, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_frame_is_drawn_and_holds_only_text(
        (colour, unicode, first, size) in (any::<bool>(), any::<bool>(), 0..REPORTS.len(), size()),
        acts in prop::collection::vec(act(), 0..40),
    ) {
        let mut screen = Screen::new(App::showing(Look { colour, unicode }, REPORTS[first].clone()), size);
        for act in acts {
            match act {
                Act::Key(key) => if let Some(Request::Copy(text)) = screen.key(key) {
                    prop_assert!(!text.contains(safe::is_unsafe));
                },
                Act::Mouse(kind, x, y) => drop(screen.mouse(kind, x, y)),
                Act::Resize(size) => screen.resize(size),
                Act::Updates(kind, report) => updates(kind, &REPORTS[report]).into_iter().for_each(|update| _ = screen.update(update)),
            }
            for cell in &screen.buffer.content {
                prop_assert!(!cell.symbol().contains(safe::is_unsafe) && (unicode || cell.symbol().is_ascii()), "{cell:?}");
                prop_assert!(colour || (cell.fg, cell.bg) == (Color::Reset, Color::Reset));
            }
        }
    }
}
