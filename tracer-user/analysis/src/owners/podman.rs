//! Podman's networks, whose rules netavark writes: in a table of its own, or in iptables chains named after it.

use super::{Claim, Fix, Matched, Owner, Routed};

pub(super) const OWNER: Owner = Owner { program: "podman", claim, claim_route };

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let rule = matched.rule();
    let isolates = ["NETAVARK-ISOLATION-", "NETAVARK_ISOLATION_"].iter().any(|start| rule.chain.starts_with(start));
    (isolates || rule.table == "netavark").then_some(())?;
    if !(isolates && matched.stops()) {
        return Some(Claim::default());
    }
    let advice = "Connect both containers to one network, or create the network without the option isolate.";
    Some(Claim {
        reason: Some(format!("Podman isolates its networks, and so stops {}", matched.packet())),
        fix: Some(Fix::showing(advice, &["podman", "network", "ls"])),
        ..Claim::default()
    })
}

fn claim_route(routed: &Routed<'_>) -> Option<Claim> {
    let advice = "If its network overlaps one that you need, create it with another --subnet, or set default_subnet in \
                  containers.conf.";
    let fix = Fix::showing(advice, &["podman", "network", "ls"]);
    ["podman", "cni-podman"].into_iter().any(|start| routed.device_is_numbered(start)).then(|| Claim::route(fix))
}
