//! The report for Wireshark: a frame for each hop, on an interface for each namespace and device.

use std::borrow::Cow;
use std::io::Write;
use std::time::Duration;

use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{InterfaceDescriptionBlock, InterfaceDescriptionOption};
use pcap_file::{DataLink, PcapError};
use rustc_hash::FxHashMap;

use super::{frame, safe, words};
use lasthop_analysis::report::{Flow, Report};

/// A pcapng option's length is 16 bits.
const MAX_OPTION: usize = 16 << 10;
const NANOSECONDS: u8 = 9;

fn option(text: &str) -> Cow<'static, str> {
    let text = safe::text(text);
    text[..text.floor_char_boundary(MAX_OPTION)].to_owned().into()
}

pub fn write(out: impl Write, report: &Report) -> Result<(), PcapError> {
    let started = report.recordings.first().map_or(0, |header| header.started);
    let mut frames: Vec<(u64, &Flow, usize, usize)> = Vec::new();
    for flow in &report.flows {
        for (packet, hops) in flow.packets.iter().map(|packet| &packet.hops).enumerate() {
            let time = |hop: usize| started.saturating_add(flow.began).saturating_add(hops[hop].time);
            frames.extend((0..hops.len()).map(|hop| (time(hop), flow, packet, hop)));
        }
    }
    frames.sort_by_key(|frame| frame.0);

    let mut writer = PcapNgWriter::new(out)?;
    let mut interfaces = FxHashMap::default();
    for (time, flow, packet, index) in frames {
        let hop = &flow.packets[packet].hops[index];
        let name = format!("{}:{}", hop.namespace, hop.device.as_ref().map_or("stack", |device| &device.name));
        if !interfaces.contains_key(&name) {
            let options = vec![
                InterfaceDescriptionOption::IfName(option(&name)),
                InterfaceDescriptionOption::IfTsResol(NANOSECONDS),
            ];
            writer.write_pcapng_block(InterfaceDescriptionBlock {
                linktype: DataLink::ETHERNET,
                snaplen: 0,
                options,
            })?;
            interfaces.insert(name.clone(), interfaces.len() as u32);
        }
        let mut comments = vec![format!("{}: {}", hop.namespace, words::hop(hop))];
        if index == 0 {
            comments.push(words::packet(&flow.packets[packet]));
        }
        if (flow.verdict.place.packet, flow.verdict.place.hop) == (Some(packet), Some(index)) {
            let cause = flow.verdict.cause.as_ref().map(|cause| format!(" [{cause}]")).unwrap_or_default();
            comments.push(format!("verdict: {}{cause}", flow.verdict.summary));
        }
        let (data, original_len) = frame::rebuild(&hop.headers);
        writer.write_pcapng_block(EnhancedPacketBlock {
            interface_id: interfaces[&name],
            timestamp: Duration::from_nanos(time),
            original_len,
            data: data.into(),
            options: comments.iter().map(|comment| EnhancedPacketOption::Comment(option(comment))).collect(),
        })?;
    }
    writer.into_inner().flush().map_err(PcapError::IoError)
}
