//! Evidence from the packets that answered the lost one, and from losses that a retransmission repaired.

use crate::diagnosis::{self, Case, words};
use crate::journey::{Kind, Remark};
use lasthop_model::{Direction, Fate, Outcome, Stage};

/// The reset or ICMP error that the sender got, and the losses that a delivered flow recovered from.
pub fn answers(case: &Case<'_>) -> Vec<String> {
    let (journey, finding) = (case.journey, case.finding);
    let mut evidence = Vec::new();
    if case.trail.fate == Fate::Left && matches!(case.trail.last().stage, Stage::Queue { .. }) {
        evidence.push("it was last seen in the card's queue; the card was not seen to send it".to_owned());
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
    let lost = journey.losses();
    if let Some((first, discard)) = lost.clone().next().and_then(|first| Some((first, first.discard()?))) {
        let by = first.dropping_rule().and_then(|rule| rule.rule()).map(|found| format!("by {}", found.rule.place()));
        let more = match lost.count() - 1 {
            0 => String::new(),
            more => format!(", as were {more} more"),
        };
        let (place, why) = (case.facts.name(first.last().namespace), by.unwrap_or_else(|| words::meaning(discard)));
        evidence
            .push(format!("the flow got over a loss: {} was dropped in {place}, {why}{more}", words::packet(first)));
    }
    let reset = journey.of_kind(Kind::Reset).next().filter(|reset| reset.direction() == Direction::Reply);
    evidence.extend(
        reset
            .filter(|_| !journey.trails.iter().any(|trail| trail.closes()))
            .map(|_| "the server then reset the connection".to_owned()),
    );
    evidence
}
