//! The answer, at the top of the screen.

use crate::style::Badge;
use crate::tui::app::App;
use crate::tui::look::{self, FAINT, PLAIN, STRONG};
use crate::tui::text::Text;
use crate::words;
use lasthop_analysis::report::Flow;

/// The most lines of a summary that are shown here. The Why pane has a longer one whole.
const MOST_LINES: usize = 4;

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
    lines.push(Text::plain("   ").and(PLAIN, words::addresses(flow)));
    lines.extend(flow.verdict.next.first().map(|next| Text::new(FAINT, "   Next ").and(PLAIN, next)));
    lines.extend(app.notes.first().map(|note| Text::new(FAINT, "   Note ").and(PLAIN, note)));
    lines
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
            || Text::plain(words::addresses(&selection.flow)).width(app.look) > room
    })
}
