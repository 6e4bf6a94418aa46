//! IPVS's own drops, and the state of its connections.

use super::{clue, decisive_clue};
use crate::diagnosis::ipvs::{self, Arrival, Obstacle, Unsent};
use crate::diagnosis::{Case, Diagnosis};
use crate::journey::{Kind, Trail};
use lasthop_model::{Conntrack, Direction, IpvsStep, IpvsTcpTimeoutIn};

const SECOND_NS: u64 = 1_000_000_000;

/// IPVS chose a real server, and did not send the packet to it. A missing route and an MTU have their own checks.
pub fn not_sent_on<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let unsent = Unsent::of(case)?;
    let (packet, server, ip) = (case.packet(), unsent.real_server(), &case.trail.last().headers.ip);
    let next = [case.command(&["ipvsadm", "-Ln"])];
    let fact = match unsent.obstacle {
        None => return clue(unsent.backend.map(|_| format!("IPVS had chosen {server}")), next),
        Some(Obstacle::NoRoute(_) | Obstacle::TooBig { .. }) => return None,
        Some(Obstacle::LoopbackSource) => {
            format!("IPVS sends nothing from {} to another host, and {server} is on one", ip.source)
        }
        Some(Obstacle::LoopbackBackend) => {
            format!("IPVS sends nothing that came in by a device to a loopback address, such as {server}")
        }
        Some(Obstacle::LocalBackend) => {
            format!("{packet} was routed to another host, and only by NAT can IPVS turn it to {server} on this one")
        }
        Some(Obstacle::TtlExpired) => {
            format!("IPVS counts as a hop, and {packet} came with TTL {}, too low to go on to {server}", ip.ttl)
        }
    };
    decisive_clue(fact, next)
}

/// IPVS no longer knows an open connection.
pub fn forgotten<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let arrival = ipvs::forgotten(case)?;
    let (server, packet) = (arrival.ip.to(), case.packet());
    let timeout = case.facts.ask(IpvsTcpTimeoutIn { namespace: arrival.namespace }).copied();
    let expires = arrival.setting("expire_nodest_conn").is_some_and(|value| value != "0");
    let earlier = case.journey.trails.iter().filter(|trail| trail.first().time < case.trail.first().time);

    let translated = |trail: &Trail<'a>| trail.rewrites().find(|rewrite| rewrite.from == server);
    let backend = earlier.clone().find_map(translated).map(|rewrite| rewrite.to);
    let backends = &arrival.server()??.backends;
    let removed = backend.filter(|&backend| expires && backends.iter().all(|real| real.endpoint != backend));
    // A packet in either direction renews the entry. One that went unreported may have done so unseen.
    let last_used = earlier.map(|trail| trail.first().time).max().filter(|_| case.journey.unreported.is_none());
    let idle = last_used.map(|time| (case.trail.first().time - time) / SECOND_NS);

    let lacks = format!("IPVS has no entry for this connection to {server}");
    let mut evidence = vec![format!("IPVS schedules only a SYN, so {packet} went to {}'s own TCP", case.place())];
    let summary = match (idle.zip(timeout), removed) {
        (_, Some(backend)) => {
            evidence.extend(arrival.describe_setting("expire_nodest_conn"));
            format!("{lacks}: its real server {backend} was removed")
        }
        (Some((idle, timeout)), _) if idle >= timeout.into() => {
            evidence.push(format!("a TCP keepalive more often than every {timeout} s would keep the entry"));
            format!("{lacks}: it was idle for {idle} s, and IPVS forgets one after {timeout} s")
        }
        _ => {
            let or_removed = if expires { ", or whose real server is removed" } else { "" };
            evidence.extend(
                timeout.map(|limit| format!("IPVS forgets a connection that is idle for {limit} s{or_removed}")),
            );
            lacks
        }
    };
    let next = [["ipvsadm", "-L", "--timeout"], ["ipvsadm", "-L", "-n"]].map(|command| case.command(&command));
    Some(Diagnosis { summary, ..clue(evidence, next)? })
}

/// A packet of an open connection went to a real server that takes no new ones, as a terminating pod's does.
pub fn draining_backend<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let forwarded = case.trail.ipvs(IpvsStep::Nat).filter(|_| case.trail.kind != Kind::Syn)?;
    let arrival = Arrival::at(case, forwarded);
    let backend = case.trail.rewrites().find(|rewrite| rewrite.from == arrival.ip.to())?.to;
    arrival.server()??.backends.iter().find(|real| real.endpoint == backend && real.weight == 0)?;
    let node = case.facts.name(arrival.namespace);
    let fact = format!("IPVS in {node} keeps this connection on {backend}, which now has weight 0");
    clue([fact], [case.command_in(arrival.namespace, &["ipvsadm", "-Lnc"])])
}

/// For a flow that got through: IPVS dropped its first SYN, and scheduled the next. It does that to be rid of an old
/// connection from the same port, whose conntrack entry the SYN has taken on.
pub fn port_reused(case: &Case<'_>) -> Option<String> {
    let lost = case.journey.repaired_losses().find(|lost| lost.kind == Kind::Syn)?;
    let arrival = Arrival::dropped_silently(case, lost)?;
    lost.last().state.conntrack.filter(|entry| entry.has(Conntrack::CONFIRMED))?;
    let mut later = case.journey.going(Direction::Request).filter(|next| next.first().time > lost.first().time);
    later.find_map(|next| next.ipvs(IpvsStep::Schedule)).filter(|step| step.namespace == arrival.namespace)?;
    let mode = arrival.setting("conn_reuse_mode").filter(|&mode| mode != "0")?;
    Some(format!(
        "conntrack already knew {}; with net.ipv4.vs.conn_reuse_mode {mode}, IPVS drops a SYN from the port of an old \
         connection, and schedules the next",
        arrival.ip.from()
    ))
}
