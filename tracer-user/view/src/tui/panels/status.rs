//! The two bottom lines: what lasthop could not see, and the keys that matter now.

use ratatui::layout::Rect;

use crate::tui::app::{App, Pane, Purpose};
use crate::tui::canvas::{Canvas, ClickTarget, take_left};
use crate::tui::keys::{self, BINDINGS, Command};
use crate::tui::look::{BAD, FAINT, PLAIN, SELECTED, STRONG};
use crate::tui::text::Text;
use crate::words;

pub fn coverage(canvas: &mut Canvas<'_>, mut line: Rect, app: &App) {
    canvas.click_targets.push((line, ClickTarget::Pane(Pane::Why)));
    let activity = match app.flows.paused_at {
        Some(paused_at) => Some(format!(" PAUSED, {} new ", app.flows.count - paused_at)),
        None if app.failure.is_some() => Some(" ERROR, see Why ".into()),
        None if app.reading => Some(" READING ".into()),
        None => app.running.then(|| if app.is_watch() { " LIVE " } else { " TRACING " }.into()),
    };
    if let Some(activity) = activity {
        canvas.append(&mut line, &Text::new(SELECTED, activity), None);
    }
    if app.reading {
        canvas.put(line, &Text::plain(" the rest of the recording may hold a worse flow"));
    }
    let Some(coverage) = &app.coverage else { return };
    let mut text = Text::plain(" ");
    if coverage.incomplete {
        text = text.and(BAD, "recording incomplete").and(FAINT, " · ");
    }
    text = match coverage.lost_events {
        0 => text.and(FAINT, "no events lost"),
        lost => text.and(BAD, format!("{} lost", words::count(lost, "event"))),
    };
    text = text.and(FAINT, " · ");
    text = match coverage.blind.len() {
        0 => text.and(FAINT, "no blind spots"),
        count => text
            .and(STRONG, words::count(count as u64, "blind spot"))
            .and(FAINT, format!(": {}", coverage.blind.join("; "))),
    };
    canvas.put(line, &text);
}

/// A prompt or a notice, which takes the place of the hints.
pub fn message(app: &App, width: u16) -> Option<Vec<Text>> {
    let text = match (&app.prompt, &app.notice) {
        (Some(prompt), _) => {
            let question = match prompt.purpose {
                Purpose::Search if app.focus == Pane::Flows => "Search flows: ",
                Purpose::Search => "Search hops: ",
                Purpose::Save => "Save as: ",
            };
            Text::new(STRONG, question)
                .and(PLAIN, &prompt.text)
                .and(SELECTED, "_")
                .and(FAINT, "   Enter, or Esc to cancel")
        }
        (None, notice) => Text::new(STRONG, notice.as_ref()?),
    };
    Some(text.wrapped(app.look, Text::plain(" "), width.into()))
}

pub fn hints(canvas: &mut Canvas<'_>, mut line: Rect, app: &App) {
    let look = canvas.look;
    let hint = |command| {
        let binding = BINDINGS.iter().find(|binding| binding.command == command)?;
        let both = if command == Command::NextPacket { "←" } else { "" };
        Some((
            command,
            Text::new(STRONG, format!(" {both}{}", keys::name(binding.keys[0])))
                .and(FAINT, format!(" {} ", binding.hint)),
        ))
    };
    let always: Vec<_> = [Command::Help, Command::Quit].into_iter().filter_map(hint).collect();
    let kept: usize = always.iter().map(|hint| hint.1.width(look)).sum();
    let room = usize::from(line.width).saturating_sub(kept);
    let mut left = take_left(&mut line, room);
    for (command, text) in useful(app).filter_map(hint) {
        if text.width(look) <= left.width.into() {
            canvas.append(&mut left, &text, Some(ClickTarget::Key(command)));
        }
    }
    for (command, text) in always {
        canvas.append(&mut line, &text, Some(ClickTarget::Key(command)));
    }
}

/// The most useful first, since a narrow window shows only those.
fn useful(app: &App) -> impl Iterator<Item = Command> {
    let (helping, in_list) = (app.focus == Pane::Help, matches!(app.focus, Pane::Flows | Pane::Hops | Pane::Compare));
    let packets = app.selection.as_ref().map_or(0, |selection| selection.flow.packets.len());
    let hints = [
        (Command::Back, !in_list),
        (Command::NextMatch, !app.search_text.is_empty()),
        (Command::Open, in_list),
        (Command::NextPane, true),
        (Command::Pause, app.is_watch() && app.running && app.focus == Pane::Flows),
        (Command::Failures, app.focus == Pane::Flows),
        (Command::Group, app.focus == Pane::Flows),
        (Command::Sort, app.focus == Pane::Flows),
        (Command::Fold, app.focus == Pane::Hops),
        (Command::Rerun, app.can_rerun && !app.running),
        (Command::Compare, app.comparison.is_some() && app.focus != Pane::Compare),
        (Command::Explain, app.focus != Pane::Why),
        (Command::NextPacket, packets > 1 && app.focus == Pane::Hops),
        (Command::Verdict, true),
        (Command::Search, true),
        (Command::Save, true),
        (Command::Copy, true),
        (Command::Losses, app.focus == Pane::Flows),
        (Command::OpenAll, app.focus == Pane::Hops),
    ];
    hints.into_iter().filter(move |hint| hint.1 && (!helping || hint.0 == Command::Back)).map(|hint| hint.0)
}
