//! Reads a recording as a stream, in bounded memory.

use std::io::Read;
use std::sync::Arc;

use serde::Deserialize;

use super::blocks::BlockReader;
use super::entries::{self, Last};
use super::error::Stop;
use super::tables::{Place, Table};
use super::{Ending, Error};
use crate::{Direction, FlowId, Header, Headers, PacketId, PacketState, Question, Record, Sighting, Stage};

/// Gives the header, then each record that is whole, then the [`Ending`].
///
/// A cut or damaged file just ends early, without [`Record::End`]. An `Err` refuses the file.
pub struct Reader<'a> {
    blocks: BlockReader<'a>,
    /// Bytes of the current block's entries that are done.
    position: usize,
    header: Header,
    shared: Shared,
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
        Ok(Self { blocks, position, header, shared: Shared::new(), ending: None })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// How it ended, once the records have run out.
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
            let sound = match kind {
                entries::SIGHTING => return self.shared.sighting(body).ok_or_else(|| self.blocks.damaged()),
                entries::EVENT => return Ok(entries::value(body).unwrap_or(Record::Lost(1))),
                entries::NOTE => match entries::value(body).or_else(|| forget_unreadable_fact(body)) {
                    Some(record) => return Ok(record),
                    None => true,
                },
                entries::PLACE => self.shared.places.define(body)?,
                entries::STAGE => self.shared.stages.define(body)?,
                entries::HEADERS => self.shared.headers.define(body)?,
                entries::STATE => self.shared.states.define(body)?,
                unknown if unknown > entries::EVENT => return Ok(Record::Lost(1)),
                _ => true,
            };
            if !sound {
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

/// An answer that cannot be read still replaces the one before it.
fn forget_unreadable_fact(body: &[u8]) -> Option<Record> {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    enum Asked {
        Fact { question: Box<Question> },
    }
    entries::value(body).map(|Asked::Fact { question }| Record::Forget(question))
}

/// What sightings refer to.
struct Shared {
    places: Table<Place>,
    stages: Table<Stage>,
    headers: Table<Arc<Headers>>,
    states: Table<Arc<PacketState>>,
    last: Last,
}

impl Shared {
    fn new() -> Self {
        let last = Last::default();
        Self { places: Table::new(), stages: Table::new(), headers: Table::new(), states: Table::new(), last }
    }

    /// None if the entry is malformed.
    fn sighting(&mut self, mut body: &[u8]) -> Option<Record> {
        let body = &mut body;
        let time = entries::take_step(body, &mut self.last.time)?;
        let flow = FlowId(entries::take_step(body, &mut self.last.flow)?);
        let packet = PacketId(entries::take_step(body, &mut self.last.packet)?);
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
