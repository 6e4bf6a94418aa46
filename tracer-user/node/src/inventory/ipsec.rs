//! IPsec policies: what `ip xfrm policy` lists. The security associations, which hold the keys, are never asked for.

use std::cmp::Reverse;
use std::{fs, io};

use ipnet::IpNet;

use super::netns::Netns;
use super::rtnetlink::{address_of_family, collect, u32_at};
use lasthop_model::{Endpoint, IpsecFor, IpsecMiss, IpsecPolicy, IpsecSelector, IpsecWay, Nearness, Protocol};
use lasthop_rules::nla::{Attributes, Body};

const GET_POLICY: u16 = 0x15;
/// The size of `xfrm_userpolicy_info`.
const POLICY: usize = 168;
const XFRMA_TMPL: u16 = 5;
const XFRMA_MARK: u16 = 21;
const XFRMA_IF_ID: u16 = 31;
const WAYS: [IpsecWay; 3] = [IpsecWay::In, IpsecWay::Forward, IpsecWay::Out];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Passes,
    Encrypts,
    Blocks,
}

/// A policy, compared with one packet.
struct Compared {
    way: IpsecWay,
    /// The lowest wins.
    priority: u32,
    source: IpNet,
    destination: IpNet,
    effect: Effect,
    unmet: Vec<IpsecSelector>,
}

/// For each direction (in, out, fwd), the policy that the packet matches, unless that policy lets it pass unencrypted.
pub fn policies(netns: &Netns, packet: &IpsecFor) -> io::Result<Vec<IpsecPolicy>> {
    let all = read(netns, packet)?;
    let met = WAYS.into_iter().filter_map(|way| deciding(&all, way)).filter(|met| met.effect != Effect::Passes);
    Ok(met
        .map(|&Compared { way, source, destination, effect, .. }| IpsecPolicy {
            way,
            source,
            destination,
            blocks: effect == Effect::Blocks,
        })
        .collect())
}

/// For each direction, the policy that came nearest to deciding otherwise.
pub fn misses(netns: &Netns, packet: &IpsecFor) -> io::Result<Vec<IpsecMiss>> {
    let all = read(netns, packet)?;
    Ok(WAYS.into_iter().filter_map(|way| nearest(&all, way, packet)).collect())
}

fn deciding(all: &[Compared], way: IpsecWay) -> Option<&Compared> {
    all.iter().filter(|policy| policy.way == way && policy.unmet.is_empty()).min_by_key(|policy| policy.priority)
}

fn nearest(all: &[Compared], way: IpsecWay, packet: &IpsecFor) -> Option<IpsecMiss> {
    let (priority, effect) = deciding(all, way).map_or((u32::MAX, Effect::Passes), |met| (met.priority, met.effect));
    let would_help = |policy: &&Compared| {
        policy.way == way && policy.priority <= priority && ![effect, Effect::Blocks].contains(&policy.effect)
    };
    let shared = |policy: &Compared| {
        let from = policy.source.bits_shared_with(packet.source.address);
        u16::from(from.unwrap_or(0))
            + u16::from(policy.destination.bits_shared_with(packet.destination.address).unwrap_or(0))
    };
    let meant = all.iter().filter(would_help).filter(|policy| may_be_meant(policy, packet));
    let policy = meant.min_by_key(|policy| (Reverse(shared(policy)), policy.priority))?;
    let &Compared { source, destination, .. } = policy;
    Some(IpsecMiss { way, source, destination, encrypts: policy.effect == Effect::Encrypts, unmet: policy.unmet[0] })
}

/// A policy is written for a far network. It may be meant for a packet whose far end is in that network, or beside it.
fn may_be_meant(policy: &Compared, packet: &IpsecFor) -> bool {
    let (selector, network, far_end) = match policy.way {
        IpsecWay::Out => (IpsecSelector::Destination, policy.destination, packet.destination),
        IpsecWay::In | IpsecWay::Forward => (IpsecSelector::Source, policy.source, packet.source),
    };
    match policy.unmet[..] {
        [unmet] if unmet == selector => network.is_near(far_end.address),
        [_] => network.prefix_len() > 1,
        _ => false,
    }
}

/// The policies that fail on at most one selector.
fn read(netns: &Netns, packet: &IpsecFor) -> io::Result<Vec<Compared>> {
    // Opening an XFRM socket would load the module. If the module is loaded, its own kernel socket is in this list.
    let sockets = netns.enter(|| fs::read_to_string("/proc/thread-self/net/netlink"))?;
    let family = libc::NETLINK_XFRM.to_string();
    if !sockets.lines().any(|line| line.split_whitespace().nth(1) == Some(&family)) {
        return Ok(Vec::new());
    }
    let mut netlink = netns.netlink(Some(rustix::net::netlink::XFRM))?;
    collect(&mut netlink, GET_POLICY, &Body::default(), |message| {
        compare(message, packet).filter(|policy| policy.unmet.len() <= 1)
    })
}

/// None for a policy of the other address family, or of one device or socket.
fn compare(message: &[u8], packet: &IpsecFor) -> Option<Compared> {
    let (info, attributes) = (message.get(..POLICY)?, Attributes::after(message, POLICY));
    let family = u16::from_ne_bytes([info[40], info[41]]).try_into().ok()?;
    let network =
        |address: usize, length: usize| IpNet::new(address_of_family(family, &info[address..])?, info[length]).ok();
    let (destination, source) = (network(0, 42)?, network(16, 43)?);
    let for_one_device = u32_at(info, 48)? != 0 || attributes.u32(XFRMA_IF_ID).is_some_and(|id| id != 0);
    if for_one_device || source.addr().is_ipv4() != packet.source.address.is_ipv4() {
        return None;
    }
    let other_port = |end: Endpoint, at: usize| {
        let [port, mask] = [at, at + 2].map(|at| u16::from_be_bytes([info[at], info[at + 1]]));
        ((end.port.unwrap_or(0) ^ port) & mask != 0).then_some(port)
    };
    let mark = attributes.bytes(XFRMA_MARK).and_then(|mark| u32_at(mark, 0).zip(u32_at(mark, 4)));
    let unmet = [
        (!source.contains(&packet.source.address)).then_some(IpsecSelector::Source),
        (!destination.contains(&packet.destination.address)).then_some(IpsecSelector::Destination),
        other_port(packet.source, 36).map(IpsecSelector::SourcePort),
        other_port(packet.destination, 32).map(IpsecSelector::DestinationPort),
        (![0, packet.protocol.0].contains(&info[44])).then_some(IpsecSelector::Protocol(Protocol(info[44]))),
        mark.filter(|&(value, mask)| packet.mark & mask != value)
            .map(|(value, mask)| IpsecSelector::Mark { value, mask }),
    ];
    let required = attributes.bytes(XFRMA_TMPL).is_some_and(|template| template.get(50) == Some(&0));
    Some(Compared {
        way: *[IpsecWay::In, IpsecWay::Out, IpsecWay::Forward].get(usize::from(info[160]))?,
        priority: u32_at(info, 152)?,
        source,
        destination,
        effect: match (info[161] != 0, required) {
            (true, _) => Effect::Blocks,
            (false, true) => Effect::Encrypts,
            (false, false) => Effect::Passes,
        },
        unmet: unmet.into_iter().flatten().collect(),
    })
}

#[cfg(test)]
mod tests {
    use lasthop_model::NetnsId;

    use super::*;

    fn policy(destination: &str, priority: u32, effect: Effect, unmet: &[IpsecSelector]) -> Compared {
        let (source, destination) = ("10.1.1.0/24".parse().unwrap(), destination.parse().unwrap());
        Compared { way: IpsecWay::Out, priority, source, destination, effect, unmet: unmet.to_vec() }
    }

    /// The destination of the nearest miss, for a packet to 10.1.2.3.
    fn miss(all: &[Compared]) -> Option<String> {
        let (source, destination) = ("10.1.1.1:1024".parse().unwrap(), "10.1.2.3:80".parse().unwrap());
        let packet = IpsecFor { namespace: NetnsId(1), protocol: Protocol::TCP, source, destination, mark: 0 };
        nearest(all, IpsecWay::Out, &packet).map(|miss| miss.destination.to_string())
    }

    #[test]
    fn a_policy_for_other_traffic_is_no_miss() {
        let to = |network| policy(network, 1, Effect::Encrypts, &[IpsecSelector::Destination]);
        assert_eq!(miss(&[to("10.1.128.0/24"), to("10.1.3.0/24")]).unwrap(), "10.1.3.0/24");
        assert_eq!(miss(&[to("10.2.2.0/24")]), None);
        let port = IpsecSelector::DestinationPort(443);
        assert_eq!(miss(&[policy("0.0.0.0/0", 1, Effect::Encrypts, &[port])]), None);
        assert_eq!(miss(&[policy("10.1.2.0/24", 1, Effect::Encrypts, &[port, IpsecSelector::Source])]), None);
    }

    #[test]
    fn a_policy_that_would_not_have_helped_is_no_miss() {
        let near = |priority, effect| policy("10.1.2.0/24", priority, effect, &[IpsecSelector::Source]);
        let block = || policy("10.0.0.0/8", 5, Effect::Blocks, &[]);
        assert!(miss(&[block(), near(4, Effect::Passes)]).is_some());
        assert_eq!(miss(&[block(), near(6, Effect::Encrypts)]), None);
        assert_eq!(miss(&[near(1, Effect::Passes), near(1, Effect::Blocks)]), None);
    }
}
