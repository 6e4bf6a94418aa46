//! The tc and XDP programs that a packet met, and what they did with it.
//!
//! No probe sees a program return, so its verdict is inferred from the packet's next sighting.

use lasthop_model::{DropSite, Facts, LinkAt, Sighting, Stage, TcFiltersOn};

use super::{Program, ProgramHook, ProgramVerdict, Step};

/// The step for the programs on one hook of the device of `now`, if it has any. `later` are the sightings after that.
pub fn step(facts: &Facts, at: ProgramHook, now: &Sighting, later: &[&Sighting]) -> Option<Step> {
    let (namespace, device) = (now.namespace, now.device.as_ref()?.index);
    let programs: Vec<Program> = if at == ProgramHook::Xdp {
        let link = facts.ask(LinkAt { namespace, device })?.as_ref()?;
        vec![Program { name: link.xdp.clone()?, id: link.xdp_id }]
    } else {
        let filters = facts.ask(TcFiltersOn { namespace, device })?.iter();
        let here = filters.filter(|filter| filter.ingress == (at == ProgramHook::TcIngress));
        here.map(|filter| Program { name: filter.text.clone(), id: filter.id }).collect()
    };
    (!programs.is_empty()).then(|| Step::Programs { at, programs, verdict: verdict(facts, at, now, later) })
}

fn verdict(facts: &Facts, at: ProgramHook, now: &Sighting, later: &[&Sighting]) -> Option<ProgramVerdict> {
    let site = match at {
        ProgramHook::Xdp => DropSite::Xdp,
        ProgramHook::TcIngress => DropSite::TcIngress,
        ProgramHook::TcEgress => DropSite::TcEgress,
    };
    let next = match now.stage {
        Stage::Queue { .. } | Stage::Dropped(_) => now,
        _ => later.iter().find(|next| next.stage != Stage::TcIngress)?,
    };
    let is_elsewhere = next.namespace != now.namespace || next.device != now.device;
    // A bridge or Open vSwitch passes a frame to another device too.
    let has_master = || {
        let link = facts.ask(LinkAt { namespace: now.namespace, device: now.device.as_ref()?.index })?;
        Some(link.as_ref()?.master.is_some())
    };
    match (&next.stage, at) {
        (Stage::Dropped(discard), _) if discard.is_at(site) => Some(ProgramVerdict::Drop),
        _ if next.namespace != now.namespace => Some(ProgramVerdict::Redirect),
        (Stage::Queue { .. } | Stage::TcEgress | Stage::Receive { .. }, ProgramHook::TcEgress) if is_elsewhere => {
            Some(ProgramVerdict::Redirect)
        }
        (Stage::Queue { .. }, ProgramHook::TcEgress) | (Stage::Hook(_) | Stage::Local | Stage::Socket(_), _) => {
            Some(ProgramVerdict::Pass)
        }
        (Stage::Queue { .. } | Stage::TcEgress, ProgramHook::TcIngress) if has_master() == Some(false) => {
            // Where hooks are unseen, this may also be the stack's own forwarding, which lowers the TTL.
            (next.headers.ip.ttl == now.headers.ip.ttl).then_some(ProgramVerdict::Redirect)
        }
        (_, ProgramHook::Xdp) => Some(ProgramVerdict::Pass),
        _ => None,
    }
}
