//! Writes a recording as it happens.

use std::io::{self, Write};
use std::sync::Arc;

use super::blocks::BlockWriter;
use super::entries::{self, Previous};
use super::tables::{Place, TableWriter};
use crate::{Direction, Header, Headers, PacketState, Record, Sighting, Stage};

/// A block is closed once it is this full. Damage costs the block that it is in, so blocks are small.
const FULL_BLOCK: usize = 16 << 10;

/// Stop writing after any error. Everything that was flushed before the error can still be read.
pub struct Writer<W: Write> {
    blocks: BlockWriter<W>,
    places: TableWriter<Place>,
    stages: TableWriter<Stage>,
    headers: TableWriter<Arc<Headers>>,
    states: TableWriter<Arc<PacketState>>,
    last: Previous,
    body: Vec<u8>,
}

impl<W: Write> Writer<W> {
    /// Writes and flushes the header, so that the file opens from now on.
    pub fn new(out: W, header: &Header) -> io::Result<Self> {
        let mut writer = Self {
            blocks: BlockWriter::new(out)?,
            places: TableWriter::new(entries::PLACE),
            stages: TableWriter::new(entries::STAGE),
            headers: TableWriter::new(entries::HEADERS),
            states: TableWriter::new(entries::STATE),
            last: Previous::default(),
            body: Vec::new(),
        };
        entries::put_value(&mut writer.body, header)?;
        entries::put(&mut writer.blocks.block, entries::HEADER, &writer.body)?;
        writer.flush()?;
        Ok(writer)
    }

    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        self.body.clear();
        let kind = if let Record::Sighting(sighting) = record {
            self.put_sighting(sighting)?;
            entries::SIGHTING
        } else {
            entries::put_value(&mut self.body, record)?;
            let note = matches!(record, Record::Fact(_) | Record::Forget(_) | Record::Added(_))
                || matches!(record, Record::Observation(_) | Record::Exit(_) | Record::Unresolved);
            if note { entries::NOTE } else { entries::EVENT }
        };
        entries::put(&mut self.blocks.block, kind, &self.body)?;
        if self.blocks.block.len() >= FULL_BLOCK { self.blocks.close_block() } else { Ok(()) }
    }

    /// Makes all that was written readable, whatever becomes of this process. If no record is new, it writes nothing.
    pub fn flush(&mut self) -> io::Result<()> {
        self.blocks.flush()
    }

    /// Flushes. The recording is whole if its last record was [`Record::End`].
    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        Ok(self.blocks.into_inner())
    }

    fn put_sighting(&mut self, sighting: &Sighting) -> io::Result<()> {
        let Sighting { time, flow, packet, direction, namespace, device, stage, headers, state } = sighting;
        let (body, block) = (&mut self.body, &mut self.blocks.block);
        entries::put_delta(body, &mut self.last.time, *time);
        entries::put_delta(body, &mut self.last.flow, flow.0);
        entries::put_delta(body, &mut self.last.packet, packet.0);
        entries::put_number(body, u64::from(*direction == Direction::Reply));
        entries::put_number(body, self.places.slot(&Place { namespace: *namespace, device: device.clone() }, block)?);
        entries::put_number(body, self.stages.slot(stage, block)?);
        entries::put_number(body, self.headers.slot(headers, block)?);
        entries::put_number(body, self.states.slot(state, block)?);
        Ok(())
    }
}
