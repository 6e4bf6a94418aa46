//! flannel. It routes the other nodes' pods into its tunnel device, and masquerades what leaves the pod network.

use super::{Claim, Fix, Matched, Owner, Ownership, Role, Routed};

pub(super) const OWNER: Owner = Owner { program: "flannel", claim, claim_route };

const RESTART: &str = "It writes the tunnel's device, routes and peers from each Node's annotations when it starts, so \
                       check those, and restart it on the node that is wrong.";

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let rule = matched.rule();
    let in_its_table = ["flannel-ipv4", "flannel-ipv6"].contains(&&*rule.table);
    (in_its_table || ["FLANNEL-POSTRTG", "FLANNEL-FWD"].contains(&&*rule.chain)).then(Claim::default)
}

fn claim_route(routed: &Routed<'_>) -> Option<Claim> {
    let numbered = ["flannel.", "flannel-v6."].into_iter().any(|start| routed.device_is_numbered(start));
    (numbered || routed.device_is(&["flannel-wg", "flannel-wg-v6"])).then(|| Claim::route(fix()))
}

/// For a route to another node's pods that is not there, on a node that has flannel's files.
pub(crate) fn of_missing_route() -> Ownership {
    Ownership { program: OWNER.program, claim: Claim { role: Role::MissingRoute, ..Claim::route(fix()) } }
}

fn fix() -> Fix {
    let columns = r"custom-columns=NODE:.metadata.name,AT:.metadata.annotations.flannel\.alpha\.coreos\.com/public-ip,TUNNEL:.metadata.annotations.flannel\.alpha\.coreos\.com/backend-data";
    Fix::showing(RESTART, &["kubectl", "get", "nodes", "-o", columns])
}
