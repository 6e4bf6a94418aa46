//! Each tracer in a guest whose clock advances by a nanosecond for each instruction, whatever the host is doing.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use rustix::mount::{MountFlags, mount};

use crate::cost::peak_of;
use crate::idle_clock::never_idle;
use crate::round_trips::{RoundTrips, extra};
use crate::row::{MB, Row, Table, megabytes, percent, time};
use crate::tracers::Tracer;

/// The clock also counts the kernel's background work, which in the baseline would make every tracer look cheaper.
const BATCHES: usize = 3;
const TRIPS: u32 = 2000;
/// New devices send router solicitations and multicast reports for some seconds.
pub const SETTLING: Duration = Duration::from_secs(10);

struct Measured {
    name: &'static str,
    extra: f64,
    /// The same, a second after the tracer has shown a flow.
    after_a_match: f64,
    start: Duration,
    stop: Duration,
    peak: u64,
}

pub fn run(table: &mut Table) -> Result<()> {
    let trips = RoundTrips::new()?;
    // Peers look for the kernel's functions here.
    mount("debugfs", "/sys/kernel/debug", "debugfs", MountFlags::empty(), None)?;
    sleep(SETTLING);
    let bare = trips.fastest(BATCHES, TRIPS)?;
    let usual = Tracer::usual()?.iter().map(|tracer| measure(&trips, tracer, bare)).collect::<Result<Vec<_>>>()?;
    // A peer that fails costs only its own figures.
    let (peers, failures): (Vec<_>, Vec<_>) =
        table.peers.iter().map(|tracer| measure(&trips, tracer, bare)).partition(Result::is_ok);
    let peers: Vec<Measured> = peers.into_iter().flatten().collect();
    let mode = |arguments| measure(&trips, &Tracer::lasthop(arguments)?, bare);

    let mut add = |measure: &str, figure: fn(&Measured) -> f64, show: fn(f64) -> String, words, limit: f64| {
        let ours = figure(&usual[0]);
        let others = usual[1..].iter().chain(&peers).map(|other| format!("{} {}", other.name, show(figure(other))));
        let best = peers.iter().map(figure).min_by(f64::total_cmp);
        let ratio = best.map(|best| format!("; ratio to the best peer {:.2}", ours / best)).unwrap_or_default();
        table.add(Row {
            measure: format!("Guest: {measure}"),
            lasthop: show(ours),
            beside: others.collect::<Vec<_>>().join(", ") + &ratio,
            target: Some((words, ours <= limit)),
        });
    };
    let untraced = format!("extra instructions for an untraced round trip of {}", bare.as_nanos());
    let seconds = |seconds| time(Duration::from_secs_f64(seconds));
    add(&untraced, |one| one.extra, percent, "25 %", 25.0);
    add("the same, a second after a match", |one| one.after_a_match, percent, "25 %", 25.0);
    add("start to ready", |one| one.start.as_secs_f64(), seconds, "1.15 s", 1.15);
    add("Ctrl-C to exit", |one| one.stop.as_secs_f64(), seconds, "0.3 s", 0.3);
    add("peak memory", |one| one.peak as f64, |bytes| megabytes(bytes as u64), "32 MB", (32 * MB) as f64);

    for (what, arguments, target) in [
        ("under `watch --exact`", "watch --ready-file ready --exact tcp port 9", None),
        ("that `watch --losses` covers", "watch --ready-file ready --losses", Some(("100 %", 100.0))),
        ("under `top`", "top --ready-file ready", Some(("2 %", 2.0))),
    ] {
        let Measured { extra, .. } = mode(arguments)?;
        table.add(Row {
            measure: format!("Guest: extra instructions for a round trip {what}"),
            lasthop: percent(extra),
            target: target.map(|(words, limit)| (words, extra <= limit)),
            ..Row::default()
        });
    }
    let every = mode("watch --ready-file ready --probe * tcp port 9")?;
    let figures = |one: &Measured| format!("{}, {}", time(one.start), percent(one.extra));
    let pwru = peers.iter().find(|peer| peer.name == "pwru");
    table.add(Row {
        measure: "Guest: `watch --probe '*'`: start to ready, and extra instructions".into(),
        lasthop: figures(&every),
        beside: pwru.map(|pwru| format!("pwru {}", figures(pwru))).unwrap_or_default(),
        target: pwru.map(|pwru| ("less than pwru", every.start < pwru.start && every.extra < pwru.extra)),
    });
    failures.into_iter().try_for_each(|failure| failure.map(drop))
}

fn measure(trips: &RoundTrips, tracer: &Tracer, bare: Duration) -> Result<Measured> {
    let tracer = tracer.in_memory(&trips.lab)?;
    let (running, start) = never_idle(|| tracer.start(&trips.lab))?;
    sleep(Duration::from_secs(1));
    let before = extra(bare, trips.fastest(BATCHES, TRIPS)?);
    // A first diagnosis has the kernel load `tcp_diag`, which it reads from the host.
    never_idle(|| running.knock().map(|()| sleep(Duration::from_secs(1))))?;
    // The thread that kept the clock going needs a moment to end.
    sleep(Duration::from_millis(100));
    let after_a_match = extra(bare, trips.fastest(1, TRIPS)?);
    let peak = peak_of(running.id())?;
    let stop = never_idle(|| running.stop())?;
    Ok(Measured { name: tracer.name, extra: before, after_a_match, start, stop, peak })
}
