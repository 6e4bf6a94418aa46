//! One packet's path as a list of keys, and which of those keys count beside another path.
//!
//! Two healthy packets need not match the same rules. The kernel runs NAT chains only for the packet that creates a
//! conntrack entry, and filter chains commonly let an established connection through by another rule than a new one.
//! Whether an entry exists is chance: a vxlan packet finds one if an earlier flow hashed to its source port, and a DNS
//! query if its port was used lately. So where two packets found their entries in different states, the rules that
//! depend on that state are left out. A rule that drops, rejects or queues always counts, and so do the addresses that
//! NAT gave the packet and the route that it then took.

use lasthop_model::{Action, Backend, Conntrack, ConntrackState, Hook, Rule};

use super::key::{Normalizer, hash};
use crate::report::{Hop, Packet, Step};

/// A hop that counts in a comparison.
#[derive(Clone, Copy, Hash)]
pub struct Key {
    /// The hop's index in its packet.
    pub hop: usize,
    /// Two hops count as the same if their ids are equal.
    pub id: u64,
}

#[derive(Hash)]
struct Item {
    key: Key,
    /// Its index in [`Path::legs`].
    leg: usize,
    /// It is a rule that lets the packet go on, or a change of the mark.
    passes: bool,
    /// The base chain under which the rule matched, if that may be a NAT chain.
    nat_chain: Option<u64>,
    sets_mark: bool,
}

/// The state in which a packet found its conntrack entry.
#[derive(Clone, Copy, PartialEq, Hash)]
enum Entry {
    /// There was none, so this packet created it.
    Created,
    /// An earlier packet created it, and no reply has been seen.
    Unreplied,
    Established,
}

/// The hops in one namespace for which the packet has one conntrack entry. A tunnel packet has an entry of its own.
#[derive(Hash)]
struct Leg {
    /// A hash of the namespace and the tunnel.
    place: u64,
    /// How many earlier legs have the same place.
    round: usize,
    /// None if the packet is untracked or invalid here, which is a real difference.
    entry: Option<Entry>,
    /// The base chains that the packet entered and that may be NAT chains.
    nat_chains: Vec<u64>,
}

/// Which of a leg's passing hops are left out of a comparison.
enum Skip<'a> {
    Nothing,
    /// Those under a NAT chain that this leg of the other packet did not enter.
    NatChainsNotIn(&'a Leg),
    All,
}

#[derive(Hash)]
pub struct Path {
    items: Vec<Item>,
    legs: Vec<Leg>,
    /// The index of the hop at which a Service chooses its backend.
    choice: Option<usize>,
}

impl Path {
    pub fn of(packet: &Packet, normalizer: &Normalizer) -> Self {
        let hops = &packet.hops;
        let mut path = Self { items: Vec::new(), legs: Vec::new(), choice: hops.iter().position(chooses_backend) };
        let mut start = 0;
        for leg in
            hops.chunk_by(|a, b| a.namespace == b.namespace && a.headers.tunnel_name() == b.headers.tunnel_name())
        {
            path.add_leg(leg, start, normalizer);
            start += leg.len();
        }
        // A packet can be seen both at its protocol and at its socket.
        let delivers = |item: &Item| matches!(hops[item.key.hop].step, Step::Deliver { .. });
        path.items.dedup_by(|later, earlier| later.key.id == earlier.key.id && delivers(later));
        path
    }

    /// `start` is the index of the leg's first hop in its packet.
    fn add_leg(&mut self, hops: &[Hop], start: usize, normalizer: &Normalizer) {
        let place = hash((normalizer.namespace(&hops[0].namespace), hops[0].headers.tunnel_name()));
        let round = self.legs.iter().filter(|leg| leg.place == place).count();
        let conntrack = hops
            .iter()
            .find_map(|hop| if let Step::Conntrack { conntrack } = hop.step { Some(conntrack) } else { None });
        let mut leg = Leg { place, round, entry: conntrack.and_then(entry), nat_chains: Vec::new() };
        let (detour, mut chain) = (detour_through_bridge(hops), None);
        for (index, hop) in hops.iter().enumerate() {
            let rule = if let Step::Rule { rule } = &hop.step { Some(rule) } else { None };
            if let Some(base) = rule.filter(|matched| matched.depth == 0) {
                chain = nat_chain(&base.rule);
                leg.nat_chains.extend(chain.filter(|chain| !leg.nat_chains.contains(chain)));
            }
            let Some(id) = normalizer.id(hop).filter(|_| !detour.contains(&Some(index))) else { continue };
            let action = rule.map(|matched| &matched.rule.action);
            let lets_pass =
                action.is_some_and(|action| !matches!(action, Action::Drop | Action::Reject | Action::Queue));
            self.items.push(Item {
                key: Key { hop: start + index, id },
                leg: self.legs.len(),
                passes: lets_pass || matches!(hop.step, Step::Mark { .. }),
                nat_chain: chain.filter(|_| rule.is_some()),
                sets_mark: action == Some(&Action::Mark),
            });
        }
        self.legs.push(leg);
    }

    /// The keys that count beside `other`. With `to_choice`, they end where a Service chooses its backend.
    pub fn keys<'a>(&'a self, other: &'a Self, to_choice: bool) -> impl Iterator<Item = Key> + 'a {
        let skips: Vec<Skip> = (0..self.legs.len()).map(|leg| self.skip(leg, other, to_choice)).collect();
        let end = self.choice.filter(|_| to_choice).unwrap_or(usize::MAX);
        let counts = move |item: &&Item| match skips[item.leg] {
            Skip::All => !item.passes,
            Skip::NatChainsNotIn(theirs) => !(item.passes && item.is_missed_by(theirs)),
            Skip::Nothing => true,
        };
        self.items.iter().take_while(move |item| item.key.hop < end).filter(counts).map(|item| item.key)
    }

    /// How many keys the two paths share before they diverge. None if they do not.
    pub fn divergence(&self, other: &Self, to_choice: bool) -> Option<usize> {
        let (mut ours, mut theirs) = (self.keys(other, to_choice), other.keys(self, to_choice));
        let ids = std::iter::repeat_with(|| [ours.next(), theirs.next()].map(|key| key.map(|key| key.id)));
        ids.take_while(|ids| *ids != [None, None]).position(|[ours, theirs]| ours != theirs)
    }

    fn skip<'a>(&self, leg: usize, other: &'a Self, to_choice: bool) -> Skip<'a> {
        let ours = &self.legs[leg];
        let same_place = other.legs.iter().position(|theirs| (theirs.place, theirs.round) == (ours.place, ours.round));
        let Some(other_leg) = same_place else { return Skip::Nothing };
        let theirs = &other.legs[other_leg];
        match ours.entry.zip(theirs.entry).filter(|(ours, theirs)| ours != theirs) {
            None => Skip::Nothing,
            Some((Entry::Established, _) | (_, Entry::Established)) => Skip::All,
            // Without its NAT rules, a packet shows the choice only after the hook's other chains.
            Some(_) if to_choice => Skip::All,
            // Later chains may test the mark, as kube-proxy's do.
            Some(_) if self.nat_sets_mark(leg, theirs) || other.nat_sets_mark(other_leg, ours) => Skip::All,
            Some((Entry::Created, _)) => Skip::NatChainsNotIn(theirs),
            Some(_) => Skip::Nothing,
        }
    }

    /// Whether a NAT chain that the other packet did not enter changed this packet's mark in `leg`.
    fn nat_sets_mark(&self, leg: usize, theirs: &Leg) -> bool {
        self.items.iter().any(|item| item.leg == leg && item.sets_mark && item.is_missed_by(theirs))
    }
}

impl Item {
    fn is_missed_by(&self, theirs: &Leg) -> bool {
        self.nat_chain.is_some_and(|chain| !theirs.nat_chains.contains(&chain))
    }
}

fn chooses_backend(hop: &Hop) -> bool {
    match &hop.step {
        Step::Rule { rule } => rule.rule.service.is_some(),
        step => matches!(step, Step::Ipvs { .. } | Step::Translate { .. }),
    }
}

fn entry(conntrack: Conntrack) -> Option<Entry> {
    match conntrack.state {
        ConntrackState::New if conntrack.has(Conntrack::CONFIRMED) => Some(Entry::Unreplied),
        ConntrackState::New => Some(Entry::Created),
        ConntrackState::Established => Some(Entry::Established),
        ConntrackState::Related | ConntrackState::Untracked => None,
    }
}

/// An id for the base chain that `rule` is in, if that may be a NAT chain. A recording does not hold the type of an
/// nftables chain, so any may be one; it is taken for one only if the other packet did not enter it.
fn nat_chain(rule: &Rule) -> Option<u64> {
    let may_be_nat = rule.backend == Backend::Nftables || rule.table == "nat";
    may_be_nat.then(|| hash((rule.backend, rule.family, &rule.table, &rule.chain)))
}

/// The two hops of a detour that depends only on the neighbour cache, if the packet took it.
///
/// After DNAT to a host on the same bridge, br_netfilter must find that host's MAC. Unless the neighbour entry is
/// reachable, it sends the packet out by the bridge's own device, which hands it straight back to the FORWARD hook.
fn detour_through_bridge(hops: &[Hop]) -> [Option<usize>; 2] {
    let by_bridge = |hop: &Hop| {
        matches!(hop.step, Step::Transmit { .. }) && hop.device.as_ref().is_some_and(|device| device.is("bridge"))
    };
    let Some(out) = hops.iter().position(by_bridge) else { return [None, None] };
    let at_a_port = |hop: &Hop| matches!(hop.step, Step::Bridge { .. } | Step::Transmit { .. } | Step::Receive { .. });
    let next = (out + 1..hops.len()).find(|&index| at_a_port(&hops[index]));
    let forwards = |hop: &Hop| matches!(hop.step, Step::Hook { hook: Hook::Forward, .. });
    if !hops[out..next.unwrap_or(hops.len())].iter().any(forwards) {
        return [None, None];
    }
    [Some(out), next.filter(|&next| matches!(hops[next].step, Step::Bridge { .. }))]
}
