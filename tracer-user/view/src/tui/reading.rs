//! A large recording on the screen: its flows are listed while it is still being read, and each is fetched only when it
//! is selected.

use lasthop_analysis::report::Report;
use lasthop_model::Header;

use super::app::App;
use super::flows::ListedFlow;
use super::look::Look;

impl App {
    /// A screen that waits for [`Self::add_read_flow`] and then [`Self::finish_reading`].
    pub fn reading(look: Look, header: Header) -> Self {
        Self { recordings: vec![header], reading: true, ..Self::new(look) }
    }

    /// Lists a flow, and never forgets it. Until the user moves, the selection follows the worst flow so far.
    pub fn add_read_flow(&mut self, flow: ListedFlow) {
        self.flows.add(flow);
        self.follow_the_worst();
    }

    /// Sorts the list by when the flows began, and shows the coverage and notes of `report`. Its flows are ignored.
    pub fn finish_reading(&mut self, report: Report) {
        let selected = self.flows.sort(self.selection.as_ref().map(|selection| selection.number));
        if let Some((selection, number)) = self.selection.as_mut().zip(selected) {
            selection.number = number;
        }
        (self.coverage, self.notes, self.reading) = (Some(report.coverage), report.notes, false);
    }
}
