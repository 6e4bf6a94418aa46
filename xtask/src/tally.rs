//! Counts tests and checks across all the programs that run them.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::host::Run;
use crate::lacking::Lacking;

/// So many lines of a failed test's message are repeated at the end, which may be all that a CI log keeps.
const MESSAGE_LINES: usize = 14;

#[derive(Debug, Default)]
pub struct Tally {
    passed: usize,
    skipped: usize,
    failures: Vec<String>,
    /// Why tests were skipped that another machine would run.
    lacking: BTreeSet<Lacking>,
}

impl Tally {
    /// Counts a check that is no test harness as one test.
    pub fn check(&mut self, name: &str, check: impl FnOnce() -> Result<()>) {
        println!("== {name}");
        match check().map_err(anyhow::Error::downcast::<Lacking>) {
            Ok(()) => self.passed += 1,
            Err(Ok(lacking)) => self.skip_for_lack(name, lacking),
            Err(Err(error)) => self.failures.push(format!("{name}: {error:#}")),
        }
    }

    fn skip_for_lack(&mut self, name: &str, lacking: Lacking) {
        self.skip(name, &lacking.to_string());
        self.lacking.insert(lacking);
    }

    /// Passes on what a suite needs. If the machine lacks it, each test that `harness` lists counts as skipped.
    pub fn need<T>(&mut self, needed: Result<T>, harness: &mut Command) -> Result<T> {
        if needed.as_ref().is_err_and(|error| error.is::<Lacking>()) {
            let listed = harness.arg("--list").read()?.lines().filter(|line| line.ends_with(": test")).count();
            // The suite counts one as it ends.
            self.skipped += listed.saturating_sub(1);
        }
        needed
    }

    pub fn fail_what_was_lacking(&mut self) {
        self.failures.extend(std::mem::take(&mut self.lacking).iter().map(Lacking::to_string));
    }

    pub fn skip(&mut self, name: &str, reason: &str) {
        println!("== {name}: skipped, since {reason}");
        self.skipped += 1;
    }

    /// Counts the tests that `run` shows to the tally. If it fails and none of them did, that is one failure.
    pub fn suite(&mut self, name: &str, run: impl FnOnce(&mut Self) -> Result<()>) {
        println!("== {name}");
        let (mut own, began) = (Self::default(), Instant::now());
        match run(&mut own).map_err(anyhow::Error::downcast::<Lacking>) {
            Err(Ok(lacking)) => own.skip_for_lack(name, lacking),
            Err(Err(error)) if own.failures.is_empty() => own.failures.push(format!("{error:#}")),
            _ => {}
        }
        println!("== {name}: took {} s", began.elapsed().as_secs());
        own.failures = own.failures.iter().map(|failure| format!("{name}: {failure}")).collect();
        self.add(own);
    }

    /// Runs a program that prints as Rust's test harness does, and passes its output on.
    pub fn watch(&mut self, command: &mut Command) -> Result<()> {
        let child = command.stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let mut explained = None;
        for line in BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            println!("{}", line.trim_end());
            self.count(line.trim_end());
            explained = self.keep_message(line.trim_end(), explained);
        }
        let status = child.wait()?;
        ensure!(status.success(), "ended with {status}");
        Ok(())
    }

    fn count(&mut self, line: &str) {
        let Some((name, result)) = line.strip_prefix("test ").and_then(|rest| rest.split_once(" ... ")) else { return };
        if result.ends_with("FAILED") {
            self.failures.push(name.trim().to_owned());
        } else if result.starts_with("ignored") {
            self.skipped += 1;
        } else if result.ends_with("ok") {
            self.passed += 1;
        }
    }

    /// Adds a line to the failure whose message is being printed. Returns the failure that the next line is about.
    fn keep_message(&mut self, line: &str, explained: Option<usize>) -> Option<usize> {
        if let Some(heading) = line.strip_prefix("---- ") {
            return self.failures.iter().position(|name| heading.split(' ').next() == Some(name));
        }
        let failure = &mut self.failures[explained.filter(|_| line != "failures:")?];
        if !line.is_empty() && failure.lines().count() <= MESSAGE_LINES {
            failure.extend(["\n    ", line]);
        }
        explained
    }

    pub fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.skipped += other.skipped;
        self.failures.extend(other.failures);
        self.lacking.extend(other.lacking);
    }

    /// Prints the result, and tells whether it is a success. A run in which nothing passed is none.
    pub fn conclude(self) -> bool {
        println!("\n{self}");
        self.failures.is_empty() && self.passed > 0
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lacking.iter().try_for_each(|lacking| writeln!(out, "SKIPPED tests, since {lacking}"))?;
        self.failures.iter().try_for_each(|failure| writeln!(out, "FAILED {failure}"))?;
        write!(out, "{} passed, {} failed, {} skipped", self.passed, self.failures.len(), self.skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally_of(script: &str) -> String {
        let mut tally = Tally::default();
        tally.suite("unit", |tally| tally.watch(Command::new("sh").args(["-c", script])));
        tally.to_string()
    }

    #[test]
    fn a_crash_between_tests_is_a_failure() {
        assert_eq!(tally_of("exit 3"), "FAILED unit: ended with exit status: 3\n0 passed, 1 failed, 0 skipped");
    }

    #[test]
    fn the_result_repeats_why_each_test_failed() {
        let printed = "test a ... FAILED\ntest b ... FAILED\nfailures:\n---- a stdout ----\nwhy\n\n---- b ----\nhow\nfailures:\n  a";
        let expected = "FAILED unit: a\n    why\nFAILED unit: b\n    how\n0 passed, 2 failed, 0 skipped";
        assert_eq!(tally_of(&format!("echo '{printed}'")), expected);
    }

    #[test]
    fn tests_that_lack_a_program_are_each_skipped_unless_all_are_required() {
        let mut tally = Tally::default();
        tally.suite("cluster", |tally| {
            let mut harness = Command::new("sh");
            harness.args(["-c", "echo 'a: test'; echo 'b: test'; echo '2 tests'"]);
            tally.need(crate::lacking::require("no-such-program", "install it"), &mut harness).context("fetching")
        });
        let reason = "this machine lacks no-such-program; install it";
        assert_eq!(tally.to_string(), format!("SKIPPED tests, since {reason}\n0 passed, 0 failed, 2 skipped"));
        tally.fail_what_was_lacking();
        assert_eq!(tally.to_string(), format!("FAILED {reason}\n0 passed, 1 failed, 2 skipped"));
    }

    #[test]
    fn each_result_counts_once() {
        let mut tally = Tally::default();
        ["test a ... ok", "test b   ... FAILED", "test c ... ignored, needs IPVS", "test result: FAILED. 1 passed"]
            .into_iter()
            .for_each(|line| tally.count(line));
        assert_eq!(tally.to_string(), "FAILED b\n1 passed, 1 failed, 1 skipped");
    }
}
