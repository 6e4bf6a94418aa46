//! What is printed of a watch when the screen closes.

use anyhow::Result;
use lasthop_analysis::report::{Flow, Outcome, Report};
use lasthop_view::losses::Losses;

use crate::cli::output::{Format, Printer};

/// The first of a watch's worst flows, and how many others had each outcome.
#[derive(Default)]
pub struct Tally {
    worst: Option<Flow>,
    counts: [u64; Outcome::ALL.len()],
    losses: Losses,
}

impl Tally {
    pub fn add(&mut self, flow: &Flow) {
        let outcome = flow.verdict.outcome;
        if flow.lost_a_packet() {
            self.losses.add(flow, Default::default());
        }
        let counted = match &self.worst {
            Some(worst) if worst.rank() >= flow.rank() => Some(outcome),
            _ => self.worst.replace(flow.clone()).map(|former| former.verdict.outcome),
        };
        for (outcome, count) in Outcome::ALL.into_iter().zip(&mut self.counts) {
            *count += u64::from(Some(outcome) == counted);
        }
    }

    /// Prints the tally, and then `report`, which must not hold the flows that were added. Returns the exit status.
    pub fn print(&self, report: &Report, format: Format) -> Result<u8> {
        let mut printer = match report.recordings.as_slice() {
            [header] => Printer::new(format, header),
            _ => Printer::whole(format),
        };
        self.worst.iter().try_for_each(|flow| printer.flow(flow, &report.coverage))?;
        printer.count_unprinted(self.counts);
        printer.with_losses(self.losses.clone()).finish(report)
    }
}
