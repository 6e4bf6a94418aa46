//! The selected hop in full.

use super::{headers, hops};
use crate::model::{Basis, Rule, RuleMatch};
use crate::report::{Hop, PlacedRule, Step};
use crate::tui::look::{BAD, FAINT, Look, NAME, PLAIN, STRONG};
use crate::tui::selection::{Selection, is_rule};
use crate::tui::text::{Sheet, Text, duration};
use crate::view::words;

const LABEL: usize = 10;

pub fn lines(look: Look, width: u16, selection: &Selection) -> Vec<Text> {
    let mut sheet = Sheet::new(look, width, LABEL);
    let Some(hop) = selection.hops().get(selection.hop) else { return Vec::new() };
    if !matches!(hop.step, Step::Rule { .. }) {
        sheet.add(basis(hop.basis), hops::line(hop));
    }
    if let Some((hop, matched)) = selection.rule() {
        let verdict = &selection.flow.verdict;
        let blamed = is_rule(hop, verdict.deciding_rule.as_ref());
        rule(&mut sheet, matched, blamed, verdict.shadowed_rule.as_ref().filter(|_| blamed));
    }
    if let Step::Drop { discard, .. } = &hop.step {
        let reason = discard.reason.as_deref().unwrap_or("no reason given");
        let function = discard.function.as_ref().map(|function| format!(", in {function}")).unwrap_or_default();
        sheet.add("Kernel", Text::plain(format!("{reason}{function}")));
    }
    let before = selection.hop.checked_sub(1).map(|before| &*selection.hops()[before].headers);
    headers::add(&mut sheet, before, &hop.headers);
    sheet.add("Where", place(hop));
    state(&mut sheet, hop);
    if let Some(packet) = selection.current_packet().filter(|packet| packet.count > 1) {
        sheet.add("Repeats", Text::plain(words::packet(packet)));
    }
    sheet.lines
}

fn basis(basis: Basis) -> &'static str {
    match basis {
        Basis::Observed => "Observed",
        Basis::Inferred => "Inferred",
    }
}

fn rule(sheet: &mut Sheet, matched: &RuleMatch, blamed: bool, shadowed: Option<&PlacedRule>) {
    let rule = &matched.rule;
    let heading = Text::new(STRONG, rule.place()).and(PLAIN, format!(" ({})", rule.backend));
    sheet.add(basis(matched.basis), heading.and(BAD, if blamed { "  decided the verdict" } else { "" }));
    chain(sheet, rule, shadowed.map(|shadowed| &shadowed.matched.rule));
    sheet.add_all("Element", PLAIN, matched.element.as_slice());
    sheet.add_all("Not read", PLAIN, rule.unread.as_slice());
    if rule.partial {
        sheet.add("Partial", Text::plain("a match that lasthop cannot decode is shown by its name"));
    }
    if let Some(shadowed) = shadowed {
        let (place, text) = words::rule(shadowed);
        sheet.add_all("Shadows", PLAIN, &[place].into_iter().chain(text).collect::<Vec<_>>());
    }
}

/// The rule among its neighbours.
fn chain(sheet: &mut Sheet, rule: &Rule, shadowed: Option<&Rule>) {
    let shadowed = shadowed.filter(|other| (&other.table, &other.chain) == (&rule.table, &rule.chain));
    let neighbours = rule.neighbours.iter().map(|neighbour| (Some(neighbour.position), &neighbour.text));
    let mut rules: Vec<_> = neighbours.chain([(rule.position, &rule.text)]).collect();
    rules.sort_by_key(|(position, _)| position.unwrap_or(u32::MAX));
    for (position, text) in rules {
        let number = position.map(|position| format!("#{position} ")).unwrap_or_default();
        let (label, pointer, style) = match position {
            _ if position == rule.position => ("matched", "► ", STRONG),
            _ if shadowed.is_some_and(|shadowed| shadowed.position == position) => ("shadowed", "! ", PLAIN),
            _ => ("", "  ", FAINT),
        };
        sheet.add_after(label, Text::new(style, format!("{pointer}{number}")), Text::new(style, text));
    }
}

fn place(hop: &Hop) -> Text {
    let device = hop.device.as_ref().map(|device| {
        let kind = device.kind.as_ref().map(|kind| format!("{kind}, ")).unwrap_or_default();
        format!(", {} ({kind}MTU {})", device.name, device.mtu)
    });
    Text::new(NAME, &*hop.namespace).and(PLAIN, format!("{}, after {}", device.unwrap_or_default(), duration(hop.time)))
}

fn state(sheet: &mut Sheet, hop: &Hop) {
    let state = &hop.state;
    let conntrack = state.conntrack.map_or("no conntrack entry seen".into(), |entry| format!("conntrack {entry}"));
    let segments =
        if state.segment_size > 0 { format!(" · segments of {} bytes", state.segment_size) } else { String::new() };
    sheet.add("State", Text::plain(format!("mark {:#x} · {conntrack}{segments}", state.mark)));
    if let Some(route) = &state.route {
        let gateway = route.gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
        let kind = format!("{:?}", route.kind).to_lowercase();
        sheet.add("Route", Text::plain(format!("{kind}{gateway} dev {}", route.device_name)));
    }
    if let Step::Route { prefix: Some(_), local: false, .. } = hop.step {
        sheet.add("Inferred", Text::plain("the prefix, table and rule, from a lookup made afterwards"));
    }
}
