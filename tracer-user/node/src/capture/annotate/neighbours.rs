//! The ARP and NDP frames that the probes follow, which belong to no flow.

use lasthop_model::Record;
use tracer_common::event as raw;

use super::{Annotator, Connection};
use crate::capture::event::Event;
use crate::capture::neighbour_frames::{self, Message};
use crate::inventory::Inventory;

impl Annotator {
    /// Annotates an ARP or NDP frame as it would a packet, and keeps its sightings out of the records.
    pub(super) fn neighbour_frame(&mut self, inventory: &mut Inventory, event: &raw::Sighting, whole: &Event) {
        let Some(message) = event.bytes.get(..event.captured.into()).and_then(Message::read) else { return };
        let frames = self.connections.entry(raw::LOOKUPS).or_insert_with(|| Connection::new(neighbour_frames::FLOW));
        frames.open = Some(neighbour_frames::FLOW);
        // This flow never ends, and a frame may be freed unseen.
        if frames.packets.len() > neighbour_frames::MOST {
            frames.packets.clear();
        }
        let others = std::mem::take(&mut self.records);
        self.sighting(inventory, event, whole);
        for record in std::mem::replace(&mut self.records, others) {
            match record {
                Record::Sighting(sighting) => self.neighbour_frames.add(message, sighting),
                note => self.records.push(note),
            }
        }
    }
}
