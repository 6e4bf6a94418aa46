//! The verdict's one sentence, for a flow that is healthy or whose loss no check explains.

use super::Packet;
use super::flow::Doubt;
use crate::diagnosis::{Case, Diagnosis, commands, words};
use crate::journey::{EarlyClose, Kind, Remark, Trail};
use lasthop_model::{Direction, Fate, Outcome};

/// Stands for a server whose process is not known.
pub const ANY_SERVER: &str = "the server";

fn last_seen(case: &Case<'_>, packet: &Packet) -> String {
    let hop = packet.hops.last().map(|hop| format!(" ({})", hop.step)).unwrap_or_default();
    format!("{} was last seen in {}{hop}", case.packet(), case.place())
}

pub fn doubtful(case: &Case<'_>, packet: &Packet, doubt: Doubt) -> String {
    let why = match doubt {
        Doubt::LostEvents => "events were lost",
        Doubt::CutShort => "the recording ends before this flow does",
        Doubt::TooEarly => "lasthop stopped before an answer could come",
        Doubt::BeforeRetransmission => "lasthop stopped before a retransmission was due",
    };
    format!("Unknown, as {why}: {}", last_seen(case, packet))
}

/// The name of the device at which the packet was last seen.
fn device<'a>(case: &Case<'a>) -> &'a str {
    case.trail.last_device().map_or("an unknown device", |device| &device.name)
}

pub fn plain<'a>(case: &Case<'a>, packet: &Packet, server: &str) -> Diagnosis<'a> {
    let (trail, place, what) = (case.trail, case.place(), case.packet());
    let to = trail.last().headers.ip.to();
    let refusal = case.finding.refusal.map(|refusal| (words::label(refusal), refusal.ip().source));
    let summary = match (case.finding.outcome, trail.fate, refusal) {
        (Outcome::Delivered, ..) if trail.ip().is_arp() => answered_arp(case),
        (Outcome::Delivered, ..) => delivered(case, server),
        (Outcome::Unknown, ..) if trail.ip().is_arp() && trail.direction() == Direction::Request => {
            format!("Unknown: no answer was seen to the ARP request for {to}, last seen in {place}")
        }
        (Outcome::Unknown, ..) if trail.is_reconstructed() => {
            format!("Unknown: {what} from {place} to {to} got no answer and was sent again, and no drop of it was seen")
        }
        (Outcome::Rejected, Fate::Unknown, _) if trail.is_reconstructed() => {
            format!("Rejected: {what} from {place} to {to} was answered with a reset, and no drop of it was seen")
        }
        // What lies beyond a card may be a firewall as well as the server.
        (Outcome::Rejected, fate, _) if fate != Fate::Left && case.journey.early_close().is_some() => {
            reset_by_server(case, server)
        }
        (_, Fate::Dropped, _) => {
            let spot = match (trail.fatal_visit(), trail.last_device()) {
                (Some((visit, _)), _) => format!(" at {}", visit.hook),
                (None, Some(device)) => format!(" at {}", device.name),
                (None, None) => String::new(),
            };
            let unblamed = trail.fatal_visit().is_some() && trail.dropping_rule().is_none();
            let tail = if unblamed { "; no rule was seen to do it" } else { "" };
            format!("{}{spot}: {what} got no further, as {}{tail}", case.headline(), in_plain_words(trail))
        }
        (outcome @ (Outcome::Rejected | Outcome::Dropped), _, Some((refusal, from))) => {
            let verb = if outcome == Outcome::Rejected { "Rejected" } else { "Dropped" };
            match trail.fate {
                Fate::Left => format!(
                    "{verb} beyond this node, unseen: {what} left {place} by {} for {to}, and {from} answered with {refusal}",
                    device(case)
                ),
                _ => format!("{verb}: {}, and {from} answered with {refusal}", last_seen(case, packet)),
            }
        }
        (Outcome::LeftNode, ..) => {
            let target = if trail.last().headers.tunnelled() { String::new() } else { format!(" for {to}") };
            format!("Left this node: {what} went out of {place} by {}{target}, and no answer came back", device(case))
        }
        _ if case.finding.remark == Some(Remark::Unanswered) => {
            format!("Unknown: {what} was delivered to {to} in {place}, and no answer was seen")
        }
        _ => format!("Unknown: {}", last_seen(case, packet)),
    };
    Diagnosis { summary, ..Diagnosis::default() }
}

/// As [`why_dropped`], without the kernel's own words if lasthop has plain ones. The path's last hop has both.
fn in_plain_words(trail: &Trail<'_>) -> String {
    trail.discard().and_then(|discard| discard.words()).map_or_else(|| why_dropped(trail), str::to_owned)
}

/// Why a packet was dropped, as a clause about it.
pub fn why_dropped(trail: &Trail<'_>) -> String {
    if let Some(discard) = trail.discard() {
        return words::meaning(discard);
    }
    let mac = trail.last().headers.link.map(|link| format!(", {}", link.destination)).unwrap_or_default();
    format!("the bridge found no host with its destination MAC{mac}")
}

fn answered_arp(case: &Case<'_>) -> String {
    let answer = case.journey.going(Direction::Reply).next_back();
    let mac = answer.and_then(|answer| answer.sightings.iter().find_map(|one| one.headers.link));
    let from =
        answer.filter(|answer| !answer.came_from_outside()).map(|answer| case.facts.name(answer.first().namespace));
    let mac = mac.map(|link| format!(" from {}", link.source)).unwrap_or_default();
    let from = from.unwrap_or_else(|| "another machine".into());
    format!("Delivered: {from} answered the ARP request for {}{mac}", case.trail.ip().destination)
}

fn reset_by_server(case: &Case<'_>, server: &str) -> String {
    let what = match case.journey.early_close() {
        Some(EarlyClose::ServerBeforeRequest) => "no longer had the connection when the request came, and reset it",
        _ => "got the request, and reset the connection without an answer",
    };
    format!("{}: {server} on {} {what}", case.headline(), case.trail.final_ip().to())
}

/// For a flow whose packets arrived, and whose server did what `predicate` says.
pub fn failed_request<'a>(case: &Case<'a>, server: &str, predicate: &str) -> Diagnosis<'a> {
    let link = match case.trail.fate {
        _ if case.finding.remark == Some(Remark::Unanswered) => ", but no answer came:",
        Fate::Arrived => ", where",
        _ => ", and",
    };
    let diverted = crate::diagnosis::clues::diverted(case).unwrap_or_default();
    Diagnosis { summary: format!("{}{link} {server} {predicate}", reached(case)), ..diverted }
}

fn reached(case: &Case<'_>) -> String {
    let to = case.trail.final_ip().to();
    match case.trail.fate {
        Fate::Arrived => format!("Delivered to {to} in {}", case.place()),
        Fate::Left => {
            format!("Delivered to {to}, beyond {} in {} (the far side is unseen)", device(case), case.place())
        }
        Fate::Dropped | Fate::Unknown => format!("Delivered to {to}"),
    }
}

fn delivered(case: &Case<'_>, server: &str) -> String {
    let reached = reached(case);
    let reply_device = || {
        case.journey.going(Direction::Reply).find_map(|reply| reply.last_device().filter(|_| reply.fate == Fate::Left))
    };
    let carried = |direction| case.journey.going(direction).any(|trail| trail.kind == Kind::Data);
    if let Some(close) = case.journey.early_close() {
        let what = match close {
            EarlyClose::ClientBeforeAnswer => "the client had closed before the answer came",
            EarlyClose::ClientDuringAnswer => "the client had closed before the server's last data came",
            EarlyClose::ServerBeforeRequest | EarlyClose::ServerBeforeAnswer => {
                &format!("{server} reset the connection without an answer to the client's last data")
            }
        };
        return format!("{reached}, but {what}");
    }
    match case.finding.remark {
        Some(Remark::Unanswered) => format!("{reached}, but no answer came"),
        Some(Remark::ReplyLeft) => {
            format!("{reached}, and the reply left by {}", reply_device().map_or("a card", |device| &device.name))
        }
        Some(Remark::AlreadyOpen) => format!("{reached}, on a connection that was already open"),
        _ if case.trail.kind != Kind::Syn || carried(Direction::Reply) => {
            format!("{reached}, and the answer came back")
        }
        _ if carried(Direction::Request) => format!("{reached}: the handshake completed, but the server sent no data"),
        _ => format!("{reached}: the handshake completed"),
    }
}

/// The `watch` command to run on the far node. Its filter has the addresses with which the packet left this one.
pub fn watch_command(case: &Case<'_>) -> Option<String> {
    if case.trail.fate != Fate::Left || case.finding.outcome == Outcome::Delivered {
        return None;
    }
    let ip = case.trail.final_ip();
    let port = ip.ports().map(|(from, to)| if case.trail.direction() == Direction::Request { to } else { from });
    let port = port.map(|port| format!(" and {} port {port}", ip.protocol)).unwrap_or_default();
    let filter = format!("host {} and host {}{port}", ip.source, ip.destination);
    let far = case.trail.last().headers.ip.destination;
    Some(format!("{}  # on the node for {far}", commands::quoted(&["lasthop", "watch", &filter])))
}
