//! `--tui`: feeds the full-screen view from recordings or from a live session, and prints the verdict on leaving.

#[cfg(target_os = "linux")]
mod live;
mod recorded;
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only a live session uses all of it"))]
mod recording_buffer;
mod tally;

use anyhow::{Result, bail};

#[cfg(target_os = "linux")]
pub use self::live::run as live;
#[cfg(target_os = "linux")]
pub(super) use self::live::run_with as live_with;
use super::output::Format;
use super::replay::Files;
use lasthop_analysis::diff;
use lasthop_analysis::report::Report;
pub use lasthop_view::tui::check_terminal;
use lasthop_view::tui::{self, App, ComparisonView, Host, ListedFlow, Update};

/// Serves a screen that shows several recordings, and so has none to save.
struct Several;

impl Host for Several {
    fn save(&mut self, _: &str) -> Result<String> {
        bail!("this screen is made of several recordings; copy their files, or give kubectl lasthop -w")
    }

    /// Does nothing: the command that a recording names is never run again.
    fn rerun(&mut self) {}
}

/// Shows recordings on the screen, prints their verdict on leaving, and returns the exit status.
pub fn show(files: &Files, format: Format) -> Result<u8> {
    check_terminal()?;
    match files.paths.as_slice() {
        [path] => recorded::show(path, format),
        _ => joined(files.report()?, format),
    }
}

/// As [`show`], for a report that is made of several recordings.
pub fn joined(report: Report, format: Format) -> Result<u8> {
    recorded::explore(report, &mut Several, format)
}

/// Shows the comparison of two reports that are in memory.
pub fn diff(good: &Report, bad: &Report, options: diff::Options) -> Result<()> {
    let mut app = App::showing(tui::look(), bad.clone());
    app.update(Update::Compared(ComparisonView::new(["good".into(), "bad".into()], good, bad, options).into()));
    tui::run(app, tui::channel().1, &mut Several)
}

/// Shows a comparison whose second recording has `report` and the flows `rows`.
pub(super) fn stored_diff(report: Report, rows: impl Iterator<Item = ListedFlow>, view: ComparisonView) -> Result<()> {
    let mut app = App::showing(tui::look(), report.clone());
    rows.for_each(|row| app.add_read_flow(row));
    app.finish_reading(report);
    app.update(Update::Compared(view.into()));
    tui::run(app, tui::channel().1, &mut Several)
}
