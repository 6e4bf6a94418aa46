//! ufw, the firewall of Ubuntu.
//!
//! The filter table's base chains call its chains in turn, and their policies are its defaults. The user's own rules
//! are in `ufw-user-*`.

use lasthop_model::Hook;

use super::{Change, Claim, Fix, Matched, Owner, allow_rules};

pub(super) const OWNER: Owner = Owner { program: "ufw", claim, claim_route: super::routed::none };

/// The rest of the name of one of its chains, for either family.
fn own(chain: &str) -> Option<&str> {
    chain.strip_prefix("ufw-").or_else(|| chain.strip_prefix("ufw6-"))
}

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let calls_it = |chain: &str| own(chain).is_some_and(|rest| rest.starts_with("before-"));
    // Once it is disabled, its first chains stay until the next boot, but they are empty.
    let calls_users = |chain: &str| own(chain).is_some_and(|rest| rest.starts_with("user-"));
    let is_enabled = matched.earlier.iter().any(|one| one.leads_to().is_some_and(calls_users));
    let presumed = is_enabled && matched.is_policy_after(calls_it);
    let chain =
        own(&matched.rule().chain).filter(|_| matched.earlier.iter().any(|one| one.leads_to().is_some_and(calls_it)));
    (presumed || chain.is_some()).then_some(())?;
    if !matched.stops() {
        return Some(Claim::default());
    }
    let packet = matched.packet();
    let is_default = chain.is_none_or(|chain| chain.starts_with("reject-") || chain.starts_with("skip-to-policy-"));
    let mut evidence = Vec::new();
    let (reason, fix) = if is_default {
        let (kind, users) = match matched.hook() {
            Some(Hook::Forward) => ("routed", "forward"),
            Some(Hook::Output) => ("outgoing", "output"),
            _ => ("incoming", "input"),
        };
        let family = if matched.ip().source.is_ipv6() { "6" } else { "" };
        evidence.extend(allow_rules::nearest(matched, vec![format!("ufw{family}-user-{users}")]));
        let fix = Fix::showing("Add a rule that allows the traffic.", &["ufw", "status", "verbose"]);
        (
            format!("ufw denies {kind} traffic by default, and none of its rules allows {packet}"),
            fix.with(allow(matched)),
        )
    } else if chain == Some("user-limit") {
        let advice = "It takes six connections from an address in 30 s. Wait, or make that LIMIT rule an ALLOW rule.";
        (format!("ufw's rate limit rejects {packet}"), Fix::showing(advice, &["ufw", "status", "numbered"]))
    } else if chain.is_some_and(|chain| chain.starts_with("user-")) {
        let fix =
            Fix::showing("Delete that rule, or insert an allow rule ahead of it.", &["ufw", "status", "numbered"]);
        (format!("a rule that was added to ufw denies {packet}"), fix)
    } else {
        let fix =
            Fix::showing("It comes from a file in /etc/ufw, such as before.rules.", &["ufw", "show", "before-rules"]);
        (format!("one of ufw's built-in rules stops {packet}"), fix)
    };
    Some(Claim { reason: Some(reason), evidence, fix: Some(fix), presumed, ..Claim::default() })
}

fn allow(matched: &Matched<'_>) -> Option<Change> {
    let (protocol, port) = matched.port_to_open()?;
    let both = format!("{port}/{protocol}");
    Some(match matched.hook()? {
        Hook::Input => Change::new("open that port to every source", &["ufw", "allow", &both]),
        Hook::Output => Change::new("allow that port at every destination", &["ufw", "allow", "out", &both]),
        _ => {
            let ip = matched.ip();
            let (from, to) = (ip.source.to_string(), ip.destination.to_string());
            let (port, protocol) = (port.to_string(), protocol.to_string());
            let command = ["ufw", "route", "allow", "proto", &protocol, "from", &from, "to", &to, "port", &port];
            Change::new("allow just this traffic", &command)
        }
    })
}
