//! The sightings of one packet, and what they show: where it ended, which rule dropped it, how it was translated.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHasher;

use lasthop_model::{
    Action, Candidate, Device, Direction, Discard, DropSite, Endpoint, Fate, Hook, HookVisit, Ip, IpvsStep, NextHop,
    Receiver, RuleMatch, Sighting, Stage, Tcp, TcpFlags, Transport,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Syn,
    SynAck,
    Ack,
    Data,
    Fin,
    Reset,
    Datagram,
    EchoRequest,
    EchoReply,
    /// An ICMP error about another packet of the flow.
    Error,
    /// A fragment after the first.
    Fragment,
    Other,
}

impl Kind {
    pub(super) fn of(ip: &Ip) -> Self {
        match ip.transport {
            Transport::Tcp(tcp) if tcp.flags.has(TcpFlags::RST) => Self::Reset,
            Transport::Tcp(tcp) if tcp.is_syn() => Self::Syn,
            Transport::Tcp(tcp) if tcp.is_syn_ack() => Self::SynAck,
            Transport::Tcp(tcp) if tcp.payload > 0 => Self::Data,
            Transport::Tcp(tcp) if tcp.flags.has(TcpFlags::FIN) => Self::Fin,
            Transport::Tcp(_) => Self::Ack,
            Transport::Udp(_) => Self::Datagram,
            Transport::Icmp(_) if ip.is_icmp_error() => Self::Error,
            Transport::Icmp(_) if ip.is_echo_reply() => Self::EchoReply,
            Transport::Icmp(icmp) if matches!(icmp.kind, 8 | 128) => Self::EchoRequest,
            _ if ip.fragment.is_some_and(|fragment| fragment.offset > 0) => Self::Fragment,
            _ => Self::Other,
        }
    }
}

/// A change of the flow's own destination on the way.
#[derive(Clone, Copy, Debug)]
pub struct Rewrite<'a> {
    pub from: Endpoint,
    pub to: Endpoint,
    /// The index of the last sighting before the change.
    pub index: usize,
    /// The DNAT rule that did it. There is none if IPVS did, or an older conntrack entry.
    pub rule: Option<&'a Sighting>,
}

/// The sightings of one packet, from the copy of it that got furthest. There is at least one.
#[derive(Debug)]
pub struct Trail<'a> {
    pub sightings: Vec<&'a Sighting>,
    pub kind: Kind,
    pub fate: Fate,
    /// Equal for packets of one kind that passed the same devices and ended alike, whatever NAT rules they skipped.
    pub way: u64,
    /// Equal for packets of one kind that ended alike, by whatever way.
    pub ending: u64,
}

impl<'a> Trail<'a> {
    /// None if there are no sightings.
    pub fn new(mut sightings: Vec<&'a Sighting>) -> Option<Self> {
        let kind = Kind::of(sightings.first()?.headers.own());
        if sightings.len() > 1 && sightings.last()?.stage == Stage::Consumed {
            sightings.pop();
        }
        let mut trail = Self { sightings, kind, fate: Fate::Unknown, way: 0, ending: 0 };
        if trail.sightings.len() > 1 && trail.discard().is_some_and(|discard| trail.is_harmless(discard)) {
            trail.sightings.pop();
        }
        trail.fate = match trail.last().stage {
            Stage::Dropped(_) => Fate::Dropped,
            _ if trail.delivered() => Fate::Arrived,
            Stage::Transmit if trail.last().device.as_deref().is_some_and(Device::leads_away) => Fate::Left,
            // A stalled card keeps the packet in its queue. The kernel has done its part, so that counts as leaving.
            Stage::Queue { .. } if trail.last().device.as_deref().is_some_and(Device::is_card) => Fate::Left,
            _ => Fate::Unknown,
        };
        (trail.ending, trail.way) = trail.hashes();
        Some(trail)
    }

    /// Ends it before the sighting at `index`, which is not the first, with this fate.
    pub(super) fn cut(&mut self, index: usize, fate: Fate) {
        self.sightings.truncate(index);
        self.fate = fate;
        (self.ending, self.way) = self.hashes();
    }

    /// Whether the kernel freed it with `kfree_skb`, which reports a drop, though nothing was lost.
    fn is_harmless(&self, discard: &Discard) -> bool {
        let before = self.sightings[self.sightings.len() - 2];
        if before.stage == Stage::Transmit {
            // Many drivers free a packet that they have sent in this way.
            return before.device.as_deref().is_some_and(Device::is_card);
        }
        // A datagram's other fragments are freed with it, whatever has become of it.
        let with_the_whole = discard.is_at(DropSite::BufferList);
        if self.kind == Kind::Fragment && with_the_whole && !matches!(before.stage, Stage::Queue { .. }) {
            return true;
        }
        let checksum = discard.is_at(DropSite::BadChecksum);
        let unwanted = self.ip().tcp().is_some()
            && self.receiver().is_some_and(|receiver| !receiver.listening)
            && !discard.is_at(DropSite::SocketRefused);
        // The kernel acts on a reset, an ICMP error or an echo reply, and then frees it as if it dropped it.
        let spent = matches!(self.kind, Kind::Reset | Kind::Error | Kind::EchoReply) && !checksum;
        self.delivered() && !discard.is_by_netfilter() && (discard.is_routine() || unwanted || spent)
    }

    /// The values of `ending` and `way`.
    fn hashes(&self) -> (u64, u64) {
        let mut hasher = FxHasher::default();
        (self.kind, self.direction(), self.fate, self.last().namespace, self.discard()).hash(&mut hasher);
        self.ip().icmp().map(|icmp| (icmp.kind, icmp.code)).hash(&mut hasher);
        let rule = self.dropping_rule().and_then(Sighting::rule).map(|found| &found.rule);
        rule.map(|rule| (rule.backend, &rule.table, &rule.chain, rule.position)).hash(&mut hasher);
        let ending = hasher.finish();
        for sighting in self.sightings.iter().filter(|one| matches!(one.stage, Stage::Receive { .. } | Stage::Transmit))
        {
            (sighting.namespace, sighting.device.as_ref().map(|device| device.index)).hash(&mut hasher);
        }
        (ending, hasher.finish())
    }

    pub fn first(&self) -> &'a Sighting {
        self.sightings[0]
    }

    pub fn last(&self) -> &'a Sighting {
        self.sightings[self.sightings.len() - 1]
    }

    pub fn direction(&self) -> Direction {
        self.first().direction
    }

    /// Whether only the two ends of its way were recorded.
    pub fn is_outlined(&self) -> bool {
        self.first().state.outlined || self.last().state.outlined
    }

    /// Whether it was seen only as it was lost, so that its way is inferred and has gaps.
    pub fn is_reconstructed(&self) -> bool {
        self.first().state.reconstructed
    }

    /// The flow's own header, as it was first seen.
    pub fn ip(&self) -> &'a Ip {
        self.first().headers.own()
    }

    /// The flow's own header, as it was last seen unencrypted.
    pub fn final_ip(&self) -> &'a Ip {
        self.sightings.iter().rfind(|sighting| !sighting.headers.encrypted).map_or(self.ip(), |last| last.headers.own())
    }

    pub fn tcp(&self) -> Option<&'a Tcp> {
        self.ip().tcp()
    }

    /// Whether it has the FIN flag.
    pub fn closes(&self) -> bool {
        self.tcp().is_some_and(|tcp| tcp.flags.has(TcpFlags::FIN))
    }

    /// Whether it arrived, or at least left by a card.
    pub fn got_through(&self) -> bool {
        matches!(self.fate, Fate::Arrived | Fate::Left)
    }

    /// Whether it was first seen as it came in by a card or from a tunnel program.
    pub fn came_from_outside(&self) -> bool {
        matches!(self.first().stage, Stage::Receive { .. })
            && self.first().device.as_deref().is_some_and(Device::leads_away)
    }

    /// The sightings since it last came in by a device, latest first.
    pub fn last_stretch(&self) -> impl Iterator<Item = &'a Sighting> + Clone {
        let start = self.sightings.iter().rposition(|one| matches!(one.stage, Stage::Receive { .. })).unwrap_or(0);
        self.sightings[start..].iter().rev().copied()
    }

    /// Whether the packet itself, not a tunnel packet around it, was handed to its protocol.
    pub fn delivered(&self) -> bool {
        self.last_stretch().any(|sighting| sighting.is_delivery() && !sighting.headers.tunnelled())
    }

    pub fn receiver(&self) -> Option<Receiver> {
        self.last_stretch().find_map(|sighting| match sighting.stage {
            Stage::Socket(receiver) => Some(receiver),
            _ => None,
        })
    }

    pub fn discard(&self) -> Option<&'a Arc<Discard>> {
        match &self.last().stage {
            Stage::Dropped(discard) => Some(discard),
            _ => None,
        }
    }

    pub fn dropped_at(&self, site: DropSite) -> bool {
        self.discard().is_some_and(|discard| discard.is_at(site))
    }

    /// Whether the kernel dropped it for one of these reasons or, if it gave none, in one of these functions.
    #[deprecated(note = "name a `DropSite`, and use `dropped_at`")]
    #[expect(deprecated)]
    pub fn dropped(&self, reasons: &[&str], functions: &[&str]) -> bool {
        self.discard().is_some_and(|discard| discard.is(reasons, functions))
    }

    /// The last device that it was at, in the namespace where it ended.
    pub fn last_device(&self) -> Option<&'a Arc<Device>> {
        let here = self.sightings.iter().rev().take_while(|sighting| sighting.namespace == self.last().namespace);
        here.filter_map(|sighting| sighting.device.as_ref()).next()
    }

    /// The device by which it last came in, in the namespace where it ended.
    pub fn input_device(&self) -> Option<&'a Arc<Device>> {
        let arrival = self.last_stretch().last().filter(|first| matches!(first.stage, Stage::Receive { .. }))?;
        arrival.device.as_ref().filter(|_| arrival.namespace == self.last().namespace)
    }

    /// The input device as routing sees it. For a frame that came in by a bridge's port, that is the bridge.
    pub fn routing_input(&self) -> Option<&'a Arc<Device>> {
        let at_the_hook = self.last_stretch().find_map(|one| match &one.stage {
            Stage::Hook(visit) if visit.is_ip() && visit.hook == Hook::Prerouting => visit.input.as_ref(),
            _ => None,
        });
        self.input_device().map(|device| at_the_hook.unwrap_or(device))
    }

    /// Whether routing refused one of its addresses as it arrived: at this site, if the kernel gave a reason.
    pub fn refused_by_routing(&self, site: DropSite) -> bool {
        self.dropped_at(site) || self.is_unexplained_routing_drop()
    }

    fn is_unexplained_routing_drop(&self) -> bool {
        self.discard().is_some_and(|discard| discard.reason.is_none() && discard.is_at(DropSite::InputRouting))
    }

    /// Whether routing refused one of its addresses as it arrived, for one of these reasons if the kernel gave any.
    #[deprecated(note = "name a `DropSite`, and use `refused_by_routing`")]
    #[expect(deprecated)]
    pub fn refused_on_arrival(&self, reasons: &[&str]) -> bool {
        self.dropped(reasons, &[]) || self.is_unexplained_routing_drop()
    }

    /// The route that it was last given in the namespace where it ended, and the sighting that shows it.
    pub fn last_route(&self) -> Option<(&'a NextHop, &'a Sighting)> {
        let here = self.sightings.iter().rev().take_while(|sighting| sighting.namespace == self.last().namespace);
        here.filter_map(|sighting| Some((sighting.state.route.as_ref()?, *sighting))).next()
    }

    /// The visit to a netfilter hook that the sighting at `index` is part of, and that visit's sightings up to it.
    pub fn visit_until(&self, index: usize) -> Option<(&'a Arc<HookVisit>, &[&'a Sighting])> {
        // Conntrack inserts a new entry after even the last hook program.
        let within = |sighting: &&Sighting| {
            matches!(
                sighting.stage,
                Stage::Rule(_) | Stage::Confirm | Stage::Ipvs(_) | Stage::HookPassed(Hook::Input | Hook::Postrouting)
            )
        };
        let start = self.sightings[..index].iter().rposition(|sighting| !within(sighting))?;
        match &self.sightings[start].stage {
            Stage::Hook(visit) if !self.is_outlined() => Some((visit, &self.sightings[start..=index])),
            _ => None,
        }
    }

    /// The visit to a hook in which netfilter dropped it.
    pub fn fatal_visit(&self) -> Option<(&'a Arc<HookVisit>, &[&'a Sighting])> {
        self.visit_until(self.sightings.len() - 1).filter(|_| self.discard().is_some_and(|one| one.is_by_netfilter()))
    }

    /// The packet as the rules of a visit saw it.
    pub fn candidate((visit, sightings): (&Arc<HookVisit>, &[&Sighting])) -> Option<Candidate> {
        let mut packet = Candidate::new(sightings.first()?, visit.clone());
        let later = sightings.iter().find_map(|sighting| sighting.state.conntrack);
        packet.conntrack = packet.conntrack.or(later.map(|conntrack| conntrack.as_on_arrival()));
        Some(packet)
    }

    /// The last rule that it matched. Never a policy.
    pub fn last_rule(&self) -> Option<&'a Sighting> {
        self.sightings.iter().rfind(|sighting| sighting.rule().is_some_and(|found| !found.rule.policy)).copied()
    }

    /// The rule or policy whose own verdict dropped it. Netfilter also drops packets that no rule dropped.
    pub fn dropping_rule(&self) -> Option<&'a Sighting> {
        self.discard().filter(|discard| discard.is_by_netfilter())?;
        let drops = |found: &Arc<RuleMatch>| matches!(found.rule.action, Action::Drop | Action::Reject);
        // Inferred rules need not be in their true order among observed ones.
        let rules = self.sightings.iter().rev().skip(1).map_while(|sighting| Some((*sighting, sighting.rule()?)));
        rules.filter(|(_, found)| drops(found)).map(|(sighting, _)| sighting).next()
    }

    pub fn ipvs(&self, step: IpvsStep) -> Option<&'a Sighting> {
        self.sightings.iter().rfind(|sighting| sighting.stage == Stage::Ipvs(step)).copied()
    }

    /// Each change of its destination, in order.
    pub fn rewrites(&self) -> impl DoubleEndedIterator<Item = Rewrite<'a>> {
        self.sightings.windows(2).enumerate().filter_map(|(index, pair)| {
            let (from, to) = (pair[0].headers.own().to(), pair[1].headers.own().to());
            if from == to || pair[0].headers.encrypted || pair[1].headers.encrypted {
                return None;
            }
            let translates = |sighting: &&Sighting| {
                sighting.rule().is_some_and(|found| matches!(found.rule.action, Action::Dnat(_) | Action::Redirect))
            };
            let visit = self.visit_until(index + 1).map(|visit| visit.1).unwrap_or_default();
            Some(Rewrite { from, to, index, rule: visit.iter().copied().rfind(translates) })
        })
    }

    /// Whether it passed this IPv4 or IPv6 hook, not the bridge's of the same name, in the namespace where it ended.
    pub fn met_hook(&self, hook: Hook) -> bool {
        self.last_stretch()
            .any(|sighting| matches!(&sighting.stage, Stage::Hook(visit) if visit.hook == hook && visit.is_ip()))
    }
}
