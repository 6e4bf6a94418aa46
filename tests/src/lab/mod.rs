//! Two flannel nodes and the network between them, in namespaces that only the lab's thread can see.
//!
//! ```text
//! client 10.42.1.10 ─┐                                                          ┌─ web 10.42.2.10
//! local  10.42.1.11 ─┴─ cni0 ─ node-a 192.0.2.1 ─ fabric ─ node-b 192.0.2.2 ─ cni0
//!                                               192.0.2.254
//! ```
//!
//! With [`Topology::Routed`] there is no `cni0`.

mod bpf;
pub mod calico;
pub mod cilium;
mod cluster;
mod crowd;
mod daemons;
mod disguise;
mod faulty_server;
mod isolation;
mod load;
mod paged_card;
mod process;
mod proxy;
mod queue;
mod server;
mod time_wait;
mod topology;

use std::any::Any;
use std::cell::RefCell;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, io, thread};

use anyhow::{Context, Result};
use lasthop::inventory::netns::Netns;

pub use self::bpf::{Dropper, program_is_loaded};
pub use self::daemons::{Daemon, OTHERS_BACKEND, OtherClients};
pub use self::disguise::Disguise;
pub use self::faulty_server::Fault;
pub use self::load::{Load, Loaded, Talk};
pub use self::paged_card::PagedCard;
pub use self::process::{Finished, Process};
pub use self::proxy::Proxy;
use self::server::Server;
pub use self::topology::Topology;

/// The working folder of every program in the lab.
pub const FOLDER: &str = "/run/lab";

/// Whether this is a guest of `cargo xtask vm`: a kernel with kprobes and every module, that nobody else uses.
pub fn in_guest() -> bool {
    env::var_os("LASTHOP_GUEST").is_some()
}

/// Belongs to the thread that made it. Dropping it ends all that it started.
pub struct Lab {
    disguise: Disguise,
    topology: Topology,
    outside: Netns,
    servers: RefCell<Vec<(String, Server)>>,
    guards: RefCell<Vec<Box<dyn Any>>>,
}

impl Lab {
    /// A lab with no namespaces yet. The calling thread stays in it for good.
    pub fn empty(hostname: &str, disguise: Disguise) -> Result<Self> {
        let outside = Netns::current()?;
        isolation::enter(hostname, &disguise).context("cannot make the lab's namespaces; this needs root")?;
        Ok(Self {
            disguise,
            topology: Topology::default(),
            outside,
            servers: RefCell::default(),
            guards: RefCell::default(),
        })
    }

    pub fn topology(&self) -> Topology {
        self.topology
    }

    /// `text` with this lab's own names and addresses. Every method here does that to its arguments.
    pub fn spell(&self, text: &str) -> String {
        self.disguise.apply(text)
    }

    /// The guest's first namespace, which holds its card and the settings of the whole kernel.
    pub fn outside(&self) -> Result<Netns> {
        anyhow::ensure!(in_guest(), "only in a guest may the lab reach outside itself");
        Ok(self.outside.clone())
    }

    /// Runs `work` with this thread in the namespace.
    pub fn within<T>(&self, namespace: &str, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
        let path = Path::new("/run/netns").join(self.spell(namespace));
        Netns::open(&path).and_then(|netns| netns.enter(work)).with_context(|| format!("in namespace {namespace}"))
    }

    /// Starts `line`, which is split as a shell would split it, but not run by one.
    pub fn start(&self, namespace: &str, line: &str) -> Result<Process> {
        self.spawn(namespace, self.command(line)?, "")
    }

    pub fn spawn(&self, namespace: &str, command: Command, input: &str) -> Result<Process> {
        self.within(namespace, || Process::spawn(command, input))
    }

    /// Runs `line`, which must succeed, and returns its output.
    pub fn run(&self, namespace: &str, line: &str) -> Result<String> {
        self.feed(namespace, line, "")
    }

    pub fn feed(&self, namespace: &str, line: &str, input: &str) -> Result<String> {
        self.spawn(namespace, self.command(line)?, &self.spell(input))?.finish()?.success()
    }

    /// Runs `ip` commands, one a line.
    pub fn ip(&self, namespace: &str, lines: &str) -> Result<()> {
        self.feed(namespace, "ip -batch -", lines).map(drop)
    }

    /// `name` is the path under `/proc/sys/net`.
    pub fn sysctl(&self, namespace: &str, name: &str, value: &str) -> Result<()> {
        self.within(namespace, || fs::write(format!("/proc/sys/net/{}", self.spell(name)), value))
            .with_context(|| format!("cannot set {name}"))
    }

    /// Drops `guard` when the lab ends.
    pub fn keep(&self, guard: impl Any) {
        self.guards.borrow_mut().push(Box::new(guard));
    }

    /// Runs `work` over and over on a thread in the namespace, until the lab ends.
    pub fn keep_doing(&self, namespace: &str, mut work: impl FnMut() + Send + 'static) -> Result<()> {
        let (guard, released) = mpsc::channel::<()>();
        self.keep(guard);
        self.within(namespace, || {
            thread::Builder::new().spawn(move || {
                while released.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
                    work();
                }
            })
        })
        .map(drop)
    }

    /// Ends the daemons, and undoes whatever else was kept, newest first.
    pub fn release(&self) {
        self.guards.take().into_iter().rev().for_each(drop);
    }

    pub fn words(&self, line: &str) -> Result<Vec<String>> {
        shlex::split(&self.spell(line)).with_context(|| format!("badly quoted: {line}"))
    }

    fn command(&self, line: &str) -> Result<Command> {
        let words = self.words(line)?;
        let (program, arguments) = words.split_first().context("an empty command")?;
        let mut command = Process::command(program);
        command.args(arguments);
        Ok(command)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.release();
    }
}
