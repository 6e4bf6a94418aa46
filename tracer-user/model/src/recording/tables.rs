//! Tables of the values that sightings share. Each is written once, and then named by its slot.
//!
//! Slots are filled in order. A value for slot 0 empties its table first, which bounds the memory on both sides.

use std::hash::Hash;
use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Error, MAX_ENTRY, MAX_SLOTS, MAX_TABLE, entries};
use crate::{Device, NetnsId};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub namespace: NetnsId,
    pub device: Option<Arc<Device>>,
}

/// The writer's side of a table.
pub struct TableWriter<T> {
    kind: u8,
    slots: FxHashMap<T, u64>,
    bytes: usize,
    body: Vec<u8>,
}

impl<T: Clone + Eq + Hash + Serialize> TableWriter<T> {
    pub fn new(kind: u8) -> Self {
        Self { kind, slots: FxHashMap::default(), bytes: 0, body: Vec::new() }
    }

    /// The value's slot. A new value is first written to `block`.
    pub fn slot(&mut self, value: &T, block: &mut Vec<u8>) -> io::Result<u64> {
        if let Some(slot) = self.slots.get(value) {
            return Ok(*slot);
        }
        if self.slots.len() == MAX_SLOTS || self.bytes + MAX_ENTRY > MAX_TABLE {
            self.slots.clear();
            self.bytes = 0;
        }
        let slot = self.slots.len() as u64;
        self.body.clear();
        entries::put_number(&mut self.body, slot);
        entries::put_value(&mut self.body, value)?;
        entries::put(block, self.kind, &self.body)?;
        self.bytes += self.body.len();
        self.slots.insert(value.clone(), slot);
        Ok(slot)
    }
}

/// The reader's side of a table.
pub struct TableReader<T> {
    /// None for a value that this release does not understand.
    values: Vec<Option<T>>,
    bytes: usize,
}

impl<T: DeserializeOwned> TableReader<T> {
    pub fn new() -> Self {
        Self { values: Vec::new(), bytes: 0 }
    }

    /// Takes in an entry. False if it is not for the next slot.
    pub fn define(&mut self, mut body: &[u8]) -> Result<bool, Error> {
        let length = body.len();
        match entries::take_number(&mut body) {
            Some(0) => {
                self.values.clear();
                self.bytes = 0;
            }
            Some(slot) if slot == self.values.len() as u64 => {}
            _ => return Ok(false),
        }
        self.bytes += length;
        if self.values.len() == MAX_SLOTS || self.bytes > MAX_TABLE {
            return Err(Error::Limit(format!("a table passes {MAX_SLOTS} values or {} MiB", MAX_TABLE >> 20)));
        }
        self.values.push(entries::value(body));
        Ok(true)
    }

    /// Takes a slot's number from `input`. None if no value was written for that slot.
    pub fn take(&self, input: &mut &[u8]) -> Option<Option<&T>> {
        let slot = usize::try_from(entries::take_number(input)?).ok()?;
        self.values.get(slot).map(Option::as_ref)
    }
}
