//! The reasons for the verdict, what to do next, and what lasthop could not see.

use super::{detail, verdict};
use crate::tui::app::App;
use crate::tui::look::{BAD, PLAIN, STRONG};
use crate::tui::text::{Paragraphs, Text};
use crate::{request, words};

const LABEL: usize = 11;

pub fn lines(app: &App, width: u16) -> Vec<Text> {
    let mut paragraphs = Paragraphs::new(app.look, width, LABEL);
    paragraphs.add_all("Error", BAD, app.failure.as_slice());
    if let Some(flow) = app.selection.as_ref().map(|selection| &selection.flow) {
        let verdict = &flow.verdict;
        for (index, leg) in flow.request.story.iter().enumerate() {
            let lead = Text::plain(" ".repeat(leg.depth)).then(Text::badge(leg.standing.into())).and(PLAIN, " ");
            paragraphs.add_after(if index == 0 { "Request" } else { "" }, lead, Text::plain(&leg.text));
        }
        for (label, rule) in words::verdict_rules(flow) {
            let repeated = words::repeats_deciding_rule(flow, rule);
            detail::named_rule(&mut paragraphs, label, Some(rule).filter(|_| !repeated));
        }
        paragraphs.add_list("Evidence", &verdict.evidence);
        request::rows(flow).iter().for_each(|(label, lines)| paragraphs.add_all(label, PLAIN, lines));
        paragraphs.add_list("Not tested", &verdict.untested);
        paragraphs.add_all("Next", STRONG, &verdict.next);
        paragraphs.add_all("Backend", PLAIN, flow.backend.as_slice());
        if verdict::is_cut(app) {
            paragraphs.add("Verdict", verdict::summary(flow));
            paragraphs.add("Flow", Text::plain(words::addresses(flow)));
        }
    }
    paragraphs.add_list("Note", &app.notes);
    if let Some(coverage) = &app.coverage {
        paragraphs.add_all("Warning", BAD, &words::warnings(coverage));
        paragraphs.add_list("Not seen", &coverage.blind);
        paragraphs.add_list("Added", &coverage.added);
    }
    let origins: Vec<String> =
        app.recordings.iter().map(|header| format!("{}, Linux {}", header.host, header.kernel)).collect();
    paragraphs.add_all("Recorded", PLAIN, &origins);
    paragraphs.lines
}
