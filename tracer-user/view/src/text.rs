//! The report for a terminal: the answer first, and the whole on one screen.
//!
//! The strings hold ANSI styles, for `anstream` to keep or strip. Nothing depends on the terminal's width, so a replay
//! equals the live output. Sentences and commands are never broken, so they can be searched and pasted.

use anstyle::Style;
use rustc_hash::FxHashMap;
use unicode_width::UnicodeWidthStr;

use super::fold::{self, Kind, Line};
use super::style::{Badge, FAINT, NAME, PLAIN, STRONG, Sign, UNSURE, paint};
use super::{request, safe, tries, words};
use lasthop_analysis::report::{Coverage, Fate, Flow, Leg, Outcome, Packet, Report, Verdict};
use lasthop_analysis::tries::Tries;
use lasthop_model::{Action, Direction};

/// Rule walks are broken to stay within this.
const WIDTH: usize = 100;
const LABEL: usize = 12;
/// A longer namespace name gets a line of its own.
const MAX_NAME: usize = 24;
const MAX_RULE: usize = 240;
const MAX_OTHERS: usize = 8;
const MAX_PACKETS: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Every flow, packet, hop and rule.
    pub verbose: bool,
}

pub fn report(report: &Report, options: Options) -> String {
    if let Some(all) = Tries::of(report) {
        return tries::report(report, &all, options);
    }
    let Some(leading) = report.leading_flow() else {
        let (headline, notes) = report.notes.split_first().map_or(("No flow was seen", &[][..]), |(a, b)| (a, b));
        let rest = labelled("Note", PLAIN, notes) + &coverage(&report.coverage);
        let gap = if rest.is_empty() { "" } else { "\n" };
        return format!("{} {}\n{gap}{rest}", Sign::Unsure.painted(), paint(STRONG, headline));
    };
    // The rest of the leading flow's story is listed with it.
    let lead = report.flows.iter().position(|flow| std::ptr::eq(flow, leading)).unwrap_or(0);
    let is_other = |index: &usize| *index != lead && (options.verbose || !report.share_a_story(*index, lead));
    let others: Vec<&Flow> = (0..report.flows.len()).filter(is_other).map(|index| &report.flows[index]).collect();
    let mut out = flow(leading, options);
    let footer = footer_after(report, report.flows.iter().all(Flow::is_settled), options);
    if others.is_empty() {
        return out + &footer;
    }
    if options.verbose {
        others.iter().for_each(|other| out += &format!("\n{}", flow(other, options)));
    } else {
        out += &other_flows(&others);
    }
    if footer.is_empty() { out } else { format!("{out}\n{footer}") }
}

/// A client's flow and its onward flows: the leading one, which lists the others, or else each of them.
pub fn story(flows: &[Flow], options: Options) -> String {
    let shown = Flow::leading(flows).into_iter().flat_map(|leading| {
        std::iter::once(leading)
            .chain(flows.iter().filter(move |other| options.verbose && !std::ptr::eq(*other, leading)))
    });
    shown.map(|one| flow(one, options) + "\n").collect()
}

/// One flow's verdict, path and reasons.
pub fn flow(flow: &Flow, options: Options) -> String {
    let verdict = &flow.verdict;
    let (headline, next) = (headline(flow), labelled("Next", STRONG, &verdict.next));
    let mut out = format!("{headline}\n{next}\n{}{}", legs(flow), paint(PLAIN, &words::addresses(flow)));
    if options.verbose {
        out += "\n";
        for (index, packet) in flow.packets.iter().enumerate() {
            out += &format!("\n{}\n{}", paint(STRONG, &words::packet(packet)), path(&fold::timed_hops(flow, index)));
        }
    } else if let Some(index) = flow.shown_packet() {
        out += &format!("   {}\n\n", paint(PLAIN, &words::packet(&flow.packets[index])));
        out += &path(&fold::folded(flow, index));
    } else {
        out += "\n";
    }
    let mut rows = rules(flow, options);
    if !options.verbose {
        rows += &packets(flow);
    }
    request::rows(flow).iter().for_each(|(label, lines)| rows += &labelled(label, PLAIN, lines));
    rows += &labelled("Evidence", PLAIN, &verdict.evidence);
    rows += &labelled("Stack", PLAIN, flow.stack());
    rows += &labelled("Not tested", PLAIN, &verdict.untested);
    rows += &last_match(flow, options);
    if rows.is_empty() { out } else { format!("{out}\n{rows}") }
}

/// A line for each flow of its story, indented under the flow that led to it, and an empty line. Or nothing.
fn legs(flow: &Flow) -> String {
    let line = |leg: &Leg| {
        format!("{}{} {}\n", "  ".repeat(leg.depth + 1), Badge::from(leg.standing).painted(), paint(PLAIN, &leg.text))
    };
    let lines: String = flow.request.story.iter().map(line).collect();
    if lines.is_empty() { lines } else { lines + "\n" }
}

/// The sign, the summary and the cause.
pub fn headline(flow: &Flow) -> String {
    verdict_line(&flow.verdict)
}

pub(super) fn verdict_line(verdict: &Verdict) -> String {
    let sign = Badge::of(verdict);
    let cause = verdict.cause.as_ref().map(|cause| format!("   {}", paint(sign.colour.style(), &format!("[{cause}]"))));
    format!("{} {}{}", sign.painted(), paint(STRONG, &verdict.headline()), cause.unwrap_or_default())
}

/// The report's notes and coverage, or nothing.
pub fn footer(report: &Report) -> String {
    footer_after(report, false, Options::default())
}

/// As [`footer`], below verdicts that are all [`settled`](Flow::is_settled) or not. If they are, the blind spots that
/// every such kernel has, and what lasthop added, take one line.
pub fn footer_after(report: &Report, settled: bool, options: Options) -> String {
    let (notes, all) = (labelled("Note", PLAIN, &report.notes), &report.coverage);
    if options.verbose || !settled {
        return notes + &coverage(all);
    }
    let mut lines: Vec<String> = all.unusual_blind_spots().cloned().collect();
    let counts = [(all.blind.len() - lines.len(), "blind spot"), (all.added.len(), "temporary addition")];
    let counts: Vec<String> =
        counts.into_iter().filter(|one| one.0 > 0).map(|(count, noun)| words::count(count as u64, noun)).collect();
    let nothing = if lines.is_empty() { "nothing" } else { "nothing else" };
    lines.extend((!counts.is_empty()).then(|| format!("{nothing} that matters here (-v: {})", counts.join(", "))));
    notes + &labelled("Warning", UNSURE, &words::warnings(all)) + &labelled("Not seen", FAINT, &lines)
}

pub(super) fn coverage(coverage: &Coverage) -> String {
    labelled("Warning", UNSURE, &words::warnings(coverage))
        + &labelled("Not seen", FAINT, &coverage.blind)
        + &labelled("Added", FAINT, &coverage.added)
}

/// A line for each item, the first with the label.
pub(super) fn labelled(label: &str, style: Style, items: &[String]) -> String {
    let row = |(index, item): (usize, &String)| {
        format!("{}{}\n", paint(FAINT, &format!("{:LABEL$}", if index == 0 { label } else { "" })), paint(style, item))
    };
    items.iter().enumerate().map(row).collect()
}

fn rules(flow: &Flow, options: Options) -> String {
    let rules = [("Decided by", &flow.verdict.deciding_rule), ("Shadows", &flow.verdict.shadowed_rule)];
    let row = |(label, rule): (&str, &Option<_>)| {
        Some(labelled(label, PLAIN, &rule_lines(words::rule(rule.as_ref()?), options)))
    };
    rules.into_iter().filter_map(row).collect()
}

/// A rule's place, and its text on the same line if that fits.
fn rule_lines((place, text): (String, Option<String>), options: Options) -> Vec<String> {
    match text.map(|text| shortened(text, options)) {
        Some(text) if LABEL + place.width() + 3 + text.width() > WIDTH => vec![place, format!("  {text}")],
        Some(text) => vec![format!("{place}   {text}")],
        None => vec![place],
    }
}

pub(super) fn shortened(rule: String, options: Options) -> String {
    match rule.char_indices().nth(MAX_RULE) {
        Some((cut, _)) if !options.verbose => format!("{}… (-v shows it all)", &rule[..cut]),
        _ => rule,
    }
}

/// The last rule that matched is most often one that decided nothing, far from the end of the path.
fn last_match(flow: &Flow, options: Options) -> String {
    let Some(placed) = &flow.verdict.last_rule else { return String::new() };
    let (place, text) = words::last_match(flow, placed);
    let lines = match &placed.matched.rule.action {
        _ if words::repeats_deciding_rule(flow, placed) => vec!["the rule that decided".into()],
        _ if options.verbose => rule_lines((place, text), options),
        Action::Return => vec![format!("{place}; only a RETURN")],
        Action::Jump(_) | Action::Goto(_) => vec![format!("{place}; only a jump")],
        _ if flow.verdict.deciding_rule.is_some() || flow.verdict.outcome == Outcome::Delivered => vec![place],
        _ => rule_lines((place, text), options),
    };
    labelled("Last match", FAINT, &lines)
}

/// What became of the packets each way, unless the path and the verdict already say it.
fn packets(flow: &Flow) -> String {
    let mut kinds: Vec<(&Packet, u64)> = Vec::new();
    for packet in &flow.packets {
        let alike = |(kind, _): &&mut (&Packet, u64)| {
            (kind.packet_type(), kind.direction, kind.fate) == (packet.packet_type(), packet.direction, packet.fate)
        };
        match kinds.iter_mut().find(alike) {
            Some(kind) => kind.1 += packet.count,
            None => kinds.push((packet, packet.count)),
        }
    }
    let answers_only = kinds.iter().skip(1).all(|(packet, _)| packet.fate == Fate::Arrived);
    if flow.verdict.outcome == Outcome::Delivered || (answers_only && flow.shown_packet() == Some(0)) {
        return String::new();
    }
    let way = |direction, name: &str| {
        let kinds = kinds.iter().filter(|kind| kind.0.direction == direction);
        let mut fates: Vec<String> = kinds.map(|(packet, count)| words::fate(packet, *count)).collect();
        if fates.len() > MAX_PACKETS {
            let more = fates.split_off(MAX_PACKETS).len();
            fates.push(format!("{more} more"));
        }
        (!fates.is_empty()).then(|| format!("{name}{}", fates.join(", ")))
    };
    let ways: Vec<String> =
        [way(Direction::Request, "out: "), way(Direction::Reply, "back: ")].into_iter().flatten().collect();
    labelled("Packets", PLAIN, &ways)
}

/// Lines under the names of their namespaces.
pub(super) fn path(lines: &[Line]) -> String {
    let widths = lines.iter().filter(|line| line.kind != Kind::Wire).map(|line| safe::text(&line.namespace).width());
    let column = widths.filter(|width| *width <= MAX_NAME).max().unwrap_or(0).max(LABEL - 5);
    let (mut out, mut current) = (String::new(), None);
    for line in lines {
        let namespace = (line.kind != Kind::Wire).then_some(&line.namespace);
        let mut name = namespace.filter(|_| namespace != current).map(|name| safe::text(name)).unwrap_or_default();
        current = namespace;
        if name.width() > column {
            out += &format!("  {}\n", paint(NAME, &std::mem::take(&mut name)));
        }
        let (sign, style) = line.sign.map_or((" ".into(), PLAIN), |sign| (sign.painted(), sign.style()));
        let mut margin = format!("  {}{} {sign} ", paint(NAME, &name), " ".repeat(column - name.width()));
        for part in break_at_arrows(&line.text, if line.kind == Kind::Rules { WIDTH - column - 5 } else { usize::MAX })
        {
            out += &format!("{margin}{}\n", paint(style, part));
            margin = " ".repeat(column + 7);
        }
    }
    out
}

fn break_at_arrows(text: &str, width: usize) -> Vec<&str> {
    let (mut parts, mut start, mut last) = (Vec::new(), 0, 0);
    for at in text.match_indices(" → ").map(|arrow| arrow.0).chain([text.len()]) {
        if last > start && text[start..at].width() > width {
            parts.push(&text[start..last]);
            start = last + 1;
        }
        last = at;
    }
    parts.push(&text[start..]);
    parts
}

/// A line for each kind of flow, the worst first.
fn other_flows(flows: &[&Flow]) -> String {
    let mut kinds: Vec<(&Flow, u64)> = Vec::new();
    let mut index = FxHashMap::default();
    for flow in flows {
        let (verdict, original) = (&flow.verdict, &flow.original);
        let blamed = verdict.deciding_rule.as_ref().map(|rule| &rule.matched);
        let end = (
            verdict.standing(),
            verdict.result(),
            flow.request.questions.last().map(|question| (&question.name, &question.code)),
            &verdict.cause,
            &verdict.place.namespace,
            &verdict.place.reason,
            blamed,
        );
        let at = *index.entry((&original.protocol, &original.destination, &flow.backend, end)).or_insert(kinds.len());
        match kinds.get_mut(at) {
            Some(kind) => kind.1 += 1,
            None => kinds.push((flow, 1)),
        }
    }
    kinds.sort_by_key(|(flow, _)| std::cmp::Reverse(flow.verdict.outcome.severity()));
    let mut out = format!("\n{}\n", paint(FAINT, &format!("{}:", words::count(flows.len() as u64, "other flow"))));
    for (flow, count) in kinds.iter().take(MAX_OTHERS) {
        let (verdict, original) = (&flow.verdict, &flow.original);
        let times = if *count > 1 { format!("{count} × ") } else { String::new() };
        let backend = flow.backend.as_ref().map(|backend| format!(" → {backend}")).unwrap_or_default();
        let cause = verdict.cause.as_ref().map(|cause| format!("   [{cause}]")).unwrap_or_default();
        let namespace = &verdict.place.namespace;
        let place = if namespace.is_empty() { String::new() } else { format!(" in {namespace}") };
        let answer = verdict.answer.as_ref().filter(|_| verdict.outcome == Outcome::Delivered);
        let answer = answer
            .filter(|answer| !answer.ok || flow.is_lookup())
            .map(|answer| format!(": {answer}"))
            .unwrap_or_default();
        let text = format!(
            "{times}{} {}{backend}   {}{place}{answer}{cause}",
            original.protocol, original.destination, verdict.outcome
        );
        out += &format!("  {} {}\n", Badge::of(verdict).painted(), paint(PLAIN, &text));
    }
    let unlisted: u64 = kinds.iter().skip(MAX_OTHERS).map(|kind| kind.1).sum();
    if unlisted > 0 {
        out += &format!("    and {unlisted} more; -v shows them all\n");
    }
    out
}
