//! A flow whose `connect` or send failed before any packet existed.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{Flow, Original, Place, Request, Verdict};
use crate::diagnosis::{self, clues, commands, words};
use lasthop_model::{Call, Endpoint, Facts, IpsecFor, IpsecWay, Outcome, RouteTo, errno};

pub fn flow(call: &Call, errno: i32, facts: &Facts) -> Flow {
    let (namespace, to) = (call.namespace, call.destination);
    let place = facts.name(namespace);
    let failure = format!("{} failed: {}", if call.connect { "connect" } else { "send" }, words::errno(errno));
    let lookup = RouteTo { namespace, destination: to.address, source: None, input: None, mark: 0 };
    let routing_error = matches!(errno, errno::ENETUNREACH | errno::EHOSTUNREACH | errno::EINVAL | errno::EACCES);
    let dead_end = routing_error.then(|| diagnosis::dead_end(facts, lookup.clone())).flatten();
    let no_route = dead_end.is_some();
    let anywhere = if to.address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let source = Endpoint { address: anywhere, port: None };
    let mut clues = match errno {
        _ if no_route => clues::passed_over(facts, lookup),
        errno::EPERM => {
            let query = IpsecFor { namespace, protocol: call.protocol, source, destination: to, mark: 0 };
            clues::ipsec_policies(facts, query, &[IpsecWay::Out], "it")
        }
        _ => Vec::new(),
    };
    let hint = match errno {
        _ if no_route && clues.is_empty() => {
            Some("the route is looked up before any DNAT, so a Service address needs one too")
        }
        errno::EADDRNOTAVAIL => Some("no local port or source address is free for this destination"),
        errno::EPERM | errno::EACCES if clues.is_empty() => Some("a cgroup program or a security module may forbid it"),
        _ => None,
    };
    clues.extend(hint.map(str::to_owned));
    clues.extend(no_route.then(|| clues::adverts_ignored(facts, namespace, to.address)).flatten());
    let summary = match no_route {
        true => format!("Not sent: {place} has no route to {}; {failure}", to.address),
        false => format!("Not sent from {place}: {failure}"),
    };
    let route_get = ["ip", "route", "get", &to.address.to_string()];
    Flow {
        original: Original { protocol: call.protocol.to_string(), source: String::new(), destination: to.to_string() },
        began: call.time,
        service: None,
        backend: None,
        verdict: Verdict {
            cause: no_route.then(|| "no-route".to_owned()),
            place: Place { namespace: place, ..Place::default() },
            evidence: dead_end.into_iter().chain(clues).collect(),
            next: no_route.then(|| commands::within(facts, namespace, &route_get)).into_iter().collect(),
            ..Verdict::without_packet(Outcome::NotSent, summary)
        },
        packets: Vec::new(),
        request: Request::default(),
    }
}
