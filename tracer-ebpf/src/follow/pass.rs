//! The probes that report a buffer which is followed already, and do not parse it.

use tracer_common::event::stage;

use crate::emit;
use crate::kernel::Skb;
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
    if place.stage == stage::CONSUMED {
        forget(skb);
    }
}
