//! What a program costs from start to exit.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, fs, io, mem};

use anyhow::{Context, Result, ensure};
use tests::lab::Lab;

use crate::row;

#[derive(Clone, Copy)]
pub struct Cost {
    pub time: Duration,
    /// Of resident bytes.
    pub peak: u64,
}

impl Cost {
    /// The median time and the largest peak of several runs, each of which must exit with `status`.
    pub fn of(mut command: Command, runs: usize, status: i32) -> Result<Self> {
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let mut costs = (0..runs).map(|_| run_once(&mut command, status)).collect::<Result<Vec<_>>>()?;
        costs.sort_by_key(|cost| cost.time);
        Ok(Self { time: costs[runs / 2].time, peak: costs.iter().map(|cost| cost.peak).max().unwrap_or_default() })
    }

    pub fn within(lab: &Lab, namespace: &str, command: Command, runs: usize, status: i32) -> Result<Self> {
        lab.within(namespace, || Ok(Self::of(command, runs, status)))?
    }

    /// Of `lasthop trace` from the pod `client`.
    pub fn of_trace(lab: &Lab, target: &str, runs: usize, status: i32) -> Result<Self> {
        Self::within(lab, "node-a", lab.lasthop_command(&format!("trace --from client {target}"))?, runs, status)
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}, {}", row::time(self.time), row::megabytes(self.peak))
    }
}

#[allow(unsafe_code)]
fn run_once(command: &mut Command, expected: i32) -> Result<Cost> {
    // The kernel starts a child's peak at its parent's, so that is first brought down to what is resident now.
    fs::write("/proc/self/clear_refs", "5")?;
    let start = Instant::now();
    let (pid, mut status) = (command.spawn()?.id() as i32, 0);
    // SAFETY: `rusage` is plain numbers, and both pointers are to live values of the right types.
    let (waited, usage) = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        (libc::wait4(pid, &mut status, 0, &mut usage), usage)
    };
    ensure!(waited == pid, io::Error::last_os_error());
    ensure!(libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == expected, "{command:?} did not exit {expected}");
    Ok(Cost { time: start.elapsed(), peak: usage.ru_maxrss as u64 * 1024 })
}

/// The most bytes that a running process has had resident.
pub fn peak_of(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    Ok(kibibytes.context("the process has ended")?.parse::<u64>()? * 1024)
}

/// The time that the threads of a running process have spent on a processor, in user space and in the kernel.
pub fn processor_time_of(pid: u32) -> Result<Duration> {
    let of_thread = |thread: io::Result<fs::DirEntry>| {
        let statistics = fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(Duration::from_nanos(statistics.split(' ').next().unwrap_or_default().parse()?))
    };
    fs::read_dir(format!("/proc/{pid}/task"))?.map(of_thread).sum()
}
