//! The answer, at the top of the screen.

use crate::style::Badge;
use crate::tui::app::App;
use crate::tui::look::{self, FAINT, PLAIN, STRONG};
use crate::tui::text::Text;
use crate::{request, words};
use lasthop_analysis::report::{Flow, Leg};

/// The most lines of a summary that are shown here. The Why pane has a longer one whole.
const MOST_LINES: usize = 4;
/// The same for the flows of a story.
const MOST_LEGS: usize = 3;

pub fn lines(app: &App, width: u16) -> Vec<Text> {
    let Some(selection) = &app.selection else {
        return Text::new(STRONG, app.without_flow()).wrapped(app.look, Text::plain(" "), width.into());
    };
    let flow = &selection.flow;
    let margin = Text::plain(" ").then(Text::badge(Badge::of(&flow.verdict))).and(PLAIN, " ");
    let mut lines = summary(flow).wrapped(app.look, margin, width.into());
    if lines.len() > MOST_LINES {
        lines.truncate(MOST_LINES);
        lines[MOST_LINES - 1].0.push((PLAIN, " …".into()));
    }
    lines.extend(flow.verdict.next.first().map(|next| Text::new(FAINT, "   Next ").and(PLAIN, next)));
    let leg = |leg: &Leg| {
        Text::plain("  ".repeat(leg.depth + 1) + " ")
            .then(Text::badge(leg.standing.into()))
            .and(PLAIN, " ")
            .and(PLAIN, &leg.text)
    };
    match &flow.request.story[..] {
        [] => lines.push(Text::plain("   ").and(PLAIN, words::addresses(flow))),
        story => lines.extend(story.iter().take(MOST_LEGS).map(leg)),
    }
    let answer = request::rows(flow).into_iter().filter(|row| ["Answer", "Time"].contains(&row.0));
    let answer =
        answer.filter_map(|(label, lines)| Some(Text::new(FAINT, format!("   {label} ")).and(PLAIN, lines.first()?)));
    lines.extend(answer.reduce(Text::then));
    lines.extend(app.notes.first().map(|note| Text::new(FAINT, "   Note ").and(PLAIN, note)));
    lines
}

/// How all the flows fared, if there are several. It stands above the selected flow's verdict, which may be a better one.
pub fn tally(app: &App) -> Option<Text> {
    let flows = &app.flows;
    let worst = flows.get(flows.worst?).filter(|_| flows.stories > 1 || app.is_watch())?;
    let all = words::count(flows.stories, "flow");
    if flows.failures == 0 {
        return Some(Text::new(FAINT, format!("   {all}, and none failed")));
    }
    let tally =
        Text::plain(" ").then(Text::badge(worst.badge)).and(STRONG, format!(" {} of {all} failed", flows.failures));
    let selected = app.selection.as_ref().and_then(|selection| flows.get(selection.number));
    Some(match selected.is_some_and(|selected| selected.verdict == worst.verdict) {
        true => tally.and(PLAIN, "; the worst:"),
        false => tally.and(PLAIN, format!("; the worst is {} in {}", worst.result, worst.namespace)).and(FAINT, " (W)"),
    })
}

pub fn summary(flow: &Flow) -> Text {
    let summary = Text::new(STRONG, flow.verdict.headline());
    match &flow.verdict.cause {
        Some(cause) => {
            summary.and(PLAIN, "  ").and(look::of_sign(Badge::of(&flow.verdict).colour), format!("[{cause}]"))
        }
        None => summary,
    }
}

/// Whether the summary or the addresses did not fit on the screen as it was last drawn.
pub fn is_cut(app: &App) -> bool {
    let room = usize::from(app.width).saturating_sub(3);
    app.selection.as_ref().is_some_and(|selection| {
        summary(&selection.flow).wrapped(app.look, Text::default(), room).len() > MOST_LINES
            || !selection.flow.request.story.is_empty()
            || Text::plain(words::addresses(&selection.flow)).width(app.look) > room
    })
}
