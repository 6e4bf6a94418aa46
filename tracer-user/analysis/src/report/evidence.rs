//! Evidence from the packets that answered the lost one, and from losses that a retransmission repaired.

use super::summary;
use crate::diagnosis::{self, Case, words};
use crate::journey::{Kind, Remark, Trail};
use lasthop_model::{Direction, Fate, Outcome, Stage};

/// The reset or ICMP error that the sender got, and the losses that a delivered flow recovered from.
pub fn answers(case: &Case<'_>) -> Vec<String> {
    let (journey, finding) = (case.journey, case.finding);
    let mut evidence = Vec::new();
    if case.trail.fate == Fate::Left && matches!(case.trail.last().stage, Stage::Queue { .. }) {
        evidence.push("it was last seen in the card's queue; the card was not seen to send it".to_owned());
    }
    if case.trail.is_outlined() {
        let line =
            "only the two ends of its way were recorded; for every hop, narrow the filter or raise --detail-rate";
        evidence.push(line.to_owned());
    }
    match finding.refusal {
        Some(refusal) if case.trail.fate != Fate::Dropped && refusal.got_through() => {}
        Some(refusal) if refusal.got_through() => {
            let told = if case.trail.direction() == Direction::Reply { "server" } else { "sender" };
            evidence.push(format!("the {told} was told: {}", words::label(refusal)))
        }
        Some(refusal) => {
            let place = case.facts.name(refusal.last().namespace);
            evidence.push(format!("the {} in answer got no further than {place}", words::label(refusal)));
        }
        None if finding.remark == Some(Remark::RefusalLost) && case.trail.direction() == Direction::Request => {
            let by_reset = case.trail.tcp().is_some() && case.trail.met_a_closed_port();
            let why = if by_reset { "" } else { "; the kernel limits how many ICMP errors it sends" };
            evidence.push(format!("no refusal was sent{why}"));
        }
        None => {}
    }
    if finding.outcome != Outcome::Delivered {
        return evidence;
    }
    evidence.extend(diagnosis::clues::unanswered_datagram(case));
    evidence.extend(losses(case, journey.repaired_losses(), "the flow got over a loss"));
    evidence.extend(diagnosis::clues::ipvs_port_reused(case));
    let tolerated = journey.unrepaired_losses().filter(|lost| lost.tcp().is_none() && lost.kind != Kind::Fragment);
    evidence.extend(losses(case, tolerated, "the flow went on, with no sign of a repair"));
    if journey.was_reset_by_server() && journey.early_close().is_none() {
        evidence.push("the server then reset the connection".to_owned());
    }
    evidence
}

/// A line for each rule or place that dropped some of these packets.
fn losses<'a>(case: &Case<'_>, lost: impl Iterator<Item = &'a Trail<'a>>, lead: &str) -> Vec<String> {
    let mut groups: Vec<(&Trail<'_>, usize)> = Vec::new();
    let rule = |trail: &Trail<'a>| trail.dropping_rule().and_then(|rule| rule.rule()).map(|found| &found.rule);
    let site = |trail: &Trail<'a>| (trail.last().namespace, trail.discard(), rule(trail));
    for trail in lost {
        match groups.iter_mut().find(|(first, _)| site(first) == site(trail)) {
            Some((_, more)) => *more += 1,
            None => groups.push((trail, 0)),
        }
    }
    let line = |(first, more): (&Trail<'a>, usize)| {
        let why = rule(first).map_or_else(|| summary::why_dropped(first), |rule| format!("by {}", rule.place()));
        let more = if more == 0 { String::new() } else { format!(", as were {more} more") };
        format!(
            "{lead}: {} was dropped in {}, {why}{more}",
            words::packet(first),
            case.facts.name(first.last().namespace)
        )
    };
    groups.into_iter().map(line).collect()
}
