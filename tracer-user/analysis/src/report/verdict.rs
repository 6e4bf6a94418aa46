//! Puts a flow's verdict together: from the check that fits, or else from what was seen.

use std::sync::Arc;

use super::flow::{Doubt, Setting};
use super::{OwnedObject, Owner, Packet, Place, PlacedRule, Verdict, decisions, evidence, summary, untested};
use crate::diagnosis::{self, Case, Diagnosis, ipvs};
use crate::owners::{self, Ownership};
use crate::request::{self, Circumstances, Exchange, Judged};
use lasthop_model::{Basis, Direction, Fate, Mode, Outcome, RuleMatch, Sighting};

/// If lasthop waited less than this for an answer from beyond the node, the lack of one proves nothing.
const SHORTEST_WAIT_NS: u64 = 200_000_000;

/// The verdict, and the process that took the flow.
pub fn verdict(case: &Case<'_>, setting: Setting<'_>, index: usize, packets: &[Packet]) -> (Verdict, Option<String>) {
    let packet = &packets[index];
    let found = case.finding.outcome;
    // A lost event may have been the retransmission that repaired a loss, so lost events put a failure in doubt. A
    // recording that is cut short puts a success in doubt too, because a later loss would be missing from it.
    let doubt = setting.doubt.filter(|&doubt| doubt == Doubt::CutShort || found != Outcome::Delivered);
    let waited = setting.ended.saturating_sub(case.trail.first().time);
    let too_early = found == Outcome::LeftNode && case.finding.losses < 2 && waited < SHORTEST_WAIT_NS;
    let doubt = doubt.or(too_early.then_some(Doubt::TooEarly));
    let doubt = doubt.or_else(|| awaits_retransmission(case, setting).then_some(Doubt::BeforeRetransmission));
    let (judged, server) = answer(case, setting, if doubt.is_some() { Outcome::Unknown } else { found });
    let name = server.as_deref().unwrap_or(summary::ANY_SERVER);
    // The API is asked about the Service first, so that a policy which is slow to come costs only its own line.
    let is_whole = doubt.is_none() && !case.trail.is_reconstructed();
    let about_the_service = if is_whole { diagnosis::service::evidence(case) } else { Vec::new() };
    let (cause, mut diagnosis) = match (doubt, found) {
        (Some(doubt), _) => {
            (None, Diagnosis { summary: summary::doubtful(case, packet, doubt), ..Diagnosis::default() })
        }
        (None, Outcome::Delivered) => match judged.as_ref().and_then(|judged| judged.predicate.as_ref()) {
            Some(predicate) => (None, summary::failed_request(case, name, predicate)),
            None => (None, summary::plain(case, packet, name)),
        },
        // The network did its part, so no check applies. A reset from IPVS's node only looks like the server's.
        (None, Outcome::Rejected) if case.journey.early_close().is_some() && ipvs::forgotten(case).is_none() => {
            (None, summary::plain(case, packet, name))
        }
        // A check may rest on what a packet did not pass, and this one's hops are not known.
        (None, _) if case.trail.is_outlined() => (None, summary::plain(case, packet, name)),
        (None, _) if case.trail.is_reconstructed() => explain_from_its_end(case, packet),
        (None, _) => explain(case, packet, &packets[0]),
    };
    if is_whole {
        diagnosis.evidence.extend(evidence::answers(case));
        diagnosis.evidence.extend(about_the_service);
        let request = case.journey.going(Direction::Request).next();
        diagnosis
            .evidence
            .extend(request.into_iter().flat_map(|request| owners::allowing_policies(request, case.facts)));
        // For a lost flow, only the policies that stopped it are quoted.
        let delivered = request.filter(|_| found == Outcome::Delivered);
        diagnosis
            .evidence
            .extend(delivered.into_iter().flat_map(|request| owners::allowing_policy_texts(request, case.facts)));
        diagnosis.next.extend(summary::watch_command(case));
    }
    diagnosis.deciding = diagnosis.deciding.map(|rule| as_observed(case, rule));
    if case.trail.is_reconstructed() && case.trail.fate == Fate::Dropped {
        diagnosis.summary += " (inferred from the drop)";
    } else if diagnosis.deciding.and_then(Sighting::rule).is_some_and(|rule| rule.basis == Basis::Inferred) {
        diagnosis.summary += " (the rule is inferred)";
    }

    let placed = |sighting: &Sighting| {
        Some(PlacedRule::new(sighting.rule()?.clone(), case.facts.name(sighting.namespace), &sighting.headers))
    };
    let deciding_rule = diagnosis.deciding.and_then(placed);
    let shadowed = diagnosis.shadowed.zip(deciding_rule.as_ref());
    let shadowed_rule =
        shadowed.map(|(rule, deciding)| PlacedRule { matched: Arc::new(rule.clone()), ..deciding.clone() });
    let trail = case.trail;
    let closed_early = doubt.is_none() && found == Outcome::Delivered && case.journey.early_close().is_some();
    let verdict = Verdict {
        outcome: match found {
            _ if doubt.is_some() => Outcome::Unknown,
            Outcome::Unknown if diagnosis.drops_silently => Outcome::Dropped,
            _ => found,
        },
        cause,
        summary: diagnosis.summary,
        answer: judged.map(|judged| judged.answer),
        context: None,
        place: Place {
            namespace: case.place(),
            device: trail.last_device().map(|device| device.name.clone()),
            hook: trail.fatal_visit().map(|(visit, _)| visit.hook),
            reason: trail.discard().and_then(|discard| discard.reason.clone()),
            function: trail.discard().and_then(|discard| discard.function.clone()),
            packet: Some(index),
            hop: packet.hops.len().checked_sub(1).filter(|_| !closed_early),
        },
        last_rule: trail
            .dropping_rule()
            .filter(|rule| rule.rule().is_some_and(|found| !found.rule.policy))
            .or(trail.last_rule())
            .map(|rule| as_observed(case, rule))
            .and_then(placed),
        deciding_rule,
        shadowed_rule,
        owner: owner(case, diagnosis.deciding, diagnosis.ownership),
        evidence: diagnosis.evidence,
        repaired_losses: if found == Outcome::Delivered { case.journey.repaired_losses().count() as u64 } else { 0 },
        untested: untested::untested(case, setting, server.as_deref()),
        next: diagnosis.next,
    };
    (verdict, server)
}

/// The sighting of a retransmission at the same rule, if that one is observed and this one only inferred.
fn as_observed<'a>(case: &Case<'a>, rule: &'a Sighting) -> &'a Sighting {
    let Some(inferred) = rule.rule().filter(|found| found.basis == Basis::Inferred) else { return rule };
    let confirms = |other: &&Sighting| {
        let is_same = |found: &Arc<RuleMatch>| found.basis == Basis::Observed && found.rule == inferred.rule;
        other.namespace == rule.namespace && other.rule().is_some_and(is_same)
    };
    let alike = case.journey.trails.iter().filter(|trail| trail.ending == case.trail.ending);
    alike.flat_map(|trail| trail.sightings.iter().copied()).find(confirms).unwrap_or(rule)
}

fn owner(case: &Case<'_>, rule: Option<&Sighting>, of_a_program: Option<Ownership>) -> Option<Owner> {
    let Ownership { program, claim } = of_a_program.or_else(|| case.owner(rule?))?;
    let objects =
        claim.objects.into_iter().map(|object| OwnedObject { kind: object.kind.to_owned(), name: object.name });
    let basis = if claim.presumed {
        Basis::Inferred
    } else {
        rule.and_then(Sighting::rule).map_or(Basis::Observed, |found| found.basis)
    };
    Some(Owner { program: program.to_owned(), objects: objects.collect(), basis })
}

/// What the request got, and the process that took it.
fn answer(case: &Case<'_>, setting: Setting<'_>, outcome: Outcome) -> (Option<Judged>, Option<String>) {
    let exchange = Exchange::new(case.journey, setting.observations);
    let ended = Some(setting.ended).filter(|_| setting.doubt.is_none());
    let judged = request::judge(
        exchange,
        Circumstances {
            facts: case.facts,
            outcome,
            ended,
            command_failed: setting.command_failed,
            watching: matches!(setting.header.mode, Mode::Watch { .. }),
        },
    );
    // A port that answers can be reached, whatever it says.
    let has_answered = || case.journey.going(Direction::Reply).any(|reply| reply.got_through());
    let judged =
        judged.filter(|_| !(setting.tried.is_some_and(|one| one.purpose.tests_only_the_port()) && has_answered()));
    // Finding a socket's process takes a search of /proc, which a healthy flow is worth only if it proves little else.
    let handshake_only = matches!(setting.header.mode, Mode::Target { handshake_only: true, repeat: 1, .. });
    let failed = judged.as_ref().is_some_and(|judged| !judged.answer.ok);
    let worth_a_search = matches!(outcome, Outcome::Delivered | Outcome::Rejected) && (failed || handshake_only);
    (judged, request::server_process(exchange, Some(case.facts).filter(|_| worth_a_search)))
}

/// Whether a watch stopped so soon after a segment's only drop that the drop may have been chance. The session records
/// that by ending the flow at the time of that segment, since it could wait for nothing after it.
fn awaits_retransmission(case: &Case<'_>, setting: Setting<'_>) -> bool {
    matches!(setting.header.mode, Mode::Watch { .. })
        && case.finding.outcome == Outcome::Dropped
        && setting.ended == case.trail.first().time
}

/// The cause, if a check fits. The clues and the decisions would rest on a way that was not seen.
fn explain_from_its_end<'a>(case: &Case<'a>, packet: &Packet) -> (Option<String>, Diagnosis<'a>) {
    let found = (case.trail.fate == Fate::Dropped).then(|| diagnosis::diagnose(case)).flatten();
    found.map_or_else(
        || (None, summary::plain(case, packet, summary::ANY_SERVER)),
        |(id, found)| (Some(id.to_owned()), found),
    )
}

/// The cause, if a check fits; then the clues; then the decisions on the packet's way.
fn explain<'a>(case: &Case<'a>, packet: &Packet, request: &Packet) -> (Option<String>, Diagnosis<'a>) {
    let (cause, mut combined) =
        diagnosis::diagnose(case).map(|(id, found)| (Some(id.to_owned()), found)).unwrap_or_default();
    let unusual = cause
        .as_deref()
        .filter(|_| !combined.may_be_astray)
        .map(|cause| decisions::unusual(case, packet, cause, &combined));
    let mut reason = None;
    for mut clue in diagnosis::clues::clues(case) {
        if case.trail.fate == Fate::Dropped && combined.summary.is_empty() && !clue.summary.is_empty() {
            clue.evidence.retain(|line| *line != clue.summary);
            (combined.summary, combined.deciding) = (format!("{}: {}", case.headline(), clue.summary), clue.deciding);
            reason = Some(format!(
                "in {}, {} was dropped: {}",
                case.place(),
                case.packet(),
                summary::why_dropped(case.trail)
            ));
        }
        combined.ownership = combined.ownership.or(clue.ownership);
        add_new(&mut combined.evidence, clue.evidence);
        add_new(&mut combined.next, clue.next);
    }
    combined.evidence.extend(reason);
    if let Some(why) = cause.is_none().then(|| decisions::dead_end(case)).flatten() {
        combined.evidence.push(why);
        add_new(&mut combined.next, vec![case.command(&["ip", "rule", "show"])]);
    }
    let way = unusual.unwrap_or_else(|| {
        let missed_snat = diagnosis::clues::missed_snat(case).unwrap_or_default();
        add_new(&mut combined.next, missed_snat.next);
        [decisions::all(case, packet, request), missed_snat.evidence].concat()
    });
    add_new(&mut combined.evidence, way);
    let unowned = combined.deciding.is_none() && combined.ownership.is_none();
    if let Some(ownership) = unowned.then(|| diagnosis::route_owner::of(case, cause.as_deref())).flatten() {
        combined.evidence.extend(ownership.claim.reason.clone());
        combined.add_owner(ownership, &case.place());
    }
    if combined.summary.is_empty() {
        combined.summary = summary::plain(case, packet, summary::ANY_SERVER).summary;
        let own_words = case
            .trail
            .discard()
            .filter(|discard| discard.words().is_some())
            .map(|discard| diagnosis::words::origin(discard));
        combined.evidence.extend(own_words.map(|words| format!("in the kernel's words: {words}")));
    }
    (cause, combined)
}

fn add_new(lines: &mut Vec<String>, more: Vec<String>) {
    for line in more {
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
}
