//! `top`'s live table. Enter opens a row's example in the usual screen, and `q` comes back from there.

use std::sync::Arc;

use crossterm::event::{Event, KeyCode, KeyEventKind, KeyModifiers, MouseButton, MouseEventKind};
use lasthop_analysis::report::Report;
use lasthop_analysis::top::{Kind, Losses, Row};
use ratatui::layout::{Position, Rect};

use super::app::{App, Pane, Request};
use super::canvas::{Canvas, ClickTarget, Scroll, row, take_bottom, take_top};
use super::keys::{self, Command};
use super::look::{FAINT, PLAIN, STRONG};
use super::text::Text;
use crate::style::Badge;
use crate::top::{self, Column};
use crate::words;

/// A longer name is cut, so that one row does not push the others' columns off the screen.
const WIDEST_NAME: usize = 24;
/// The rows below the table, for the selected verdict.
const VERDICT_ROWS: u16 = 4;

#[derive(Default)]
pub struct Table {
    losses: Arc<Losses>,
    observing: bool,
    /// The node and the kind of the row that the user has chosen, which keeps the pointer as the rows change places.
    chosen: Option<(Option<String>, Kind)>,
    /// Where that row last was.
    selected: usize,
    scroll: Scroll,
    /// A row's example is on the screen in place of the table.
    pub is_hidden: bool,
}

impl Table {
    pub fn update(&mut self, losses: Arc<Losses>, observing: bool) {
        let is_chosen = |row: &Row| {
            self.chosen.as_ref().is_some_and(|(node, kind)| (node, kind) == (&row.count.node, &row.count.kind))
        };
        let last = losses.losses.len().saturating_sub(1);
        self.selected = losses.losses.iter().position(is_chosen).unwrap_or(self.selected.min(last));
        (self.losses, self.observing) = (losses, observing);
    }

    fn select(&mut self, index: usize) {
        self.selected = index.min(self.losses.losses.len().saturating_sub(1));
        self.chosen = self.losses.losses.get(self.selected).map(|row| (row.count.node.clone(), row.count.kind.clone()));
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_>, mut area: Rect) {
        let (look, losses) = (canvas.look, self.losses.clone());
        let state = if self.observing { "   following a retry …" } else { "" };
        canvas.put(take_top(&mut area, 1), &Text::new(STRONG, format!(" {}", top::sum(&losses))).and(FAINT, state));
        let keys = if losses.losses.is_empty() { " q quit" } else { " ↑↓ choose   Enter path   q quit" };
        canvas.put(take_bottom(&mut area, 1), &Text::new(FAINT, keys));
        let mut remarks = top::remarks(&losses);
        let Some(selected) = losses.losses.get(self.selected) else {
            remarks.push("Each kind of loss gets a row here as it happens.".into());
            remarks.extend(losses.coverage.blind.iter().map(|blind| format!("Not seen: {blind}")));
            take_top(&mut area, 1);
            let wrapped = remarks
                .iter()
                .flat_map(|line| Text::new(FAINT, line).wrapped(look, Text::plain(" "), area.width.into()));
            return canvas.lines(area, &wrapped.collect::<Vec<Text>>());
        };
        for remark in remarks {
            canvas.put(take_bottom(&mut area, 1), &Text::new(FAINT, format!(" {remark}")));
        }
        let mut below = take_bottom(&mut area, VERDICT_ROWS + 1);
        canvas.separator(&mut below, Pane::Why, false);
        let badge = Text::plain(" ").then(Text::badge(Badge::of(&selected.example.verdict))).and(PLAIN, " ");
        let mut lines = Text::new(STRONG, selected.example.verdict.headline()).wrapped(look, badge, below.width.into());
        lines.push(Text::plain(format!("   {}", words::addresses(&selected.example))));
        canvas.lines(below, &lines);

        let columns = top::columns(&losses);
        let line = |cell: &dyn Fn(&Column) -> String| {
            columns.iter().enumerate().fold(Text::default(), |line, (index, &(column, width))| {
                let cell = if column.is_number { format!("{:>width$}", cell(column)) } else { cell(column) };
                let width = if index + 1 == columns.len() { width } else { width.min(WIDEST_NAME) };
                line.then(Text::plain(cell).column(look, width)).and(PLAIN, "  ")
            })
        };
        let mut heading = canvas.separator(&mut area, Pane::Flows, false);
        canvas.put(
            take_top(&mut area, 1),
            &Text::plain("   ").then(line(&|column| column.heading.into())).restyled(FAINT),
        );
        let shown = self.scroll.follow(self.selected, losses.losses.len(), area.height);
        canvas.overflow(&mut heading, &shown, losses.losses.len());
        for (offset, index) in shown.enumerate() {
            let Row { count, example } = &losses.losses[index];
            let cells = line(&|column| (column.cell)(count));
            let text = Text::badge(Badge::of(&example.verdict)).and(PLAIN, " ").then(cells);
            canvas.item(row(area, offset), text, index == self.selected, true, ClickTarget::Row(Pane::Flows, index));
        }
    }
}

impl App {
    /// Shows this table, or renews the one that is there.
    pub fn show_losses(&mut self, losses: Arc<Losses>, observing: bool) {
        self.table.get_or_insert_default().update(losses, observing);
    }

    /// Takes an event while the table is on the screen.
    pub(super) fn handle_at_the_table(&mut self, event: &Event) -> Option<Request> {
        let table = self.table.as_mut()?;
        let command = match *event {
            Event::Key(key) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                (key.code == KeyCode::Char('c')).then_some(Command::Quit)?
            }
            Event::Key(key) if key.kind != KeyEventKind::Release => keys::command(key.code)?,
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollUp => Command::Up,
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::ScrollDown => Command::Down,
            Event::Mouse(mouse) if mouse.kind == MouseEventKind::Down(MouseButton::Left) => {
                let clicked = self
                    .click_targets
                    .iter()
                    .rfind(|target| target.0.contains(Position::new(mouse.column, mouse.row)))?;
                let ClickTarget::Row(_, index) = clicked.1 else { return None };
                table.select(index);
                return None;
            }
            _ => return None,
        };
        let page = table.scroll.height.max(1);
        match command {
            Command::Quit => return Some(Request::Quit),
            Command::Up => table.select(table.selected.saturating_sub(1)),
            Command::Down => table.select(table.selected + 1),
            Command::PageUp => table.select(table.selected.saturating_sub(page)),
            Command::PageDown => table.select(table.selected + page),
            Command::First => table.select(0),
            Command::Last => table.select(usize::MAX),
            Command::Open => {
                let example = table.losses.losses.get(table.selected)?.example.as_ref().clone();
                let report = Report {
                    flows: vec![example],
                    ..Report::empty(Vec::new(), table.losses.coverage.clone(), Vec::new())
                };
                table.select(table.selected);
                table.is_hidden = true;
                *self = Self { table: self.table.take(), ..Self::showing(self.look, report) };
                self.notify("q goes back to the table".into());
            }
            _ => {}
        }
        None
    }
}
