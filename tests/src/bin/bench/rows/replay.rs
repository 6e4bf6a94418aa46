//! What replay costs. The large recordings are one real connection, repeated as other flows of a watch.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use lasthop::model::{End, FlowId, Header, Ip, Mode, PacketId, Record, Sighting, Transport};
use lasthop::recording::{Reader, Writer};
use tests::tracer;

use crate::cost::Cost;
use crate::row::{Row, Table};

const CONNECTION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tracer-user/tests/recordings/format-1.hop");
/// How many flows are open at a time, with their sightings interleaved.
const OPEN_FLOWS: u64 = 50;
const RUNS: usize = 5;

pub fn run(table: &mut Table) -> Result<()> {
    let records = Reader::new(File::open(CONNECTION)?)?.count() as u64;
    table.add(row("show", "one connection", Path::new(CONNECTION), records)?);
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("watch.hop");
    for (flows, commands) in [(200, &["show", "show --json"][..]), (1_700, &["show"])] {
        let events = write_watch(&path, flows)?;
        for command in commands {
            table.add(row(command, "a watch", &path, events)?);
        }
    }
    Ok(())
}

fn row(command: &str, what: &str, path: &Path, events: u64) -> Result<Row> {
    let mut show = Command::new(tracer::binary()?);
    show.args(command.split(' ')).arg(path);
    Ok(Row {
        measure: format!("`{command}` of {what}: {events} events in {} kB", fs::metadata(path)?.len() / 1000),
        lasthop: Cost::of(show, RUNS, 0)?.to_string(),
        ..Row::default()
    })
}

/// Writes the recording of a watch of so many flows, and returns the number of its sightings.
pub fn write_watch(path: &Path, flows: u64) -> Result<u64> {
    let mut reader = Reader::new(File::open(CONNECTION)?)?;
    let records: Vec<Record> = reader.by_ref().collect::<Result<_, _>>()?;
    let header = Header { mode: Mode::Watch { filter: String::new(), losses: false }, ..reader.header().clone() };
    let mut writer = Writer::new(File::create(path)?, &header)?;
    records.iter().filter(|record| matches!(record, Record::Fact(_))).try_for_each(|fact| writer.write(fact))?;
    let mut events = 0;
    for first in (0..flows).step_by(OPEN_FLOWS as usize) {
        for record in &records {
            for copy in first..flows.min(first + OPEN_FLOWS) {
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
