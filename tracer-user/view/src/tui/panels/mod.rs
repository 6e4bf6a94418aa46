//! Lays the panels out.
//!
//! A narrow window stacks them, and the Hop, Why and Output panes share the place below the hops. A wide one has
//! those in a second column. In both, the pane that has the focus gets the most room.

mod compare;
mod detail;
mod flows;
mod headers;
mod help;
mod hops;
mod map;
mod output;
mod packets;
mod status;
mod verdict;
mod why;

pub use output::Output;
use ratatui::layout::Rect;

use super::app::{App, Pane};
use super::canvas::{Canvas, ClickTarget, row, take_bottom, take_left, take_top};
use super::look::{FAINT, STRONG};
use super::text::Text;

const WIDE: u16 = 140;
const TALL: u16 = 36;
/// A lower window has no room for the map.
const MAP_HEIGHT: u16 = 18;
/// A lower area has no room for more than one pane.
const SPLIT_HEIGHT: u16 = 9;
/// Rows that a watch's list has from the start, so that its first flows do not move the panes below.
const FEWEST_FLOW_ROWS: u64 = 8;

pub fn draw(canvas: &mut Canvas<'_>, mut area: Rect, app: &mut App) {
    let height = area.height;
    if height > 1 {
        match status::message(app, area.width) {
            Some(lines) => {
                canvas.lines(take_bottom(&mut area, lines.len().min(usize::from(height / 2)) as u16), &lines)
            }
            None => status::hints(canvas, take_bottom(&mut area, 1), app),
        }
    }
    if area.height > 1 {
        status::coverage(canvas, take_bottom(&mut area, 1), app);
    }
    match app.focus {
        Pane::Help => return help::draw(canvas, area, app),
        Pane::Compare => return compare::draw(canvas, area, app),
        _ => {}
    }
    let mut lines = verdict::lines(app, area.width);
    if app.focus == Pane::Flows {
        // The list must not move under the pointer as summaries of different lengths go by.
        lines.resize(if area.width >= WIDE { 3 } else { 4 }, Text::default());
    }
    lines.splice(..0, verdict::tally(app));
    let top = take_top(&mut area, lines.len().min(usize::from(height / 2).max(1)) as u16);
    canvas.lines(top, &lines);
    canvas.click_targets.push((top, ClickTarget::Pane(Pane::Why)));
    // In a small window, a list that has the keys needs the map's rows.
    if height >= if app.focus == Pane::Flows { TALL } else { MAP_HEIGHT } {
        let margin = u16::from(height >= TALL);
        take_top(&mut area, margin);
        let place = take_top(&mut area, map::HEIGHT + margin);
        app.selection.iter().for_each(|selection| map::draw(canvas, place, selection));
    }
    if area.height < SPLIT_HEIGHT {
        match app.focus {
            Pane::Flows => flows::draw(canvas, area, app),
            Pane::Hops => hops::draw(canvas, area, app),
            pane => page(canvas, area, app, pane, true),
        }
        return;
    }
    if app.has(Pane::Flows) {
        let most = match app.focus {
            Pane::Flows if height >= TALL => area.height * 2 / 5,
            Pane::Flows => area.height * 3 / 5,
            _ if height >= TALL => area.height / 5,
            _ => 1,
        };
        let needed = app.flows.count.max(if app.is_watch() { FEWEST_FLOW_ROWS } else { 0 }).min(most.into()) as u16 + 1;
        flows::draw(canvas, take_top(&mut area, needed.min(most)), app);
    }
    if area.width >= WIDE { side_by_side(canvas, area, app) } else { stacked(canvas, area, app) }
}

fn stacked(canvas: &mut Canvas<'_>, mut area: Rect, app: &mut App) {
    let without_hops = app.selection.as_ref().is_none_or(|selection| selection.hops().is_empty());
    let (pane, height) = match app.focus {
        Pane::Flows if area.height < SPLIT_HEIGHT => (Pane::Detail, 0),
        Pane::Flows | Pane::Hops if without_hops => {
            (if app.has(Pane::Output) && app.running { Pane::Output } else { Pane::Why }, area.height.saturating_sub(2))
        }
        Pane::Flows | Pane::Hops => {
            // A folded path is short, and is meant to be seen whole.
            let folded = app.selection.as_ref().and_then(|selection| selection.folded.as_ref());
            let spare = folded
                .map(|lines| area.height.saturating_sub(lines.len().min(u16::MAX.into()) as u16).saturating_sub(1));
            (Pane::Detail, spare.map_or(area.height * 9 / 20, |spare| spare.max(area.height / 4)))
        }
        pane => (pane, area.height.saturating_sub(4)),
    };
    let below = take_bottom(&mut area, height);
    hops::draw(canvas, area, app);
    page(canvas, below, app, pane, true);
}

fn side_by_side(canvas: &mut Canvas<'_>, mut area: Rect, app: &mut App) {
    let half = usize::from(area.width) * 11 / 20;
    let mut left = take_left(&mut area, half);
    let separator = take_left(&mut area, 1);
    for offset in 0..separator.height.into() {
        canvas.put(row(separator, offset), &Text::new(FAINT, "│"));
    }
    if app.has(Pane::Output) {
        let height = if app.focus == Pane::Output { left.height * 2 / 3 } else { left.height / 5 };
        page(canvas, take_bottom(&mut left, height), app, Pane::Output, false);
    }
    hops::draw(canvas, left, app);
    let needed = why::lines(app, area.width).len() + 1;
    let spare = usize::from(area.height).saturating_sub(lines_of(app, Pane::Detail, area.width).len() + 2) as u16;
    let most = spare.max(if app.focus == Pane::Why { area.height * 3 / 4 } else { area.height / 3 });
    page(canvas, take_bottom(&mut area, needed.min(most.into()) as u16), app, Pane::Why, false);
    page(canvas, area, app, Pane::Detail, false);
}

/// A pane of text. If it `shares` its place, its heading names the others.
fn page(canvas: &mut Canvas<'_>, mut area: Rect, app: &mut App, pane: Pane, shares: bool) {
    const PAGES: [(Pane, &str); 3] = [(Pane::Detail, "This hop"), (Pane::Why, "Why"), (Pane::Output, "Output")];
    let mut heading = canvas.separator(&mut area, pane, app.focus == pane);
    for (other, name) in PAGES.into_iter().filter(|page| page.0 == pane || shares && app.has(page.0)) {
        let tab = match (other == pane, shares) {
            (true, true) => Text::new(STRONG, format!("[{name}]")),
            (active, _) => Text::new(if active { STRONG } else { FAINT }, format!(" {name} ")),
        };
        canvas.append(&mut heading, &tab, Some(ClickTarget::Pane(other)));
    }
    let lines = lines_of(app, pane, area.width);
    canvas.page(area, &mut heading, &lines, &mut app.scrolls[pane as usize]);
}

fn lines_of(app: &App, pane: Pane, width: u16) -> Vec<Text> {
    match (pane, &app.selection) {
        (Pane::Why, _) => why::lines(app, width),
        (Pane::Output, _) => app.output.lines(app.look, width),
        (_, Some(selection)) => detail::lines(app.look, width, selection, app.focus == pane),
        (_, None) => Vec::new(),
    }
}
