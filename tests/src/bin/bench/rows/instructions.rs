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
    let bare = trips.time(TRIPS)?;
    let tracers = Tracer::usual()?.into_iter().chain(table.peers.clone());
    let all = tracers.map(|tracer| measure(&trips, &tracer, bare)).collect::<Result<Vec<_>>>()?;

    let (ours, others) = (&all[0], &all[1..]);
    let mut add = |measure: String, show: fn(&Measured) -> String, target| {
        let beside: Vec<String> = others.iter().map(|other| format!("{} {}", other.name, show(other))).collect();
        table.add(Row { measure, lasthop: show(ours), beside: beside.join(", "), target: Some(target) });
    };
    let untraced = format!("Guest: extra instructions for an untraced round trip of {}", bare.as_nanos());
    add(untraced, |one| format!("{:.0} %", one.extra), ("28 %", ours.extra <= 28.0));
    add("Guest: start to ready".into(), |one| time(one.start), ("1.15 s", ours.start.as_millis() <= 1150));
    add("Guest: Ctrl-C to exit".into(), |one| time(one.stop), ("0.3 s", ours.stop.as_millis() <= 300));
    add("Guest: peak memory".into(), |one| megabytes(one.peak), ("32 MB", ours.peak <= 32 * MB));
    Ok(())
}

fn measure(trips: &RoundTrips, tracer: &Tracer, bare: Duration) -> Result<Measured> {
    let tracer = tracer.in_memory(&trips.lab)?;
    let (running, start) = never_idle(|| tracer.start(&trips.lab))?;
    sleep(Duration::from_secs(1));
    let extra = extra(bare, trips.time(TRIPS)?);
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
    unsafe { asm!("2:", "dec {0:e}", "jnz 2b", inout(reg) 100_000 => _, options(nomem, nostack)) };
}

#[allow(unsafe_code)]
fn run_only_when_idle() -> io::Result<()> {
    // SAFETY: the parameter is a live value of the right type, and 0 means the calling thread.
    let status = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 }) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
