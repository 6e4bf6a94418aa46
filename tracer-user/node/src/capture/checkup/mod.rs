//! Tests the probes on the node itself, for the kernels that nobody has tried them on.
//!
//! Two datagrams cross the loopback device of a private namespace. One is translated and delivered, and a rule drops
//! the other. What the probes report of them is compared with what is known to have happened.

mod course;
mod judge;

use std::net::UdpSocket;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lasthop_model::{ProbeSet, Record};
use serde::Serialize;

use self::course::Course;
use super::live::Capture;
use super::options::Options;
use super::survey::{Survey, survey};
use crate::inventory::Inventory;
use crate::inventory::namespaces::Namespaces;
use crate::inventory::netns::Netns;
use crate::inventory::rules::modules;

/// How long the datagrams, and then their events, may take. They take microseconds unless the machine is overloaded.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Checkup {
    /// Its `blind` and `remedies` include those of the checks that failed.
    #[serde(flatten)]
    pub survey: Survey,
    /// Empty if no probe can be attached.
    pub coverage: Vec<Checked>,
}

/// One thing that the probes should have reported.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Checked {
    pub check: &'static str,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Debug, Serialize)]
#[serde(tag = "result", rename_all = "kebab-case")]
pub enum Finding {
    Passed,
    Failed { found: String, remedy: &'static str },
    Skipped { why: String },
}

/// As [`survey`], and then tests the probes.
pub fn checkup(options: &Options) -> Checkup {
    let mut survey = survey(options);
    let Some(set) = survey.probe_set else { return Checkup { survey, coverage: Vec::new() } };
    let tried = Netns::in_a_new_one(|| try_probes(options, set)).context("cannot make a network namespace").flatten();
    let coverage = tried.unwrap_or_else(|error| {
        vec![Checked { check: "all", finding: Finding::Skipped { why: format!("{error:#}") } }]
    });
    for Checked { check, finding } in &coverage {
        if let Finding::Failed { found, remedy } = finding {
            survey.blind.push(format!("{check}: {found}"));
            if !survey.remedies.iter().any(|known| known == remedy) {
                survey.remedies.push((*remedy).to_owned());
            }
        }
    }
    Checkup { survey, coverage }
}

/// The calling thread is alone in a new namespace. The capture is told of no other, so it adds nothing to any other.
fn try_probes(options: &Options, set: ProbeSet) -> Result<Vec<Checked>> {
    let netns = Netns::current()?;
    let course = Course::lay(&netns)?;
    let table_would_load_modules =
        set == ProbeSet::Hooks && !["nft_compat", "xt_bpf"].into_iter().all(modules::needs_no_loading);
    let options = Options {
        filter: None,
        losses: false,
        source: None,
        own_node: false,
        read_only: options.read_only || table_would_load_modules,
        ..options.clone()
    };
    let mut inventory = Inventory::new(Namespaces::unscanned(netns), &Default::default());
    let mut capture = Capture::start(&options, &mut inventory)?;
    capture.adopter().context("the probes follow no process")?.adopt_this_thread()?;
    send(&course)?;

    let (mut records, deadline) = (Vec::<Record>::new(), Instant::now() + PATIENCE);
    loop {
        let (_, more) = capture.read(&mut inventory, &mut records);
        let coverage = judge::all(&course, &records);
        let failed = coverage.iter().any(|checked| matches!(checked.finding, Finding::Failed { .. }));
        if !more && (!failed || Instant::now() > deadline) {
            return Ok(coverage);
        }
        thread::sleep(PATIENCE / 20);
    }
}

/// Sends both datagrams, and makes sure without the probes that the kernel treats them as planned.
fn send(course: &Course) -> Result<()> {
    let server = UdpSocket::bind(course::SERVER)?;
    server.set_read_timeout(Some(PATIENCE))?;
    let behind_the_rule = course.has_rules().then(|| UdpSocket::bind(course::DROPPED)).transpose()?;
    for destination in [course::DROPPED, course.entrance()] {
        let client = UdpSocket::bind(course::CLIENT)?;
        client.connect(destination)?;
        client.send(course::DATA).context("cannot send a datagram in a private namespace")?;
    }
    server.recv(&mut [0; 1]).context("a datagram in a private namespace did not arrive")?;
    if let Some(socket) = behind_the_rule {
        socket.set_nonblocking(true)?;
        ensure!(socket.recv(&mut [0; 1]).is_err(), "a rule in a private namespace did not drop its datagram");
    }
    Ok(())
}
