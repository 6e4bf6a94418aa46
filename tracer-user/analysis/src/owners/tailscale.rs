//! Tailscale. It takes all of 100.64.0.0/10 for its own, and drops packets from there that do not come by its device.
//! Clusters and clouds use that range too.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;

use super::{Claim, Fix, Matched, Owner, Routed};

pub(super) const OWNER: Owner = Owner { program: "tailscale", claim, claim_route };

const RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 10);

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    ["ts-input", "ts-forward", "ts-postrouting"].contains(&&*matched.rule().chain).then_some(())?;
    if !matched.stops() {
        return Some(Claim::default());
    }
    if matched.rule().chain == "ts-forward" && matched.decoded.spares_established {
        let reason = format!(
            "Tailscale's stateful filtering stops {}, as it would be forwarded into the tailnet",
            matched.packet()
        );
        let fix = Fix::showing("Turn that off with --stateful-filtering=false.", &["tailscale", "debug", "prefs"]);
        return Some(Claim { reason: Some(reason), fix: Some(fix), ..Claim::default() });
    }
    let source = matched.ip().source;
    let in_range = matches!(source, IpAddr::V4(source) if RANGE.contains(&source));
    let advice = "With --netfilter-mode=nodivert it no longer calls its chains, and you decide where to.";
    Some(Claim {
        reason: in_range
            .then(|| format!("Tailscale takes {RANGE} for its own, and so stops {} from {source}", matched.packet())),
        fix: Some(Fix::showing(advice, &["tailscale", "debug", "prefs"])),
        ..Claim::default()
    })
}

fn claim_route(routed: &Routed<'_>) -> Option<Claim> {
    const TABLE: u32 = 52;
    let advice = "Its table comes before the main one. It has the subnets that peers advertise and, with an exit node, \
                  all else: see --accept-routes and --exit-node-allow-lan-access.";
    let is_own = routed.route.table == TABLE && routed.device_is_numbered("tailscale");
    is_own.then(|| Claim::route(Fix::showing(advice, &["tailscale", "status"])))
}
