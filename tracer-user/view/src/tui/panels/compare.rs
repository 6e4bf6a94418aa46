//! Two paths side by side, with the divergence marked.

use ratatui::layout::Rect;

use super::{hops, verdict};
use crate::style::Badge;
use crate::tui::app::{App, Pane};
use crate::tui::canvas::{Canvas, ClickTarget, row, take_bottom, take_top};
use crate::tui::comparison::{ComparisonView, Pair};
use crate::tui::look::{BAD, CHANGED, FAINT, Look, NAME, PLAIN, STRONG};
use crate::tui::text::{Paragraphs, Text};
use crate::words;
use lasthop_analysis::report::Hop;

const LABEL: usize = 8;

pub fn draw(canvas: &mut Canvas<'_>, mut area: Rect, app: &mut App) {
    let Some(comparison) = &app.comparison else { return };
    let look = canvas.look;
    let lines = summary(look, area.width, comparison);
    let height = lines.len().min(usize::from(area.height / 3).max(1)) as u16;
    canvas.lines(take_top(&mut area, height), &lines);
    let Some(pair) = comparison.pair() else { return };

    let height = area.height / 4;
    let mut below = take_bottom(&mut area, height);
    canvas.heading(&mut below, "This row", Pane::Compare, false);
    canvas.lines(below, &whole_row(look, area.width, comparison, pair));

    let mut heading = canvas.heading(&mut area, "Paths", Pane::Compare, true);
    let half = usize::from(area.width).saturating_sub(4) / 2;
    let both = |[left, right]: [Text; 2], middle: Text| left.column(look, half).then(middle).then(right);
    let names = comparison.names.clone().map(|name| Text::new(STRONG, format!("  {name}")));
    canvas.put(take_top(&mut area, 1), &Text::plain(" ").then(both(names, Text::new(FAINT, " │ "))));

    let scroll = &mut app.scrolls[Pane::Compare as usize];
    if !(scroll.top..scroll.top + scroll.height).contains(&comparison.row) && Some(comparison.row) == pair.divergence {
        // What follows the divergence matters more than what led to it.
        scroll.top = comparison.row.saturating_sub(usize::from(area.height / 3));
    }
    let shown = scroll.follow(comparison.row, pair.rows.len(), area.height);
    canvas.overflow(&mut heading, &shown, pair.rows.len());
    if comparison.total > 1 {
        let (at, total, differing) = (comparison.selected + 1, comparison.total, comparison.differing);
        canvas.put(heading, &Text::plain(format!("pair {at} of {total}, {differing} differ; [ and ] turn ")));
    }
    let mut above = [None, None];
    for (offset, index) in shown.enumerate() {
        let hops = pair.hops(index);
        let alone = pair.rows[index].differs;
        let cells = [0, 1].map(|side| {
            let Some(hop) = hops[side] else { return Text::default() };
            let entered = above[side].replace(&hop.namespace) != Some(&hop.namespace);
            cell(hop, entered, alone.then_some(["-", "+"][side]))
        });
        let middle = if pair.divergence == Some(index) { Text::new(BAD, "◄!►") } else { Text::new(FAINT, " │ ") };
        canvas.item(
            row(area, offset),
            both(cells, middle),
            index == comparison.row,
            true,
            ClickTarget::Row(Pane::Compare, index),
        );
    }
}

fn cell(hop: &Hop, entered: bool, alone: Option<&str>) -> Text {
    let name = if entered { format!("{}: ", hop.namespace) } else { String::new() };
    Text::new(CHANGED, format!("{} ", alone.unwrap_or(" "))).and(NAME, name).then(hops::line(hop))
}

fn headline(comparison: &ComparisonView, pair: Option<&Pair>) -> String {
    let Some(pair) = pair else { return "The paths cannot be compared".into() };
    let divergence = pair.divergence.and_then(|row| pair.hops(row).into_iter().flatten().next());
    match (&pair.sides, divergence) {
        ([Some(_), Some((flow, packet))], Some(hop)) => {
            let label = flow.packets.get(*packet).map_or("packet", |packet| &packet.label);
            format!(
                "The paths part in {}: {label}, {} to {}",
                hop.namespace, flow.original.protocol, flow.original.destination
            )
        }
        ([Some((flow, _)), None], _) => format!("Only {} has {}", comparison.names[0], words::addresses(flow)),
        ([None, Some((flow, _))], _) => format!("Only {} has {}", comparison.names[1], words::addresses(flow)),
        _ if !pair.equal => "The path is the same, and the verdicts differ".into(),
        _ if !comparison.gaps.is_empty() => "The same as far as they can be compared".into(),
        _ if pair.other_backend => {
            "Same verdict, and the same path up to the Service's choice of another backend".into()
        }
        _ => "Same path and same verdict".into(),
    }
}

fn summary(look: Look, width: u16, comparison: &ComparisonView) -> Vec<Text> {
    let mut paragraphs = Paragraphs::new(look, width, 0);
    paragraphs.add("", Text::new(STRONG, headline(comparison, comparison.pair())));
    paragraphs.label_width = LABEL;
    paragraphs.add_all("Warning", BAD, &comparison.gaps);
    for (name, side) in comparison.names.iter().zip(comparison.pair().map_or(&[][..], |pair| &pair.sides)) {
        if let Some((flow, _)) = side {
            paragraphs.add_after(name, Text::badge(Badge::of(&flow.verdict)).and(PLAIN, " "), verdict::summary(flow));
        }
    }
    paragraphs.add_all("Note", PLAIN, &comparison.notes);
    paragraphs.lines
}

fn whole_row(look: Look, width: u16, comparison: &ComparisonView, pair: &Pair) -> Vec<Text> {
    let mut paragraphs = Paragraphs::new(look, width, LABEL);
    for (name, hop) in comparison.names.iter().zip(pair.hops(comparison.row)) {
        if let Some(hop) = hop {
            paragraphs.add(name, Text::new(NAME, format!("{}: ", hop.namespace)).then(hops::line(hop)));
        }
    }
    paragraphs.lines
}
