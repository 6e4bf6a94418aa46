//! What keys, clicks and updates do.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEventKind};
use lasthop::report::{Flow, Outcome};
use lasthop::tui::{App, Look, Request, Update};

use crate::{Screen, compared_runs, report};

const SMALL: (u16, u16) = (80, 24);

fn from_port(flow: &Flow, port: u16) -> Update {
    let mut flow = flow.clone();
    flow.original.source = format!("192.0.2.1:{port}");
    Update::Flow(flow.into())
}

fn click(screen: &mut Screen, wanted: &str) -> Option<Request> {
    let text = screen.text();
    let at = text.lines().zip(0..).find_map(|(line, y)| Some((line[..line.find(wanted)?].chars().count() as u16, y)));
    let (x, y) = at.unwrap_or_else(|| panic!("{wanted:?} is not in\n{text}"));
    screen.mouse(MouseEventKind::Down(MouseButton::Left), x, y)
}

#[test]
fn it_opens_on_the_lost_hop_and_v_returns_there() {
    let mut screen = Screen::showing("policy-drop", SMALL);
    let opening = screen.selected();
    assert!(opening[0].contains('✗'), "{opening:?}");
    assert_ne!(screen.press("gj").selected(), opening);
    assert_eq!(screen.press("e?v").selected(), opening);
    assert!(screen.press("v").selected()[0].contains("! filter FORWARD, policy DROP"));
}

#[test]
fn a_search_unfolds_its_match_and_enter_folds_it_again() {
    let mut screen = Screen::showing("policy-drop", SMALL);
    assert!(screen.press("/-J dnat\r").selected()[0].contains("KUBE-SEP"));
    assert!(screen.press("aa").selected()[0].contains("▸ nat PREROUTING"));
    assert!(screen.press("\r").selected()[0].contains("▾ nat PREROUTING"));
    assert!(screen.press("\r").selected()[0].contains("▸ nat PREROUTING"));
    screen.press("/nowhere\r").shows("No hop of this flow has \"nowhere\"");
}

#[test]
fn y_copies_the_rule_and_then_the_next_commands() {
    let verdict = report("stale-hostport").flows.remove(0).verdict;
    let rule = &verdict.deciding_rule.as_ref().unwrap().matched.rule;
    let mut screen = Screen::showing("stale-hostport", SMALL);
    screen.press("/-j DNAT\r");
    for text in [format!("-A {} {}", rule.chain, rule.text), verdict.next[0].clone()] {
        assert_eq!(screen.key(KeyCode::Char('y')), Some(Request::Copy(text)));
    }
}

#[test]
fn a_live_list_never_moves_the_selection() {
    let (good, bad) = (report("healthy").flows.remove(0), report("policy-drop").flows.remove(0));
    let mut screen = Screen::started(&report("watch"), SMALL);
    screen.shows("Watching for flows").update(from_port(&good, 1)).update(from_port(&good, 2)).press("j");
    for port in 3..40 {
        screen.update(from_port(if port % 10 == 0 { &bad } else { &good }, port));
    }
    assert!(screen.shows("2 of 39").shows("✗ 3 of 39 flows failed").selected()[0].contains("192.0.2.1:2 "));

    screen.press("p").update(from_port(&bad, 40)).shows("PAUSED, 1 new").shows("2 of 39");
    assert!(screen.press("px").shows("1 of 4").selected()[0].contains("192.0.2.1:10 "));
    assert!(screen.press("/:30 \r").selected()[0].contains("192.0.2.1:30 "));
}

#[test]
fn a_long_watch_forgets_healthy_flows_first_and_never_the_selected_one() {
    let mut good = report("healthy").flows.remove(0);
    good.packets.clear();
    let mut bad = good.clone();
    bad.verdict.outcome = Outcome::Dropped;
    let mut screen = Screen::started(&report("watch"), SMALL);
    screen.update(from_port(&good, 1)).press("g");
    for port in 2..=20_001 {
        screen.app.update(from_port(if port == 3 { &bad } else { &good }, port));
    }
    screen.redraw();
    assert!(screen.shows("2001 not kept").selected()[0].contains("192.0.2.1:1 "));
    assert!(screen.press("j").selected()[0].contains("192.0.2.1:3 "));
}

#[test]
fn lost_events_and_blind_spots_stay_in_view() {
    let mut gappy = report("healthy");
    (gappy.coverage.lost_events, gappy.coverage.blind) = (7, vec!["native XDP".into()]);
    let mut screen = Screen::new(App::showing(Look::FULL, gappy), SMALL);
    for keys in ["", "\t", "e", "?", "\x1bw", "\x1b/x"] {
        screen.press(keys).shows("7 events lost · 1 blind spot: native XDP");
    }
}

#[test]
fn the_mouse_selects_scrolls_and_presses_hints() {
    let mut screen = Screen::showing("healthy", SMALL);
    click(&mut screen, "SYN-ACK");
    screen.shows("[◄SYN-ACK");
    let last = screen.selected();
    screen.mouse(MouseEventKind::ScrollUp, 40, 9);
    assert_ne!(screen.selected(), last);
    assert_eq!(screen.press("j").selected(), last);
    assert_eq!(click(&mut screen, "q quit"), Some(Request::Quit));
}

#[test]
fn only_a_finished_live_trace_runs_again() {
    let trace = report("policy-drop");
    assert_eq!(Screen::showing("policy-drop", SMALL).key(KeyCode::Char('r')), None);
    let mut screen = Screen::started(&trace, SMALL);
    assert_eq!(screen.key(KeyCode::Char('r')), None);
    screen.update(Update::Report(trace.clone().into()));
    assert_eq!(screen.send(Event::Paste("r".into())), None);
    assert_eq!(screen.key(KeyCode::Char('r')), Some(Request::Rerun));
    screen.update(compared_runs(&report("healthy"), &trace)).shows("◄!►").press("\r").shows("This hop");
}

#[test]
fn a_prompt_takes_keys_as_text_but_not_ctrl_c() {
    let mut screen = Screen::showing("healthy", SMALL);
    assert_eq!(screen.press("wq r.hop").key(KeyCode::Enter), Some(Request::Save("q r.hop".into())));
    let ctrl_c = Event::Key(KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL));
    assert_eq!(screen.press("/").send(ctrl_c), Some(Request::Quit));
}

#[test]
fn the_locale_and_no_color_choose_the_look() {
    let look = |variables: &[(&str, &str)]| {
        Look::detect(|name| variables.iter().find(|variable| variable.0 == name).map(|variable| variable.1.into()))
    };
    assert_eq!(look(&[("LANG", "en_GB.utf8"), ("LC_ALL", ""), ("NO_COLOR", "")]), Look::FULL);
    assert_eq!(
        look(&[("LANG", "C.UTF-8"), ("LC_ALL", "C"), ("NO_COLOR", "1")]),
        Look { colour: false, unicode: false }
    );
}

#[test]
fn the_map_follows_the_selection_through_a_long_loop() {
    let mut looping = report("policy-drop");
    let flow = &mut looping.flows[0];
    let hops = &mut flow.packets[0].hops;
    *hops = hops.iter().cycle().take(hops.len() * 40).cloned().collect();
    flow.verdict.place.hop = Some(hops.len() - 1);
    let mut screen = Screen::new(App::showing(Look::FULL, looping), SMALL);
    screen.shows("request …").shows("node-b ✗").press("g").shows("request   client");
}
