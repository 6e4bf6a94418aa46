//! lasthop and the other tracers, each watching TCP port 9 on node-a in the mode that follows a flow through NAT.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tests::lab::{Lab, Process};
use tests::tracer;

const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(2);
const OUTPUT: &str = "output";
const READY: &str = "ready";
/// `nft monitor trace` shows only the packets that a rule has flagged.
const FLAG_PORT_9: &str =
    "table ip flagger { chain flag { type filter hook prerouting priority -350; tcp dport 9 meta nftrace set 1; }; }";

#[derive(Clone, Copy)]
enum Ready {
    File,
    Says(&'static str),
    /// One of the namespace's sockets hears nftables' trace.
    Subscribed,
}

#[derive(Clone)]
pub struct Tracer {
    pub name: &'static str,
    program: PathBuf,
    arguments: &'static str,
    ready: Ready,
}

/// Each with the flags that make it cheapest.
const PEERS: [(&str, &str, &str); 3] = [
    ("pwru", "--backend kprobe-multi --filter-track-skb tcp port 9", "Listening for events"),
    (
        "retis",
        "-p generic collect -c skb,skb-tracking,skb-drop,nft,ct,dev,ns --allow-system-changes -f 'tcp port 9'",
        "probe(s) loaded",
    ),
    (
        "nettrace",
        "--diag --diag-keep -p tcp --port 9 --trace-matcher __netif_receive_skb_core \
         --trace-exclude napi_gro_receive_entry,dev_gro_receive",
        "begin trace",
    ),
];

impl Tracer {
    /// The arguments must make it create the file `ready`.
    pub fn lasthop(arguments: &'static str) -> Result<Self> {
        Ok(Self { name: "lasthop", program: tracer::binary()?, arguments, ready: Ready::File })
    }

    /// lasthop, then those from Debian.
    pub fn usual() -> Result<[Self; 3]> {
        let new = |name, program: &Path, arguments, ready| Self { name, program: program.into(), arguments, ready };
        Ok([
            Self::lasthop("watch --ready-file ready tcp port 9")?,
            new("tcpdump", "/usr/bin/tcpdump".as_ref(), "-lni any tcp port 9", Ready::Says("listening on")),
            new("nft monitor", "/usr/sbin/nft".as_ref(), "monitor trace", Ready::Subscribed),
        ])
    }

    /// From `NAME=PATH`.
    pub fn peer(text: &str) -> Result<Self> {
        let (wanted, path) = text.split_once('=').with_context(|| format!("{text:?} is not NAME=PATH"))?;
        let Some(&(name, arguments, says)) = PEERS.iter().find(|peer| peer.0 == wanted) else {
            bail!("no peer is called {wanted:?}; there are {}", PEERS.map(|peer| peer.0).join(", "));
        };
        Ok(Self { name, program: path.into(), arguments, ready: Ready::Says(says) })
    }

    /// The same, run from memory with its libraries cached, as a guest reads this machine's files slowly.
    pub fn in_memory(&self, lab: &Lab) -> Result<Self> {
        let program = tracer::file(&self.name.replace(' ', "-"));
        fs::copy(&self.program, &program).with_context(|| format!("cannot copy {}", self.program.display()))?;
        lab.start("node-a", &format!("{} --version", program.display()))?.finish()?;
        Ok(Self { program, ..self.clone() })
    }

    /// Returns when it is ready, with the time that this took.
    pub fn start<'a>(&self, lab: &'a Lab) -> Result<(Running<'a>, Duration)> {
        let flags_packets = matches!(self.ready, Ready::Subscribed);
        if flags_packets {
            lab.feed("node-a", "nft -f -", FLAG_PORT_9)?;
        }
        let output = File::create(tracer::file(OUTPUT))?;
        let mut command = Process::command(&self.program);
        command.args(lab.words(self.arguments)?).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let start = Instant::now();
        let child = lab.within("node-a", || command.spawn())?;
        let mut running = Running { name: self.name, lab, child, flags_packets };
        running.until("it was ready", |running| match self.ready {
            Ready::File => Ok(fs::remove_file(tracer::file(READY)).is_ok()),
            Ready::Says(words) => Ok(printed().contains(words)),
            Ready::Subscribed => hears_trace(running.id()),
        })?;
        Ok((running, start.elapsed()))
    }
}

pub struct Running<'a> {
    name: &'static str,
    lab: &'a Lab,
    child: Child,
    flags_packets: bool,
}

impl Running<'_> {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends what it is watching for.
    pub fn knock(&self) -> Result<()> {
        ensure!(self.lab.within("client", || TcpStream::connect("10.42.2.10:9")).is_err(), "port 9 is open");
        Ok(())
    }

    /// The time from Ctrl-C to its exit. Fails unless it has shown a [`Self::knock`]: a blind tracer is cheap.
    pub fn stop(mut self) -> Result<Duration> {
        let start = Instant::now();
        kill_process(Pid::from_child(&self.child), Signal::INT)?;
        self.until("it ended", |running| Ok(running.child.try_wait()?.is_some()))?;
        let took = start.elapsed();
        ensure!(printed().contains("10.42.2.10"), "{} did not show a connection to port 9:\n{}", self.name, printed());
        if self.flags_packets {
            self.lab.run("node-a", "nft delete table ip flagger")?;
        }
        Ok(took)
    }

    /// It looks far more often than the lab's own waiting does, since the wait is what is measured.
    fn until(&mut self, what: &str, reached: impl Fn(&mut Self) -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        loop {
            let hopeless = self.child.try_wait()?.is_some() || start.elapsed() > PATIENCE;
            if reached(self)? {
                return Ok(());
            }
            ensure!(!hopeless, "{} failed before {what}:\n{}", self.name, printed());
            sleep(POLL);
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        // Both fail harmlessly if it has ended.
        let _ = (self.child.kill(), self.child.wait());
    }
}

fn printed() -> String {
    String::from_utf8_lossy(&fs::read(tracer::file(OUTPUT)).unwrap_or_default()).into_owned()
}

fn hears_trace(pid: u32) -> Result<bool> {
    const TRACE_GROUP: u32 = 1 << 8;
    let sockets = fs::read_to_string(format!("/proc/{pid}/net/netlink")).unwrap_or_default();
    Ok(sockets.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "12", _, groups, ..] => u32::from_str_radix(groups, 16).is_ok_and(|groups| groups & TRACE_GROUP != 0),
        _ => false,
    }))
}
