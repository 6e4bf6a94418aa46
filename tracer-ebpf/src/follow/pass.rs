//! The probes that report a buffer which is followed already, and trust its address.

use tracer_common::event::stage;

use super::membership::learn_for_a_clone;
use crate::emit;
use crate::kernel::{Device, Skb};
use crate::packets::{followed, forget, last_seen};
use crate::place::Place;

/// Reports the buffer at this place, if its address is that of a followed packet.
#[inline(always)]
pub fn pass(skb: Skb, place: impl FnOnce() -> Place) {
    let Some(packet) = followed(skb) else { return };
    let mut place = place();
    if place.stage == stage::LOCAL {
        // `bpf_redirect_peer` takes a packet into a namespace without passing any probe that classifies.
        place.locate();
        packet.namespace = if place.namespace == 0 { packet.namespace } else { place.namespace };
    }
    place.namespace = packet.namespace;
    if matches!(place.stage, stage::LOCAL | stage::SOCKET) || place.is_hook(stage::HOOK_PASSED, Place::INPUT) {
        packet.last_seen = last_seen::DELIVERY;
    }
    if packet.emits_events() {
        emit::sighting(skb, packet, &place, place.stage);
    }
}

/// Reports that the kernel has freed the buffer without dropping it, if its address is that of a followed packet.
#[inline(always)]
pub fn consume(skb: Skb) {
    let Some(packet) = followed(skb) else { return };
    if packet.emits_events() {
        let mut place = Place::new(stage::CONSUMED, Device::NONE);
        place.namespace = packet.namespace;
        emit::sighting(skb, packet, &place, place.stage);
    }
    learn_for_a_clone(skb, packet);
    forget(skb);
}
