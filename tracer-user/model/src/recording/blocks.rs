//! Blocks: numbered zstd frames, each with a checksum.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Write};
use std::rc::Rc;

use flate2::read::MultiGzDecoder;
use zstd::stream::raw::{CParameter, DParameter, Decoder, InBuffer, Operation, OutBuffer};

use super::error::Stop;
use super::{Ending, Error, FREE_UNPACKED, MAX_BLOCK, MAX_RATIO, preamble};

const LEVEL: i32 = 3;
const WINDOW_LOG: u32 = 23;
const SKIPPABLE: [u8; 4] = [0x50, 0x2a, 0x4d, 0x18];
const MAX_GZIP_LAYERS: usize = 2;
/// A block opens with its number, so that a missing or repeated one is noticed.
const NUMBER: usize = 4;

pub struct BlockWriter<W> {
    out: W,
    compressor: zstd::bulk::Compressor<'static>,
    number: u32,
    /// The block that is being filled.
    pub block: Vec<u8>,
}

impl<W: Write> BlockWriter<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        let mut compressor = zstd::bulk::Compressor::new(LEVEL)?;
        compressor.set_parameter(CParameter::ChecksumFlag(true))?;
        out.write_all(&preamble::bytes())?;
        Ok(Self { out, compressor, number: 0, block: vec![0; NUMBER] })
    }

    pub fn close_block(&mut self) -> io::Result<()> {
        if self.block.len() == NUMBER {
            return Ok(());
        }
        let packed = self.compressor.compress(&self.block)?;
        // Padding keeps even the most repetitive recording within the ratio that readers accept.
        let padding = self.block.len().div_ceil(MAX_RATIO as usize).saturating_sub(packed.len());
        self.number = self.number.wrapping_add(1);
        self.block.clear();
        self.block.extend(self.number.to_le_bytes());
        if padding > 0 {
            self.out.write_all(&[&SKIPPABLE[..], &(padding as u32).to_le_bytes(), &vec![0; padding]].concat())?;
        }
        self.out.write_all(&packed)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.close_block()?;
        self.out.flush()
    }

    pub fn into_inner(self) -> W {
        self.out
    }
}

/// Counts the bytes read from the file, and the bytes that gzip and zstd have unpacked from them.
#[derive(Default)]
struct Budget {
    packed: Cell<u64>,
    unpacked: Cell<u64>,
    /// Reading the file gave an I/O error, which is reported differently from damaged content.
    failed: Cell<bool>,
}

impl Budget {
    fn spend(&self, bytes: usize) {
        self.unpacked.set(self.unpacked.get() + bytes as u64);
    }

    fn check(&self) -> Result<(), Error> {
        if self.unpacked.get() <= FREE_UNPACKED + self.packed.get() * MAX_RATIO {
            return Ok(());
        }
        Err(Error::Limit(format!("it unpacks to more than {MAX_RATIO} times its size")))
    }

    fn explain(&self, error: io::Error, offset: u64) -> Stop {
        match self.check() {
            Err(limit) => limit.into(),
            Ok(()) if self.failed.get() => Error::Io(error).into(),
            Ok(()) if error.kind() == ErrorKind::UnexpectedEof => Stop::Ended(Ending::CutShort),
            Ok(()) => Stop::Ended(Ending::Damaged { offset }),
        }
    }
}

struct Metered<R> {
    input: R,
    budget: Rc<Budget>,
    /// `input` is the file, and not a layer of gzip.
    outermost: bool,
}

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let budget = &self.budget;
        // Small steps, because a gzip decoder that meets damage withholds all that it made in the same call.
        let step = if self.outermost { buffer.len() } else { buffer.len().min(512) };
        let read = loop {
            match self.input.read(&mut buffer[..step]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => break result.inspect_err(|_| budget.failed.set(budget.failed.get() || self.outermost))?,
            }
        };
        if self.outermost {
            budget.packed.set(budget.packed.get() + read as u64);
        } else {
            budget.spend(read);
        }
        budget.check().map(|()| read).map_err(io::Error::other)
    }
}

pub struct BlockReader<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    budget: Rc<Budget>,
    decoder: Decoder<'static>,
    number: u32,
    consumed: u64,
    /// Where the current block began in the file.
    offset: u64,
    block: Vec<u8>,
}

impl<'a> BlockReader<'a> {
    pub fn new(input: impl Read + 'a) -> Result<Self, Stop> {
        let budget = Rc::new(Budget::default());
        let mut input: Box<dyn Read + 'a> = Box::new(Metered { input, budget: budget.clone(), outermost: true });
        for layer in 0.. {
            let mut start = Vec::new();
            let mut fill = |start: &mut Vec<u8>, length: usize| {
                let more = (length - start.len()) as u64;
                input.by_ref().take(more).read_to_end(start).map_err(|error| budget.explain(error, 0))
            };
            fill(&mut start, preamble::LENGTH)?;
            if preamble::check(&start).is_ok() {
                break;
            }
            fill(&mut start, preamble::SNIFF)?;
            if !start.starts_with(preamble::GZIP) {
                preamble::check(&start)?;
            }
            if layer == MAX_GZIP_LAYERS {
                return Err(Error::Limit(format!("it has more than {MAX_GZIP_LAYERS} layers of gzip")).into());
            }
            let unzipped = MultiGzDecoder::new(Cursor::new(start).chain(input));
            input = Box::new(Metered { input: unzipped, budget: budget.clone(), outermost: false });
        }
        let mut decoder = Decoder::new().map_err(Error::Io)?;
        decoder.set_parameter(DParameter::WindowLogMax(WINDOW_LOG)).map_err(Error::Io)?;
        let (input, consumed) = (BufReader::with_capacity(32 << 10, input), preamble::LENGTH as u64);
        Ok(Self { input, budget, decoder, number: 0, consumed, offset: consumed, block: Vec::new() })
    }

    /// The entries of the current block.
    pub fn entries(&self) -> &[u8] {
        self.block.get(NUMBER..).unwrap_or_default()
    }

    pub fn damaged(&self) -> Stop {
        Stop::Ended(Ending::Damaged { offset: self.offset })
    }

    pub fn has_more(&mut self) -> bool {
        self.input.fill_buf().is_ok_and(|rest| !rest.is_empty())
    }

    pub fn next_block(&mut self) -> Result<(), Stop> {
        self.block.clear();
        // A skippable frame unpacks to nothing.
        while self.block.is_empty() {
            self.offset = self.consumed;
            self.unpack_frame()?;
        }
        if !self.block.starts_with(&self.number.to_le_bytes()) {
            return Err(self.damaged());
        }
        self.number = self.number.wrapping_add(1);
        Ok(())
    }

    fn unpack_frame(&mut self) -> Result<(), Stop> {
        loop {
            self.block.reserve(32 << 10);
            let packed = self.input.fill_buf().map_err(|error| self.budget.explain(error, self.offset))?;
            let (exhausted, before) = (packed.is_empty(), self.block.len());
            let mut packed = InBuffer::around(packed);
            let wanted = self.decoder.run(&mut packed, &mut OutBuffer::around_pos(&mut self.block, before));
            let taken = packed.pos();
            self.input.consume(taken);
            self.consumed += taken as u64;
            self.budget.spend(self.block.len() - before);
            self.budget.check()?;
            if self.block.len() > MAX_BLOCK {
                return Err(Error::Limit(format!("a block unpacks to more than {} MiB", MAX_BLOCK >> 20)).into());
            }
            match wanted {
                Err(_) => return Err(self.damaged()),
                Ok(0) => return Ok(()),
                Ok(_) if exhausted && self.block.len() == before => return Err(Stop::Ended(Ending::CutShort)),
                Ok(_) => {}
            }
        }
    }
}
