//! What is recorded only on demand: more fields of the buffer, the stack at a drop, and any function.

use std::sync::Arc;

use lasthop_model::{Ip, NetnsId, PacketState, Record, Sighting, Stage};
use tracer_common::event::{self as raw, stage};

use super::{Annotator, shared};
use crate::capture::event;

/// A stack comes just before its drop, or before the history that holds the drop.
const MAX_STACKS: usize = 256;
/// How the functions begin that lie between the tracepoint and our program.
const TRACING: [&str; 5] = ["bpf_prog_", "bpf_trace_run", "__bpf_trace_", "__traceiter_", "trace_kfree_skb"];
/// After one of these, the buffer's address may be another packet's.
const FREEING: [&str; 2] = ["__kfree_skb", "kfree_skbmem"];

impl Annotator {
    /// An event's state, with all that the probes were asked to add.
    pub(super) fn state(&mut self, event: &raw::Sighting) -> PacketState {
        let buffer = (self.layout.settings.buffers != 0).then(|| event::buffer(&event.buffer));
        let stack = (event.stage == stage::DROPPED).then(|| self.take_stack(event.packet)).flatten();
        PacketState { buffer, stack: stack.unwrap_or_default(), ..event::state(event) }
    }

    pub(super) fn keep_stack(&mut self, stack: &raw::Stack) -> Option<()> {
        self.stacks.truncate(MAX_STACKS);
        self.stacks.push_front(Box::new(*stack));
        Some(())
    }

    fn take_stack(&mut self, packet: u64) -> Option<Vec<String>> {
        let stack = self.stacks.remove(self.stacks.iter().position(|stack| stack.packet == packet)?)?;
        // A return address may lie just past the end of a function that never returns.
        let names =
            stack.frames.iter().take_while(|&&address| address != 0).map(|address| self.functions.at(address - 1));
        let is_ours = |name: &Option<String>| {
            name.as_ref().is_none_or(|name| TRACING.iter().any(|start| name.starts_with(start)))
        };
        Some(names.skip_while(is_ours).map(|name| name.unwrap_or_else(|| "?".into())).collect())
    }

    /// Records that a followed packet entered a function. The probe trusts the buffer's address, so this checks it.
    pub(super) fn function(&mut self, event: &raw::Sighting) -> Option<()> {
        let [address, argument] = event.args;
        let name = self.functions.at(address)?;
        self.packet_arguments.get(&name).filter(|&&packets| packets >> (argument % 64) & 1 == 1)?;
        let (headers, state) = (self.last_headers.decode(event)?, self.state(event));
        let device = self.devices.get(event.namespace, &event.device).filter(|_| event.namespace != 0);
        let packets = &mut self.connections.get_mut(&event.flow)?.packets;
        let last = &packets.get(&event.packet)?.last;
        let mark = |ip: &Ip| (ip.protocol, ip.id, ip.tcp().map(|tcp| tcp.seq));
        (mark(last.headers.own()) == mark(headers.own())).then_some(())?;
        let (is_freed, has_arrived) = (FREEING.contains(&&*name), last.is_delivery());
        let sighting = Sighting {
            time: event.time.checked_sub(self.began)?,
            // Once a socket has the buffer, `skb->dev` holds other data.
            namespace: if device.is_some() { NetnsId(event.namespace) } else { last.namespace },
            device,
            stage: Stage::Function(name),
            headers: Some(&last.headers).filter(|last| **last == headers).map_or(headers, Arc::clone),
            state: shared(Some(&last.state), PacketState { fingerprint: last.state.fingerprint, ..state }),
            ..last.clone()
        };
        if is_freed && has_arrived {
            packets.remove(&event.packet);
        }
        self.records.push(Record::Sighting(sighting));
        Some(())
    }
}
