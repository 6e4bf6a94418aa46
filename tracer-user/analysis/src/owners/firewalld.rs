//! firewalld, with its nftables backend.
//!
//! A base chain of its table calls a dispatch chain, such as `filter_INPUT_POLICIES`. That calls the policies that
//! apply and the packet's zone, as `filter_IN_policy_NAME` and `filter_IN_ZONE`, and rejects what none accepted.

use lasthop_model::Hook;

use super::{Change, Claim, Fix, Matched, Object, Owner, allow_rules};
use crate::decoded_rule::DecodedRule;
use crate::diagnosis::commands;

pub(super) const OWNER: Owner = Owner { program: "firewalld", claim, claim_route: super::routed::none };

const TABLE: &str = "firewalld";
const ZONE: &str = "zone";
const POLICY: &str = "policy";

/// The zone or policy that a rule of a dispatch chain calls, and the chain of that.
fn called<'a>(call: &DecodedRule<'a>) -> Option<(Object, &'a str)> {
    ["_POLICIES", "_ZONES"].iter().find(|part| call.rule.chain.contains(**part))?;
    let chain = call.leads_to()?;
    let name = ["filter_IN_", "filter_FWD_", "filter_FWDI_", "filter_OUT_"]
        .iter()
        .find_map(|start| chain.strip_prefix(start))?;
    let (kind, name) = name.strip_prefix("policy_").map_or((ZONE, name), |name| (POLICY, name));
    commands::is_plain_name(name).then(|| (Object { kind, name: name.to_owned() }, chain))
}

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    (matched.rule().table == TABLE).then_some(())?;
    if matched.stops() && matched.decoded.tests_reverse_path {
        let advice = "Set IPv6_rpfilter to loose or no in firewalld.conf, if the routes are meant to be asymmetric.";
        let fix = Fix::showing(advice, &["grep", "IPv6_rpfilter", "/etc/firewalld/firewalld.conf"]);
        let reason = format!("firewalld's reverse-path filter drops {} from {}", matched.packet(), matched.ip().source);
        return Some(Claim { reason: Some(reason), fix: Some(fix), ..Claim::default() });
    }
    // The rule is in a zone or a policy, or else it follows the zone that did not accept the packet.
    let inside = matched.jumps().find_map(called);
    let is_default = inside.as_ref().is_none_or(|(_, chain)| *chain == matched.rule().chain);
    let last_zone = || matched.earlier.iter().filter_map(called).find(|(object, _)| object.kind == ZONE);
    let Some((object, _)) = inside.or_else(last_zone).filter(|_| matched.stops()) else {
        return Some(Claim::default());
    };

    let selector = format!("--{}={}", object.kind, object.name);
    let showing = |advice| Fix::showing(advice, &["firewall-cmd", &selector, "--list-all"]);
    let (verb, fix) = match is_default {
        true => {
            let advice = "A change lasts only until the next reload, unless it is repeated with --permanent.";
            ("does not allow", showing(advice).with(allow(matched, &object, &selector)))
        }
        false => ("has a rule that denies", showing("Remove that rich rule or ICMP block, or narrow it.")),
    };
    let is_forwarded = matched.hook() == Some(Hook::Forward);
    let what = if is_forwarded { "forwarding " } else { "" };
    let reason = format!("firewalld's {object} {verb} {what}{}", matched.packet());
    let allowing = format!("filter_IN_{}_allow", object.name);
    let nearest = (is_default && !is_forwarded).then(|| allow_rules::nearest(matched, vec![allowing]));
    let evidence = nearest.into_iter().flatten().collect();
    Some(Claim { objects: vec![object], reason: Some(reason), evidence, fix: Some(fix), ..Claim::default() })
}

fn allow(matched: &Matched<'_>, object: &Object, selector: &str) -> Option<Change> {
    // A zone's ports are those of the host. What it forwards is not opened by them.
    if object.kind == ZONE && matched.hook()? == Hook::Forward {
        let source = format!("--add-source={}", matched.ip().source);
        return Some(Change::new("accept everything from that source", &["firewall-cmd", "--zone=trusted", &source]));
    }
    let (protocol, port) = matched.port_to_open()?;
    Some(Change::new("open that port", &["firewall-cmd", selector, &format!("--add-port={port}/{protocol}")]))
}
