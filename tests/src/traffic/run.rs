//! Plays a batch under one `lasthop watch`, as fast as both can go without a flow being shed.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use lasthop::inventory::netns::Netns;

use super::network::{self, Backend, FILTER, Family, Source};
use super::plan::{self, Flow};
use super::results::{self, ClientResult};
use super::stream::Shared;
use super::{Batch, Folder, client, rules, server};
use crate::lab::{Lab, Process};
use crate::tracer;

/// `watch --timeout`: longer than any client waits for a packet that is dropped for good.
const TIMEOUT: Duration = Duration::from_secs(3);
/// At a higher rate, the probes would forget a failed flow's addresses within that timeout, and `watch` would shed it.
const FLOWS_A_SECOND: u32 = 200;
/// This many flows begin together.
const BURST: usize = 8;
const POLL: Duration = Duration::from_millis(3);

/// Leaves the recording and the clients' results in `folder`. The calling thread stays in the batch's lab for good.
///
/// Returns the time from the first flow's start to the last one's end.
pub fn record(batch: Batch, folder: &Folder) -> Result<Duration> {
    ensure!((1..=plan::MAX_FLOWS).contains(&batch.flows), "a batch has from 1 to {} flows", plan::MAX_FLOWS);
    let shared = &Shared::new(plan::plan(batch));
    let lab = network::build(batch.proxy)?;
    // Only now, since the folder may lie in the lab's own `/run`.
    fs::create_dir_all(&folder.0).with_context(|| format!("cannot create {}", folder.0.display()))?;
    rules::install(&lab)?;
    let queue = rules::open_queue(&lab)?;
    let mut servers = Vec::new();
    for backend in [Backend::Local, Backend::Web] {
        for family in [Family::V4, Family::V6] {
            servers.push(lab.within(backend.namespace(), || server::open(backend, family))?);
        }
    }

    // The only NFQUEUE is the one that reorders packets, and it is empty by the time that lasthop leaves.
    let (mode, timeout) = (mode(batch), TIMEOUT.as_secs());
    let flags = format!("{mode} --despite-nfqueue --buffer 65536 --timeout {timeout}s -w watch.hop '{FILTER}'");
    let watch = lab.attached("node-a", "watch", &flags)?;
    let began = Instant::now();
    let results = thread::scope(|scope| {
        let mut helpers = vec![scope.spawn(move || rules::delay(queue, &shared.stop))];
        for server::Sockets { listener, datagrams } in &servers {
            helpers.push(scope.spawn(move || Ok(server::accept(scope, shared, listener)?)));
            helpers.push(scope.spawn(move || Ok(server::answer_datagrams(shared, datagrams)?)));
        }
        let results = run_clients(&lab, shared, &watch);
        shared.stop.store(true, Ordering::Relaxed);
        helpers.into_iter().try_for_each(|helper| helper.join().expect("a server does not panic")).and(results)
    })?;
    let took = began.elapsed();

    // Every flow then gets its verdict in the usual way, and none in the haste of an exit.
    sleep(TIMEOUT + Duration::from_millis(200));
    until_idle(&watch)?;
    watch.interrupt()?;
    let end = watch.finish()?;
    ensure!(matches!(end.status, Some(0 | 1 | 3)), "`{}` ended with {:?}: {}", end.line, end.status, end.stderr);
    fs::copy(tracer::file("watch.hop"), folder.recording()).context("cannot keep the recording")?;
    results::write(folder, batch, &results).map(|()| took)
}

/// Three batches in five outline every connection, as a busy watch does. Five has no factor in common with the number of
/// kube-proxy's modes, so each of those gets both kinds.
fn mode(batch: Batch) -> &'static str {
    match batch.seed % 5 {
        _ if batch.losses => "--losses",
        1 | 3 => "--detail-rate 100000",
        _ => "--detail-rate 0",
    }
}

fn run_clients(lab: &Lab, shared: &Shared, watch: &Process) -> Result<Vec<ClientResult>> {
    let inside = lab.within(Source::Pod.namespace(), Netns::current)?;
    let outside = lab.within(Source::Outside.namespace(), Netns::current)?;
    // Flows that wait for no timer, and have not ended. They pile up only if the machine is behind.
    let quick = AtomicUsize::new(0);
    let run_one = |flow: &Flow| {
        let namespace = if flow.route.source == Source::Pod { &inside } else { &outside };
        ClientResult::new(flow, namespace.join().and_then(|()| client::run(shared, flow)))
    };
    let run_in_turn = |flows: &[Flow]| {
        let first = run_one(&flows[0]);
        quick.fetch_sub(flows[0].is_quick().into(), Ordering::Relaxed);
        [first].into_iter().chain(flows[1..].iter().map(run_one)).collect::<Vec<_>>()
    };

    let turns: Vec<&[Flow]> = shared.plan.chunk_by(|_, next| next.reuse.is_some()).collect();
    thread::scope(|scope| {
        let (mut running, mut results) = (Vec::new(), Vec::new());
        let join =
            |client: thread::ScopedJoinHandle<'_, Vec<ClientResult>>| client.join().expect("a client does not panic");
        for burst in turns.chunks(BURST) {
            let began = Instant::now();
            for &flows in burst {
                quick.fetch_add(flows[0].is_quick().into(), Ordering::Relaxed);
                running.push(thread::Builder::new().spawn_scoped(scope, move || run_in_turn(flows))?);
            }
            results.extend(running.extract_if(.., |client| client.is_finished()).flat_map(join));
            let count = burst.iter().map(|flows| flows.len() as u32).sum::<u32>();
            sleep((Duration::from_secs(1) * count / FLOWS_A_SECOND).saturating_sub(began.elapsed()));
            while quick.load(Ordering::Relaxed) > BURST {
                sleep(POLL);
            }
            until_idle(watch)?;
        }
        results.extend(running.into_iter().flat_map(join));
        results.sort_by_key(|result| result.number);
        Ok(results)
    })
}

/// lasthop sleeps only when it has read every event.
fn until_idle(watch: &Process) -> Result<()> {
    let is_busy = |thread: io::Result<fs::DirEntry>| {
        let stat = thread.and_then(|thread| fs::read_to_string(thread.path().join("stat"))).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with(['R', 'D']))
    };
    let began = Instant::now();
    while fs::read_dir(format!("/proc/{}/task", watch.id()))?.any(is_busy) {
        ensure!(began.elapsed() < Duration::from_secs(120), "lasthop has been busy for two minutes");
        sleep(POLL);
    }
    Ok(())
}
