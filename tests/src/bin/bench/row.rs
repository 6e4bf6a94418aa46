//! One line of the table, in Markdown, and the units of its figures.

use std::time::Duration;

use crate::tracers::Tracer;

/// What a benchmark is given, and prints through.
pub struct Table {
    /// The tracers that `--peer` named.
    pub peers: Vec<Tracer>,
}

#[derive(Default)]
pub struct Row {
    pub measure: String,
    pub lasthop: String,
    /// What it is compared with, in the same run.
    pub beside: String,
    /// The target in words, and whether it holds.
    pub target: Option<(&'static str, bool)>,
}

impl Table {
    pub fn add(&mut self, Row { measure, lasthop, beside, target }: Row) {
        let (target, holds) = match target {
            Some((words, true)) => (words, "yes"),
            Some((words, false)) => (words, "**no**"),
            None => ("", ""),
        };
        println!("| {measure} | {lasthop} | {beside} | {target} | {holds} |");
    }
}

pub const MB: u64 = 1_000_000;

pub fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / MB as f64)
}

pub fn percent(percent: f64) -> String {
    format!("{percent:.*} %", usize::from(percent < 10.0))
}

pub fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.2} s"),
        seconds @ 0.01.. => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{:.1} ms", seconds * 1e3),
    }
}

/// Whether a run that was ten times as long took no more memory than the allocator's luck explains.
pub fn is_flat(short: u64, long: u64) -> bool {
    long <= short + short / 10
}
