//! Puts a flow's verdict together: from the check that fits, or else from what was seen.

use std::sync::Arc;

use super::flow::{Doubt, Setting};
use super::{Packet, Place, PlacedRule, Verdict, evidence, summary, untested};
use crate::diagnosis::{self, Case, Diagnosis};
use crate::model::{Basis, Outcome, Sighting};

/// Silence for less than this says nothing about the far side.
const SHORTEST_WAIT_NS: u64 = 200_000_000;

pub fn verdict(case: &Case<'_>, setting: Setting<'_>, index: usize, packet: &Packet) -> Verdict {
    let found = case.finding.outcome;
    // What is missing may have been the repair of a loss; and a recording's lost end, a later loss.
    let doubt = setting.doubt.filter(|&doubt| doubt == Doubt::CutShort || found != Outcome::Delivered);
    let waited = setting.ended.saturating_sub(case.trail.first().time);
    let hasty = found == Outcome::LeftNode && case.finding.losses < 2 && waited < SHORTEST_WAIT_NS;
    let doubt = doubt.or(hasty.then_some(Doubt::TooEarly));
    let (cause, mut diagnosis) = match (doubt, found) {
        (Some(doubt), _) => {
            (None, Diagnosis { summary: summary::doubtful(case, packet, doubt), ..Diagnosis::default() })
        }
        (None, Outcome::Delivered) => (None, summary::plain(case, packet)),
        (None, _) => match diagnosis::diagnose(case) {
            Some((cause, diagnosis)) => (Some(cause.to_owned()), diagnosis),
            None => (None, Diagnosis { evidence: evidence::decisions(case, packet), ..summary::plain(case, packet) }),
        },
    };
    if doubt.is_none() {
        diagnosis.evidence.extend(evidence::answers(case));
        diagnosis.evidence.extend(diagnosis::service::evidence(case));
        diagnosis.next.extend(summary::watch_command(case));
    }
    if diagnosis.deciding.and_then(Sighting::rule).is_some_and(|rule| rule.basis == Basis::Inferred) {
        diagnosis.summary += " (the rule is inferred)";
    }

    let placed = |sighting: &Sighting| {
        Some(PlacedRule { matched: sighting.rule()?.clone(), namespace: case.facts.name(sighting.namespace) })
    };
    let deciding_rule = diagnosis.deciding.and_then(placed);
    let shadowed = diagnosis.shadowed.zip(deciding_rule.as_ref());
    let shadowed_rule = shadowed
        .map(|(rule, deciding)| PlacedRule { matched: Arc::new(rule.clone()), namespace: deciding.namespace.clone() });
    let trail = case.trail;
    Verdict {
        outcome: match found {
            _ if doubt.is_some() => Outcome::Unknown,
            Outcome::Unknown if diagnosis.drops_silently => Outcome::Dropped,
            _ => found,
        },
        cause,
        summary: diagnosis.summary,
        place: Place {
            namespace: case.place(),
            device: trail.last_device().map(|device| device.name.clone()),
            hook: trail.fatal_visit().map(|(visit, _)| visit.hook),
            reason: trail.discard().and_then(|discard| discard.reason.clone()),
            function: trail.discard().and_then(|discard| discard.function.clone()),
            packet: Some(index),
            hop: packet.hops.len().checked_sub(1),
        },
        last_rule: trail
            .dropping_rule()
            .filter(|rule| rule.rule().is_some_and(|found| !found.rule.policy))
            .or(trail.last_rule())
            .and_then(placed),
        deciding_rule,
        shadowed_rule,
        evidence: diagnosis.evidence,
        repaired_losses: if found == Outcome::Delivered { case.journey.losses().count() as u64 } else { 0 },
        untested: untested::untested(case, &setting.header.mode),
        next: diagnosis.next,
    }
}
