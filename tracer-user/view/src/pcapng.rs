//! The report for Wireshark: a frame wherever a packet's headers or its device change, with the hops up to the next change
//! as its comments. Each namespace and device has an interface.
//!
//! The file's frames are in the order of time, but flows overlap, and a recording gives them in the order in which they
//! ended. So there are two steps. An [`Encoder`] turns each flow into a batch of frames, which the caller stores where
//! it likes. A [`Merger`] then takes the batches in the order of their first frames, and holds only those whose
//! flows overlap in time.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use lasthop_analysis::report::{Flow, Hop, Report, Step};
use lasthop_model::{Headers, RuleMatch};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{InterfaceDescriptionBlock, InterfaceDescriptionOption};
use pcap_file::{DataLink, PcapError};
use rustc_hash::FxHashMap;

use super::{frame, safe, words};

/// A pcapng option's length is 16 bits.
const MAX_OPTION: usize = 16 << 10;
const NANOSECONDS: u8 = 9;
/// How many rules' comments are remembered before they are all forgotten.
const MAX_CACHED_RULES: usize = 4096;

fn option(mut text: String) -> String {
    if let Cow::Owned(safe) = safe::text(&text) {
        text = safe;
    }
    text.truncate(text.floor_char_boundary(MAX_OPTION));
    text
}

/// Which hops get a frame of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Frames {
    #[default]
    AtChanges,
    EveryHop,
}

impl Frames {
    /// The runs of hops that share a frame.
    fn runs(self, hops: &[Hop]) -> Vec<Range<usize>> {
        let (mut runs, mut device) = (Vec::<Range<usize>>::new(), None);
        for (index, hop) in hops.iter().enumerate() {
            // A hook has no device, and a packet has a link header only at one. Neither makes a change.
            let own = hop.device.as_ref().map(|device| &device.name);
            let is_alike = |earlier: &Hop| {
                earlier.namespace == hop.namespace
                    && (own.is_none() || device.is_none() || own == device)
                    && Headers { link: None, ..*earlier.headers } == Headers { link: None, ..*hop.headers }
            };
            match runs.last_mut().filter(|run| self == Self::AtChanges && is_alike(&hops[run.start])) {
                Some(run) => (run.end, device) = (index + 1, own.or(device)),
                None => {
                    runs.push(index..index + 1);
                    device = own;
                }
            }
        }
        runs
    }
}

pub fn write(out: impl Write, report: &Report) -> Result<(), PcapError> {
    write_with(out, report, Frames::default())
}

pub fn write_with(out: impl Write, report: &Report, frames: Frames) -> Result<(), PcapError> {
    let started = report.recordings.first().map_or(0, |header| header.started);
    let mut encoder = Encoder::new(frames)?;
    let mut batches = report.flows.iter().map(|flow| encoder.encode(flow, started)).collect::<Result<Vec<_>, _>>()?;
    batches.sort_by_key(|batch| first_time(batch));
    let merge = || {
        let mut merger = encoder.into_merger(out)?;
        batches.into_iter().try_for_each(|batch| merger.add(batch))?;
        merger.finish()
    };
    merge().map_err(PcapError::IoError)
}

/// Turns flows into batches. A batch is a flow's pcapng blocks in the order of time, each after a prefix that holds its
/// time and its length as two little-endian `u64`s.
pub struct Encoder {
    frames: Frames,
    writer: PcapNgWriter<Vec<u8>>,
    /// The section header and the interface descriptions, with which the file begins.
    preamble: Vec<u8>,
    /// Interface numbers, by namespace and then by device.
    interfaces: FxHashMap<Arc<str>, FxHashMap<String, u32>>,
    /// Half of all hops are matches of a few rules, whose comments are long. This holds them by the match's address
    /// and the interface. The `Arc` keeps that address from being used again.
    rule_comments: FxHashMap<(usize, u32), (Arc<RuleMatch>, String)>,
}

const PREFIX: usize = 16;

impl Encoder {
    pub fn new(frames: Frames) -> Result<Self, PcapError> {
        let mut writer = PcapNgWriter::new(Vec::new())?;
        let preamble = std::mem::take(writer.get_mut());
        Ok(Self { frames, writer, preamble, interfaces: FxHashMap::default(), rule_comments: FxHashMap::default() })
    }

    /// `started` is the time at which the flow's recording began, in nanoseconds since 1970.
    pub fn encode(&mut self, flow: &Flow, started: u64) -> Result<Vec<u8>, PcapError> {
        let mut order = Vec::new();
        for (packet, hops) in flow.packets.iter().map(|packet| &packet.hops).enumerate() {
            order.extend(
                self.frames.runs(hops).into_iter().map(|run| (hops[run.start].time, packet, run.start, run.end)),
            );
        }
        order.sort_unstable();
        if self.rule_comments.len() > MAX_CACHED_RULES {
            self.rule_comments.clear();
        }
        for (time, packet, first, end) in order {
            let run = &flow.packets[packet].hops[first..end];
            let interface_id = self.interface(run.iter().find(|hop| hop.device.is_some()).unwrap_or(&run[0]))?;
            let mut comments = Vec::new();
            for (index, hop) in (first..).zip(run) {
                comments.push(self.comment(hop, interface_id));
                comments.extend(remarks(flow, packet, index).map(option));
            }
            let with_link = run.iter().rfind(|hop| hop.headers.link.is_some()).unwrap_or(&run[0]);
            let (data, length) = frame::rebuild(&with_link.headers);

            let time = started.saturating_add(flow.began).saturating_add(time);
            let start = self.writer.get_ref().len();
            self.writer.get_mut().extend([time.to_le_bytes(), [0; 8]].as_flattened());
            self.writer.write_pcapng_block(EnhancedPacketBlock {
                interface_id,
                timestamp: Duration::from_nanos(time),
                original_len: length,
                data: data.as_slice().into(),
                options: comments.into_iter().map(|text| EnhancedPacketOption::Comment(text.into())).collect(),
            })?;
            let (prefix, block) = self.writer.get_mut()[start..].split_at_mut(PREFIX);
            prefix[8..].copy_from_slice(&(block.len() as u64).to_le_bytes());
        }
        let batch = self.writer.get_ref().clone();
        self.writer.get_mut().clear();
        Ok(batch)
    }

    fn comment(&mut self, hop: &Hop, interface: u32) -> String {
        let describe = || option(format!("{}: {}", hop.namespace, words::hop(hop)));
        let Step::Rule { rule } = &hop.step else { return describe() };
        self.rule_comments
            .entry((Arc::as_ptr(rule).addr(), interface))
            .or_insert_with(|| (rule.clone(), describe()))
            .1
            .clone()
    }

    /// The number of the hop's interface. A new interface is described in the preamble.
    fn interface(&mut self, hop: &Hop) -> Result<u32, PcapError> {
        let device = hop.device.as_ref().map_or("stack", |device| &device.name);
        if let Some(&number) = self.interfaces.get(&hop.namespace).and_then(|devices| devices.get(device)) {
            return Ok(number);
        }
        let (number, start) = (self.writer.interfaces().len() as u32, self.writer.get_ref().len());
        let options = vec![
            InterfaceDescriptionOption::IfName(option(format!("{}:{device}", hop.namespace)).into()),
            InterfaceDescriptionOption::IfTsResol(NANOSECONDS),
        ];
        self.writer.write_pcapng_block(InterfaceDescriptionBlock {
            linktype: DataLink::ETHERNET,
            snaplen: 0,
            options,
        })?;
        self.preamble.extend(self.writer.get_mut().drain(start..));
        self.interfaces.entry(hop.namespace.clone()).or_default().insert(device.to_owned(), number);
        Ok(number)
    }

    /// Begins the file, once every flow has been encoded.
    pub fn into_merger<W: Write>(self, mut out: W) -> io::Result<Merger<W>> {
        out.write_all(&self.preamble)?;
        Ok(Merger { out, open: BinaryHeap::new(), added: 0 })
    }
}

/// The comments that follow a hop's own: which packet this is, and the verdict at the hop that it is about.
fn remarks(flow: &Flow, packet: usize, hop: usize) -> impl Iterator<Item = String> {
    let verdict = &flow.verdict;
    let last_hop = verdict.place.hop.or(flow.packets[packet].hops.len().checked_sub(1));
    let ending = ((verdict.place.packet, last_hop) == (Some(packet), Some(hop))).then(|| {
        let cause = verdict.cause.as_ref().map(|cause| format!(" [{cause}]")).unwrap_or_default();
        format!("verdict: {}{cause}", verdict.headline())
    });
    (hop == 0).then(|| words::packet(&flow.packets[packet])).into_iter().chain(ending)
}

/// Writes the frames of an [`Encoder`]'s batches in the order of time.
pub struct Merger<W> {
    out: W,
    /// The batches that have frames left, the one with the earliest on top.
    open: BinaryHeap<Reverse<Cursor>>,
    added: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    /// The time of the batch's next frame.
    time: u64,
    /// Of two frames with the same time, that of the batch which was added first is written first.
    number: usize,
    /// Where the next frame's prefix is.
    offset: usize,
    batch: Vec<u8>,
}

/// The time and the block of the first frame in `bytes`.
fn first_frame(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (time, rest) = bytes.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    Some((u64::from_le_bytes(*time), rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?))
}

/// The time of a batch's first frame, or 0 if it has none.
pub fn first_time(batch: &[u8]) -> u64 {
    first_frame(batch).map_or(0, |(time, _)| time)
}

impl<W: Write> Merger<W> {
    /// Batches must come in the order of their [`first_time`].
    pub fn add(&mut self, batch: Vec<u8>) -> io::Result<()> {
        let Some((time, _)) = first_frame(&batch) else { return Ok(()) };
        self.write_until(time)?;
        self.open.push(Reverse(Cursor { time, number: self.added, offset: 0, batch }));
        self.added += 1;
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write_until(u64::MAX)?;
        self.out.flush()
    }

    fn write_until(&mut self, time: u64) -> io::Result<()> {
        while let Some(mut top) = self.open.peek_mut().filter(|top| top.0.time <= time) {
            let cursor = &mut top.0;
            let block = first_frame(&cursor.batch[cursor.offset..]).map_or(&[][..], |(_, block)| block);
            self.out.write_all(block)?;
            cursor.offset += PREFIX + block.len();
            match first_frame(&cursor.batch[cursor.offset..]) {
                Some((next, _)) => cursor.time = next,
                None => drop(PeekMut::pop(top)),
            }
        }
        Ok(())
    }
}
