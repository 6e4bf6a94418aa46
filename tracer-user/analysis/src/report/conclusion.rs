//! Weighs a trace's flows against each other and against the client's own result.
//!
//! A flow's outcome never changes here. It gains a [`Context`], which decides its sign and whether it leads the report.
//! Running this again, as a join does, starts from the outcomes afresh.

use lasthop_model::{Basis, Mode};
use rustc_hash::FxHashMap;

use super::excuses::Excuse;
use super::{CommandResult, Context, Effect, Flow, Outcome, Report, Standing, excuses, story};
use crate::request::words;

/// A flow is weighed against this many of the client's flows before it, and as many after.
const NEIGHBOURS: usize = 64;

pub fn conclude(report: &mut Report) {
    let mode =
        report.recordings.iter().map(|header| &header.mode).find(|mode| !matches!(mode, Mode::Watch { .. })).cloned();
    let flows = &mut report.flows;
    within_stories(flows);
    // A watch's flows have different clients.
    if let Some(mode) = mode {
        let roots: Vec<usize> = (0..flows.len()).filter(|&index| flows[index].parent().is_none()).collect();
        let mut excuses = vec![None; flows.len()];
        for roots in by_try(flows, roots) {
            add_lookup_times(flows, &roots);
            find_excuses(flows, &roots, report.command, !matches!(mode, Mode::Command { .. }), &mut excuses);
        }
        excuse_failures(flows, &excuses, report.command);
        add_client_failure(report, &mode);
    }
    story::tell(&mut report.flows);
}

/// The flows of different tries have no bearing on each other. Without tries, all flows are one client's.
fn by_try(flows: &[Flow], roots: Vec<usize>) -> impl Iterator<Item = Vec<usize>> + use<> {
    let mut groups = FxHashMap::<Option<u32>, Vec<usize>>::default();
    for index in roots {
        groups.entry(flows[index].request.tried.as_ref().map(|tried| tried.number)).or_default().push(index);
    }
    groups.into_values()
}

fn set(flow: &mut Flow, effect: Effect, text: String) {
    flow.verdict.context = Some(Context { effect, text });
}

/// Says for each failed onward flow whose it was and whether its proxy did without it, and for the others where they led.
pub(super) fn within_stories(flows: &mut [Flow]) {
    flows.iter_mut().for_each(|flow| flow.verdict.context = None);
    // When the last connection began that was opened for each flow and succeeded.
    let successes = flows.iter().filter(|flow| flow.succeeded() && flow.parent().is_some() && !flow.is_lookup());
    let last_success: FxHashMap<usize, u64> = successes.filter_map(|flow| Some((flow.parent()?, flow.began))).collect();
    for index in 0..flows.len() {
        let (flow, Some(opened)) = (&flows[index], &flows[index].request.opened_by) else { continue };
        if flow.succeeded() {
            continue;
        }
        let ancestors = || story::ancestry(flows, index).skip(1).map(|index| &flows[index]);
        let retried = last_success.get(&opened.flow).is_some_and(|&began| began >= flow.began);
        let answered = ancestors().any(|ancestor| ancestor.verdict.answer.as_ref().is_some_and(|answer| answer.ok));
        let inferred = if opened.basis == Basis::Inferred { " (the link is inferred)" } else { "" };
        let request = ancestors().last().map_or("", |root| &root.original.destination);
        let whose = format!("{} opened this flow for the request to {request}{inferred}", flow.origin());
        if flow.is_lookup() && flow.verdict.outcome == Outcome::Delivered && (retried || answered) {
            set(&mut flows[index], Effect::Expected, whose);
        } else if retried || answered {
            set(&mut flows[index], Effect::GotBy, format!("{whose}, and got by without it"));
        } else {
            set(&mut flows[index], Effect::None, whose);
        }
    }
    // Of several onward flows, the last is the furthest along, and has the last word.
    for index in 0..flows.len() {
        let flow = &flows[index];
        let is_own_failure = !flow.succeeded() && flow.verdict.effect() == Effect::None;
        let is_last_leg = flow.succeeded() && !flow.is_lookup();
        let (effect, text) =
            match (&flow.request.opened_by, flow.backend.as_ref().unwrap_or(&flow.original.destination)) {
                (Some(_), to) if is_own_failure => {
                    (Effect::OnwardFailed, format!("but the onward flow to {to} failed"))
                }
                (Some(_), to) if is_last_leg => {
                    (Effect::None, format!("it was passed on to {to} in {}", flow.verdict.place.namespace))
                }
                _ => continue,
            };
        for ancestor in story::ancestry(flows, index).skip(1).collect::<Vec<usize>>() {
            if flows[ancestor].succeeded() {
                set(&mut flows[ancestor], effect, text.clone());
            }
        }
    }
}

/// Gives each connection the time of the look-ups between it and the connection before.
fn add_lookup_times(flows: &mut [Flow], roots: &[usize]) {
    let mut lookups: Option<(f64, f64)> = None;
    for &index in roots {
        let (is_lookup, began) = (flows[index].is_lookup(), flows[index].began as f64 / 1e6);
        let timing = &mut flows[index].request.timing;
        if is_lookup {
            let (first, last) = lookups.unwrap_or((began, began));
            lookups = Some((first, last.max(began + timing.total.unwrap_or(0.0))));
        } else if let Some((first, last)) = lookups.take().filter(|_| timing.dns.is_none()) {
            let rounded = |time: f64| (time * 1e3).round() / 1e3;
            let dns = rounded(last.min(began) - first);
            (timing.dns, timing.total) = (Some(dns), timing.total.map(|total| rounded(total + dns)));
        }
    }
}

/// Notes in `excuses`, at their indexes, which of one client's flows failed and did not make it fail.
fn find_excuses(
    flows: &[Flow],
    roots: &[usize],
    command: Option<CommandResult>,
    own_client: bool,
    excuses: &mut [Option<Excuse>],
) {
    for (place, &index) in roots.iter().enumerate().filter(|(_, index)| !flows[**index].succeeded()) {
        let near = roots[place.saturating_sub(NEIGHBOURS)..].iter().take(2 * NEIGHBOURS + 1);
        let others = near.filter(|&&other| other != index).map(|&other| &flows[other]);
        let others: Vec<&Flow> = others.filter(|other| !other.was_not_found()).collect();
        excuses[index] = match &flows[index] {
            flow if flow.is_lookup() => excuses::for_lookup(flow, &others, own_client),
            flow => command.and_then(|_| excuses::for_connection(flow, &others)),
        };
    }
}

/// Marks the flows that have an excuse, and their onward flows with them.
fn excuse_failures(flows: &mut [Flow], excuses: &[Option<Excuse>], command: Option<CommandResult>) {
    let succeeded = command.is_some_and(|command| command.status == Some(0));
    for index in 0..flows.len() {
        if flows[index].is_a_silent_port() {
            set(&mut flows[index], Effect::Expected, "a UDP port need not answer, so that is no failure".into());
            continue;
        }
        let inherited = story::ancestry(flows, index).last().and_then(|root| excuses[root]);
        let lost = flows[index].verdict.standing() == Standing::Lost;
        let excuse = inherited.or((succeeded && lost).then_some((Effect::GotBy, "the command succeeded all the same")));
        if let Some((effect, text)) = excuse.filter(|_| !flows[index].succeeded()) {
            let before = flows[index].verdict.context.take().map(|context| context.text + "; ").unwrap_or_default();
            set(&mut flows[index], effect, before + text);
        }
    }
}

/// Makes sure that the report says that the client failed: in its first line unless a loss explains it, else in a note.
fn add_client_failure(report: &mut Report, mode: &Mode) {
    let failed = report.command.filter(|command| command.status != Some(0));
    if failed.is_none() && !report.unresolved {
        return;
    }
    let flows = &report.flows;
    let counts = |index: &usize| !matches!(flows[*index].verdict.effect(), Effect::GotBy | Effect::Expected);
    let troubled = (0..flows.len()).rev().filter(counts).filter(|&index| !flows[index].succeeded());
    // If nothing else is wrong, the client's last connection is the likeliest to have disappointed it.
    let last = (0..flows.len())
        .filter(counts)
        .max_by_key(|&index| (flows[index].parent().is_none(), !flows[index].is_lookup()));
    let index = troubled.max_by_key(|&index| flows[index].rank()).or(last);

    let (effect, text) = match failed {
        Some(command) => (Effect::ClientFailed, describe(command, mode, index.and_then(|index| flows[index].opener()))),
        None => (Effect::Unresolved, "the name did not resolve, so no connection was opened".into()),
    };
    match index
        .map(|index| &mut report.flows[index])
        .filter(|flow| report.unresolved || flow.verdict.outcome == Outcome::Delivered)
    {
        Some(flow) => {
            let before = flow.verdict.context.take().map(|context| context.text + "; ").unwrap_or_default();
            set(flow, effect, before + &text);
        }
        None if report.notes.contains(&text) => {}
        None => report.notes.push(text),
    }
}

/// `curl failed after 6.0 s (status 28)`. The process that opened the flow is named if it is a word of the command, so
/// not if a script ran it.
fn describe(command: CommandResult, mode: &Mode, opener: Option<&str>) -> String {
    let words = if let Mode::Command { words, .. } = mode { &words[..] } else { &[] };
    let name = opener
        .filter(|opener| words.iter().any(|word| word.rsplit('/').next() == Some(opener)))
        .unwrap_or("the command");
    let how = match (command.status, command.signal) {
        (Some(status), _) => format!("status {status}"),
        (None, signal) => format!("signal {}", signal.unwrap_or(0)),
    };
    format!("{name} failed after {} ({how})", words::nanoseconds(command.duration))
}
