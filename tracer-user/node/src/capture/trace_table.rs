//! The two nftables tables that lasthop may own. Both go when its process does.
//!
//! One is in a namespace of its own, where nobody sees it. The other, the trace table, is part of the node's ruleset
//! while lasthop runs, and so it is saved by `nft list ruleset`. `nft -f` refuses a whole file for one line that it
//! cannot load, which would leave the node without its firewall. The table is therefore built to be listed like this:
//!
//! ```text
//! table inet lasthop-1a2b3c4d  { # progname lasthop
//!     flags owner
//!     chain prerouting {
//!         type filter hook prerouting priority -2147482648; policy accept;
//!         iifname != "/" # " xt match bpf meta nftrace set 1 accept
//! ```
//!
//! - nft cannot load an xt match, and no expression of its own can ask a BPF program. So the rule begins with a test
//!   that always holds, whose listing turns the rest of the line into a comment. Loaded again, the rule does nothing.
//! - Only its owner may change the table, so a file that names it could not be loaded while lasthop runs. The name
//!   therefore ends in a space, and the file names another table.
//! - That copy has `flags owner` too, so it belongs to `nft` and goes as soon as `nft` exits.
//!
//! `iptables-save` never reads tables of the `inet` family. nft's JSON has no comments, so `nft -j` still cannot load it.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::net::netlink::NETFILTER;

use super::nft_batch::{
    ACCEPT, DELETE_RULES, NEW_CHAIN, NEW_RULE, NEW_TABLE, REGISTER, commit, expression, immediate, message, verdict,
};
use crate::inventory::netlink::Netlink;
use crate::inventory::netns::Netns;
use lasthop_model::Family;
use lasthop_rules::nla::Body;

/// What every such table's name begins with.
pub const TABLE_PREFIX: &str = "lasthop";

/// The table belongs to the socket that made it.
const OWNER: u32 = 2;
/// After lasthop's first hook program, which decides whether a packet is followed, and before all else.
const PRIORITY: i32 = i32::MIN + 1000;

/// No device has this name. nft prints it between quotes as it is, so it ends the string and begins a comment.
const BEGINS_A_COMMENT: &[u8; 16] = b"/\" # \0\0\0\0\0\0\0\0\0\0\0";

/// Appends `meta nftrace set 1` to a list of expressions.
fn set_trace_flag(list: Body) -> Body {
    const NFTRACE: u32 = 12;
    expression(immediate(list, &[1]), "meta", Body::default().be32(2, NFTRACE).be32(3, REGISTER))
}

/// Appends `accept`, which ends only this chain, as its policy would. The trace then has one message about the chain,
/// and not two more about its end and its policy.
fn accept(list: Body) -> Body {
    verdict(list, ACCEPT)
}

/// A list of expressions that holds `iifname != BEGINS_A_COMMENT`, which is true of every packet.
fn begin_a_comment() -> Body {
    const IIFNAME: u32 = 6;
    const NOT_EQUAL: u32 = 1;
    let load = Body::default().be32(1, REGISTER).be32(2, IIFNAME);
    let name = Body::default().bytes(1, BEGINS_A_COMMENT);
    let compare = Body::default().be32(1, REGISTER).be32(2, NOT_EQUAL).nested(3, name);
    expression(expression(Body::default(), "meta", load), "cmp", compare)
}

/// Appends an xt `bpf` match that runs `program`.
fn matching(list: Body, program: BorrowedFd<'_>) -> Body {
    const BY_DESCRIPTOR: u16 = 2;
    let mut info = [0; 528];
    info[..2].copy_from_slice(&BY_DESCRIPTOR.to_ne_bytes());
    info[4..8].copy_from_slice(&program.as_raw_fd().to_ne_bytes());
    expression(list, "match", Body::default().text(1, "bpf").be32(2, 1).bytes(3, &info))
}

/// The kernel's global switch for nftables tracing, which is off again once this is dropped.
///
/// The rule that turns it on is in a chain on no hook, in an empty namespace that only the socket keeps alive. No
/// packet gets the flag and no ruleset of the node changes, but every match then passes a function that can be probed.
pub struct TracingSwitch {
    netlink: Netlink,
    is_on: bool,
}

impl TracingSwitch {
    const CHAIN: &str = "switch";

    pub fn new(on: bool) -> io::Result<Self> {
        let mut netlink = Netns::in_a_new_one(|| Netlink::open(Some(NETFILTER)))??;
        let table = message(Family::Ip).text(1, TABLE_PREFIX);
        commit(&mut netlink, &[(NEW_TABLE, table.clone()), (NEW_CHAIN, table.text(3, Self::CHAIN))])?;
        let mut switch = Self { netlink, is_on: false };
        switch.set(on).map(|()| switch)
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// It is on when this returns. It goes off a little later, once the kernel has freed the rule.
    pub fn set(&mut self, on: bool) -> io::Result<()> {
        let rules = message(Family::Ip).text(1, TABLE_PREFIX).text(2, Self::CHAIN);
        match (self.is_on, on) {
            (false, true) => {
                commit(&mut self.netlink, &[(NEW_RULE, rules.nested(4, set_trace_flag(Body::default())))])?
            }
            (true, false) => commit(&mut self.netlink, &[(DELETE_RULES, rules)])?,
            _ => {}
        }
        self.is_on = on;
        Ok(())
    }
}

/// A name for the trace table that no other lasthop has. The space at its end is explained above.
pub fn unique_name() -> String {
    format!("{TABLE_PREFIX}-{:08x} ", RandomState::new().hash_one(0) as u32)
}

/// Adds a table that sets the trace flag on the packets that `program` accepts, for as long as the socket is held.
///
/// The kernel clears the flag at each veth and tunnel, so it is set again wherever a packet enters a namespace.
pub fn flag_followed_packets(netns: &Netns, name: &str, program: BorrowedFd<'_>) -> io::Result<Netlink> {
    let mut netlink = netns.netlink(Some(NETFILTER))?;
    let table = message(Family::Inet).text(1, name);
    let mut changes = vec![(NEW_TABLE, table.clone().be32(2, OWNER))];
    for (chain, hook) in [("prerouting", 0), ("output", 3)] {
        let hook = Body::default().be32(1, hook).be32(2, PRIORITY.cast_unsigned());
        changes.push((NEW_CHAIN, table.clone().text(3, chain).nested(4, hook).text(7, "filter")));
        let expressions = accept(set_trace_flag(matching(begin_a_comment(), program)));
        changes.push((NEW_RULE, table.clone().text(2, chain).nested(4, expressions)));
    }
    commit(&mut netlink, &changes)?;
    Ok(netlink)
}
