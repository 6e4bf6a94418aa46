//! One flow's part of the report.

use super::hops::{self, Context};
use super::{AnswerKind, Flow, OpenedBy, Original, Packet, Request, Step, Verdict, functions, verdict};
use crate::diagnosis::{self, Case, words};
use crate::journey::{Journey, Trail};
use crate::request::{self, Exchange};
use lasthop_model::{
    Basis, Call, Direction, Facts, Header, IpvsStep, LinkedBy, Observation, Observed, Outcome, Sighting, Stage, Try,
};

/// Enough to find a packet in another node's recording even if its first tries were missed.
const MAX_FINGERPRINTS: usize = 16;

/// What is known besides the flow's journey.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub header: &'a Header,
    pub facts: &'a Facts,
    /// The call that opened the flow.
    pub call: Option<&'a Call>,
    /// The try that it was opened for.
    pub tried: Option<&'a Try>,
    /// When lasthop stopped waiting for it.
    pub ended: u64,
    /// Why a loss cannot be concluded from what was seen.
    pub doubt: Option<Doubt>,
    pub observations: &'a [Observation],
    /// All of them, also those that are on no trail.
    pub sightings: &'a [Sighting],
    pub has_onward_flows: bool,
    /// COMMAND had ended by then, and had failed.
    pub command_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    LostEvents,
    CutShort,
    /// lasthop stopped waiting before an answer could have come.
    TooEarly,
    /// A watch ended after one drop of a segment, before TCP would have sent that again.
    BeforeRetransmission,
}

/// None if no packet was seen.
pub fn flow(journey: &Journey<'_>, setting: Setting<'_>) -> Option<Flow> {
    let (original, finding) = (journey.original()?, journey.finding()?);
    let began = journey.trails.first()?.first().time;
    let mut context = Context { facts: setting.facts, began, call: setting.call, names: Vec::new() };

    // Packets of one kind that took the same path become one `Packet`, which shows the hops of the trail beside it.
    let mut shown: Vec<(&Trail<'_>, Packet)> = Vec::new();
    for trail in &journey.trails {
        let index = shown.iter().position(|(first, _)| first.way == trail.way).unwrap_or_else(|| {
            let first = if trail.way == finding.subject.way { finding.subject } else { trail };
            let hops = hops::hops(&mut context, first, shown.is_empty());
            let (label, direction, fate) = (words::label(first), first.direction(), first.fate);
            shown.push((first, Packet { label, direction, count: 0, fate, fingerprints: Vec::new(), hops }));
            shown.len() - 1
        });
        let packet = &mut shown[index].1;
        packet.count += 1;
        if packet.fingerprints.len() < MAX_FINGERPRINTS {
            packet.fingerprints.push(trail.first().state.fingerprint);
        }
    }
    let subject = shown.iter().position(|(first, _)| first.way == finding.subject.way)?;
    let (trails, mut packets): (Vec<&Trail<'_>>, Vec<Packet>) = shown.into_iter().unzip();

    let request = journey.going(Direction::Request).next();
    let rules = request.iter().flat_map(|request| &request.sightings).filter_map(|sighting| sighting.rule());
    let service = rules.filter_map(|found| found.rule.service.as_ref()).next().map(|tag| tag.name.clone());
    let case = Case::new(journey, finding, setting.facts);
    let service = service.or_else(|| diagnosis::service::name(&case));
    let sent_to = original.to();
    let destination =
        setting.call.filter(|call| call.was_redirected_to(sent_to)).map_or(sent_to, |call| call.destination);
    let direct = request.and_then(|request| request.ipvs(IpvsStep::Direct).and(request.last_route()?.0.gateway));
    let backend = request.map(|request| request.final_ip().to()).filter(|&backend| backend != destination);

    let backend = backend.map(|backend| backend.to_string()).or(direct.map(|server| server.to_string()));
    let (mut verdict, served_by) = verdict::verdict(&case, setting, subject, &packets);
    if setting.sightings.iter().any(|one| matches!(one.stage, Stage::Function(_))) {
        for (packet, trail) in packets.iter_mut().zip(trails) {
            functions::add(&mut context, packet, trail, setting.sightings);
        }
        let last = packets[subject].hops.iter().rposition(|hop| !matches!(hop.step, Step::Function { .. }));
        verdict.place.hop = verdict.place.hop.and(last);
    }
    let request = request_part(Exchange::new(journey, setting.observations), setting, &verdict, served_by);
    if let (Some(opened), Some(Step::Send { process })) =
        (&request.opened_by, packets[0].hops.first_mut().map(|hop| &mut hop.step))
    {
        process.get_or_insert_with(|| opened.process.clone());
    }
    Some(Flow {
        request,
        verdict,
        original: Original {
            protocol: if original.is_arp() { "arp".into() } else { original.protocol.to_string() },
            source: original.from().to_string(),
            destination: destination.to_string(),
        },
        began,
        service,
        backend,
        packets,
    })
}

fn request_part(exchange: Exchange<'_>, setting: Setting<'_>, verdict: &Verdict, served_by: Option<String>) -> Request {
    let opened_by = setting.observations.iter().find_map(|one| {
        let Observed::OpenedFor(origin) = &one.what else { return None };
        let basis = if origin.linked_by == LinkedBy::Timing { Basis::Inferred } else { Basis::Observed };
        // The index is set when the flow gets its place in a list.
        Some(OpenedBy { process: origin.process.clone(), flow: 0, linked_by: origin.linked_by, basis })
    });
    let delivered = verdict.outcome == Outcome::Delivered;
    let hung = verdict
        .failed_answer()
        .is_some_and(|answer| !matches!(answer.kind, AnswerKind::Http | AnswerKind::Dns | AnswerKind::Tls));
    let mut timing = request::timing(exchange, hung.then_some(setting.ended));
    // How long a lost flow lasted depends only on when lasthop stopped.
    timing.total = timing.total.filter(|_| delivered);
    let delays = if delivered { request::delays(exchange) } else { Vec::new() };
    Request {
        opened_by,
        served_by,
        questions: request::questions(setting.observations),
        timing,
        delays,
        ..Request::default()
    }
}
