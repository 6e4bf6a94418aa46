//! Phrases that every view uses. They are not yet safe to show.

use lasthop_analysis::report::{Coverage, Fate, Flow, Hop, Packet, PlacedRule, Step};
use lasthop_model::{Action, Basis, Direction, RuleMatch};

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// At most seven columns, up to a day.
pub fn duration(nanoseconds: u64) -> String {
    match nanoseconds / 1000 {
        micros @ ..1000 => format!("{micros}µs"),
        micros @ ..99_990 => format!("{:.2}ms", micros as f64 / 1e3),
        micros @ ..999_900 => format!("{:.1}ms", micros as f64 / 1e3),
        micros @ ..99_999_000 => format!("{:.3}s", micros as f64 / 1e6),
        micros => format!("{}s", micros / 1_000_000),
    }
}

/// What is uncertain about these rules, as ` (inferred)`, or nothing.
fn caveats(rules: &[&RuleMatch]) -> String {
    let inferred = rules.iter().any(|matched| matched.basis == Basis::Inferred).then(|| "inferred".to_owned());
    let last = rules.last().map(|matched| &matched.rule);
    let partial = last.filter(|rule| rule.partial).map(|_| "partly decoded".to_owned());
    let unread = last.and_then(|rule| rule.unread.as_ref()).map(|why| format!("rule not read: {why}"));
    let caveats: Vec<String> = [inferred, partial, unread].into_iter().flatten().collect();
    if caveats.is_empty() { String::new() } else { format!(" ({})", caveats.join("; ")) }
}

fn element(matched: &RuleMatch) -> String {
    matched.element.as_ref().map(|element| format!("  [{element}]")).unwrap_or_default()
}

/// What follows a rule's text in its hop's line.
pub(crate) fn rule_notes(matched: &RuleMatch) -> String {
    element(matched) + &caveats(&[matched])
}

/// A hop in one line, marked if it was not observed.
pub fn hop(hop: &Hop) -> String {
    match &hop.step {
        Step::Rule { rule } => format!("{}{}", hop.step, rule_notes(rule)),
        step if hop.basis == Basis::Inferred => format!("{step} (inferred)"),
        step => step.to_string(),
    }
}

/// The fields of a hop's `sk_buff`, if they were recorded.
pub(crate) fn buffer(hop: &Hop) -> Option<String> {
    let state = &hop.state;
    Some(format!("{} mark={:#x} gso_size={}", state.buffer.as_ref()?, state.mark, state.segment_size))
}

/// `nat PREROUTING → KUBE-SERVICES #2 → KUBE-SVC-… #1`, and what the last rule does unless the next line shows it.
pub fn walk(rules: &[&RuleMatch]) -> String {
    let Some((first, rest)) = rules.split_first() else { return String::new() };
    let mut text =
        if rest.is_empty() { first.rule.place() } else { format!("{} {}", first.rule.table, first.rule.chain) };
    for rule in rest.iter().map(|matched| &matched.rule) {
        let position = rule.position.map(|position| format!(" #{position}")).unwrap_or_default();
        text += &format!(" → {}{position}", rule.chain);
    }
    let last = &rest.last().unwrap_or(first).rule;
    text += match last.action {
        _ if last.policy => "",
        Action::Accept => ", ACCEPT",
        Action::Drop => ", DROP",
        Action::Reject => ", REJECT",
        Action::Queue => ", QUEUE",
        _ => "",
    };
    text + &caveats(rules)
}

/// Where a rule is, and its text unless it is a policy.
pub fn rule(placed: &PlacedRule) -> (String, Option<String>) {
    let rule = &placed.matched.rule;
    let layer = placed.layer.as_ref().map(|tunnel| format!(", on the outer {tunnel} packet")).unwrap_or_default();
    let caveats = caveats(&[&placed.matched]);
    let place = format!("{} ({}, {}){caveats}{layer}", rule.place(), rule.backend, placed.namespace);
    (place, (!rule.policy && !rule.text.is_empty()).then(|| format!("{}{}", rule.text, element(&placed.matched))))
}

/// As [`rule`], for the last rule that a flow's packet matched. It says which packet that was.
pub(crate) fn last_match(flow: &Flow, placed: &PlacedRule) -> (String, Option<String>) {
    let whose = match (&placed.layer, flow.shown_packet().map(|index| &flow.packets[index])) {
        (Some(tunnel), _) => format!("the outer {tunnel} packet"),
        (None, Some(packet)) if packet.direction == Direction::Reply => "the reply".into(),
        (None, packet) => format!("the {}", packet.map_or("packet", |packet| &packet.label)),
    };
    let (place, caveats) = (placed.matched.rule.place(), caveats(&[&placed.matched]));
    (format!("{place} in {}{caveats}, on {whose}", placed.namespace), rule(placed).1)
}

/// The verdict's rules, each under its label.
pub fn verdict_rules(flow: &Flow) -> Vec<(&'static str, &PlacedRule)> {
    let verdict = &flow.verdict;
    let rules = [
        ("Decided by", &verdict.deciding_rule),
        ("Shadows", &verdict.shadowed_rule),
        ("Last match", &verdict.last_rule),
    ];
    rules.into_iter().filter_map(|(label, rule)| Some((label, rule.as_ref()?))).collect()
}

/// Whether one of the [`verdict_rules`] is the deciding rule over again, under another label.
pub(crate) fn repeats_deciding_rule(flow: &Flow, rule: &PlacedRule) -> bool {
    flow.verdict.deciding_rule.as_ref().is_some_and(|deciding| deciding == rule && !std::ptr::eq(deciding, rule))
}

/// `tcp 192.0.2.1:41712 → 198.51.100.80:80 (Service store/till)`.
pub fn addresses(flow: &Flow) -> String {
    let original = &flow.original;
    let source = if original.source.is_empty() { String::new() } else { format!(" {}", original.source) };
    let service = flow.service.as_ref().map(|name| format!(" (Service {name})")).unwrap_or_default();
    format!("{}{source} → {}{service}", original.protocol, original.destination)
}

/// `SYN, sent 3 times, lost here each time`.
pub fn packet(packet: &Packet) -> String {
    let reply = if packet.direction == Direction::Reply { "reply: " } else { "" };
    let times = match (packet.count, packet.fate) {
        (0 | 1, _) => String::new(),
        (count, Fate::Dropped) => format!(", sent {count} times, lost here each time"),
        (count, Fate::Arrived) => format!(", {count} packets"),
        (count, Fate::Left | Fate::Unknown) => format!(", sent {count} times"),
    };
    format!("{reply}{}{times}", packet.label)
}

/// `SYN ×3 dropped`.
pub fn fate(packet: &Packet, count: u64) -> String {
    let times = if count > 1 { format!(" ×{count}") } else { String::new() };
    let fate = match packet.fate {
        Fate::Arrived => "arrived",
        Fate::Dropped => "dropped",
        Fate::Left => "left",
        Fate::Unknown => "untraced",
    };
    format!("{}{times} {fate}", packet.label)
}

/// Warnings about gaps in the recording, which make every verdict less sure.
pub fn warnings(coverage: &Coverage) -> Vec<String> {
    let incomplete = "the recording is incomplete: it is cut short or damaged, and nothing is concluded from the rest";
    let lost = format!("{} lost, so a path may have gaps", count(coverage.lost_events, "event"));
    let warnings = [coverage.incomplete.then(|| incomplete.to_owned()), (coverage.lost_events > 0).then_some(lost)];
    warnings.into_iter().flatten().collect()
}
