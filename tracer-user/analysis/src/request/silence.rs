//! What the server's socket shows of a request that got no answer, and which process holds it.

use lasthop_model::{Direction, Facts, Fate, Observed, Protocol, ServerSocket, ServerSocketAt};

use super::Exchange;
use crate::journey::{Kind, OtherSource};

fn socket<'a>(exchange: Exchange<'_>, facts: &'a Facts) -> Option<&'a ServerSocket> {
    let arrived = exchange.journey.going(Direction::Request).find(|trail| trail.fate == Fate::Arrived)?;
    let (namespace, ip) = (arrived.last().namespace, arrived.final_ip());
    ip.ports()?;
    // One UDP socket takes every client's datagrams, so one question does for all of its flows.
    let remote = if ip.protocol == Protocol::UDP { ip.to() } else { ip.from() };
    facts.ask(ServerSocketAt { namespace, protocol: ip.protocol, local: ip.to(), remote })?.as_ref()
}

/// The process at the server's end. The node is asked only with `facts`, and only if the probes did not see it.
pub fn server_process(exchange: Exchange<'_>, facts: Option<&Facts>) -> Option<String> {
    let seen = exchange.observations.iter().rev().find_map(|one| match &one.what {
        Observed::Taken { process, .. } => Some(process.clone()),
        _ => None,
    });
    seen.or_else(|| socket(exchange, facts?)?.process.clone())
}

/// What the server did with the data that was sent at `asked`, as a predicate. None if nothing is known.
pub(super) fn explain(exchange: Exchange<'_>, facts: &Facts, asked: u64) -> Option<String> {
    let socket = socket(exchange, facts);
    let is_read =
        |one: &lasthop_model::Observation| one.time >= asked && matches!(one.what, Observed::Taken { read: true, .. });
    let was_read = exchange.observations.iter().any(is_read);
    let last_reply = exchange.journey.going(Direction::Reply).rfind(|trail| trail.kind != Kind::Reset);
    let is_tcp = exchange.journey.original()?.protocol == Protocol::TCP;
    let window_closed = last_reply.and_then(|trail| trail.tcp()).is_some_and(|tcp| tcp.window == 0);
    let full = if window_closed { "; its receive buffer is full, and its window is zero" } else { "" };
    Some(match socket.map(|socket| (socket.accepted, socket.unread)) {
        Some((Some(false), _)) if !was_read => format!("never accepted the connection{full}"),
        Some((_, unread @ 1..)) if is_tcp && was_read => {
            format!("has stopped reading, with {unread} bytes waiting{full}")
        }
        Some((_, unread @ 1..)) if is_tcp => {
            format!("received the request and has not read it ({unread} bytes wait){full}")
        }
        Some((_, 1..)) if !was_read => "received it and has not read it".into(),
        _ if window_closed => format!("has stopped reading{full}"),
        Some((Some(true), 0)) => "read the request and did not answer".into(),
        _ if was_read => match exchange.journey.going(Direction::Request).find_map(|sent| OtherSource::of(sent, facts))
        {
            Some(other) => format!("read the request, and may have answered from another address, {}", other.source),
            None => "read the request and did not answer".into(),
        },
        _ => return None,
    })
}
