//! What replay costs. The large recordings are one real connection, repeated as other flows of a watch.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use anyhow::{Result, ensure};
use lasthop::model::{End, FlowId, Header, Ip, Mode, PacketId, Record, Sighting, Transport};
use lasthop::recording::{Reader, Writer};

const CONNECTION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/format-1.hop");
/// Flows whose sightings are interleaved.
const OPEN_FLOWS: u64 = 50;
const RUNS: usize = 5;

fn main() -> Result<()> {
    let mut reader = Reader::new(File::open(CONNECTION)?)?;
    let records: Vec<Record> = reader.by_ref().collect::<Result<_, _>>()?;
    let header = Header { mode: Mode::Watch { filter: String::new(), losses: false }, ..reader.header().clone() };

    println!("Replay, from start to exit: the median time of {RUNS} runs, and the largest peak of resident memory.\n");
    println!(
        "| {:24} | {:>9} | {:>9} | {:>9} | {:>15} | {:>8} |",
        "lasthop", "Events", "File", "Time", "Events a second", "Memory"
    );
    println!("|{:-<26}|{:->11}|{:->11}|{:->11}|{:->17}|{:->10}|", "", ":", ":", ":", ":", ":");
    row("show, one connection", &[], Path::new(CONNECTION), records.len() as u64)?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("watch.hop");
    for (size, json) in [(100_000, true), (1_000_000, false)] {
        let events = repeat(&path, &header, &records, size)?;
        row("show, a watch", &[], &path, events)?;
        if json {
            row("show --json, a watch", &["--json"], &path, events)?;
        }
    }
    Ok(())
}

fn row(name: &str, flags: &[&str], path: &Path, events: u64) -> Result<()> {
    let mut show = Command::new(env!("CARGO_BIN_EXE_lasthop"));
    show.arg("show").args(flags).arg(path).stdout(Stdio::null());
    let mut runs = (0..RUNS).map(|_| run_once(&mut show)).collect::<Result<Vec<_>>>()?;
    runs.sort();
    let (time, peak) = (runs[RUNS / 2].0.as_secs_f64(), runs.iter().map(|run| run.1).max().unwrap_or_default());
    let (kilobytes, rate, megabytes) = (fs::metadata(path)?.len() / 1000, events as f64 / time, peak as f64 / 1e6);
    println!(
        "| {name:24} | {events:9} | {kilobytes:6} kB | {:6.1} ms | {rate:15.0} | {megabytes:5.1} MB |",
        time * 1e3
    );
    Ok(())
}

/// Writes a recording of at least `size` sightings, and gives their number.
fn repeat(path: &Path, header: &Header, records: &[Record], size: u64) -> Result<u64> {
    let mut writer = Writer::new(File::create(path)?, header)?;
    records.iter().filter(|record| matches!(record, Record::Fact(_))).try_for_each(|fact| writer.write(fact))?;
    let (mut events, mut first) = (0, 0);
    while events < size {
        for record in records {
            for copy in first..first + OPEN_FLOWS {
                match record {
                    Record::Sighting(sighting) => {
                        writer.write(&Record::Sighting(as_another_flow(sighting, copy)))?;
                        events += 1;
                    }
                    Record::FlowEnd { time, .. } => {
                        writer.write(&Record::FlowEnd { flow: FlowId(copy), time: time + copy * 1_000_000 })?;
                    }
                    _ => {}
                }
            }
        }
        first += OPEN_FLOWS;
    }
    writer.write(&Record::End(End { time: u64::MAX, interrupted: false }))?;
    writer.finish()?;
    Ok(events)
}

/// With other sequence numbers and ids, so that no two flows share their headers in the file's tables.
fn as_another_flow(sighting: &Sighting, copy: u64) -> Sighting {
    let step = (copy as u32).wrapping_mul(0x9e37_79b1);
    let shift = |ip: &mut Ip| {
        ip.id = ip.id.wrapping_add(step) & 0xffff;
        if let Transport::Tcp(tcp) = &mut ip.transport {
            (tcp.seq, tcp.ack) = (tcp.seq.wrapping_add(step), tcp.ack.wrapping_add(step));
        }
    };
    let mut other = sighting.clone();
    let headers = Arc::make_mut(&mut other.headers);
    shift(&mut headers.ip);
    headers.inner.iter_mut().for_each(|inner| shift(&mut inner.ip));
    Arc::make_mut(&mut other.state).fingerprint ^= step;
    let packet = PacketId(sighting.packet.0.wrapping_add(copy << 16));
    Sighting { time: sighting.time + copy * 1_000_000, flow: FlowId(copy), packet, ..other }
}

/// The time, and the peak of resident bytes.
#[allow(unsafe_code)]
fn run_once(command: &mut Command) -> Result<(Duration, i64)> {
    let start = Instant::now();
    let (pid, mut status) = (command.spawn()?.id() as i32, 0);
    // SAFETY: `rusage` is plain numbers, and both pointers are to live values of the right types.
    let (waited, usage) = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        (libc::wait4(pid, &mut status, 0, &mut usage), usage)
    };
    ensure!(waited == pid, io::Error::last_os_error());
    ensure!(status == 0, "{command:?} failed");
    Ok((start.elapsed(), usage.ru_maxrss * 1024))
}
