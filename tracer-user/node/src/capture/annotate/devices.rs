//! One shared value for each device, so that an event allocates nothing for the device that it names.

use std::sync::Arc;

use lasthop_model::Device;
use rustc_hash::FxHashMap;
use tracer_common::event as raw;

use crate::capture::event;

/// Devices come and go with pods, so all are forgotten when there are this many.
const MAX_DEVICES: usize = 4096;

/// Keyed by namespace and index. Each entry holds the bytes that its value was decoded from.
#[derive(Default)]
pub struct Devices(FxHashMap<(u32, u32), (raw::Device, Arc<Device>)>);

impl Devices {
    /// Returns None if the event names no device.
    pub fn get(&mut self, namespace: u32, seen: &raw::Device) -> Option<Arc<Device>> {
        if seen.index == 0 {
            return None;
        }
        let key = (namespace, seen.index);
        if let Some((_, device)) = self.0.get(&key).filter(|(known, _)| is_unchanged(known, seen)) {
            return Some(device.clone());
        }
        if self.0.len() == MAX_DEVICES {
            self.0.clear();
        }
        let device = Arc::new(event::device(seen));
        self.0.insert(key, (*seen, device.clone()));
        Some(device)
    }
}

fn is_unchanged(known: &raw::Device, seen: &raw::Device) -> bool {
    // The bytes after a NUL are left over from an earlier event.
    let same_text = |one: &[u8], other: &[u8]| {
        one.iter().zip(other).find(|(one, other)| one != other || **one == 0).is_none_or(|(one, other)| one == other)
    };
    (known.mtu, known.hardware) == (seen.mtu, seen.hardware)
        && same_text(&known.name, &seen.name)
        && same_text(&known.kind, &seen.kind)
}
