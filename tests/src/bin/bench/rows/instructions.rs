//! Each tracer in a guest whose clock advances by a nanosecond for each instruction, whatever the host is doing.

use std::arch::asm;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use rustix::mount::{MountFlags, mount};

use crate::cost::peak_of;
use crate::round_trips::{RoundTrips, extra};
use crate::row::{MB, Row, Table, megabytes, time};
use crate::tracers::Tracer;

/// The clock also counts the kernel's background work, which in the baseline would make every tracer look cheaper.
const BATCHES: usize = 3;
const TRIPS: u32 = 2000;
/// New devices send router solicitations and multicast reports for some seconds.
const SETTLING: Duration = Duration::from_secs(10);

struct Measured {
    name: &'static str,
    extra: f64,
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
    add(&untraced, |one| one.extra, |percent| format!("{percent:.0} %"), "28 %", 28.0);
    add("start to ready", |one| one.start.as_secs_f64(), seconds, "1.15 s", 1.15);
    add("Ctrl-C to exit", |one| one.stop.as_secs_f64(), seconds, "0.3 s", 0.3);
    add("peak memory", |one| one.peak as f64, |bytes| megabytes(bytes as u64), "32 MB", (32 * MB) as f64);
    failures.into_iter().try_for_each(|failure| failure.map(drop))
}

fn measure(trips: &RoundTrips, tracer: &Tracer, bare: Duration) -> Result<Measured> {
    let tracer = tracer.in_memory(&trips.lab)?;
    let (running, start) = never_idle(|| tracer.start(&trips.lab))?;
    sleep(Duration::from_secs(1));
    let extra = extra(bare, trips.fastest(BATCHES, TRIPS)?);
    running.knock()?;
    let peak = peak_of(running.id())?;
    let stop = never_idle(|| running.stop())?;
    Ok(Measured { name: tracer.name, extra, start, stop, peak })
}

/// The clock of an idle guest jumps to the next timer, so a short wait for the host could count as a long one.
fn never_idle<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let filler = scope.spawn(|| {
            run_only_when_idle()?;
            while !done.load(Ordering::Relaxed) {
                burn();
            }
            io::Result::Ok(())
        });
        sleep(Duration::from_millis(10));
        let result = work();
        done.store(true, Ordering::Relaxed);
        filler.join().expect("the filler does not panic")?;
        result
    })
}

/// QEMU emulates a loop of registers many times faster than one that touches memory, as compiled code would.
#[allow(unsafe_code)]
fn burn() {
    // SAFETY: it only counts a register down.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("2:", "dec {0:e}", "jnz 2b", inout(reg) 100_000 => _, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("2:", "subs {0:w}, {0:w}, 1", "b.ne 2b", inout(reg) 100_000 => _, options(nomem, nostack));
    }
}

#[allow(unsafe_code)]
fn run_only_when_idle() -> io::Result<()> {
    // SAFETY: the parameter is a live value of the right type, and 0 means the calling thread.
    let status = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 }) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
