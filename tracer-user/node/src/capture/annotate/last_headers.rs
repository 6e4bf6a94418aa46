//! Decodes an event's headers, unless the event before it had the same bytes.
//!
//! A processor takes a packet through many probes in a row, and most of them see it unchanged.

use std::sync::Arc;

use lasthop_model::Headers;
use tracer_common::event::{self as raw, flag};

use crate::capture::event;

#[derive(Default)]
pub struct LastHeaders(Option<(Box<raw::Sighting>, Arc<Headers>)>);

impl LastHeaders {
    /// Returns None if the bytes are neither IP nor ARP.
    pub fn decode(&mut self, seen: &raw::Sighting) -> Option<Arc<Headers>> {
        let Some((last, headers)) = &mut self.0 else {
            return Some(self.0.insert((Box::new(*seen), Arc::new(event::headers(seen)?))).1.clone());
        };
        if !has_same_bytes(last, seen) {
            *headers = Arc::new(event::headers(seen)?);
            **last = *seen;
        }
        Some(headers.clone())
    }
}

/// Compares all that [`event::headers`] reads.
fn has_same_bytes(one: &raw::Sighting, other: &raw::Sighting) -> bool {
    let (flags, captured) = (flag::LINK | flag::ENCRYPTED, ..usize::from(one.captured));
    (one.length, one.captured, one.flags & flags) == (other.length, other.captured, other.flags & flags)
        && (one.flags & flag::LINK == 0 || one.link == other.link)
        && one.bytes.get(captured) == other.bytes.get(captured)
}
