//! A comparison for a terminal, styled as `text` is.

use super::style::{BAD, FAINT, GOOD, PLAIN, STRONG, Sign, UNSURE, paint};
use super::text::{headline, labelled};
use super::words;
use lasthop_analysis::diff::{Comparison, Divergence, Pair, Row, Summary};
use lasthop_analysis::report::{Flow, PlacedRule, SCHEMA};
use serde_json::{Value, json};

/// Shared hops shown before the divergence, and hops shown of each side after it.
const BEFORE: usize = 2;
const AFTER: usize = 4;

/// The first difference; with `verbose`, each difference with all its hops.
pub fn comparison(comparison: &Comparison, verbose: bool) -> String {
    let differing = comparison.pairs.iter().filter(|pair| !pair.is_equal()).take(if verbose { usize::MAX } else { 1 });
    let differences: Vec<String> = differing.map(|pair| difference(pair, 1, verbose)).collect();
    differences.join("\n") + &conclusion(&comparison.summary(), verbose, comparison.pairs.iter().find_map(backend_note))
}

/// What follows the differences, or stands alone if there are none. `backend_note` is the first [`backend_note`].
pub fn conclusion(summary: &Summary, verbose: bool, backend_note: Option<String>) -> String {
    let mut notes = summary.notes.clone();
    let headline = if summary.differing > 0 {
        if summary.differing > 1 && !verbose {
            notes.push(format!("{} of {} flows differ; -v shows each difference", summary.differing, summary.flows));
        }
        String::new()
    } else if summary.is_equal() {
        notes.extend(backend_note);
        let flows = words::count(summary.flows, "flow");
        format!("{} {}\n", Sign::Arrived.painted(), paint(STRONG, &format!("Same path and same verdict ({flows})")))
    } else {
        format!("{} {}\n", Sign::Unsure.painted(), paint(STRONG, "The paths cannot be compared"))
    };
    headline + &labelled("Warning", UNSURE, &summary.gaps) + &labelled("Note", PLAIN, &notes)
}

/// What `diff --json` says of a pair that differs, and that stands for `alike` bad flows.
pub fn difference_document(pair: &Pair, alike: u64) -> Value {
    let side = |flow: Option<&Flow>| {
        flow.map(|flow| json!({"original": flow.original, "service": flow.service, "backend": flow.backend, "verdict": flow.verdict}))
    };
    let parting = pair.parting.as_ref().zip(pair.good.zip(pair.bad)).map(|(divergence, (good, bad))| {
        let first = |flow: &Flow, packet: usize, hop: fn(&Row) -> Option<usize>| {
            let hop = &flow.packets[packet].hops[divergence.rows[divergence.first..].iter().find_map(hop)?];
            Some(json!({"namespace": hop.namespace, "text": words::hop(hop)}))
        };
        json!({
            "packet": bad.packets[divergence.bad_packet].label,
            "good_hop": first(good, divergence.good_packet, |row| row.good),
            "bad_hop": first(bad, divergence.bad_packet, |row| row.bad),
            "good_rule": divergence.good_rule,
            "bad_rule": divergence.bad_rule,
        })
    });
    json!({"flows": alike, "good": side(pair.good), "bad": side(pair.bad), "parting": parting})
}

/// What `diff --json` prints.
pub fn document(summary: &Summary, differences: Vec<Value>) -> Value {
    let Summary { flows, differing, gaps, notes } = summary;
    json!({
        "schema": SCHEMA, "equal": summary.is_equal(), "flows": flows, "differing": differing,
        "differences": differences, "gaps": gaps, "notes": notes,
    })
}

/// Says that a pair was compared only up to the choice of a backend, if it was.
pub fn backend_note(pair: &Pair) -> Option<String> {
    let (good, bad) = pair.good.zip(pair.bad).filter(|_| pair.other_backend)?;
    Some(format!(
        "Service {} chose {} and then {}, so the paths were compared up to that choice; --strict compares all",
        good.service.as_ref()?,
        good.backend.as_ref()?,
        bad.backend.as_ref()?
    ))
}

/// How the flows of a pair differ. It stands for `alike` bad flows, its own included.
pub fn difference(pair: &Pair, alike: u64, verbose: bool) -> String {
    let others = (alike > 1).then(|| format!("{alike} flows differ in this way"));
    let notes: Vec<String> = backend_note(pair).into_iter().chain(others).collect();
    flows(pair, verbose) + &labelled("Note", PLAIN, &notes)
}

fn flows(pair: &Pair, verbose: bool) -> String {
    let title = |text: &str| format!("{} {}\n\n", Sign::Lost.painted(), paint(STRONG, text));
    let verdict = |side: &str, flow: &Flow| format!("{}{}\n", paint(FAINT, &format!("{side:12}")), headline(flow));
    let (good, bad) = match (pair.good, pair.bad) {
        (Some(good), Some(bad)) => (good, bad),
        (Some(flow), None) | (None, Some(flow)) => {
            let (side, label) = if pair.good.is_some() { ("good", "Good") } else { ("bad", "Bad") };
            return title(&format!("Only the {side} recording has {}", words::addresses(flow))) + &verdict(label, flow);
        }
        (None, None) => return String::new(),
    };
    let out = match &pair.parting {
        Some(divergence) => {
            let row = divergence.rows[divergence.first];
            let hop = row.bad.map(|hop| &bad.packets[divergence.bad_packet].hops[hop]);
            let hop = hop.or(row.good.map(|hop| &good.packets[divergence.good_packet].hops[hop]));
            let place = hop.map(|hop| format!(" in {}", hop.namespace)).unwrap_or_default();
            let at = divergence.bad_rule.as_ref().map(|rule| format!(": the bad one meets {}", words::rule(rule).0));
            let packet = words::packet(&bad.packets[divergence.bad_packet]);
            title(&format!("The paths part{place}{}", at.unwrap_or_default()))
                + &paint(PLAIN, &format!("{}   {packet}", words::addresses(bad)))
                + &format!("\n\n{}\n", hops(good, bad, divergence, verbose))
                + &rule("Good only", divergence.good_rule.as_ref())
                + &rule("Bad only", divergence.bad_rule.as_ref())
        }
        None => {
            let text = format!("The verdicts differ: {}, and then {}", good.verdict.result(), bad.verdict.result());
            title(&text) + &rule("Decided by", bad.verdict.deciding_rule.as_ref())
        }
    };
    out + &verdict("Good", good) + &verdict("Bad", bad)
}

fn rule(label: &str, rule: Option<&PlacedRule>) -> String {
    let Some((place, text)) = rule.map(words::rule) else { return String::new() };
    labelled(
        label,
        PLAIN,
        &[Some(place), text.map(|text| format!("  {text}"))].into_iter().flatten().collect::<Vec<_>>(),
    )
}

fn hops(good: &Flow, bad: &Flow, divergence: &Divergence, verbose: bool) -> String {
    let (good, bad) = (&good.packets[divergence.good_packet].hops, &bad.packets[divergence.bad_packet].hops);
    let (before, after) = divergence.rows.split_at(divergence.first);
    let shown: Vec<Row> = if verbose {
        divergence.rows.clone()
    } else {
        let good = after.iter().filter(|row| row.good.is_some()).map(|row| Row { bad: None, ..*row }).take(AFTER);
        let bad = after.iter().filter(|row| row.bad.is_some()).map(|row| Row { good: None, ..*row }).take(AFTER);
        before[before.len().saturating_sub(BEFORE)..].iter().copied().chain(good).chain(bad).collect()
    };
    let lines = shown.iter().filter_map(|row| match (row.good, row.bad) {
        (Some(_), Some(hop)) => Some(("both", FAINT, &bad[hop])),
        (Some(hop), None) => Some(("good", GOOD, &good[hop])),
        (None, hop) => Some(("bad ", BAD, &bad[hop?])),
    });
    let width = lines.clone().map(|line| line.2.namespace.chars().count()).max().unwrap_or(0).min(40);
    let line = |(side, style, hop): (&str, _, &lasthop_analysis::report::Hop)| {
        format!(
            "  {}  {}\n",
            paint(style, side),
            paint(PLAIN, &format!("{:width$}  {}", hop.namespace, words::hop(hop)))
        )
    };
    lines.map(line).collect()
}
