//! The probes that report a buffer which is followed already, and trust its address.

use tracer_common::event::{action, flag, stage};

use super::membership::learn_for_a_clone;
use crate::flows::reporting;
use crate::headers::Layer;
use crate::kernel::{Device, Skb};
use crate::packets::{done, followed, forget, last_seen};
use crate::place::Place;
use crate::{emit, paged, servers};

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
    let delivered =
        matches!(place.stage, stage::LOCAL | stage::SOCKET) || place.is_hook(stage::HOOK_PASSED, Place::INPUT);
    if delivered {
        packet.last_seen = last_seen::DELIVERY;
    }
    if packet.emits_events() || (delivered && packet.is_outlined() && packet.done & done::WRAPPED == 0) {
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

/// Notes that the current process is copying a buffer's data out of its socket.
#[inline(always)]
pub fn read_by_a_process(skb: Skb) {
    if !skb.is_ip() {
        return;
    }
    let Some(packet) = followed(skb) else { return servers::note_other_read() };
    // TCP frees buffers without a tracepoint, so the address alone may be that of an earlier packet.
    let mut layer = Layer::default();
    let start = paged::start(skb, skb.network_header(false));
    if !layer.parse(start.address) || layer.fingerprint != packet.fingerprint {
        return servers::note_other_read();
    }
    if packet.reporting == reporting::FULL && packet.flags & flag::REPLY == 0 && packet.is_first(done::READ) {
        servers::note_served(action::READ, packet.flow, layer.tuple.destination_port as u16);
    }
}
