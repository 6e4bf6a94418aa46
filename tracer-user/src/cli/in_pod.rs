//! `lasthop in-pod`: what `kubectl lasthop` runs on a node, whose image may hold no other program.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use rustix::process::{Signal, getpid, kill_process};
use rustix::thread::LinkNameSpaceType;

use super::live::Probes;
use super::{top, trace, watch};
use lasthop_cluster::ON_THE_POD_NETWORK;
use lasthop_node::inventory::sees_every_process;

#[derive(clap::Subcommand, Debug)]
pub enum Job {
    /// Keep the pod alive
    Sleep {
        seconds: u64,
    },
    Trace(trace::Args),
    Watch(watch::Args),
    Top(top::Args),
    /// As top, for a pod that has no client
    Daemon(top::Args),
}

pub fn run(job: Job) -> Result<ExitCode> {
    match job {
        Job::Sleep { seconds } => {
            thread::sleep(Duration::from_secs(seconds));
            Ok(ExitCode::SUCCESS)
        }
        Job::Trace(mut args) => settle_in(&mut args.common.probes).and_then(|()| trace::run(args)),
        Job::Watch(mut args) => settle_in(&mut args.common.probes).and_then(|()| watch::run(args)),
        Job::Top(mut args) => settle_in(&mut args.probes).and_then(|()| top::run(args)),
        Job::Daemon(mut args) => {
            find_the_node(&mut args.probes);
            top::run(args)
        }
    }
}

/// A sweep's pod has a network and a host name of its own.
fn enter_the_node() -> Result<()> {
    for (kind, name) in [(LinkNameSpaceType::Network, "net"), (LinkNameSpaceType::HostNameAndNISDomainName, "uts")] {
        let node = fs::File::open(format!("/proc/1/ns/{name}"))?;
        rustix::thread::move_into_link_name_space(node.as_fd(), Some(kind))?;
    }
    Ok(())
}

fn find_the_node(probes: &mut Probes) {
    // The pod has its node's processes, so these are the machine's unless the node is a container.
    probes.own_node = !sees_every_process();
    // If this fails, a namespace is opened through `/proc`, and advice names it by that path.
    let _ = link_named_namespaces();
}

fn settle_in(probes: &mut Probes) -> Result<()> {
    if std::env::var_os(ON_THE_POD_NETWORK).is_some() {
        enter_the_node().context("cannot enter the node's network namespace")?;
    }
    find_the_node(probes);
    // The API carries no signals. A byte asks for the end, and the end of input means that the client is gone.
    thread::Builder::new().spawn(|| {
        let _ = io::stdin().read_exact(&mut [0]);
        let _ = kill_process(getpid(), Signal::TERM);
    })?;
    Ok(())
}

/// Makes the node's named namespaces appear in the pod at the paths that they have on the node. The runtime's files
/// name them so, and so must the commands that a verdict suggests.
fn link_named_namespaces() -> io::Result<()> {
    let identity = |folder: &str| fs::metadata(folder).map(|found| (found.dev(), found.ino()));
    // Only the pod's own file system may be changed, and never the node's.
    if identity("/")? == identity("/proc/1/root")? {
        return Ok(());
    }
    fs::create_dir_all("/run")?;
    if identity("/run")? == identity("/proc/1/root/run")? {
        return Ok(());
    }
    symlink("/proc/1/root/run/netns", "/run/netns")
}
