//! Each pane, at the smallest size that is promised and at a large one.

use lasthop::tui::{App, Look, Update};

use crate::{Screen, compared_runs, report};

fn snapshot(name: &str, scene: impl Fn((u16, u16)) -> Screen, keys: &str) {
    for (width, height) in [(80, 24), (160, 48)] {
        let text = scene((width, height)).press(keys).text();
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(format!("{name}-{width}x{height}"), text);
        });
    }
}

#[test]
fn the_panes_of_one_flow() {
    for (name, recording, keys) in [
        ("opening", "policy-drop", ""),
        ("why", "stale-hostport", "e"),
        ("shadowed-rule", "stale-hostport", "/-j DNAT\r\t"),
        ("translation", "healthy", "/DNAT 10\r\t"),
        ("tunnel", "healthy", "/vxlan 1,\r\t"),
        ("reply", "healthy", "l"),
        ("unfolded", "policy-drop", "ag/KUBE-SEP\r"),
        ("help", "healthy", "?"),
    ] {
        snapshot(name, |size| Screen::showing(recording, size), keys);
    }
}

#[test]
fn the_flows_of_a_watch() {
    let watching = |size| {
        let watch = report("watch");
        let mut screen = Screen::started(&watch, size);
        watch.flows.into_iter().for_each(|flow| _ = screen.update(Update::Flow(flow.into())));
        screen.update(Update::Coverage(watch.coverage));
        screen
    };
    snapshot("flows", watching, "j");
}

#[test]
fn the_output_of_a_command() {
    let finished = |size| {
        let trace = report("stale-hostport");
        let mut screen = Screen::started(&trace, size);
        screen.update(Update::Output(b" 10%\r 90%\r100%\r\nname\tvalue\n\x1b[31mno route".into()));
        screen.update(Update::Report(trace.into()));
        screen
    };
    snapshot("output", finished, "e\t");
}

#[test]
fn two_paths_side_by_side() {
    let compared = |size| {
        let mut screen = Screen::showing("policy-drop", size);
        screen.update(compared_runs(&report("healthy"), &report("policy-drop")));
        screen
    };
    snapshot("diff", compared, "");
}

#[test]
fn without_utf8() {
    let look = Look { colour: false, unicode: false };
    snapshot("ascii", |size| Screen::new(App::showing(look, report("policy-drop")), size), "");
}
