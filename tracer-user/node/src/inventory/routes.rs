//! The route that a packet takes.
//!
//! The kernel makes the lookup. It does not say which policy rule chose the table, nor which entry made a lookup
//! fail, so both are worked out from its tables, and given only where they agree with its answer.

use std::cmp::Reverse;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use rustc_hash::FxHashSet;

use super::links;
use super::netlink::Netlink;
use super::policy::{self, Action, Key, PolicyRule};
use super::rtnetlink::{INET, INET6, address, collect, family, malformed, octets};
use lasthop_model::{Covering, IfIndex, Route, RouteKind, RouteTo, Routing};
use lasthop_rules::nla::{Attributes, Body};

const RTMSG: usize = 12;
const RTA_VIA: u16 = 18;
const RTM_F_LOOKUP_TABLE: u32 = 0x1000;
const RTM_F_FIB_MATCH: u32 = 0x2000;
const MAIN_TABLE: u32 = libc::RT_TABLE_MAIN as u32;

/// An entry of a routing table.
struct Entry {
    route: Route,
    metric: u32,
    /// It is a `throw` route, which sends the lookup on to the next policy rule.
    throws: bool,
}

pub fn lookup(netlink: &mut Netlink, query: &RouteTo) -> io::Result<Routing> {
    let input = match query.input {
        Some(device) => links::name(netlink, device)?.ok_or(io::ErrorKind::NotFound)?,
        None => "lo".into(),
    };
    let key = Key { source: query.source, destination: query.destination, input: &input, mark: query.mark };
    let all_rules = policy::rules(netlink, family(query.destination))?;
    let rules = policy::matching(&all_rules, &key);
    match netlink.get(libc::RTM_GETROUTE, &request(query)) {
        Ok(message) => {
            let mut route = parse(&message).ok_or_else(malformed)?.route;
            let local = matches!(route.kind, RouteKind::Local | RouteKind::Broadcast);
            if local && route.table == MAIN_TABLE && all_rules.iter().all(PolicyRule::is_default) {
                // Until a policy rule is added, IPv4 keeps the local table within the main one.
                route.table = libc::RT_TABLE_LOCAL.into();
            }
            let chose = |rule: &&&PolicyRule| rule.action == Action::Lookup(route.table) && rule.takes(route.prefix);
            route.rule = rules.iter().find(chose).and_then(|rule| rule.shown());
            if let Some(device) = route.device {
                route.device_name = links::name(netlink, device)?;
            }
            Ok(Routing::Found(route))
        }
        Err(error) => {
            let errno = error.raw_os_error().filter(|errno| ![libc::EAGAIN, libc::ENOBUFS].contains(errno));
            let errno = errno.ok_or(error)?;
            // For a received packet, the kernel may give EHOSTUNREACH whichever kind of route refused it.
            let explains = |route: &Route| {
                // An `unreachable` policy rule gives ENETUNREACH, where an `unreachable` route gives EHOSTUNREACH.
                let by_rule = route.table == 0 && route.kind == RouteKind::Unreachable;
                (if by_rule { Some(libc::ENETUNREACH) } else { errno_of(route.kind) })
                    .is_some_and(|own| own == errno || query.input.is_some() && errno == libc::EHOSTUNREACH)
            };
            Ok(walk(netlink, &rules, query.destination)?
                .filter(explains)
                .map_or(Routing::Failed(errno), Routing::Found))
        }
    }
}

/// The devices of the main table's default routes.
pub fn default_devices(netlink: &mut Netlink) -> io::Result<Vec<IfIndex>> {
    let mut defaults = entries(netlink, 0, |route| route.table == MAIN_TABLE && route.prefix.prefix_len() == 0)?;
    defaults.sort_by_key(|entry| entry.metric);
    Ok(defaults.iter().filter_map(|entry| entry.route.device).collect())
}

/// The main table's routes that need no gateway, without IPv6's link-local ones.
pub fn on_link(netlink: &mut Netlink) -> io::Result<Vec<Route>> {
    let found = entries(netlink, 0, |route| {
        (route.table, route.kind, route.gateway) == (MAIN_TABLE, RouteKind::Unicast, None) && !is_link_local(route)
    })?;
    Ok(found.into_iter().map(|entry| entry.route).collect())
}

/// The routes, in any table, whose prefix lies within a network.
pub fn within(netlink: &mut Netlink, network: IpNet) -> io::Result<Vec<Route>> {
    let found = entries(netlink, family(network.addr()), |route| network.contains(&route.prefix))?;
    Ok(found.into_iter().map(|entry| entry.route).collect())
}

/// The routes whose prefix holds an address: all of them in the main table, and the best one of each other table.
pub fn covering(netlink: &mut Netlink, destination: IpAddr) -> io::Result<Vec<Covering>> {
    const MOST_ROUTES: usize = 8;
    const MOST_RULES: usize = 3;
    let rules = policy::rules(netlink, family(destination))?;
    let mut found = entries(netlink, family(destination), |route| route.prefix.contains(&destination))?;
    found
        .sort_by_key(|entry| (entry.route.table != MAIN_TABLE, Reverse(entry.route.prefix.prefix_len()), entry.metric));
    let mut tables = FxHashSet::default();
    found.retain(|entry| (tables.insert(entry.route.table) || entry.route.table == MAIN_TABLE) && !entry.throws);
    let describe = |Entry { mut route, .. }| {
        route.device_name = route.device.map(|device| links::name(netlink, device)).transpose()?.flatten();
        let leading = rules.iter().filter(|rule| rule.action == Action::Lookup(route.table));
        Ok(Covering { rules: leading.take(MOST_RULES).map(PolicyRule::text).collect(), route })
    };
    found.into_iter().take(MOST_ROUTES).map(describe).collect()
}

fn errno_of(kind: RouteKind) -> Option<i32> {
    match kind {
        RouteKind::Blackhole => Some(libc::EINVAL),
        RouteKind::Unreachable => Some(libc::EHOSTUNREACH),
        RouteKind::Prohibit => Some(libc::EACCES),
        _ => None,
    }
}

/// Repeats the kernel's lookup through these policy rules, and gives the route at which it ends. If a rule refuses the
/// packet without looking at a table, the route's table is 0.
fn walk(netlink: &mut Netlink, rules: &[&PolicyRule], destination: IpAddr) -> io::Result<Option<Route>> {
    let entries = entries(netlink, family(destination), |route| route.prefix.contains(&destination))?;
    Ok(rules.iter().find_map(|rule| {
        let route = match rule.action {
            Action::Lookup(table) => {
                let within = entries.iter().filter(|entry| entry.route.table == table);
                let best = within.min_by_key(|entry| (u8::MAX - entry.route.prefix.prefix_len(), entry.metric))?;
                let ends = !best.throws && (errno_of(best.route.kind).is_some() || rule.takes(best.route.prefix));
                ends.then(|| best.route.clone())?
            }
            Action::Refuse(kind) => {
                let prefix = rule.destination.or(IpNet::new(unspecified(family(destination))?, 0).ok())?;
                Route { kind, prefix, table: 0, gateway: None, device: None, device_name: None, rule: None, origin: 0 }
            }
            Action::Goto(_) | Action::Other => return None,
        };
        Some(Route { rule: rule.shown(), device: None, ..route })
    }))
}

fn entries(netlink: &mut Netlink, family: u8, wanted: impl Fn(&Route) -> bool) -> io::Result<Vec<Entry>> {
    let mut header = [0; RTMSG];
    header[0] = family;
    collect(netlink, libc::RTM_GETROUTE, &Body::new(&header), |message| {
        parse(message).filter(|entry| wanted(&entry.route))
    })
}

fn request(query: &RouteTo) -> Body {
    let bits = |address: IpAddr| if address.is_ipv4() { 32 } else { 128 };
    let source = query.source.filter(|source| source.is_ipv4() == query.destination.is_ipv4());
    let mut header = [0; RTMSG];
    header[..3].copy_from_slice(&[family(query.destination), bits(query.destination), source.map_or(0, bits)]);
    header[8..].copy_from_slice(&(RTM_F_FIB_MATCH | RTM_F_LOOKUP_TABLE).to_ne_bytes());
    let mut body = Body::new(&header).bytes(libc::RTA_DST, &octets(query.destination)).u32(libc::RTA_MARK, query.mark);
    if let Some(source) = source {
        body = body.bytes(libc::RTA_SRC, &octets(source));
    }
    if let Some(input) = query.input {
        body = body.u32(libc::RTA_IIF, input.0);
    }
    body
}

fn unspecified(family: u8) -> Option<IpAddr> {
    match family {
        INET => Some(Ipv4Addr::UNSPECIFIED.into()),
        INET6 => Some(Ipv6Addr::UNSPECIFIED.into()),
        _ => None,
    }
}

/// A route with several next hops gets neither gateway nor device: the choice depends on the packet's hash.
fn parse(message: &[u8]) -> Option<Entry> {
    let &[family, length, _, _, table, origin, _, kind] = message.first_chunk()?;
    let attributes = Attributes::after(message, RTMSG);
    let network = attributes.bytes(libc::RTA_DST).map_or(unspecified(family), address)?;
    let gateway = attributes.bytes(libc::RTA_GATEWAY).or_else(|| attributes.bytes(RTA_VIA)?.get(2..));
    Some(Entry {
        route: Route {
            kind: RouteKind::from_kernel(kind),
            prefix: IpNet::new(network, length).ok()?,
            table: attributes.u32(libc::RTA_TABLE).unwrap_or(table.into()),
            gateway: gateway.and_then(address),
            device: attributes.u32(libc::RTA_OIF).map(IfIndex),
            device_name: None,
            rule: None,
            origin,
        },
        metric: attributes.u32(libc::RTA_PRIORITY).unwrap_or(0),
        throws: kind == libc::RTN_THROW,
    })
}

/// The first few prefixes that the main table routes by a device, but for its link-local ones.
pub fn by_device(netlink: &mut Netlink, device: IfIndex) -> io::Result<Vec<IpNet>> {
    const MOST: usize = 8;
    let found = entries(netlink, 0, |route| {
        (route.table, route.device) == (MAIN_TABLE, Some(device)) && !is_link_local(route)
    })?;
    Ok(found.into_iter().map(|entry| entry.route.prefix).take(MOST).collect())
}

fn is_link_local(route: &Route) -> bool {
    matches!(route.prefix.addr(), IpAddr::V6(address) if address.is_unicast_link_local())
}

/// The rules for this lookup's own source or mark, ahead of the one that decided, whose tables do not cover its destination.
pub fn fruitless_rules(netlink: &mut Netlink, query: &RouteTo) -> io::Result<Vec<String>> {
    let input = query.input.map(|device| links::name(netlink, device)).transpose()?.flatten().unwrap_or("lo".into());
    let key = Key { source: query.source, destination: query.destination, input: &input, mark: query.mark };
    let all_rules = policy::rules(netlink, family(query.destination))?;
    if !all_rules.iter().any(PolicyRule::selects_senders) {
        return Ok(Vec::new());
    }
    let covering = entries(netlink, family(query.destination), |route| route.prefix.contains(&query.destination))?;
    let finds_nothing = |rule: &&PolicyRule| matches!(rule.action, Action::Lookup(table) if covering.iter().all(|entry| entry.route.table != table));
    let passed = policy::matching(&all_rules, &key).into_iter().take_while(finds_nothing);
    Ok(passed.filter(|rule| rule.selects_senders()).map(PolicyRule::text).collect())
}
