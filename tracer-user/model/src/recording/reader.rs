//! Reads a recording as a stream, in bounded memory.

use std::io::Read;
use std::sync::Arc;

use serde::Deserialize;

use super::blocks::BlockReader;
use super::entries::{self, Previous};
use super::error::Stop;
use super::tables::{Place, TableReader};
use super::{Ending, Error};
use crate::{Direction, FlowId, Header, Headers, PacketId, PacketState, Question, Record, Sighting, Stage};

/// Gives the header, then each complete record, then the [`Ending`].
///
/// A cut or damaged file just ends early, without [`Record::End`]. An `Err` refuses the file.
pub struct Reader<'a> {
    blocks: BlockReader<'a>,
    /// The offset of the next entry in the current block.
    position: usize,
    header: Header,
    tables: Tables,
    ending: Option<Ending>,
}

impl<'a> Reader<'a> {
    pub fn new(input: impl Read + 'a) -> Result<Self, Error> {
        Self::open(input).map_err(|stop| match stop {
            Stop::Ended(ending) => Error::NoHeader(ending),
            Stop::Refused(error) => error,
        })
    }

    fn open(input: impl Read + 'a) -> Result<Self, Stop> {
        let mut blocks = BlockReader::new(input)?;
        blocks.next_block()?;
        let mut rest = blocks.entries();
        let Some((entries::HEADER, body)) = entries::take(&mut rest) else { return Err(blocks.damaged()) };
        let header = entries::value(body).ok_or(Error::UnknownHeader)?;
        let position = blocks.entries().len() - rest.len();
        Ok(Self { blocks, position, header, tables: Tables::new(), ending: None })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// How the recording ended. Call it after the last record has been read.
    pub fn ending(&self) -> Ending {
        self.ending.unwrap_or(Ending::CutShort)
    }

    fn next_record(&mut self) -> Result<Record, Stop> {
        loop {
            let mut rest = &self.blocks.entries()[self.position..];
            if rest.is_empty() {
                self.position = 0;
                self.blocks.next_block()?;
                continue;
            }
            let Some((kind, body)) = entries::take(&mut rest) else { return Err(self.blocks.damaged()) };
            self.position = self.blocks.entries().len() - rest.len();
            let valid = match kind {
                entries::SIGHTING => return self.tables.sighting(body).ok_or_else(|| self.blocks.damaged()),
                entries::EVENT => return Ok(entries::value(body).unwrap_or(Record::Lost(1))),
                entries::NOTE => match entries::value(body).or_else(|| forget_unreadable_fact(body)) {
                    Some(record) => return Ok(record),
                    None => true,
                },
                entries::PLACE => self.tables.places.define(body)?,
                entries::STAGE => self.tables.stages.define(body)?,
                entries::HEADERS => self.tables.headers.define(body)?,
                entries::STATE => self.tables.states.define(body)?,
                unknown if unknown > entries::EVENT => return Ok(Record::Lost(1)),
                _ => true,
            };
            if !valid {
                return Err(self.blocks.damaged());
            }
        }
    }
}

impl Iterator for Reader<'_> {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ending.is_some() {
            return None;
        }
        match self.next_record() {
            Ok(record) => {
                if matches!(record, Record::End(_)) {
                    let more = self.position < self.blocks.entries().len() || self.blocks.has_more();
                    self.ending = Some(if more { Ending::Trailing } else { Ending::Whole });
                }
                Some(Ok(record))
            }
            Err(Stop::Ended(ending)) => {
                self.ending = Some(ending);
                None
            }
            Err(Stop::Refused(error)) => {
                self.ending = Some(Ending::CutShort);
                Some(Err(error))
            }
        }
    }
}

/// If only the question of a fact can be read, the earlier answer to that question is forgotten.
fn forget_unreadable_fact(body: &[u8]) -> Option<Record> {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    enum Asked {
        Fact { question: Box<Question> },
    }
    entries::value(body).map(|Asked::Fact { question }| Record::Forget(question))
}

/// The tables of values that sightings refer to by slot.
struct Tables {
    places: TableReader<Place>,
    stages: TableReader<Stage>,
    headers: TableReader<Arc<Headers>>,
    states: TableReader<Arc<PacketState>>,
    last: Previous,
}

impl Tables {
    fn new() -> Self {
        let last = Previous::default();
        Self {
            places: TableReader::new(),
            stages: TableReader::new(),
            headers: TableReader::new(),
            states: TableReader::new(),
            last,
        }
    }

    /// None if the entry is malformed.
    fn sighting(&mut self, mut body: &[u8]) -> Option<Record> {
        let body = &mut body;
        let time = entries::take_delta(body, &mut self.last.time)?;
        let flow = FlowId(entries::take_delta(body, &mut self.last.flow)?);
        let packet = PacketId(entries::take_delta(body, &mut self.last.packet)?);
        let direction = if entries::take_number(body)? & 1 == 0 { Direction::Request } else { Direction::Reply };
        let parts =
            (self.places.take(body)?, self.stages.take(body)?, self.headers.take(body)?, self.states.take(body)?);
        let (Some(place), Some(stage), Some(headers), Some(state)) = parts else { return Some(Record::Lost(1)) };
        Some(Record::Sighting(Sighting {
            time,
            flow,
            packet,
            direction,
            namespace: place.namespace,
            device: place.device.clone(),
            stage: stage.clone(),
            headers: headers.clone(),
            state: state.clone(),
        }))
    }
}
