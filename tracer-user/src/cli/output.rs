//! Prints reports. Live commands and `show` share it, so a replay equals the live output byte for byte.

use std::borrow::Cow;
use std::io::{self, BufWriter, ErrorKind, Write};

use anstream::AutoStream;
use anstream::stream::RawStream;
use anyhow::{Result, anyhow};
use serde::Serialize;

use lasthop_analysis::report::{self, Coverage, Flow, Outcome, REQUEST_FAILED, Report, SCHEMA};
use lasthop_model::{Header, Mode};
use lasthop_view::losses::Losses;
use lasthop_view::text::{self, Options};
use lasthop_view::{json, safe, words};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text {
        verbose: bool,
    },
    Json,
    /// JSON without the hops.
    Summary,
}

impl Format {
    pub fn new(json: bool, verbose: bool) -> Self {
        if json { Self::Json } else { Self::Text { verbose } }
    }

    /// This format, or else the one that `--summary` asks for.
    pub fn or_summary(self, summary: bool) -> Self {
        if summary { Self::Summary } else { self }
    }

    pub fn is_json(self) -> bool {
        !matches!(self, Self::Text { .. })
    }
}

/// A watch prints each flow as it ends. Anything else is printed whole, at the finish.
pub struct Printer {
    format: Format,
    out: BufWriter<Box<dyn Write>>,
    /// The header of a watch.
    watch: Option<Header>,
    /// Flows printed so far, by their outcome's place in [`Outcome::ALL`].
    tally: [u64; Outcome::ALL.len()],
    /// The groups of losses so far, if this prints `watch --losses` as text.
    losses: Option<Losses>,
    /// The coverage that the last JSON line gave.
    last_coverage: Option<Coverage>,
    /// How many flows the JSON lines have had.
    json_flows: usize,
    closed: bool,
    /// Something was printed whose first line has no ✓.
    request_failed: bool,
    /// Something was printed whose verdict better probes could have improved.
    unsettled: bool,
}

/// A [`Report`] that borrows its parts.
#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    recordings: &'a [Header],
    flows: &'a [Flow],
    coverage: &'a Coverage,
    notes: &'a [String],
}

impl Printer {
    /// Prints to standard output.
    pub fn new(format: Format, header: &Header) -> Self {
        let losses = matches!(header.mode, Mode::Watch { losses: true, .. }).then(Losses::default);
        Self { watch: matches!(header.mode, Mode::Watch { .. }).then(|| header.clone()), losses, ..Self::whole(format) }
    }

    /// Prints one whole report to standard output, however it was recorded.
    pub fn whole(format: Format) -> Self {
        let out: Box<dyn Write> = match format {
            Format::Json | Format::Summary => Box::new(io::stdout()),
            Format::Text { .. } => Box::new(styled(io::stdout())),
        };
        Self {
            format,
            out: BufWriter::new(out),
            watch: None,
            tally: Default::default(),
            losses: None,
            last_coverage: None,
            json_flows: 0,
            closed: false,
            request_failed: false,
            unsettled: false,
        }
    }

    /// Prints elsewhere, such as to `anstream::stderr()` while the recording takes standard output.
    pub fn to(self, out: impl Write + 'static) -> Self {
        Self { out: BufWriter::new(Box::new(out)), ..self }
    }

    /// Whether it prints each flow as it ends. If so, a flow that was given to [`Self::flow`] must be left
    /// out of the final report.
    pub fn streams(&self) -> bool {
        self.watch.is_some()
    }

    /// The reader has closed the pipe, so there is no point in going on.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether a request failed, of those that it has printed.
    pub fn request_failed(&self) -> bool {
        self.request_failed
    }

    /// Takes a flow that has just ended.
    pub fn flow(&mut self, flow: &Flow, coverage: &Coverage) -> Result<()> {
        match flow.has_onward_flows() {
            true => self.story(&flow.clone().into_story(), coverage),
            false => self.story(std::slice::from_ref(flow), coverage),
        }
    }

    /// Takes a client's flow that has just ended, and its onward flows.
    pub(super) fn story(&mut self, flows: &[Flow], coverage: &Coverage) -> Result<()> {
        let Some(leading) = Flow::leading(flows).filter(|_| self.streams()) else { return Ok(()) };
        count(&mut self.tally, flows);
        self.request_failed |= !leading.succeeded();
        self.unsettled |= !flows.iter().all(Flow::is_settled);
        match self.format {
            Format::Json | Format::Summary => self.json_lines(flows, coverage),
            Format::Text { verbose } => {
                let grouped = self.losses.as_mut().map(|losses| losses.add(leading, Options { verbose }));
                self.text(&grouped.unwrap_or_else(|| text::story(flows, Options { verbose })))
            }
        }
    }

    /// Adds flows that were shown elsewhere to a watch's sum. They are counted in the order of [`Outcome::ALL`].
    pub fn count_unprinted(&mut self, counts: [u64; Outcome::ALL.len()]) {
        self.tally.iter_mut().zip(counts).for_each(|(tally, count)| *tally += count);
    }

    /// Makes the summary list these losses, which were shown elsewhere, in place of those that it has printed.
    pub fn with_losses(self, losses: Losses) -> Self {
        Self { losses: self.losses.is_some().then_some(losses), ..self }
    }

    /// Prints the rest, and gives the exit status of all that was printed.
    pub fn finish(&mut self, report: &Report) -> Result<u8> {
        if !self.streams() {
            self.request_failed = report.request_failed();
            match self.format {
                Format::Json => self.json(report)?,
                Format::Summary => {
                    let mut report = report.clone();
                    report.flows.iter_mut().for_each(Flow::forget_hops);
                    self.json(&report)?;
                }
                Format::Text { verbose } => self.text(&text::report(report, Options { verbose }))?,
            }
            return Ok(report.exit_status());
        }
        report::stories(report.flows.clone()).iter().try_for_each(|story| self.story(story, &report.coverage))?;
        if let Format::Text { verbose } = self.format {
            let losses = self.losses.as_ref().map(Losses::summary).unwrap_or_default();
            let footer =
                text::footer_after(report, !self.unsettled && self.seen().next().is_some(), Options { verbose });
            self.text(&format!("{losses}{}\n{footer}", self.sum()))?;
        } else if self.last_coverage.as_ref().is_none_or(|last_coverage| *last_coverage != report.coverage) {
            self.json_line(&[], &report.coverage, &report.notes)?;
        }
        Ok(report.coverage.exit_status(self.seen().map(|seen| seen.0)).unwrap_or(0))
    }

    /// Prints one document, indented.
    pub fn json(&mut self, document: &impl Serialize) -> Result<()> {
        self.print(|out| json::write(out, document, true))
    }

    /// Prints styled text as it is.
    pub fn text(&mut self, text: &str) -> Result<()> {
        self.print(|out| out.write_all(text.as_bytes()))
    }

    fn seen(&self) -> impl Iterator<Item = (Outcome, u64)> {
        Outcome::ALL.into_iter().zip(self.tally).filter(|seen| seen.1 > 0)
    }

    fn sum(&self) -> String {
        let parts: Vec<String> = self.seen().map(|(outcome, count)| format!("{count} {outcome}")).collect();
        match self.watch.as_ref().map(|header| &header.mode) {
            _ if !parts.is_empty() => {
                format!("{}: {}", words::count(self.tally.iter().sum(), "flow"), parts.join(", "))
            }
            Some(Mode::Watch { losses: true, .. }) => "No flow lost a packet".into(),
            Some(Mode::Watch { filter, .. }) if !filter.is_empty() => {
                format!("No flow matched `{}`", safe::text(filter))
            }
            _ => "No flow was seen".into(),
        }
    }

    /// Gives each flow a line. An onward flow's parent is then counted from the first line of all.
    fn json_lines(&mut self, flows: &[Flow], coverage: &Coverage) -> Result<()> {
        let earlier = self.json_flows;
        self.json_flows += flows.len();
        flows.iter().try_for_each(|flow| {
            let mut flow = Cow::Borrowed(flow);
            if flow.request.opened_by.is_some() {
                flow.to_mut().request.opened_by.iter_mut().for_each(|opened| opened.flow += earlier);
            }
            if self.format == Format::Summary {
                flow.to_mut().forget_hops();
            }
            self.json_line(std::slice::from_ref(&flow), coverage, &[])
        })
    }

    fn json_line(&mut self, flows: &[Flow], coverage: &Coverage, notes: &[String]) -> Result<()> {
        let watch = self.watch.clone();
        self.last_coverage = Some(coverage.clone());
        let document = Document { schema: SCHEMA, recordings: watch.as_slice(), flows, coverage, notes };
        self.print(|out| json::write(out, &document, false))
    }

    fn print(&mut self, write: impl FnOnce(&mut BufWriter<Box<dyn Write>>) -> io::Result<()>) -> Result<()> {
        if self.closed {
            return Ok(());
        }
        match write(&mut self.out).and_then(|()| self.out.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.closed = true,
            Err(error) => return Err(anyhow!("cannot print the report: {error}")),
            Ok(()) => {}
        }
        Ok(())
    }
}

/// Adds flows to a count for each outcome, in the order of [`Outcome::ALL`].
pub(super) fn count(counts: &mut [u64; Outcome::ALL.len()], flows: &[Flow]) {
    for (outcome, count) in Outcome::ALL.iter().zip(counts) {
        *count += flows.iter().filter(|flow| flow.verdict.outcome == *outcome).count() as u64;
    }
}

/// The exit status, with 0 turned into 4 if `--fail` was given and a request has `failed`.
pub fn with_fail(status: u8, failed: bool) -> u8 {
    if status == 0 && failed { REQUEST_FAILED } else { status }
}

/// Keeps or strips styles as suits the stream, and gathers the pieces into one write for each flush.
///
/// A write of up to 4 KiB to a pipe is atomic, so the reader never gets only a part of a flow's text.
pub(super) fn styled(stream: impl RawStream + 'static) -> impl Write {
    let choice = AutoStream::choice(&stream);
    AutoStream::new(Box::new(BufWriter::new(stream)) as Box<dyn Write>, choice)
}

/// Prints styled text to standard output. A closed pipe is no error.
pub fn print(text: &str) -> Result<()> {
    Printer::whole(Format::Text { verbose: false }).text(text)
}

/// Says something on standard error that does not stop the command.
pub fn warn(message: &str) {
    let _ = writeln!(io::stderr(), "lasthop: {}", safe::text(message));
}
