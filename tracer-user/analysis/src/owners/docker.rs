//! Docker's bridge networks, with its iptables backend.
//!
//! When Docker turns forwarding on, it sets the policy of FORWARD to DROP, which also stops all else that the host
//! forwards. `DOCKER-USER` is the one chain that it leaves to the user.

use std::net::Ipv4Addr;

use lasthop_model::{Direction, Endpoint, Family, Sighting};

use super::{Change, Claim, Fix, Matched, Object, Owner, Routed};
use crate::decoded_rule::Side;

pub(super) const OWNER: Owner = Owner { program: "docker", claim, claim_route };

const USER_CHAIN: &str = "DOCKER-USER";
/// How the names of the chains that keep networks apart begin.
const ISOLATING: [&str; 2] = ["DOCKER-ISOLATION-STAGE-", "DOCKER-INTERNAL"];

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let (rule, packet) = (matched.rule(), matched.packet());
    let presumed = matched.is_policy_after(|chain| chain == USER_CHAIN);
    let (reason, fix) = match &*rule.chain {
        _ if presumed => {
            let advice = "Since version 28, \"ip-forward-no-drop\": true in daemon.json keeps it from doing so.";
            let reason = format!(
                "the policy of {} {} is DROP, as Docker sets it, and no rule accepts {packet}",
                rule.table, rule.chain
            );
            (reason, Fix::showing(advice, &["docker", "version"]).with(Some(forward(matched))))
        }
        "DOCKER" if !matched.stops() => return Some(Claim::default()),
        "DOCKER" if was_published(matched) => (
            format!("Docker translated {packet} for a published port, and yet its rule for unpublished ones stops it"),
            Fix::showing(
                "The rule that accepts it is missing or comes too late, as DOCKER-INGRESS can. Restart Docker.",
                &["docker", "version"],
            ),
        ),
        "DOCKER" => (
            format!("Docker stops {packet}, as it is for no port that the container has published"),
            Fix::showing("Publish the port, or put the sender on the container's network.", &["docker", "ps"]),
        ),
        "PREROUTING" if is_against_direct_routing(matched) => {
            let advice = "Publish the port. To route to containers, set allow-direct-routing in daemon.json, or the \
                          network's option com.docker.network.bridge.trusted_host_interfaces.";
            let reason = format!(
                "since version 28 Docker takes packets for a container only from its bridge, and so stops {packet}"
            );
            (reason, Fix::showing(advice, &["docker", "version"]))
        }
        chain if matched.stops() && ISOLATING.iter().any(|start| chain.starts_with(start)) => (
            format!("Docker isolates its networks, and so stops {packet}"),
            Fix::showing("Connect both containers to one network.", &["docker", "network", "ls"]),
        ),
        _ => return None,
    };
    Some(Claim { reason: Some(reason), fix: Some(fix), presumed, ..Claim::default() })
}

/// Whether the packet's destination was translated in that namespace, as that of a published port is.
fn was_published(matched: &Matched<'_>) -> bool {
    let trail = matched.trail;
    let by_docker = |rule: &Sighting| rule.rule().is_some_and(|found| found.rule.chain.starts_with("DOCKER"));
    trail
        .rewrites()
        .filter_map(|one| one.rule)
        .any(|rule| rule.namespace == matched.sighting.namespace && by_docker(rule))
}

/// Whether it is the rule that Docker has in the raw table for each container, which has no other sign of its owner.
fn is_against_direct_routing(matched: &Matched<'_>) -> bool {
    let decoded = &matched.decoded;
    let is_its_bridge = |name: &String| name == "docker0" || super::routed::is_hashed(name, "br-", 12);
    let for_an_address = decoded.tested_sides == [Side::Destination] && decoded.comments.is_empty();
    decoded.rule.table == "raw"
        && matched.stops()
        && for_an_address
        && decoded.exempt_input.as_ref().is_some_and(is_its_bridge)
}

/// The rule matches by the connection's first packet, so that it also lets the replies pass.
fn forward(matched: &Matched<'_>) -> Change {
    let program = if matched.rule().family == Family::Ip6 { "ip6tables" } else { "iptables" };
    let ip = matched.ip();
    let client = if matched.trail.direction() == Direction::Reply { ip.destination } else { ip.source };
    let command = [program, "-I", USER_CHAIN, "-m", "conntrack", "--ctorigsrc", &client.to_string(), "-j", "ACCEPT"];
    Change::new("forward all that client's connections until the next boot", &command)
}

/// Its default bridge is `docker0`. That of any other network is named after the network's id.
fn claim_route(routed: &Routed<'_>) -> Option<Claim> {
    let network = match routed.device() {
        "docker0" => "bridge",
        name => name.get(3..).filter(|_| super::routed::is_hashed(name, "br-", 12))?,
    };
    let advice = "If that network overlaps one that you need, remove it, or move it with bip or default-address-pools \
                  in daemon.json. If Docker no longer knows it, delete its bridge.";
    let objects = vec![Object { kind: "network", name: network.to_owned() }];
    Some(Claim { objects, ..Claim::route(Fix::showing(advice, &["docker", "network", "inspect", network])) })
}

/// A remark for a packet that met a closed port at `to`, if that is where Docker's containers send their DNS queries.
pub(crate) fn missing_resolver_rule(to: Endpoint) -> Option<&'static str> {
    let remark = "Docker's resolver listens on another port, to which the chain DOCKER_OUTPUT in the container's nat table \
                  should translate this one; restart the container if something has flushed that table";
    (to == Endpoint { address: Ipv4Addr::new(127, 0, 0, 11).into(), port: Some(53) }).then_some(remark)
}
