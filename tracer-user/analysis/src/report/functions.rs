//! Adds the functions that `--probe` saw to a packet's hops.
//!
//! They are added after the verdict has been made, so that it is the same with `--probe` as without.

use lasthop_model::{Basis, Fate, Sighting, Stage};

use super::hops::Context;
use super::{Hop, Packet, Step};
use crate::journey::Trail;

/// `sightings` are all of the flow's. A packet that was lost or left still ends with the hop that says so.
pub fn add(context: &mut Context<'_>, packet: &mut Packet, trail: &Trail<'_>, sightings: &[Sighting]) {
    // A copy's trail begins with its parent's buffer, which goes its own way from then on.
    let is_on_the_trail = |call: &Sighting| {
        let next = trail.sightings.partition_point(|one| one.time <= call.time);
        next > 0 && trail.sightings[next - 1].packet == call.packet
    };
    let calls = sightings.iter().filter_map(|call| match &call.stage {
        Stage::Function(name) if is_on_the_trail(call) => Some((call, Step::Function { name: name.clone() })),
        _ => None,
    });
    let calls: Vec<Hop> = calls.map(|(call, step)| context.hop(call, step, Basis::Observed)).collect();
    if calls.is_empty() {
        return;
    }
    let mut calls = calls.into_iter().peekable();
    for hop in std::mem::take(&mut packet.hops) {
        let has_begun = !packet.hops.is_empty();
        packet.hops.extend(std::iter::from_fn(|| calls.next_if(|call| has_begun && call.time < hop.time)));
        packet.hops.push(hop);
    }
    packet.hops.extend(calls.filter(|_| packet.fate == Fate::Arrived));
}
