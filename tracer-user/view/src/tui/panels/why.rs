//! The reasons for the verdict, what to do next, and what lasthop could not see.

use super::{detail, verdict};
use crate::tui::app::App;
use crate::tui::look::{BAD, PLAIN, STRONG};
use crate::tui::text::{Sheet, Text};
use crate::words;

const LABEL: usize = 11;

pub fn lines(app: &App, width: u16) -> Vec<Text> {
    let mut sheet = Sheet::new(app.look, width, LABEL);
    sheet.add_all("Error", BAD, app.failure.as_slice());
    if let Some(flow) = app.selection.as_ref().map(|selection| &selection.flow) {
        let verdict = &flow.verdict;
        for (label, rule) in words::verdict_rules(flow) {
            let repeated = words::repeats_deciding_rule(flow, rule);
            detail::named_rule(&mut sheet, label, Some(rule).filter(|_| !repeated));
        }
        sheet.add_list("Evidence", &verdict.evidence);
        sheet.add_list("Not tested", &verdict.untested);
        sheet.add_all("Next", STRONG, &verdict.next);
        sheet.add_all("Backend", PLAIN, flow.backend.as_slice());
        if verdict::is_cut(app) {
            sheet.add("Verdict", verdict::summary(flow));
            sheet.add("Flow", Text::plain(words::addresses(flow)));
        }
    }
    sheet.add_list("Note", &app.notes);
    if let Some(coverage) = &app.coverage {
        sheet.add_all("Warning", BAD, &words::warnings(coverage));
        sheet.add_list("Not seen", &coverage.blind);
        sheet.add_list("Added", &coverage.added);
    }
    let origins: Vec<String> =
        app.recordings.iter().map(|header| format!("{}, Linux {}", header.host, header.kernel)).collect();
    sheet.add_all("Recorded", PLAIN, &origins);
    sheet.lines
}
