//! A program in the lab, which cannot outlive its guard.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::thread;

use anyhow::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::FOLDER;
use crate::wait;

pub struct Process {
    line: String,
    child: Child,
    ended: Option<ExitStatus>,
    stdout: File,
    stderr: File,
}

#[derive(Debug)]
pub struct Finished {
    pub line: String,
    /// None if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    /// A command that inherits nothing of the caller's environment, such as a proxy or a locale.
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").current_dir(FOLDER);
        command
    }

    pub fn spawn(mut command: Command, input: &str) -> io::Result<Self> {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        // Files, unlike pipes, never fill up and can be read while the program runs.
        let (mut stdin, stdout, stderr) = (memory_file()?, memory_file()?, memory_file()?);
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0);
        let child = command.spawn().map_err(|error| io::Error::new(error.kind(), format!("`{line}`: {error}")))?;
        Ok(Self { line, child, ended: None, stdout, stderr })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Signals it and its children, as a terminal does on Ctrl-C.
    pub fn interrupt(&self) -> Result<()> {
        Ok(kill_process_group(Pid::from_child(&self.child), Signal::INT)?)
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> Result<String> {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> Result<String> {
        contents(&self.stderr)
    }

    /// The value of `key` for each of its file descriptors that has one in `/proc/PID/fdinfo`.
    pub fn descriptor_numbers(&self, key: &str) -> Result<Vec<u64>> {
        Ok(self.descriptors()?.filter_map(|about| number(&about, key)).collect())
    }

    /// The bytes of the BPF maps and programs that it holds. One that has several descriptors counts once.
    pub fn bpf_memory(&self) -> Result<u64> {
        let size =
            |about: String| Some(((number(&about, "map_id"), number(&about, "prog_id")), number(&about, "memlock")?));
        Ok(self.descriptors()?.filter_map(size).collect::<BTreeMap<_, _>>().into_values().sum())
    }

    /// What `fdinfo` says of each descriptor.
    fn descriptors(&self) -> Result<impl Iterator<Item = String>> {
        let entries = fs::read_dir(format!("/proc/{}/fdinfo", self.id()))?.flatten();
        Ok(entries.filter_map(|entry| fs::read_to_string(entry.path()).ok()))
    }

    /// Waits for a state that this program is to bring about, and fails at once if it ends first.
    pub fn until(&mut self, what: &str, mut reached: impl FnMut(&Self) -> Result<bool>) -> Result<()> {
        wait::until(what, || {
            let ended = self.has_ended()?;
            let reached = reached(self)?;
            ensure!(reached || !ended, "`{}` ended before {what}: {}", self.line, contents(&self.stderr)?);
            Ok(reached)
        })
    }

    pub fn finish(mut self) -> Result<Finished> {
        wait::until(&format!("the end of `{}`", self.line), || self.has_ended())
            .with_context(|| contents(&self.stderr).unwrap_or_default())?;
        Ok(Finished {
            line: self.line.clone(),
            status: self.ended.and_then(|status| status.code()),
            stdout: contents(&self.stdout)?,
            stderr: contents(&self.stderr)?,
        })
    }

    fn has_ended(&mut self) -> Result<bool> {
        self.ended = self.child.try_wait()?;
        Ok(self.ended.is_some())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.ended.is_none() {
            let killed = kill_process_group(Pid::from_child(&self.child), Signal::KILL).map_err(io::Error::from);
            if let Err(error) = killed.and_then(|()| self.child.wait())
                && !thread::panicking()
            {
                panic!("cannot end `{}`: {error}", self.line);
            }
        }
    }
}

impl Finished {
    /// The output, if it ended with `status`.
    pub fn expect_status(self, status: i32) -> Result<String> {
        let Self { line, stdout, stderr, .. } = self;
        ensure!(self.status == Some(status), "`{line}` ended with {:?}, not {status}\n{stdout}{stderr}", self.status);
        Ok(stdout)
    }

    pub fn success(self) -> Result<String> {
        self.expect_status(0)
    }
}

fn memory_file() -> io::Result<File> {
    Ok(memfd_create("lab", MemfdFlags::CLOEXEC)?.into())
}

fn contents(file: &File) -> Result<String> {
    let mut bytes = vec![0; file.metadata()?.len().try_into()?];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The number in a line of `fdinfo`, such as `prog_id: 7`.
fn number(about: &str, key: &str) -> Option<u64> {
    about.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')?.trim().parse().ok())
}
