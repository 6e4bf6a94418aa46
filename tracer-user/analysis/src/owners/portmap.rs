//! The CNI portmap plugin, which forwards a pod's `hostPort`.
//!
//! With its nftables backend, each DNAT rule of its table has the container's id as its comment. With iptables,
//! `CNI-HOSTPORT-DNAT` has one jump for each pod, to a chain `CNI-DN-HASH` that holds the pod's DNAT
//! rules. The jump's comment names the pod's sandbox container and its network. The plugin removes both only when the
//! container runtime calls it as the pod ends, so rules can outlive their pod.

use lasthop_model::Action;

use super::{Claim, Fix, Matched, Object, Owner};
use crate::decoded_rule::DecodedRule;
use crate::diagnosis::commands;

pub(super) const OWNER: Owner = Owner { program: "portmap", claim, claim_route: super::routed::none };

pub const STALE_RULE_FIX: &str =
    "Delete the stale rule, and the jump that leads to it. Its pod was removed without its CNI cleaning up.";

const SHARED_CHAINS: [&str; 3] = ["CNI-HOSTPORT-DNAT", "CNI-HOSTPORT-SETMARK", "CNI-HOSTPORT-MASQ"];
const NFT_TABLE: &str = "cni_hostport";
const POD_CHAIN_PREFIX: &str = "CNI-DN-";

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let rule = matched.rule();
    let jump = if rule.table == NFT_TABLE {
        None
    } else if rule.chain.starts_with(POD_CHAIN_PREFIX) {
        matched.jumps().next()
    } else if SHARED_CHAINS.contains(&&*rule.chain) {
        Some(&matched.decoded)
    } else {
        return None;
    };
    let container = match rule.table == NFT_TABLE {
        true => matched.decoded.comments.first().map(String::as_str),
        false => jump.and_then(container),
    };
    let inspect = container.filter(|id| commands::is_plain_name(id)).map(|id| ["crictl", "inspectp", id]);
    let commands = inspect.iter().map(|command| commands::quoted(command)).collect();
    Some(Claim {
        objects: container.map(|id| Object { kind: "container", name: id.to_owned() }).into_iter().collect(),
        fix: matches!(rule.action, Action::Dnat(_)).then_some(Fix { advice: STALE_RULE_FIX, commands, change: None }),
        ..Claim::default()
    })
}

/// The id in a jump's comment, which is `dnat name: "NETWORK" id: "CONTAINER"`.
fn container<'a>(jump: &'a DecodedRule<'_>) -> Option<&'a str> {
    jump.comments.iter().find_map(|comment| comment.split_once(" id: \"")?.1.strip_suffix('"'))
}
