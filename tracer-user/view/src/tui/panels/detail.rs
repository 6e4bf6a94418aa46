//! The selected hop in full.

use super::{headers, hops};
use crate::tui::look::{BAD, FAINT, Look, NAME, PLAIN, STRONG};
use crate::tui::selection::{Selection, is_rule};
use crate::tui::text::{Paragraphs, Text, duration};
use crate::words;
use lasthop_analysis::report::{Hop, PlacedRule, Step};
use lasthop_model::{Basis, Rule, RuleMatch};

const LABEL: usize = 11;

/// Unless `whole`, a rule's neighbours get a line each, so that they do not push the rule out of view.
pub fn lines(look: Look, width: u16, selection: &Selection, whole: bool) -> Vec<Text> {
    let mut paragraphs = Paragraphs::new(look, width, LABEL);
    let Some(hop) = selection.hops().get(selection.hop) else { return Vec::new() };
    let verdict = &selection.flow.verdict;
    if let Some((hop, matched)) = selection.rule() {
        let blamed = is_rule(hop, verdict.deciding_rule.as_ref());
        rule(&mut paragraphs, matched, blamed, verdict.shadowed_rule.as_ref().filter(|_| blamed), whole);
    }
    if !matches!(hop.step, Step::Rule { .. }) {
        paragraphs.add(basis(hop.basis), hops::line(hop));
    }
    if matches!(hop.step, Step::Drop { .. }) && !selection.flow.lost_a_packet() {
        paragraphs.add("No loss", Text::plain("the flow was delivered, and the verdict does not count this drop"));
    }
    if let Some(blamed) = verdict.deciding_rule.as_ref().filter(|_| selection.is_at_verdict())
        && selection.rule().is_none_or(|(hop, _)| !is_rule(hop, Some(blamed)))
    {
        named_rule(&mut paragraphs, "Decided by", Some(blamed));
        named_rule(&mut paragraphs, "Shadows", verdict.shadowed_rule.as_ref());
    }
    let before = selection.hop.checked_sub(1).map(|before| &*selection.hops()[before].headers);
    headers::add(&mut paragraphs, before, &hop.headers);

    paragraphs.add("Where", place(hop));
    state(&mut paragraphs, hop);
    if let Some(packet) = selection.current_packet().filter(|packet| packet.count > 1) {
        paragraphs.add("Repeats", Text::plain(words::packet(packet)));
    }
    paragraphs.lines
}

fn basis(basis: Basis) -> &'static str {
    match basis {
        Basis::Observed => "Observed",
        Basis::Inferred => "Inferred",
    }
}

fn rule(paragraphs: &mut Paragraphs, matched: &RuleMatch, blamed: bool, shadowed: Option<&PlacedRule>, whole: bool) {
    let rule = &matched.rule;
    let heading = Text::new(STRONG, rule.place()).and(PLAIN, format!(" ({})", rule.backend));
    paragraphs.add(basis(matched.basis), heading.and(BAD, if blamed { "  to blame" } else { "" }));
    if !rule.policy || !rule.neighbours.is_empty() {
        chain(paragraphs, rule, shadowed.map(|shadowed| &shadowed.matched.rule), whole);
    }
    paragraphs.add_all("Element", PLAIN, matched.element.as_slice());
    paragraphs.add_all("Not read", PLAIN, rule.unread.as_slice());
    if rule.partial {
        paragraphs.add("Partial", Text::plain("a match that lasthop cannot decode is shown by its name"));
    }
    named_rule(paragraphs, "Shadows", shadowed);
}

/// A rule that the verdict names.
pub fn named_rule(paragraphs: &mut Paragraphs, label: &str, rule: Option<&PlacedRule>) {
    if let Some((place, text)) = rule.map(words::rule) {
        paragraphs.add(label, Text::new(STRONG, place));
        paragraphs.add_all("", PLAIN, text.as_slice());
    }
}

/// The rule among its neighbours.
fn chain(paragraphs: &mut Paragraphs, rule: &Rule, shadowed: Option<&Rule>, whole: bool) {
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
        let (lead, text) = (Text::new(style, format!("{pointer}{number}")), Text::new(style, text));
        let room = paragraphs.width.saturating_sub(1 + LABEL + lead.width(paragraphs.look));
        paragraphs.add_after(
            label,
            lead,
            if whole || !label.is_empty() { text } else { text.clipped(paragraphs.look, room) },
        );
    }
}

fn place(hop: &Hop) -> Text {
    let device = hop.device.as_ref().map(|device| {
        let kind = device.kind.as_ref().map(|kind| format!("{kind}, ")).unwrap_or_default();
        format!(", {} ({kind}MTU {})", device.name, device.mtu)
    });
    Text::new(NAME, &*hop.namespace).and(PLAIN, format!("{}, after {}", device.unwrap_or_default(), duration(hop.time)))
}

fn state(paragraphs: &mut Paragraphs, hop: &Hop) {
    let state = &hop.state;
    let conntrack = state.conntrack.map(|entry| format!(" · conntrack {entry}")).unwrap_or_default();
    let segments =
        if state.segment_size > 0 { format!(" · segments of {} bytes", state.segment_size) } else { String::new() };
    paragraphs.add("State", Text::plain(format!("mark {:#x}{conntrack}{segments}", state.mark)));
    paragraphs.add_all("sk_buff", PLAIN, words::buffer(hop).as_slice());
    paragraphs.add_all("Stack", PLAIN, &state.stack);
    if let Some(route) = &state.route {
        let gateway = route.gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
        let kind = format!("{:?}", route.kind).to_lowercase();
        paragraphs.add("Route", Text::plain(format!("{kind}{gateway} dev {}", route.device_name)));
    }
    if let Step::Route { prefix: Some(_), local: false, .. } = hop.step {
        paragraphs.add("Inferred", Text::plain("the prefix, table and rule, from a lookup made afterwards"));
    }
}
