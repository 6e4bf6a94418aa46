//! The screen's state, and the updates that change it.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::arrangement::Filter;
use super::canvas::{Canvas, ClickTarget, Scroll};
use super::comparison::ComparisonView;
use super::flows::{Flows, ListedFlow, Number};
use super::look::Look;
use super::panels::{self, Output};
use super::selection::Selection;
use super::table::Table;
use lasthop_analysis::report::{Coverage, Flow, Report};
use lasthop_model::{Header, Mode};

pub enum Update {
    /// A capture has begun. What an earlier one found is cleared.
    Started(Box<Header>),
    /// A flow has got its verdict.
    Flow(Box<Flow>),
    /// This many flows were left out, because they came faster than the screen took them.
    Skipped(u64),
    Coverage(Coverage),
    /// Bytes that the traced command printed.
    Output(Vec<u8>),
    /// The whole result, in place of the flows so far.
    Report(Box<Report>),
    /// A watch has ended by itself, with these notes.
    Ended(Vec<String>),
    Compared(Box<ComparisonView>),
    /// Something went wrong, and the capture goes on.
    Warning(String),
    Failed(String),
}

/// What a key asks of the world outside the screen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Copy(String),
    Save(String),
    Rerun,
    Quit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pane {
    Flows,
    Hops,
    Detail,
    Why,
    Output,
    Compare,
    Help,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Search,
    Save,
}

pub struct Prompt {
    pub purpose: Purpose,
    pub text: String,
    /// The text is a proposal, which typing replaces.
    pub proposed: bool,
}

pub struct App {
    pub(super) look: Look,
    pub(super) recordings: Vec<Header>,
    pub(super) flows: Flows,
    /// None until a capture has said what it can see.
    pub(super) coverage: Option<Coverage>,
    pub(super) notes: Vec<String>,
    pub(super) output: Output,
    pub(super) comparison: Option<ComparisonView>,
    pub(super) failure: Option<String>,
    pub(super) running: bool,
    /// A recording is still being read.
    pub(super) reading: bool,
    pub(super) can_rerun: bool,
    /// That of `top`.
    pub(super) table: Option<Table>,

    pub(super) selection: Option<Selection>,
    /// The user has chosen what to look at, so updates must leave the selection alone.
    pub(super) user_moved: bool,
    pub(super) focus: Pane,
    /// The pane that gets the focus back when the help is closed.
    pub(super) before_help: Pane,
    pub(super) prompt: Option<Prompt>,
    /// A message in the bottom line, which stays until the next key.
    pub(super) notice: Option<String>,
    /// What the user searched for, in lower case.
    pub(super) search_text: String,
    /// How many of the verdict's commands were copied in a row.
    pub(super) copied: usize,

    /// Each pane's scroll position, indexed by [`Pane`].
    pub(super) scrolls: [Scroll; Pane::Help as usize + 1],
    /// What a click on each area of the last frame means.
    pub(super) click_targets: Vec<(Rect, ClickTarget)>,
    pub(super) width: u16,
}

impl App {
    /// An empty screen, which waits for a capture to start or for a report.
    pub fn new(look: Look) -> Self {
        Self {
            look,
            recordings: Vec::new(),
            flows: Flows::default(),
            coverage: None,
            notes: Vec::new(),
            output: Output::default(),
            comparison: None,
            failure: None,
            running: false,
            reading: false,
            can_rerun: false,
            table: None,
            selection: None,
            user_moved: false,
            focus: Pane::Hops,
            before_help: Pane::Hops,
            prompt: None,
            notice: None,
            search_text: String::new(),
            copied: 0,
            scrolls: Default::default(),
            click_targets: Vec::new(),
            width: 0,
        }
    }

    pub fn showing(look: Look, report: Report) -> Self {
        let mut app = Self::new(look);
        app.update(Update::Report(report.into()));
        app
    }

    pub fn update(&mut self, update: Update) {
        match update {
            Update::Started(header) => {
                let can_rerun = !matches!(header.mode, Mode::Watch { .. });
                let focus = if can_rerun { Pane::Hops } else { Pane::Flows };
                // COMMAND may have printed already.
                let output = std::mem::take(&mut self.output);
                *self =
                    Self { output, recordings: vec![*header], running: true, can_rerun, focus, ..Self::new(self.look) };
            }
            Update::Flow(flow) => {
                self.flows.add(ListedFlow::in_memory(Arc::from(flow)));
                self.flows.trim(self.selection.as_ref().map(|selection| selection.number));
                self.follow_the_worst();
            }
            Update::Skipped(count) => self.flows.forgotten += count,
            Update::Coverage(coverage) => self.coverage = Some(coverage),
            Update::Output(bytes) => {
                self.output.write(&bytes);
                if self.focus != Pane::Output {
                    self.scrolls[Pane::Output as usize].top = usize::MAX;
                }
            }
            Update::Report(report) => self.load(*report),
            Update::Ended(notes) => (self.notes, self.running) = (notes, false),
            Update::Compared(comparison) => (self.comparison, self.focus) = (Some(*comparison), Pane::Compare),
            Update::Warning(why) => (self.notice, self.failure) = (Some(why.clone()), Some(why)),
            Update::Failed(why) => {
                self.notice = Some(why.clone());
                (self.failure, self.running, self.reading) = (Some(why), false, false);
            }
        }
    }

    /// Shows a message in the bottom line until the next key.
    pub fn notify(&mut self, notice: String) {
        self.notice = Some(notice);
    }

    pub fn draw(&mut self, buffer: &mut Buffer) {
        let area = buffer.area;
        self.width = area.width;
        self.refresh_list();
        let mut canvas = Canvas {
            buffer,
            look: self.look,
            search_text: self.search_text.chars().collect(),
            click_targets: Vec::new(),
        };
        match self.table.as_mut().filter(|table| !table.is_hidden) {
            Some(table) => table.draw(&mut canvas, area),
            None => panels::draw(&mut canvas, area, self),
        }
        self.click_targets = canvas.click_targets;
    }

    fn load(&mut self, report: Report) {
        let index = |wanted: &dyn Fn(&Flow) -> bool| report.flows.iter().position(wanted).map(|index| index as Number);
        let leading = report.leading_flow().and_then(|leading| index(&|flow| std::ptr::eq(flow, leading)));
        let kept = self.selection.take().filter(|_| self.user_moved).and_then(|mut selection| {
            selection.number = index(&|flow| *flow == *selection.flow)?;
            Some(selection)
        });
        let mut flows = Flows::default();
        flows.arrangement = self.flows.arrangement;
        for flow in report.flows {
            let parent = flow.request.opened_by.as_ref().map(|opened| opened.flow as Number);
            flows.add_after(parent, ListedFlow::in_memory(flow.into()));
        }
        flows.relist();
        (self.flows, self.recordings, self.coverage, self.notes) =
            (flows, report.recordings, Some(report.coverage), report.notes);
        (self.selection, self.running) = (kept, false);
        if let Some(leading) = leading.filter(|_| self.selection.is_none()) {
            self.select(leading);
        }
        self.keep_selection_listed();
        if !self.has(self.focus) {
            self.focus = Pane::Hops;
        }
    }

    pub(super) fn select(&mut self, number: Number) {
        if self.selection.as_ref().is_none_or(|selection| selection.number != number) {
            match self.flows.get(number).map(ListedFlow::load).transpose() {
                Ok(flow) => {
                    let is_folded = self.selection.as_ref().is_none_or(Selection::is_folded);
                    self.selection = flow.map(|flow| Selection::new(number, flow, is_folded));
                }
                Err(error) => self.update(Update::Warning(format!("{error:#}"))),
            }
            for pane in [Pane::Hops, Pane::Detail, Pane::Why] {
                self.scrolls[pane as usize].top = 0;
            }
        }
    }

    /// The selected flow's place in the list.
    pub(super) fn flow_row(&self) -> usize {
        self.flows.position(self.selection.as_ref().map(|selection| selection.number))
    }

    /// Changes the selection only if there is none, or the list no longer has it.
    pub(super) fn keep_selection_listed(&mut self) {
        if self.selection.as_ref().is_some_and(|selection| self.flows.row_of(selection.number).is_some()) {
            return;
        }
        match self.flows.listed.get(self.flow_row()) {
            Some(row) => self.select(row.number),
            None => self.selection = None,
        }
    }

    /// After a flow was added: selects it if it is the worst so far, unless the user has chosen what to look at.
    pub(super) fn follow_the_worst(&mut self) {
        let (flows, added) = (&self.flows, self.flows.count - 1);
        let is_listed = flows.paused_at.is_none() && flows.get(added).is_some_and(|flow| flows.arrangement.takes(flow));
        if is_listed && (self.selection.is_none() || (!self.user_moved && flows.worst == Some(added))) {
            self.select(added);
        }
    }

    /// Gives the flows that were added their places. That is done for a frame or a key, and not for each flow.
    pub(super) fn refresh_list(&mut self) {
        if self.flows.is_stale {
            self.flows.relist();
        }
    }

    pub(super) fn is_watch(&self) -> bool {
        !self.recordings.is_empty() && self.recordings.iter().all(|header| matches!(header.mode, Mode::Watch { .. }))
    }

    pub(super) fn has(&self, pane: Pane) -> bool {
        match pane {
            Pane::Flows => self.flows.count > 1 || self.is_watch(),
            Pane::Output => {
                self.can_rerun && self.recordings.iter().any(|header| matches!(header.mode, Mode::Command { .. }))
            }
            Pane::Compare => self.comparison.is_some(),
            Pane::Hops | Pane::Detail | Pane::Why | Pane::Help => true,
        }
    }

    /// The text that is shown instead of a verdict while no flow is selected.
    pub(super) fn without_flow(&self) -> String {
        let mode = self.recordings.first().map(|header| &header.mode).filter(|_| self.running);
        let filter = self.flows.arrangement.filter;
        match (&self.failure, mode) {
            (Some(why), _) => why.clone(),
            _ if self.reading => "Reading the recording …".into(),
            _ if filter == Filter::Losses && self.flows.count > 0 => "No flow has a loss; x lists them all".into(),
            _ if filter == Filter::Failures && self.flows.count > 0 => "No flow has failed; f lists them all".into(),
            (_, Some(Mode::Tries { planned, .. })) => format!("Making {planned} tries …"),
            (_, Some(Mode::Target { target, .. })) => format!("Tracing {target} …"),
            (_, Some(Mode::Command { words, .. })) => format!("Tracing {} …", words.join(" ")),
            (_, Some(Mode::Watch { filter, losses })) => {
                let flows = if *losses { "flows that lose a packet" } else { "flows" };
                let filter = if filter.is_empty() { String::new() } else { format!(", with {filter}") };
                format!("Watching for {flows}{filter}. Each is listed once it has a verdict.")
            }
            (_, None) => self.notes.first().cloned().unwrap_or_else(|| "No flow was seen".into()),
        }
    }
}
