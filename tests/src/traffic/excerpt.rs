//! Copies single flows out of a large recording, so that `lasthop show -v` can be read.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::Result;
use lasthop::model::Record;
use lasthop::recording::{Reader, Writer};

/// `wanted` has the file for each flow, by the time of the flow's first packet. Flows may share a file.
pub fn write(recording: &Path, wanted: &HashMap<u64, PathBuf>) -> Result<()> {
    if wanted.is_empty() {
        return Ok(());
    }
    let reader = Reader::new(File::open(recording)?)?;
    let mut writers = HashMap::new();
    for path in wanted.values() {
        if !writers.contains_key(path) {
            writers.insert(path, Writer::new(BufWriter::new(File::create(path)?), reader.header())?);
        }
    }
    let mut paths = HashMap::new();
    for record in reader {
        let record = record?;
        let flow = match &record {
            Record::Sighting(sighting) => {
                paths.extend(wanted.get(&sighting.time).map(|path| (sighting.flow, path)));
                sighting.flow
            }
            Record::FlowEnd { flow, .. } => *flow,
            _ => {
                writers.values_mut().try_for_each(|writer| writer.write(&record))?;
                continue;
            }
        };
        if let Some(writer) = paths.get(&flow).and_then(|path| writers.get_mut(path)) {
            writer.write(&record)?;
        }
    }
    for writer in writers.into_values() {
        writer.finish()?.into_inner()?;
    }
    Ok(())
}
