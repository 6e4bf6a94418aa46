//! Policy routing: the rules that `ip rule` lists.

use std::fmt::Write;
use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

use super::netlink::Netlink;
use super::rtnetlink::{address, collect, optional, u32_at};
use lasthop_model::{Protocol, RouteKind};
use lasthop_rules::nla::{Attributes, Body};

const HEADER: usize = 12;
const FIB_RULE_INVERT: u32 = 2;
const FRA_DST: u16 = 1;
const FRA_SRC: u16 = 2;
const FRA_IIFNAME: u16 = 3;
const FRA_GOTO: u16 = 4;
const FRA_PRIORITY: u16 = 6;
const FRA_FWMARK: u16 = 10;
const FRA_SUPPRESS_PREFIXLEN: u16 = 14;
const FRA_TABLE: u16 = 15;
const FRA_FWMASK: u16 = 16;
const FRA_OIFNAME: u16 = 17;
const FRA_UID_RANGE: u16 = 20;
const FRA_IP_PROTO: u16 = 22;
const FRA_SPORT_RANGE: u16 = 23;
const FRA_DPORT_RANGE: u16 = 24;
const FRA_DSCP: u16 = 25;
/// The priority and the table of the rules that every namespace starts with: local, main and default.
const DEFAULTS: [(u32, u32); 3] = [(0, 255), (32766, 254), (32767, 253)];

/// What a lookup knows of its packet.
pub struct Key<'a> {
    pub source: Option<IpAddr>,
    pub destination: IpAddr,
    /// `lo` for a packet from a socket.
    pub input: &'a str,
    pub mark: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Lookup(u32),
    /// Continues at the rule with this priority.
    Goto(u32),
    Refuse(RouteKind),
    Other,
}

#[derive(Debug)]
pub struct PolicyRule {
    priority: u32,
    inverted: bool,
    source: Option<IpNet>,
    pub destination: Option<IpNet>,
    /// The value and its mask.
    mark: Option<(u32, u32)>,
    input: Option<String>,
    /// Conditions on what a [`Key`] lacks, such as ports, as `ip rule` prints them. They count as unmet.
    others: String,
    pub action: Action,
    /// `suppress_prefixlength`: a route with a prefix of this length or less is ignored.
    suppress: Option<u32>,
}

impl PolicyRule {
    /// Whether a route with this prefix, found in the rule's table, ends the lookup.
    pub fn takes(&self, prefix: IpNet) -> bool {
        self.suppress.is_none_or(|length| u32::from(prefix.prefix_len()) > length)
    }

    pub fn is_default(&self) -> bool {
        let unconditional = !self.inverted
            && self.source.is_none()
            && self.destination.is_none()
            && self.mark.is_none()
            && self.input.is_none()
            && self.others.is_empty()
            && self.suppress.is_none();
        unconditional && matches!(self.action, Action::Lookup(table) if DEFAULTS.contains(&(self.priority, table)))
    }

    /// The rule as `ip rule` prints it. Returns None for the three rules that every namespace has.
    pub fn shown(&self) -> Option<String> {
        (!self.is_default()).then(|| self.text())
    }

    /// Whether it is for particular sources, or for a mark.
    pub fn selects_senders(&self) -> bool {
        !self.inverted && (self.source.is_some() || self.mark.is_some())
    }

    fn matches(&self, key: &Key<'_>) -> bool {
        let met = self.others.is_empty()
            && self.source.is_none_or(|net| key.source.is_some_and(|source| net.contains(&source)))
            && self.destination.is_none_or(|net| net.contains(&key.destination))
            && self.mark.is_none_or(|(value, mask)| (key.mark ^ value) & mask == 0)
            && self.input.as_ref().is_none_or(|input| input == key.input);
        met != self.inverted
    }

    pub fn text(&self) -> String {
        let net = |net: IpNet| {
            if net.prefix_len() == net.max_prefix_len() { net.addr().to_string() } else { net.to_string() }
        };
        let words = [
            Some(format!("{}:", self.priority)),
            self.inverted.then(|| "not".into()),
            Some(format!("from {}", self.source.map_or("all".into(), net))),
            self.destination.map(|destination| format!("to {}", net(destination))),
            self.mark.map(|mark| match mark {
                (value, u32::MAX) => format!("fwmark {}", hex(value)),
                (value, mask) => format!("fwmark {}/{}", hex(value), hex(mask)),
            }),
            self.input.as_ref().map(|input| format!("iif {input}")),
            self.others.strip_prefix(' ').map(Into::into),
            Some(match self.action {
                Action::Lookup(253) => "lookup default".into(),
                Action::Lookup(254) => "lookup main".into(),
                Action::Lookup(255) => "lookup local".into(),
                Action::Lookup(table) => format!("lookup {table}"),
                Action::Goto(priority) => format!("goto {priority}"),
                Action::Refuse(RouteKind::Blackhole) => "blackhole".into(),
                Action::Refuse(RouteKind::Prohibit) => "prohibit".into(),
                Action::Refuse(_) => "unreachable".into(),
                Action::Other => "nop".into(),
            }),
            self.suppress.map(|length| format!("suppress_prefixlength {length}")),
        ];
        words.into_iter().flatten().collect::<Vec<String>>().join(" ")
    }
}

/// A number as C's `%#x` prints it, where zero has no `0x`.
fn hex(value: u32) -> String {
    if value == 0 { "0".into() } else { format!("{value:#x}") }
}

/// The rules of a family, in the order in which the kernel tries them.
pub fn rules(netlink: &mut Netlink, family: u8) -> io::Result<Vec<PolicyRule>> {
    let mut header = [0; HEADER];
    header[0] = family;
    let rules = collect(netlink, libc::RTM_GETRULE, &Body::new(&header), parse);
    Ok(optional(rules, &[libc::EAFNOSUPPORT, libc::EOPNOTSUPP])?.unwrap_or_default())
}

/// The rules that a packet meets and matches, with jumps followed.
pub fn matching<'a>(rules: &'a [PolicyRule], key: &Key<'_>) -> Vec<&'a PolicyRule> {
    let mut resume_at = 0;
    let mut matched = Vec::new();
    for rule in rules.iter().filter(|rule| rule.matches(key)) {
        match rule.action {
            _ if rule.priority < resume_at => {}
            Action::Goto(target) if rules.iter().any(|rule| rule.priority == target) => resume_at = target,
            _ => matched.push(rule),
        }
    }
    matched
}

fn parse(message: &[u8]) -> Option<PolicyRule> {
    let &[_, destination_length, source_length, tos, table, _, _, action] = message.first_chunk()?;
    let attributes = Attributes::after(message, HEADER);
    let net = |kind, length| IpNet::new(address(attributes.bytes(kind)?)?, length).ok();
    let (mark, mask) = (attributes.u32(FRA_FWMARK), attributes.u32(FRA_FWMASK));
    Some(PolicyRule {
        priority: attributes.u32(FRA_PRIORITY).unwrap_or(0),
        inverted: u32_at(message, 8)? & FIB_RULE_INVERT != 0,
        source: net(FRA_SRC, source_length),
        destination: net(FRA_DST, destination_length),
        mark: mark.or(mask).map(|_| (mark.unwrap_or(0), mask.unwrap_or(u32::MAX))),
        input: attributes.text(FRA_IIFNAME),
        others: other_conditions(attributes, tos),
        action: match action {
            1 => Action::Lookup(attributes.u32(FRA_TABLE).unwrap_or(table.into())),
            2 => Action::Goto(attributes.u32(FRA_GOTO)?),
            // `FR_ACT_BLACKHOLE`, `_UNREACHABLE` and `_PROHIBIT` have the numbers of the `RTN_*` types of those names.
            6..=8 => Action::Refuse(RouteKind::from_kernel(action)),
            _ => Action::Other,
        },
        suppress: attributes.u32(FRA_SUPPRESS_PREFIXLEN).filter(|&length| length != u32::MAX),
    })
}

fn other_conditions(attributes: Attributes<'_>, tos: u8) -> String {
    let ports = |kind| {
        let [a, b, c, d] = attributes.array(kind)?;
        let (low, high) = (u16::from_ne_bytes([a, b]), u16::from_ne_bytes([c, d]));
        Some(if low == high { low.to_string() } else { format!("{low}-{high}") })
    };
    let users = attributes.bytes(FRA_UID_RANGE).and_then(|range| Some((u32_at(range, 0)?, u32_at(range, 4)?)));
    let conditions = [
        ("tos", (tos != 0).then(|| format!("{tos:#04x}"))),
        ("oif", attributes.text(FRA_OIFNAME)),
        ("uidrange", users.map(|(low, high)| format!("{low}-{high}"))),
        ("ipproto", attributes.u8(FRA_IP_PROTO).map(|number| Protocol(number).to_string())),
        ("sport", ports(FRA_SPORT_RANGE)),
        ("dport", ports(FRA_DPORT_RANGE)),
        ("dscp", attributes.u8(FRA_DSCP).map(|dscp| dscp.to_string())),
    ];
    let mut text = String::new();
    for (name, value) in conditions {
        if let Some(value) = value {
            let _ = write!(text, " {name} {value}");
        }
    }
    text
}
