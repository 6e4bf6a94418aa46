//! Entries: a kind, a length and a body, which is numbers or MessagePack.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{MAX_DEPTH, MAX_ENTRY};

pub const HEADER: u8 = 0x01;
pub const PLACE: u8 = 0x02;
pub const STAGE: u8 = 0x03;
pub const HEADERS: u8 = 0x04;
pub const STATE: u8 = 0x05;
/// A record that a reader may skip without making a verdict wrong.
pub const NOTE: u8 = 0x06;
/// An entry of this kind or above counts as a lost event if it is not understood.
pub const EVENT: u8 = 0x80;
pub const SIGHTING: u8 = 0x81;

pub fn put(block: &mut Vec<u8>, kind: u8, body: &[u8]) -> io::Result<()> {
    if body.len() > MAX_ENTRY {
        return Err(io::Error::other(format!("a record is larger than {} MiB", MAX_ENTRY >> 20)));
    }
    block.push(kind);
    put_number(block, body.len() as u64);
    block.extend_from_slice(body);
    Ok(())
}

pub fn take<'a>(input: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let kind = *input.split_off_first()?;
    let length = usize::try_from(take_number(input)?).ok()?;
    Some((kind, input.split_off(..length)?))
}

/// Unsigned LEB128.
pub fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn take_number(input: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *input.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// Writes `now - last` in zigzag encoding, so that a small negative difference is short too.
pub fn put_delta(out: &mut Vec<u8>, last: &mut u64, now: u64) {
    let delta = now.wrapping_sub(*last) as i64;
    *last = now;
    put_number(out, ((delta << 1) ^ (delta >> 63)) as u64);
}

pub fn take_delta(input: &mut &[u8], last: &mut u64) -> Option<u64> {
    let zigzag = take_number(input)?;
    *last = last.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
    Some(*last)
}

/// The previous sighting's numbers. The next one's are stored as differences from these.
#[derive(Default)]
pub struct Previous {
    pub time: u64,
    pub flow: u64,
    pub packet: u64,
}

/// Fields are stored by name, so that new ones can be added. Addresses are stored as text, because serde always expects
/// the human-readable form inside a flattened struct.
pub fn put_value(out: &mut Vec<u8>, value: &impl Serialize) -> io::Result<()> {
    let mut serializer = rmp_serde::Serializer::new(out).with_struct_map().with_human_readable();
    value.serialize(&mut serializer).map_err(io::Error::other)
}

/// None if it holds a variant from a later release, or nonsense.
pub fn value<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(body).with_human_readable();
    deserializer.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut deserializer).ok()
}
