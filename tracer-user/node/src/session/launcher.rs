//! The thread that starts what is traced. The probes follow it, and every thread and process that it starts.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use lasthop_model::Attempted;
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{CommandOutput, Job, source_files};
use crate::capture::Adopter;
use crate::client::{self, Attempt, Target, Unresolved};
use crate::inventory::Source;

/// Each repeat starts when the one before it has ended, or after this long if that one hangs.
const MAX_GAP: Duration = Duration::from_millis(50);

/// What the launcher's thread tells the session.
pub enum Update {
    /// The target's address is known, and the first connection is about to open.
    Resolved,
    /// The look-up of its name gave no address.
    Unresolved,
    Attempted(Attempt, Attempted),
    Spawned(Child),
    Failed(anyhow::Error),
}

/// A handle to the thread. Dropping it cancels the connections that are still waiting.
pub struct Launcher {
    pub updates: UnboundedReceiver<Update>,
    cancel: Arc<AtomicBool>,
    /// The thread lives until this is dropped, because the kernel sends COMMAND its parent-death signal as soon as the
    /// thread that started it ends.
    _alive: mpsc::Sender<()>,
}

impl Drop for Launcher {
    fn drop(&mut self) {
        self.cancel.store(true, Ordering::Relaxed);
    }
}

pub fn launch(job: Job, source: Option<Source>, adopter: Adopter, timeout: Duration) -> Result<Launcher> {
    let ((tell, updates), (alive, until_dropped)) = (unbounded_channel(), mpsc::channel());
    let (cancel, runtime) = (Arc::new(AtomicBool::new(false)), tokio::runtime::Handle::current());
    let launcher = Launcher { updates, cancel: cancel.clone(), _alive: alive };
    thread::Builder::new().spawn(move || {
        let work = || {
            if let Some(source) = &source {
                source.netns.join().context("cannot enter the source's network namespace")?;
            }
            adopter.adopt_this_thread()?;
            let etc = source.as_ref().and_then(|source| source.etc.as_deref());
            match &job {
                Job::Target { target, repeat, .. } => {
                    let address = match client::resolve(target, etc, timeout) {
                        Err(error) if error.is::<Unresolved>() => {
                            drop(tell.send(Update::Unresolved));
                            return Ok(());
                        }
                        resolved => resolved?,
                    };
                    let _ = tell.send(Update::Resolved);
                    connect(target, address, *repeat, timeout, &cancel, &tell)
                }
                Job::Command { words, output, .. } => {
                    etc.map(source_files::mount_over_etc).transpose()?;
                    let _inside = runtime.enter();
                    let _ = tell.send(Update::Spawned(spawn(words, output)?));
                    Ok(())
                }
                Job::Watch { .. } | Job::Tries(_) => Ok(()),
            }
        };
        if let Err(error) = work() {
            let _ = tell.send(Update::Failed(error));
        }
        let _ = until_dropped.recv();
    })?;
    Ok(launcher)
}

fn connect(
    target: &Target,
    address: std::net::IpAddr,
    repeat: u32,
    timeout: Duration,
    cancel: &AtomicBool,
    tell: &UnboundedSender<Update>,
) -> Result<()> {
    thread::scope(|scope| {
        for _ in (0..repeat).take_while(|_| !cancel.load(Ordering::Relaxed)) {
            let (done, wait) = mpsc::channel::<()>();
            thread::Builder::new().spawn_scoped(scope, move || {
                let (attempt, seen) = client::request(target, address, timeout, cancel);
                let _ = tell.send(Update::Attempted(attempt, seen));
                drop(done);
            })?;
            let _ = wait.recv_timeout(MAX_GAP);
        }
        Ok(())
    })
}

fn spawn(words: &[OsString], output: &CommandOutput) -> Result<Child> {
    let Some((program, arguments)) = words.split_first() else { bail!("COMMAND is missing after --") };
    let mut command = Command::new(program);
    command.args(arguments);
    match output {
        CommandOutput::Inherited => {}
        CommandOutput::ToStderr => _ = command.stdout(io::stderr().as_fd().try_clone_to_owned()?),
        CommandOutput::To(pipe) => _ = command.stdin(Stdio::null()).stdout(pipe.try_clone()?).stderr(pipe.try_clone()?),
    }
    let end_with_lasthop =
        || Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM))?);
    // SAFETY: the closure makes one system call, and allocates nothing.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(end_with_lasthop)
    };
    command.spawn().map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::NotFound => "check its name and PATH, which sudo changes; --from enters only a pod's network",
            _ => "check that it is an executable file",
        };
        anyhow!("cannot run {}: {error}; {remedy}", program.display())
    })
}
