//! Says on standard error what a trace or a sweep is waiting for.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::ProgressBar;
use lasthop_node::session::{Job, Progress};

use super::output;

/// Without a terminal, many tries get a line this often.
const LINE_EVERY: Duration = Duration::from_secs(5);

pub struct Spinner {
    bar: Option<ProgressBar>,
    planned_tries: Option<usize>,
    pub finished_tries: usize,
    last_line: Duration,
}

impl Spinner {
    /// COMMAND writes to the terminal too, and a watch prints as it goes, so those get none.
    pub fn start(job: &Job) -> Self {
        let planned_tries = if let Job::Tries(batch) = job { Some(batch.tries.len()) } else { None };
        let is_wanted = matches!(job, Job::Target { .. } | Job::Tries(_)) && !log::log_enabled!(log::Level::Debug);
        let bar = (is_wanted && std::io::stderr().is_terminal())
            .then(|| ProgressBar::new_spinner().with_message("attaching probes"));
        bar.iter().for_each(ProgressBar::tick);
        Self { bar, planned_tries, finished_tries: 0, last_line: Duration::ZERO }
    }

    pub fn show(&mut self, progress: &Progress) {
        let done = self.planned_tries.map(|planned| format!("{} of {planned} tries are done", self.finished_tries));
        if let Some(bar) = &self.bar {
            let state = done.as_deref().or(progress.waiting).unwrap_or("waiting");
            bar.set_message(format!("{:.1}s  {state}", progress.elapsed.as_secs_f32()));
            bar.tick();
        } else if let Some(done) = done.filter(|_| progress.elapsed >= self.last_line + LINE_EVERY) {
            self.last_line = progress.elapsed;
            output::warn(&done);
        }
    }

    pub fn clear(&self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
