//! What an event's stage and arguments mean.

use std::sync::Arc;

use tracer_common::event::{self as raw, flag, stage};

use crate::kernel::function_names::FunctionNames;
use crate::kernel::layout::Layout;
use lasthop_model::{
    Device, Discard, DropNote, DropSite, Family, HookVisit, IpvsStep, PacketState, Receiver, Sighting, Stage,
};

const TCP_LISTEN: u64 = 10;

pub fn stage(
    event: &raw::Sighting,
    sighting: &Sighting,
    output: Option<Arc<Device>>,
    layout: &Layout,
    functions: &mut FunctionNames,
) -> Option<Stage> {
    let [first, second] = event.args;
    let hook = || Family::from_kernel(first as u8).and_then(|family| Some((family, family.hook(second as u8)?)));
    let tc = event.flags & flag::TC != 0;
    Some(match event.stage {
        stage::HOOK | stage::HOOK_IN_A_LIST => {
            let (family, hook) = hook()?;
            Stage::Hook(Arc::new(HookVisit { family, hook, input: sighting.device.clone(), output }))
        }
        stage::HOOK_PASSED => Stage::HookPassed(hook()?.1),
        stage::CONFIRM => Stage::Confirm,
        stage::IPVS_SCHEDULE => Stage::Ipvs(IpvsStep::Schedule),
        stage::IPVS_NO_BACKEND => Stage::Ipvs(IpvsStep::NoBackend),
        stage::IPVS_NAT => Stage::Ipvs(IpvsStep::Nat),
        stage::IPVS_DIRECT => Stage::Ipvs(IpvsStep::Direct),
        stage::IPVS_TUNNEL => Stage::Ipvs(IpvsStep::Tunnel),
        stage::OUTPUT => Stage::Output,
        stage::NEIGHBOUR => Stage::Neighbour,
        stage::TC_EGRESS => Stage::TcEgress,
        stage::TC_INGRESS => Stage::TcIngress,
        stage::QUEUE => Stage::Queue { tc },
        stage::TRANSMIT => Stage::Transmit,
        stage::RECEIVE => Stage::Receive { tc },
        stage::UPCALL => Stage::Upcall,
        stage::LOCAL => Stage::Local,
        stage::SOCKET => {
            let (backlog, max_backlog) = (second as u32, (second >> 32) as u32);
            Stage::Socket(Receiver { listening: first == TCP_LISTEN, backlog, max_backlog })
        }
        stage::DROPPED => Stage::Dropped(Arc::new(discard(layout, functions, first, second as u32))),
        stage::CONSUMED => Stage::Consumed,
        stage::UNREPORTED => Stage::Unreported,
        _ => return None,
    })
}

/// Keeps what a tc program wrote into a packet as it dropped it. At any other drop, those bytes mean something else.
pub fn add_drop_note(sighting: &mut Sighting, event: &raw::Sighting) {
    let by_tc = |discard: &Arc<Discard>| discard.is_at(DropSite::TcIngress) || discard.is_at(DropSite::TcEgress);
    if sighting.discard().is_some_and(by_tc) {
        let drop_note = DropNote::from_control_block(event.control);
        sighting.state = Arc::new(PacketState { drop_note, ..(*sighting.state).clone() });
    }
}

/// Names a drop's reason and function.
pub fn discard(layout: &Layout, functions: &mut FunctionNames, location: u64, reason: u32) -> Discard {
    let mut discard = Discard { reason: layout.reason(reason), function: None };
    // Healthy flows have such drops too, and need not wait for the symbol table.
    if !discard.is_routine() {
        discard.function = functions.at(location);
    }
    discard
}
