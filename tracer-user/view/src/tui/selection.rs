//! The selected flow, packet and hop.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::flows::Number;
use super::tree::{self, Row};
use crate::fold::{self, Line};
use crate::style::Sign;
use lasthop_analysis::report::{Flow, Hop, Packet, PlacedRule, Step};
use lasthop_model::{Action, RuleMatch};

pub struct Selection {
    pub number: Number,
    pub flow: Arc<Flow>,
    pub packet: usize,
    pub hop: usize,
    /// The packet's unfolded branches.
    open: BTreeSet<usize>,
    /// The few lines that the text report has for the packet, while they are shown in place of its hops.
    pub folded: Option<Vec<Line>>,
}

/// The hop at which a packet's way ends, and how.
pub fn ending(flow: &Flow, packet: usize) -> (usize, Sign) {
    let Some(way) = flow.packets.get(packet) else { return (0, flow.verdict.outcome.into()) };
    let (place, last) = (&flow.verdict.place, way.hops.len().saturating_sub(1));
    if place.packet == Some(packet) {
        (place.hop.map_or(last, |hop| hop.min(last)), flow.verdict.outcome.into())
    } else {
        (last, way.fate.into())
    }
}

/// Whether `hop` is the match of a rule that the verdict names.
pub fn is_rule(hop: &Hop, placed: Option<&PlacedRule>) -> bool {
    placed.is_some_and(|placed| *placed.namespace == *hop.namespace && tree::rule(hop) == Some(&placed.matched))
}

impl Selection {
    /// Selects the hop that the flow's verdict is about.
    pub fn new(number: Number, flow: Arc<Flow>, is_folded: bool) -> Self {
        let mut selection =
            Self { number, flow, packet: 0, hop: 0, open: BTreeSet::new(), folded: is_folded.then(Vec::new) };
        selection.go_to_verdict();
        selection
    }

    pub fn go_to_verdict(&mut self) {
        self.go_to_packet(self.flow.shown_packet().unwrap_or(0));
    }

    pub fn is_at_verdict(&self) -> bool {
        Some(self.packet) == self.flow.shown_packet() && self.hop == ending(&self.flow, self.packet).0
    }

    /// Selects the rule to blame. Does nothing if this packet did not meet it.
    pub fn go_to_blamed_rule(&mut self) {
        let (Some(hop), row) = (self.blamed_rule(), self.row()) else { return };
        self.go_to_hop(self.packet, hop);
        // A folded path has one line for a rule and the drop that it ordered.
        if self.row() == row {
            self.folded = None;
        }
    }

    fn blamed_rule(&self) -> Option<usize> {
        self.hops().iter().position(|hop| is_rule(hop, self.flow.verdict.deciding_rule.as_ref()))
    }

    /// Selects the hop at which a packet ends, and unfolds the rule to blame.
    pub fn go_to_packet(&mut self, packet: usize) {
        self.packet = packet.min(self.flow.packets.len().saturating_sub(1));
        self.open.clear();
        self.folded = self.is_folded().then(|| self.few_lines());
        self.blamed_rule().into_iter().for_each(|hop| self.go_to_hop(self.packet, hop));
        self.go_to_hop(self.packet, ending(&self.flow, self.packet).0);
    }

    fn few_lines(&self) -> Vec<Line> {
        self.current_packet().map(|_| fold::folded(&self.flow, self.packet)).unwrap_or_default()
    }

    pub fn is_folded(&self) -> bool {
        self.folded.is_some()
    }

    pub fn toggle_folding(&mut self) {
        self.folded = (!self.is_folded()).then(|| self.few_lines());
        self.go_to_hop(self.packet, self.hop);
    }

    /// Selects a hop, on a row of its own.
    pub fn unfold_at(&mut self, packet: usize, hop: usize) {
        self.folded = None;
        self.go_to_hop(packet, hop);
    }

    /// Selects a hop, and unfolds the jumps that hide it.
    pub fn go_to_hop(&mut self, packet: usize, hop: usize) {
        if packet != self.packet {
            self.go_to_packet(packet);
        }
        self.hop = hop;
        self.open.extend(tree::ancestors(self.hops(), hop));
    }

    pub fn go_to_row(&mut self, row: usize) {
        let rows = self.rows();
        self.hop = rows.get(row).or(rows.last()).map_or(0, |row| row.hop);
    }

    /// Unfolds a folded path, or else folds or unfolds the selected jump. Returns false if the selected hop has no rules under it.
    pub fn toggle(&mut self) -> bool {
        if self.is_folded() {
            self.toggle_folding();
            return true;
        }
        let branch = self.rows().iter().any(|row| row.hop == self.hop && row.is_branch());
        if branch && !self.open.remove(&self.hop) {
            self.open.insert(self.hop);
            // One press shows the whole walk that the folded row summed up.
            let nodes = tree::nodes(self.hops());
            self.open.extend(self.hop..nodes[self.hop].end);
        }
        branch
    }

    pub fn toggle_all(&mut self) {
        if self.folded.take().is_some() || self.rows().iter().any(Row::is_folded) {
            self.open = (0..self.hops().len()).collect();
        } else {
            self.open.clear();
            self.go_to_row(self.row());
        }
    }

    pub fn current_packet(&self) -> Option<&Packet> {
        self.flow.packets.get(self.packet)
    }

    pub fn hops(&self) -> &[Hop] {
        self.current_packet().map_or(&[], |packet| &packet.hops)
    }

    pub fn rows(&self) -> Vec<Row> {
        let Some(lines) = &self.folded else { return tree::rows(self.hops(), &self.open) };
        let row = |line: &Line| {
            let hop = if line.sign.is_some() { ending(&self.flow, self.packet).0 } else { line.hop };
            Row { hop, depth: 0, end: hop + 1, open: false }
        };
        lines.iter().map(row).collect()
    }

    pub fn row(&self) -> usize {
        let rows = self.rows();
        // A line of a folded path stands for the hops since the line before it.
        let within = || rows.iter().position(|row| row.hop >= self.hop).or(rows.len().checked_sub(1));
        rows.iter().position(|row| row.shows(self.hop)).or_else(within).unwrap_or(0)
    }

    /// The selected rule or, at a drop, the rule just before it that ordered it, with that rule's hop.
    pub fn rule(&self) -> Option<(&Hop, &RuleMatch)> {
        let hop = self.hops().get(self.hop)?;
        if !matches!(hop.step, Step::Drop { .. }) {
            return Some((hop, tree::rule(hop)?));
        }
        let before = self.hops().get(self.hop.checked_sub(1)?)?;
        Some((
            before,
            tree::rule(before).filter(|matched| matches!(matched.rule.action, Action::Drop | Action::Reject))?,
        ))
    }
}
