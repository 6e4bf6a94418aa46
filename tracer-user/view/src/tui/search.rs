//! Finds text among the flows, a comparison's rows, or the hops of all the selected flow's packets.

use super::app::{App, Pane};
use crate::words;
use lasthop_analysis::report::Hop;

/// The first place after `from` that fits, going round the `length` places once.
fn next(length: usize, from: usize, forward: bool, fits: impl Fn(usize) -> bool) -> Option<usize> {
    (1..=length).map(|steps| (from + if forward { steps } else { length - steps }) % length).find(|&place| fits(place))
}

impl App {
    pub(super) fn search(&mut self, forward: bool) {
        if self.search_text.is_empty() {
            return self.notify("Press / to search".into());
        }
        let (found, among) = match self.focus {
            Pane::Flows => (self.find_flow(forward), if self.reading { "flow that is read so far" } else { "flow" }),
            Pane::Compare => (self.find_compared(forward), "hop on either side"),
            _ => (self.find_hop(forward), "hop of this flow"),
        };
        if found.is_none() {
            self.notify(format!("No {among} has \"{}\"", self.search_text));
        }
    }

    fn mentions(&self, hop: &Hop) -> bool {
        format!("{} {}", hop.namespace, words::hop(hop)).to_ascii_lowercase().contains(&self.search_text)
    }

    fn find_flow(&mut self, forward: bool) -> Option<()> {
        let listed = &self.flows.listed;
        let fits = |row: usize| {
            self.flows.get(listed[row].number).is_some_and(|entry| entry.words.contains(&self.search_text))
        };
        self.move_to(Pane::Flows, next(listed.len(), self.flow_row(), forward, fits)?);
        Some(())
    }

    fn find_compared(&mut self, forward: bool) -> Option<()> {
        let comparison = self.comparison.as_ref()?;
        let pair = comparison.pair()?;
        let fits = |row| pair.hops(row).into_iter().flatten().any(|hop| self.mentions(hop));
        self.move_to(Pane::Compare, next(pair.rows.len(), comparison.row, forward, fits)?);
        Some(())
    }

    fn find_hop(&mut self, forward: bool) -> Option<()> {
        let selection = self.selection.as_ref()?;
        let packets = &selection.flow.packets;
        // This packet's matches come first, also those above the selection: the screen opens on its last hop.
        let hops = selection.hops();
        let nearby = next(hops.len(), selection.hop, forward, |hop| self.mentions(&hops[hop]));
        let on_a_match = hops.get(selection.hop).is_some_and(|hop| self.mentions(hop));
        let wraps = |hop: usize| if forward { hop <= selection.hop } else { hop >= selection.hop };
        let (packet, hop) = match nearby.filter(|&hop| !(on_a_match && wraps(hop))) {
            Some(hop) => (selection.packet, hop),
            None => {
                let has_match = |packet: usize| packets[packet].hops.iter().any(|hop| self.mentions(hop));
                let packet = next(packets.len(), selection.packet, forward, has_match)?;
                let (mut hops, fits) = (packets[packet].hops.iter(), |hop| self.mentions(hop));
                (packet, if forward { hops.position(fits) } else { hops.rposition(fits) }?)
            }
        };
        self.focus = Pane::Hops;
        self.move_selection(|selection| selection.unfold_at(packet, hop));
        Some(())
    }
}
