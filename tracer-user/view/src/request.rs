//! Phrases about a flow's request: its answer, its DNS questions and its times. They are not yet safe to show.

use lasthop_analysis::report::{DelayKind, Flow, Outcome, Question, Timing};
use lasthop_analysis::request::words::milliseconds;

/// The rows that every view shows below a flow's path, each with its label. A row may have no lines.
pub fn rows(flow: &Flow) -> [(&'static str, Vec<String>); 4] {
    [
        ("Asked", flow.request.questions.iter().map(question).collect()),
        ("Answer", answer(flow).into_iter().collect()),
        ("Time", times(&flow.request.timing).into_iter().collect()),
        (
            "Slow",
            flow.request
                .delays
                .iter()
                .map(|delay| format!("{} {}", milliseconds(delay.milliseconds), cause(delay.kind)))
                .collect(),
        ),
    ]
}

/// None unless it adds to the summary and the questions.
fn answer(flow: &Flow) -> Option<String> {
    let answer =
        flow.verdict.answer.as_ref().filter(|answer| answer.ok && flow.verdict.outcome == Outcome::Delivered)?;
    let from = flow.request.served_by.as_ref().map(|process| format!(", from {process}")).unwrap_or_default();
    flow.request.questions.is_empty().then(|| format!("{answer}{from}"))
}

fn question(question: &Question) -> String {
    let code = match &question.code {
        Some(code) if question.empty && *code == lasthop_model::dns::code_name(lasthop_model::dns::NOERROR) => {
            format!("{code}, no record")
        }
        Some(code) => code.clone(),
        None => "no response".into(),
    };
    format!("{} {}: {code}", question.kind, question.name)
}

fn times(timing: &Timing) -> Option<String> {
    let steps =
        [("DNS", timing.dns), ("connect", timing.connect), ("TLS", timing.tls), ("first byte", timing.first_byte)];
    let mut seen: Vec<(&str, f64)> = steps.into_iter().filter_map(|(step, time)| Some((step, time?))).collect();
    seen.extend(
        timing.total.filter(|total| !matches!(seen[..], [(_, only)] if only == *total)).map(|total| ("total", total)),
    );
    let words: Vec<String> = seen.into_iter().map(|(step, time)| format!("{step} {}", milliseconds(time))).collect();
    (!words.is_empty()).then(|| words.join(", "))
}

fn cause(kind: DelayKind) -> &'static str {
    match kind {
        DelayKind::RepeatedSyn => "until a repeated SYN was answered",
        DelayKind::Retransmission => "in retransmission back-off",
        DelayKind::ZeroWindow => "at a zero window, while the receiver did not read",
        DelayKind::Neighbour => "waiting for a neighbour's MAC address",
        DelayKind::Queue => "in a device's queue",
        DelayKind::Server => "waiting for the server",
        _ => "waiting for the server, or for the network beyond this node",
    }
}
