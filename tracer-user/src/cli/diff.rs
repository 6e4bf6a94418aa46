//! `lasthop diff`

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::{panic, slice, thread};

use anyhow::Result;
use lasthop_analysis::diff::{Catalog, Match, Matching, Options, Pair, Summary};
use lasthop_analysis::report::{Flow, Report};
use lasthop_model::Header;
use lasthop_view as view;
use lasthop_view::tui::{ComparisonView, ListedFlow};

use super::flow_store::FlowStore;
use super::output::{Format, Printer};
use super::replay::{self, Replay};
use super::spool::Slot;

/// Show where two recorded paths part; exits 0 if they are the same and 1 if not
///
/// Ports, times, ids, interface indexes, generated device names and a rule's position do not count, nor do the
/// rules that a packet skips because its conntrack entry exists.
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  lasthop diff monday.hop today.hop
  sudo lasthop trace 198.51.100.80:80 --against monday.hop")]
pub struct Args {
    /// The recording of the run that worked
    pub good: PathBuf,
    /// The recording to compare with it
    pub bad: PathBuf,
    /// Count another backend of the same Service as a difference
    #[arg(long)]
    pub strict: bool,
    /// Show the two paths side by side, on a full screen
    #[arg(long)]
    pub tui: bool,
    /// Print JSON, with every difference
    #[arg(long, conflicts_with = "tui")]
    pub json: bool,
    /// Show every difference, with all its hops
    #[arg(short, long)]
    pub verbose: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.tui.then(super::tui::check_terminal).transpose()?;
    replay::once_from_stdin(&[&args.good, &args.bad])?;
    let (good, mut bad) = read_both(&args)?;
    let matching = Matching::new(&good.catalog, &bad.catalog);
    let summary = matching.summary(&good.report.coverage, &bad.report.coverage);
    let rows = std::mem::take(&mut bad.rows);
    let compared = Compared { matching, good: &good, bad: &bad };
    if args.tui {
        compared.explore(&summary, rows)?;
    }
    if args.json { compared.print_json(&summary) } else { compared.print(&summary, args.verbose) }?;
    Ok(u8::from(!summary.is_equal()).into())
}

/// What is kept of one recording.
struct Side {
    catalog: Catalog,
    store: FlowStore,
    /// The first flow of each of the catalog's groups.
    examples: Vec<Slot>,
    /// Every flow, if the screen is to list them.
    rows: Vec<(Slot, ListedFlow)>,
    /// It holds no flows.
    report: Report,
}

impl Side {
    fn read(replay: Replay, other: &Header, options: Options, list: bool) -> Result<Self> {
        let mut catalog = Catalog::new(slice::from_ref(replay.header()), slice::from_ref(other), options);
        let (store, mut examples, mut rows) = (FlowStore::new()?, Vec::new(), Vec::new());
        let report = replay.flows(|flow| {
            let is_example = catalog.add(&flow) == examples.len();
            if is_example || list {
                let slot = store.put(&flow)?;
                examples.extend(is_example.then_some(slot));
                rows.extend(list.then(|| (slot, store.listed(&flow, slot))));
            }
            Ok(())
        })?;
        Ok(Self { catalog, store, examples, rows, report })
    }

    fn example(&self, group: Option<usize>) -> Result<Option<Flow>> {
        group.map(|group| self.store.get(self.examples[group])).transpose()
    }
}

/// Reads the two recordings at the same time. Each side first needs the other's header, to know its probes.
fn read_both(args: &Args) -> Result<(Side, Side)> {
    let (good, options) = (Replay::open(&args.good)?, Options { strict: args.strict });
    let (good_header, (tell, told)) = (good.header().clone(), mpsc::channel());
    thread::scope(|scope| {
        let bad = scope.spawn(move || {
            let bad = Replay::open(&args.bad)?;
            tell.send(bad.header().clone())?;
            Side::read(bad, &good_header, options, args.tui)
        });
        let good = told.recv().map_err(Into::into).and_then(|header| Side::read(good, &header, options, false));
        // If the bad recording does not open, that is also why its header never came.
        let bad = bad.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        Ok((good?, bad))
    })
}

struct Compared<'a> {
    matching: Matching<'a>,
    good: &'a Side,
    bad: &'a Side,
}

impl Compared<'_> {
    /// Fetches a flow of each of a match's groups, and lines them up for `present`.
    fn with_pair<T>(&self, found: &Match, present: impl FnOnce(&Pair) -> T) -> Result<T> {
        let (good, bad) = (self.good.example(found.good)?, self.bad.example(found.bad)?);
        Ok(present(&self.matching.pair(found, good.as_ref(), bad.as_ref())))
    }

    fn print(&self, summary: &Summary, verbose: bool) -> Result<()> {
        let mut printer = Printer::whole(Format::Text { verbose });
        let differing = self.matching.matches.iter().filter(|found| !found.equal);
        for (index, found) in differing.take(if verbose { usize::MAX } else { 1 }).enumerate() {
            let alike = if verbose { found.flows } else { 1 };
            let text = self.with_pair(found, |pair| view::diff::difference(pair, alike, verbose))?;
            printer.text(&format!("{}{text}", if index > 0 { "\n" } else { "" }))?;
            if printer.is_closed() {
                return Ok(());
            }
        }
        let other_backend = self.matching.matches.iter().find(|found| found.other_backend);
        let note = other_backend.map(|found| self.with_pair(found, view::diff::backend_note)).transpose()?;
        printer.text(&view::diff::conclusion(summary, verbose, note.flatten()))
    }

    fn print_json(&self, summary: &Summary) -> Result<()> {
        let differing = self.matching.matches.iter().filter(|found| !found.equal);
        let differences =
            differing.map(|found| self.with_pair(found, |pair| view::diff::difference_document(pair, found.flows)));
        Printer::whole(Format::Json).json(&view::diff::document(summary, differences.collect::<Result<_>>()?))
    }

    /// Shows the comparison on the full screen. `rows` are the bad recording's flows.
    fn explore(&self, summary: &Summary, mut rows: Vec<(Slot, ListedFlow)>) -> Result<()> {
        rows.sort_by_key(|(_, row)| row.began());
        let mut matches = self.matching.matches.clone();
        matches.sort_by_key(|found| found.equal);
        let differing = matches.iter().filter(|found| !found.equal).count();
        let mut view = ComparisonView::empty(["good".into(), "bad".into()], summary, matches.len(), differing);
        for found in matches.iter().take(ComparisonView::MOST_PAIRS) {
            let example = found.bad.map(|group| self.bad.examples[group]);
            let row = rows.iter().position(|(slot, _)| Some(*slot) == example);
            self.with_pair(found, |pair| view.add(pair, row))?;
        }
        super::tui::stored_diff(self.bad.report.clone(), rows.into_iter().map(|(_, row)| row), view)
    }
}
