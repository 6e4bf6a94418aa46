//! The ways to run the `tests` crate: on this machine's kernel, and in guests.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::{fs, io, thread};

use anyhow::{Result, anyhow};

use crate::artifacts::Artifacts;
use crate::cable::{Cable, Plug};
use crate::guest::{self, Guest};
use crate::kernel::{Kernel, Series};
use crate::tally::Tally;
use crate::{host, root};

pub struct Suites<'a> {
    pub artifacts: &'a Artifacts,
    /// Where the tests are to keep their recordings.
    pub fixtures: Option<&'a Path>,
}

impl Suites<'_> {
    /// `arguments` are the test harness's.
    pub fn native(&self, tally: &mut Tally, test: &Path, arguments: &[&str]) -> Result<()> {
        let mut variables = vec![("LASTHOP", self.artifacts.program("lasthop")?.as_os_str())];
        variables.extend(self.fixtures.map(|folder| ("LASTHOP_FIXTURES", folder.as_os_str())));
        tally.watch(root::isolated(&variables, test).args(arguments).current_dir(host::workspace().join("tests")))
    }

    /// The end-to-end tests, dealt out to `guests` guests.
    pub fn guests(&self, tally: &mut Tally, series: Series, guests: usize, arguments: &[&str]) -> Result<()> {
        self.deal_out(tally, series, guests, &[], arguments)
    }

    /// Only those end-to-end tests that cannot run on this machine's kernel, in a guest for each core.
    pub fn guest_only(&self, tally: &mut Tally, series: Series, arguments: &[&str]) -> Result<()> {
        self.deal_out(tally, series, cores(), &[("LASTHOP_REPEATED", "")], arguments)
    }

    fn deal_out(
        &self,
        tally: &mut Tally,
        series: Series,
        guests: usize,
        settings: &[(&str, &str)],
        arguments: &[&str],
    ) -> Result<()> {
        let kernel = tally.need(Kernel::fetch(series), self.as_in_guest(settings)?.args(arguments))?;
        let guests = (0..guests).map(|index| {
            let share = format!("{index}/{guests}");
            self.guest(&kernel, None, self.fixtures, &[settings, &[("LASTHOP_SHARE", &share)]].concat(), arguments)
        });
        run_together(tally, guests.collect::<Result<_>>()?, &|| Ok(()))
    }

    /// One guest's share of the tests that need a guest, and of those whose names begin with a word of `repeated`.
    pub fn share(&self, tally: &mut Tally, series: Series, (index, of): (usize, usize), repeated: &str) -> Result<()> {
        let variables = [("LASTHOP_SHARE", &*format!("{index}/{of}")), ("LASTHOP_REPEATED", repeated)];
        let kernel = tally.need(Kernel::fetch(series), &mut self.as_in_guest(&variables)?)?;
        run_together(tally, vec![self.guest(&kernel, None, None, &variables, &[])?], &|| Ok(()))
    }

    /// The two ends of one test, in two guests with a cable between them. Its recordings stay in `target/cable`.
    pub fn cable(&self, tally: &mut Tally, series: Series) -> Result<()> {
        let kernel = Kernel::fetch(series)?;
        let shared = host::workspace().join("target/cable");
        if shared.exists() {
            fs::remove_dir_all(&shared)?;
        }
        fs::create_dir_all(&shared)?;
        let cable = Cable::lay(shared.join("cut"))?;
        let guests = ["near", "far"]
            .into_iter()
            .zip(&cable.plugs)
            .map(|(end, plug)| self.guest(&kernel, Some(plug), Some(&shared), &[("LASTHOP_CABLE_END", end)], &[]));
        run_together(tally, guests.collect::<Result<_>>()?, &|| fs::write(shared.join("ended"), ""))
    }

    /// The end-to-end tests' harness, set to list the tests that a guest would run.
    fn as_in_guest(&self, settings: &[(&str, &str)]) -> Result<Command> {
        let mut harness = Command::new(self.artifacts.e2e()?);
        harness.env("LASTHOP_GUEST", "1").envs(settings.iter().copied());
        Ok(harness)
    }

    fn guest(
        &self,
        kernel: &Kernel,
        plug: Option<&Plug>,
        shared: Option<&Path>,
        settings: &[(&str, &str)],
        arguments: &[&str],
    ) -> Result<Guest> {
        let mut variables = vec![("LASTHOP", self.artifacts.program("lasthop")?.as_os_str())];
        variables.extend(settings.iter().map(|&(name, value)| (name, OsStr::new(value))));
        variables.extend(self.fixtures.map(|_| ("LASTHOP_FIXTURES", OsStr::new(guest::SHARED))));
        Guest::new(kernel, plug, shared, &guest::command(&variables, self.artifacts.e2e()?, arguments))
    }
}

/// `ended` is called as each guest ends.
fn run_together(tally: &mut Tally, guests: Vec<Guest>, ended: &(dyn Fn() -> io::Result<()> + Sync)) -> Result<()> {
    let run = |mut guest: Guest| {
        let mut tally = Tally::default();
        let ran = tally.watch(&mut guest.qemu);
        (tally, ended().map_err(Into::into).and(guest.result()).and(ran))
    };
    thread::scope(|scope| {
        let running: Vec<_> = guests.into_iter().map(|guest| scope.spawn(|| run(guest))).collect();
        let mut outcome = Ok(());
        for guest in running {
            let (own, result) = guest.join().map_err(|_| anyhow!("a guest's thread panicked"))?;
            tally.add(own);
            outcome = outcome.and(result);
        }
        outcome
    })
}

/// How many guests to run side by side: each takes a core, and 2 GB.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(4)
}
