//! What each node is doing: a spinner for each on a terminal, and else a line for each step.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use lasthop_cluster::Progress;
use lasthop_view::safe;
use lasthop_view::style::{Badge, Sign};

pub struct StderrProgress {
    began: Instant,
    screen: Option<MultiProgress>,
    spinners: Mutex<BTreeMap<String, ProgressBar>>,
    /// While something else has the terminal, the warnings that wait for it.
    held: Mutex<Option<Vec<(String, String)>>>,
}

impl StderrProgress {
    pub fn new() -> Arc<Self> {
        let screen = io::stderr().is_terminal().then(MultiProgress::new).filter(|screen| !screen.is_hidden());
        Arc::new(Self { began: Instant::now(), screen, spinners: Mutex::default(), held: Mutex::default() })
    }

    /// Removes the spinners.
    pub fn clear(&self) {
        let spinners = std::mem::take(&mut *self.spinners.lock().unwrap_or_else(PoisonError::into_inner));
        spinners.values().for_each(ProgressBar::finish_and_clear);
    }

    pub fn is_on_a_terminal(&self) -> bool {
        self.screen.is_some()
    }

    /// Leaves the terminal to something else. Steps are no longer shown, and warnings wait for [`Self::release`].
    pub fn hold(&self) {
        *self.held() = Some(Vec::new());
        self.clear();
    }

    pub fn release(&self) {
        let warnings = self.held().take();
        warnings.iter().flatten().for_each(|(node, problem)| self.print(node, problem));
    }

    fn held(&self) -> MutexGuard<'_, Option<Vec<(String, String)>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Prints a line that stays on the screen, above any spinners.
    fn print(&self, node: &str, text: &str) {
        let line = format!("{:6.2}s  {node}: {text}", self.began.elapsed().as_secs_f32());
        let _ = match &self.screen {
            Some(screen) => screen.suspend(|| writeln!(io::stderr(), "{}", safe::text(&line))),
            None => writeln!(io::stderr(), "{}", safe::text(&line)),
        };
    }
}

impl Progress for StderrProgress {
    fn step(&self, node: &str, step: &str) {
        if self.held().is_some() {
            return;
        }
        let Some(screen) = &self.screen else { return self.print(node, step) };
        let mut spinners = self.spinners.lock().unwrap_or_else(PoisonError::into_inner);
        let spinner = spinners.entry(node.to_owned()).or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {elapsed:>3}  {wide_msg}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
            let spinner = screen.add(ProgressBar::new_spinner().with_style(style));
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner
        });
        spinner.set_message(safe::text(&format!("{node}: {step}")).into_owned());
    }

    fn warn(&self, node: &str, problem: &str) {
        match &mut *self.held() {
            Some(warnings) => warnings.push((node.to_owned(), problem.to_owned())),
            None => self.print(node, problem),
        }
    }

    /// Shows only the first line of each verdict, since the joined paths are printed at the end.
    fn output(&self, node: &str, line: &str) {
        let badges = [Sign::Arrived.into(), Sign::Lost.into(), Sign::Unsure.into(), Badge::TROUBLED];
        if badges.iter().any(|badge| line.starts_with(badge.symbol)) {
            self.print(node, line);
        }
    }
}
