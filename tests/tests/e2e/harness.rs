//! Runs each test where it can harm nothing, and sees no other test's lab.
//!
//! Natively a test is a process in mount, network and PID namespaces of its own, so that many can wait out their
//! timeouts side by side. In a guest it is a thread, and lasthop runs in the kernel's first PID namespace.

use std::process::{Command, ExitCode};
use std::sync::RwLock;
use std::{env, thread};

use anyhow::{Result, anyhow, ensure};
use libtest_mimic::{Arguments, Trial};
use tests::lab::in_guest;

/// Names the one test that a re-executed process is to run.
pub const INSIDE: &str = "LASTHOP_INSIDE";

/// Set in CI's guests: how the names begin of the tests that they repeat, of those that also run natively.
pub const REPEATED: &str = "LASTHOP_REPEATED";

/// Probes see the whole kernel, so a test that watches or floods must have it to itself.
static KERNEL: RwLock<()> = RwLock::new(());

pub struct Test {
    name: String,
    body: Box<dyn FnOnce() -> Result<()> + Send>,
    guest_only: bool,
    native_only: bool,
    alone: bool,
    last: bool,
}

impl Test {
    pub fn new(name: impl Into<String>, body: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self {
            name: name.into(),
            body: Box::new(body),
            guest_only: false,
            native_only: false,
            alone: false,
            last: false,
        }
    }

    /// Natively, it is counted as skipped.
    pub fn guest_only(self) -> Self {
        Self { guest_only: true, ..self }
    }

    /// It has nothing to learn from another kernel, so guests do not list it.
    pub fn native_only(self) -> Self {
        Self { native_only: true, ..self }
    }

    pub fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    /// It changes the guest's kernel for good, so no other test may follow it.
    pub fn last_in_guest(self) -> Self {
        Self { last: true, ..self.guest_only() }
    }

    fn run(self) -> Result<()> {
        if in_guest() {
            return thread::spawn(self.body).join().map_err(|_| anyhow!("the test panicked"))?;
        }
        let _alone = self.alone.then(|| KERNEL.write());
        let _shared = (!self.alone).then(|| KERNEL.read());
        let output = Command::new("unshare")
            .args(["--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"])
            .arg(env::current_exe()?)
            .env(INSIDE, self.name)
            .output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }
}

pub fn main(mut tests: Vec<Test>) -> ExitCode {
    if let Ok(name) = env::var(INSIDE) {
        let test = tests.into_iter().find(|test| test.name == name).expect("both processes list the same tests");
        // On a thread, as in a guest: the process then stays outside the lab.
        return match thread::spawn(test.body).join() {
            Ok(Ok(())) => ExitCode::SUCCESS,
            Ok(Err(error)) => {
                eprintln!("{error:#}");
                ExitCode::FAILURE
            }
            Err(_) => ExitCode::FAILURE,
        };
    }

    let mut arguments = Arguments::from_args();
    arguments.test_threads = if in_guest() { Some(1) } else { arguments.test_threads.or(Some(4)) };
    tests.retain(|test| !(test.native_only && in_guest()));
    // Several filters spare a guest a boot for each.
    if let Some(filters) = arguments.filter.take_if(|filter| filter.contains(',')) {
        tests.retain(|test| filters.split(',').any(|filter| test.name.contains(filter)));
    }
    if let Ok(names) = env::var(REPEATED) {
        tests.retain(|test| test.guest_only || names.split_whitespace().any(|start| test.name.starts_with(start)));
    }
    tests.sort_by_key(|test| (test.last, test.alone));
    let (own, shares) = share().unwrap_or((0, 1));
    let trials = tests.into_iter().map(|test| {
        let skipped = test.guest_only && !in_guest();
        Trial::test(test.name.clone(), || test.run().map_err(|error| format!("{error:#}").into()))
            .with_ignored_flag(skipped)
    });
    let chosen = trials.filter(|trial| !arguments.is_filtered_out(trial)).skip(own).step_by(shares);
    libtest_mimic::run(&arguments, chosen.collect()).exit_code()
}

/// `INDEX/COUNT`: which of the tests this guest is to run, when several share them.
fn share() -> Option<(usize, usize)> {
    let share = env::var("LASTHOP_SHARE").ok()?;
    let (own, shares) = share.split_once('/')?;
    Some((own.parse().ok()?, shares.parse().ok()?))
}
