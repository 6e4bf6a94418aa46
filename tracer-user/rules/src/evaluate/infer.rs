//! Infers the rules that a packet must have matched at a hook, where the kernel does not report them.

use std::sync::Arc;

use super::evaluation::Translation;
use super::packet::Packet;
use super::walk::{End, Walk, no_override, shared, walks};
use crate::{Chain, Hooked, NatKind, Source};
use lasthop_model::{Candidate, Conntrack, ConntrackState, Endpoint, Family, Hook, HookVisit, Ip, RuleMatch, TcpFlags};

const CONNTRACK_PRIORITY: i32 = -200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Engines {
    pub nft: bool,
    pub legacy: bool,
}

impl Engines {
    pub const BOTH: Self = Self { nft: true, legacy: true };
}

/// Whether NAT at this hook changes the source, and not the destination.
fn translates_source(hook: Hook) -> bool {
    matches!(hook, Hook::Input | Hook::Postrouting)
}

/// All nat chains run at this priority. A nat chain's own priority only orders it among the other nat chains.
fn nat_priority(hook: Hook) -> i32 {
    if translates_source(hook) { 100 } else { -100 }
}

fn rank(hooked: &Hooked) -> (i32, i32) {
    let base = &hooked.base;
    (if base.nat { nat_priority(base.hook) } else { base.priority }, base.priority)
}

/// The base chains on a hook, in the order in which they run. At one priority the newest runs first.
pub(super) fn on_hook(visit: &HookVisit, engines: Engines, source: &mut dyn Source) -> Option<Vec<Hooked>> {
    let device = if visit.hook == Hook::Egress { &visit.output } else { &visit.input };
    let mut chains = source.hooked(visit.family, engines)?;
    chains.retain(|Hooked { table, base, .. }| {
        let inet = matches!(visit.family, Family::Ip | Family::Ip6) || visit.hook == Hook::Ingress;
        (table.family == visit.family || table.family == Family::Inet && inet)
            && base.hook == visit.hook
            && (base.devices.is_empty() || device.as_ref().is_some_and(|device| base.devices.contains(&device.name)))
    });
    chains.reverse();
    chains.sort_by_key(rank);
    Some(chains)
}

/// The packet as a chain sees it: a candidate's conntrack entry may be the one that it had after the hook.
pub(super) fn as_seen_by(hooked: &Hooked, mut packet: Packet) -> Packet {
    let hook = hooked.base.hook;
    if rank(hooked).0 <= CONNTRACK_PRIORITY && !translates_source(hook) && hook != Hook::Forward {
        packet.conntrack = None;
    }
    if let Some(conntrack) = packet.conntrack.as_mut().filter(|conntrack| !conntrack.has(Conntrack::CONFIRMED))
        && hook != Hook::Forward
        && (hooked.base.nat || hooked.base.priority < nat_priority(hook))
    {
        conntrack.status &= !if translates_source(hook) { Conntrack::SRC_NAT } else { Conntrack::DST_NAT };
    }
    packet
}

fn meets_nat_rules(candidate: &Candidate, dropped: bool) -> bool {
    match candidate.conntrack {
        Some(conntrack) => {
            matches!(conntrack.state, ConntrackState::New | ConntrackState::Related)
                && !conntrack.reply
                && !conntrack.has(Conntrack::CONFIRMED)
        }
        // Later chains of this hook see the translation, and a repeated SYN gets the same one.
        None => dropped && candidate.ip.tcp().is_some_and(|tcp| tcp.flags.0 & 0x17 == TcpFlags::SYN.0),
    }
}

fn agrees(translation: &Translation, after: &Ip) -> bool {
    let source = matches!(translation.kind, NatKind::Source | NatKind::Masquerade);
    let Endpoint { address, port } = if source { after.from() } else { after.to() };
    translation.addresses.is_none_or(|(first, last)| (first..=last).contains(&address))
        && translation.ports.zip(port).is_none_or(|((first, last), port)| (first..=last).contains(&port))
}

/// One base chain, and the walks through it that are still possible.
struct ChainWalks {
    hooked: Hooked,
    packet: Packet,
    walks: Vec<Walk>,
}

impl ChainWalks {
    fn may(&self, end: impl Fn(&End) -> bool) -> bool {
        self.walks.iter().any(|walk| end(&walk.end))
    }

    fn must(&self, end: impl Fn(&End) -> bool) -> bool {
        !self.walks.is_empty() && self.walks.iter().all(|walk| end(&walk.end))
    }
}

fn is_nat(end: &End) -> bool {
    matches!(end, End::Nat(_))
}

/// What is known of the packet after any of these walks.
fn packet_after(before: &Packet, walks: &[Walk]) -> Packet {
    let passed = walks.iter().filter(|walk| walk.end != End::Drop).map(|walk| {
        let mut packet = walk.packet.clone();
        match &walk.end {
            End::Nat(Translation { kind, addresses, ports }) => {
                let port = ports.filter(|ports| ports.0 == ports.1).map(|ports| ports.0);
                let to = addresses.filter(|range| range.0 == range.1).map(|range| Endpoint { address: range.0, port });
                packet.readdress(matches!(kind, NatKind::Source | NatKind::Masquerade), to);
            }
            End::Unknown => packet.mark = None,
            End::Accept | End::Drop => {}
        }
        packet
    });
    let met = passed.reduce(|mut packet, other| {
        packet.intersect(&other);
        packet
    });
    let mut packet = met.unwrap_or_else(|| before.clone());
    packet.conntrack = before.conntrack;
    packet
}

fn walks_by_chain(
    chains: Vec<Hooked>,
    candidate: &Candidate,
    after: Option<&Ip>,
    source: &mut dyn Source,
) -> Vec<ChainWalks> {
    let hook = candidate.visit.hook;
    let side = translates_source(hook);
    let first_packet = meets_nat_rules(candidate, after.is_none());
    let was_translated = candidate.conntrack.is_none_or(|entry| entry.has(Conntrack::SRC_NAT | Conntrack::DST_NAT));
    let mut packet = Packet::new(candidate);
    let mut walked: Vec<ChainWalks> = Vec::new();
    for hooked in chains.into_iter().filter(|hooked| first_packet || !hooked.base.nat) {
        if !hooked.base.nat && hook != Hook::Forward && hooked.base.priority > nat_priority(hook) {
            match after {
                Some(after) => packet.readdress(side, Some(if side { after.from() } else { after.to() })),
                None if !first_packet && was_translated => packet.readdress(side, None),
                None => {}
            }
        }
        // A nat chain runs only if no other has translated the packet.
        let earlier = walked.iter().find(|chain| chain.hooked.base.nat).filter(|_| hooked.base.nat);
        let seen = as_seen_by(&hooked, earlier.map_or(&packet, |chain| &chain.packet).clone());
        let base: Option<Arc<Chain>> = source.chain(&hooked.table, &hooked.chain);
        let unreadable = || vec![Walk { hits: Vec::new(), end: End::Unknown, packet: seen.clone() }];
        let mut walks = base.map_or_else(unreadable, |base| walks(&base, &seen, source, &mut no_override));
        walks.retain(|walk| match (&walk.end, after) {
            (End::Drop, Some(_)) => false,
            (End::Nat(translation), Some(after)) => agrees(translation, after),
            _ => true,
        });
        let chain = ChainWalks { hooked, packet: seen, walks };
        if !chain.hooked.base.nat || chain.may(is_nat) && !walked.iter().any(|chain| chain.must(is_nat)) {
            packet = packet_after(&packet, &chain.walks);
        }
        walked.push(chain);
    }
    walked
}

/// Keeps the nat chains that are known to have run.
fn keep_nat_chains_that_ran(walked: &mut Vec<ChainWalks>, translated: Option<bool>) {
    let mut able = walked.iter_mut().filter(|chain| chain.may(is_nat));
    let first = able.next();
    let alone = able.next().is_none();
    let last = first.map(|chain| {
        if translated == Some(true) && alone {
            chain.walks.retain(|walk| walk.end != End::Accept);
        }
        chain.hooked.clone()
    });
    // The order of two tables at one priority cannot be read, so one that ties with the translator may not have run.
    walked.retain(|ChainWalks { hooked, .. }| match &last {
        _ if !hooked.base.nat => true,
        Some(last) => hooked == last || hooked.base.priority < last.base.priority,
        None => translated != Some(true),
    });
}

/// Keeps the chains up to the one that dropped the packet, or none if no rule can have done so.
fn keep_chains_until_drop(walked: &mut Vec<ChainWalks>, complete: bool) {
    let able = |chain: &ChainWalks| chain.may(|end| matches!(end, End::Drop | End::Unknown));
    let Some(first) = walked.iter().position(able) else { return walked.clear() };
    if complete && !walked[first + 1..].iter().any(able) {
        walked[first].walks.retain(|walk| matches!(walk.end, End::Drop | End::Unknown));
    }
    walked.truncate(first + 1);
}

/// `after` is the header that was seen after the hook, or None if the packet was dropped there.
///
/// `complete` is false if another engine has rules here too. A drop then does not prove that an uncertain rule matched.
pub fn infer(
    engines: Engines,
    complete: bool,
    candidate: &Candidate,
    after: Option<&Ip>,
    source: &mut dyn Source,
) -> Vec<RuleMatch> {
    let chains = on_hook(&candidate.visit, engines, source).unwrap_or_default();
    let mut walked = walks_by_chain(chains, candidate, after, source);
    let before = &candidate.ip;
    // Conntrack changes a source port with no rule, to keep flows apart.
    keep_nat_chains_that_ran(
        &mut walked,
        after.map(|after| after.source != before.source || after.to() != before.to()),
    );
    if after.is_none() {
        keep_chains_until_drop(&mut walked, complete);
    }
    let mut matches = Vec::new();
    for chain in &walked {
        matches.extend(shared(&chain.walks).iter().map(|hit| hit.described(&chain.packet, source)));
    }
    matches
}
