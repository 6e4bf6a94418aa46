//! What the test's datagrams meet in the private namespace:
//!
//! ```text
//! table ip nat    { chain OUTPUT { udp dport 7001 dnat to :7002 } }
//! table ip filter { chain INPUT  { udp dport 7004 accept; udp dport 7003 drop } }
//! ```
//!
//! A module that the kernel loaded for these would stay. So they are built from what the node has loaded already.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::{Context, Result};
use lasthop_model::{Family, NetnsId};
use lasthop_rules::nla::Body;
use rustix::net::netlink::NETFILTER;

use crate::capture::nft_batch::{
    ACCEPT, DROP, NEW_CHAIN, NEW_RULE, NEW_TABLE, REGISTER, commit, expression, immediate, message, verdict,
};
use crate::inventory::netlink::Netlink;
use crate::inventory::netns::Netns;
use crate::inventory::rules::modules;

pub const CLIENT: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 2), 0);
const TRANSLATED: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7001);
pub const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7002);
pub const DROPPED: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7003);
const UNUSED_PORT: u16 = 7004;
pub const DATA: &[u8] = b"lasthop doctor";

pub const LOOPBACK_INDEX: u32 = 1;
pub const LOOPBACK_MTU: u32 = 4321;
/// The table, chain and position of the rule that drops.
pub const DROPPING_RULE: (&str, &str, Option<u32>) = ("filter", "INPUT", Some(2));

const INPUT: u32 = 1;
const OUTPUT: u32 = 3;
const TRANSPORT_HEADER: u32 = 2;
/// Where UDP's header has the destination port.
const PORT_OFFSET: u32 = 2;

/// How the port is translated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nat {
    Nftables,
    /// By the target that iptables-nft uses.
    Xtables,
    /// By a rule that writes the port, without conntrack.
    Stateless,
}

pub struct Course {
    pub namespace: NetnsId,
    /// Or why the namespace has no rules. The second datagram is then dropped for want of a socket.
    pub nat: Result<Nat, String>,
}

impl Course {
    pub fn lay(netns: &Netns) -> Result<Self> {
        raise_loopback(netns).context("cannot set up a private namespace's loopback device")?;
        let nat = match modules::has_nftables() {
            true => add_rules(netns).map_err(|error| format!("cannot add nftables rules: {error}")),
            false => Err("the nf_tables module is not loaded".into()),
        };
        Ok(Self { namespace: netns.id(), nat })
    }

    pub fn has_rules(&self) -> bool {
        self.nat.is_ok()
    }

    /// Where the datagram for [`SERVER`] is sent.
    pub fn entrance(&self) -> SocketAddrV4 {
        if self.has_rules() { TRANSLATED } else { SERVER }
    }
}

fn raise_loopback(netns: &Netns) -> io::Result<()> {
    let up = libc::IFF_UP.cast_unsigned();
    // An `ifinfomsg`: the family and type, the index, the flags, and which flags to change.
    let header = [0, LOOPBACK_INDEX, up, up].map(u32::to_ne_bytes);
    let request = Body::new(header.as_flattened()).u32(libc::IFLA_MTU, LOOPBACK_MTU);
    netns.netlink(None)?.get(libc::RTM_SETLINK, &request).map(drop)
}

fn add_rules(netns: &Netns) -> io::Result<Nat> {
    let mut netlink = netns.netlink(Some(NETFILTER))?;
    let rules = [verdict(to_port(UNUSED_PORT), ACCEPT), verdict(to_port(DROPPED.port()), DROP)];
    add_table(&mut netlink, &Chain { table: "filter", name: "INPUT", hook: INPUT, kind: "filter" }, &rules)?;

    let mut translate = |nat: Nat| {
        let kind = if nat == Nat::Stateless { "filter" } else { "nat" };
        add_table(&mut netlink, &Chain { table: "nat", name: "OUTPUT", hook: OUTPUT, kind }, &[translation(nat)])
    };
    let needs: [(Nat, &[&str]); 2] =
        [(Nat::Nftables, &["nft_chain_nat", "nft_nat"]), (Nat::Xtables, &["nft_chain_nat", "nft_compat", "xt_nat"])];
    for (nat, needed) in needs {
        if needed.iter().copied().all(modules::needs_no_loading) && translate(nat).is_ok() {
            return Ok(nat);
        }
    }
    translate(Nat::Stateless).map(|()| Nat::Stateless)
}

struct Chain {
    table: &'static str,
    name: &'static str,
    hook: u32,
    kind: &'static str,
}

/// Adds a table with one base chain.
fn add_table(netlink: &mut Netlink, chain: &Chain, rules: &[Body]) -> io::Result<()> {
    let table = message(Family::Ip).text(1, chain.table);
    let hook = Body::default().be32(1, chain.hook).be32(2, 0);
    let base = table.clone().text(3, chain.name).nested(4, hook).text(7, chain.kind);
    let rules = rules.iter().map(|rule| (NEW_RULE, table.clone().text(2, chain.name).nested(4, rule.clone())));
    let changes: Vec<_> = [(NEW_TABLE, table.clone()), (NEW_CHAIN, base)].into_iter().chain(rules).collect();
    commit(netlink, &changes)
}

/// A list of expressions that holds `udp dport PORT`.
fn to_port(port: u16) -> Body {
    const L4PROTO: u32 = 16;
    const EQUAL: u32 = 0;
    let equals = |list: Body, value: &[u8]| {
        let value = Body::default().bytes(1, value);
        expression(list, "cmp", Body::default().be32(1, REGISTER).be32(2, EQUAL).nested(3, value))
    };
    let protocol = expression(Body::default(), "meta", Body::default().be32(1, REGISTER).be32(2, L4PROTO));
    let udp = equals(protocol, &[libc::IPPROTO_UDP as u8]);
    equals(expression(udp, "payload", port_field().be32(1, REGISTER)), &port.to_be_bytes())
}

fn port_field() -> Body {
    Body::default().be32(2, TRANSPORT_HEADER).be32(3, PORT_OFFSET).be32(4, 2)
}

fn translation(nat: Nat) -> Body {
    const DNAT: u32 = 1;
    const PORTS_GIVEN: u32 = 2;
    const INTERNET_CHECKSUM: u32 = 1;
    const CHECKSUM_OFFSET: u32 = 6;
    let (matched, port) = (to_port(TRANSLATED.port()), SERVER.port().to_be_bytes());
    match nat {
        Nat::Nftables => {
            let dnat = Body::default().be32(1, DNAT).be32(2, Family::Ip.to_kernel().into()).be32(5, REGISTER);
            expression(immediate(matched, &port), "nat", dnat)
        }
        Nat::Xtables => {
            // A count of ranges, and the one range: its flags, two addresses, two ports, and padding.
            let info = [&1_u32.to_ne_bytes()[..], &PORTS_GIVEN.to_ne_bytes(), &[0; 8], &port, &port, &[0; 4]].concat();
            expression(matched, "target", Body::default().text(1, "DNAT").be32(2, 0).bytes(3, &info))
        }
        Nat::Stateless => {
            let write = port_field().be32(5, REGISTER).be32(6, INTERNET_CHECKSUM).be32(7, CHECKSUM_OFFSET);
            expression(immediate(matched, &port), "payload", write)
        }
    }
}
