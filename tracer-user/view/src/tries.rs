//! The result of a sweep, or of a trace of several targets, for a terminal: each fault once, and then what works.

use lasthop_analysis::report::{Flow, Report, Standing};
use lasthop_analysis::tries::{Attempt, Failure, Tries};
use lasthop_model::Purpose;
use rustc_hash::{FxHashMap, FxHashSet};

use super::style::{Badge, FAINT, PLAIN, STRONG, Sign, paint};
use super::text::{self, Options};
use super::words;

/// A sweep's faults share so many lines for their Services, so that three of them fit on a small screen.
const SWEEP_ROWS: usize = 9;
/// For the targets that the user named, each fault has this many.
const TARGET_ROWS: usize = 40;
const MOST_FAULTS: usize = 12;
const MOST_NAMED: usize = 3;

/// `7 tries`.
pub fn count(tries: usize) -> String {
    format!("{tries} {}", if tries == 1 { "try" } else { "tries" })
}

pub fn report(report: &Report, tries: &Tries<'_>, options: Options) -> String {
    let failures = tries.failures();
    let mut out = headline(report, tries, &failures);
    let (most, rows) = match tries.is_sweep {
        _ if options.verbose => (usize::MAX, usize::MAX),
        true => (MOST_FAULTS, SWEEP_ROWS / failures.len().max(1)),
        false => (usize::MAX, TARGET_ROWS),
    };
    for failure in failures.iter().take(most) {
        out += &format!("\n{}", fault(failure, &members(failure, tries.is_sweep, rows), options));
    }
    if let Some(rest) = failures.get(most..).filter(|rest| !rest.is_empty()) {
        let failed = count(rest.iter().map(|failure| failure.attempts.len()).sum());
        out += &format!(
            "\n  and {failed} that failed in {}; -v shows them\n",
            words::count(rest.len() as u64, "other way")
        );
    }
    let rest = what_works(tries, !failures.is_empty(), options)
        + &text::footer_after(report, report.flows.iter().all(Flow::is_settled), options);
    if rest.is_empty() { out } else { format!("{out}\n{rest}") }
}

fn headline(report: &Report, tries: &Tries<'_>, failures: &[Failure<'_>]) -> String {
    let (all, failed) = (tries.attempts.len(), failures.iter().map(|failure| failure.attempts.len()).sum::<usize>());
    let works = tries.attempts.iter().filter(|attempt| attempt.leading.succeeded()).count();
    let is_unseen = |failure: &Failure<'_>| failure.example.verdict.standing() == Standing::Unknown;
    let (badge, mut text) = match failures.first() {
        Some(worst) => {
            let verb = if failures.iter().all(is_unseen) { "got no answer" } else { "failed" };
            let ways = if failures.len() > 1 { format!(", in {} ways", failures.len()) } else { String::new() };
            (Badge::of(&worst.example.verdict), format!("{failed} of {} {verb}{ways}", count(all)))
        }
        None if works == 0 || report.exit_status() != 0 => {
            (Sign::Unsure.into(), format!("{works} of {} worked", count(all)))
        }
        None if works == all => (Sign::Arrived.into(), format!("Every try worked: {}", tested(tries))),
        None => (Sign::Arrived.into(), format!("No try failed: {}", tested(tries))),
    };
    if tries.untried > 0 {
        text += &format!("; stopped with {} not finished", count(tries.untried));
    }
    format!("{} {}\n", badge.painted(), paint(STRONG, &text))
}

/// `12 Service ports, 30 backends, DNS`, of the tries that worked.
fn tested(tries: &Tries<'_>) -> String {
    let kinds = [
        (Purpose::Target, "target"),
        (Purpose::Service, "Service port"),
        (Purpose::Backend, "backend"),
        (Purpose::Dns, "name server"),
    ];
    let of_kind = |(purpose, noun): (Purpose, &str)| {
        let works = tries.attempts.iter().filter(|one| one.tried.purpose == purpose && one.leading.succeeded()).count();
        (works > 0).then(|| words::count(works as u64, noun))
    };
    kinds.into_iter().filter_map(of_kind).collect::<Vec<_>>().join(", ")
}

/// A verdict, the deciding rule's text, the lines of `members`, and the command to run next.
pub fn fault(failure: &Failure<'_>, members: &[String], options: Options) -> String {
    let (example, verdict) = (failure.example, &failure.example.verdict);
    let members: String = members.iter().map(|line| format!("    {}\n", paint(PLAIN, line))).collect();
    if options.verbose {
        let alike = paint(FAINT, &format!("{} failed in this way:", count(failure.attempts.len())));
        return format!("{}{alike}\n{members}", text::flow(example, Options::default()));
    }
    let row =
        |label: &str, style, text: &str| format!("    {}{}\n", paint(FAINT, &format!("{label:6}")), paint(style, text));
    // Where an owner is known, its rule's text says less than the verdict.
    let rule = verdict.deciding_rule.as_ref().filter(|_| verdict.owner.is_none()).and_then(|rule| words::rule(rule).1);
    let rule = rule.map(|text| row("Rule", PLAIN, &text::shortened(text, options)));
    let next = verdict.next.first().map(|next| row("Next", STRONG, next));
    let several = failure
        .has_several_places()
        .then(|| format!("    {}\n", paint(FAINT, "and the like elsewhere, each to be mended on its own:")));
    format!(
        "{}\n{}{members}{}{}",
        text::headline(example),
        several.unwrap_or_default(),
        rule.unwrap_or_default(),
        next.unwrap_or_default()
    )
}

/// What a try was to, and for a named target from where.
fn name(attempt: &Attempt<'_>) -> String {
    let tried = attempt.tried;
    match (tried.purpose, &tried.from) {
        (Purpose::Target, Some(from)) => format!("{from} → {}", tried.target),
        (purpose, _) => describe(purpose, &tried.target),
    }
}

/// `backend udp 192.0.2.7:53`, for a sweep's try of a target as it is recorded.
pub fn describe(purpose: Purpose, target: &str) -> String {
    let address = target.rsplit("://").next().unwrap_or_default().trim_end_matches(['/', '*']);
    let protocol = if target.contains("://") { "udp " } else { "" };
    match purpose {
        Purpose::Service => format!("{protocol}{address}"),
        Purpose::Backend => format!("backend {protocol}{address}"),
        Purpose::Dns => format!("name server {address}"),
        _ => target.to_owned(),
    }
}

/// A line for each Service or target that a fault broke, or else one for them all.
fn members(failure: &Failure<'_>, is_sweep: bool, most_rows: usize) -> Vec<String> {
    let (mut rows, mut places) = (Vec::<(String, Vec<String>)>::new(), FxHashMap::default());
    for attempt in &failure.attempts {
        let (subject, detail) = match attempt.service().filter(|_| is_sweep) {
            Some(service) => (service.to_owned(), name(attempt)),
            None if is_sweep => (name(attempt), String::new()),
            None => (name(attempt), end_of(attempt.leading, failure.example)),
        };
        let place = *places.entry(subject.clone()).or_insert(rows.len());
        match rows.get_mut(place) {
            Some(row) => row.1.push(detail),
            None => rows.push((subject, vec![detail])),
        }
    }
    if is_sweep && rows.len() > most_rows.max(1) {
        let names = some_of(rows.iter().map(|row| row.0.clone()).collect(), MOST_NAMED);
        return vec![format!("{} of {} Services: {names}", count(failure.attempts.len()), rows.len())];
    }
    let more = rows.split_off(rows.len().min(most_rows.max(1))).len();
    let width = rows.iter().map(|row| row.0.chars().count()).max().unwrap_or(0).min(48);
    let line = |(subject, mut details): (String, Vec<String>)| {
        let times = if is_sweep || details.len() == 1 { String::new() } else { format!("  ({} times)", details.len()) };
        let mut seen = FxHashSet::default();
        details.retain(|detail| seen.insert(detail.clone()));
        let details = some_of(details, if most_rows == usize::MAX { most_rows } else { MOST_NAMED - 1 });
        format!("{subject:width$}  {details}{times}").trim_end().to_owned()
    };
    rows.into_iter().map(line).chain((more > 0).then(|| format!("and {more} more; -v lists them"))).collect()
}

/// Where a flow went and ended, unless the verdict above it is its own.
fn end_of(flow: &Flow, example: &Flow) -> String {
    let backend =
        flow.backend.as_ref().filter(|_| flow.backend != example.backend).map(|backend| format!("→ {backend}"));
    let place = &flow.verdict.place.namespace;
    let place = (*place != example.verdict.place.namespace).then(|| format!("in {place}"));
    backend.into_iter().chain(place).collect::<Vec<_>>().join(" ")
}

/// `a, b, c and 7 more`.
pub fn some_of(mut names: Vec<String>, most: usize) -> String {
    let more = names.split_off(names.len().min(most)).len();
    names.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

fn what_works(tries: &Tries<'_>, any_failed: bool, options: Options) -> String {
    let mut out = String::new();
    let works: Vec<&Attempt<'_>> = tries.attempts.iter().filter(|attempt| attempt.leading.succeeded()).collect();
    if any_failed && !works.is_empty() {
        out += &format!(
            "{} {}\n",
            Sign::Arrived.painted(),
            paint(PLAIN, &format!("{} worked: {}", count(works.len()), tested(tries)))
        );
    }
    if options.verbose && !tries.is_sweep {
        out.extend(works.iter().map(|attempt| format!("\n{}", text::flow(attempt.leading, Options::default()))));
    }
    let silent = tries.attempts.iter().filter(|attempt| attempt.is_silent());
    let silent: Vec<String> = silent.map(|one| one.service().map_or_else(|| name(one), str::to_owned)).collect();
    if !silent.is_empty() {
        let (mut names, mut seen) = (silent.clone(), FxHashSet::default());
        names.retain(|name| seen.insert(name.clone()));
        let names = some_of(names, if options.verbose { usize::MAX } else { MOST_NAMED });
        let line =
            format!("{} stayed silent, which proves nothing: {names}", words::count(silent.len() as u64, "UDP port"));
        out += &format!("{} {}\n", Sign::Unsure.painted(), paint(PLAIN, &line));
    }
    if !tries.is_sweep {
        let mut untested: Vec<String> = Vec::new();
        for line in works.iter().flat_map(|attempt| &attempt.leading.verdict.untested).filter(|_| !options.verbose) {
            untested.extend((untested.len() < MOST_NAMED && !untested.contains(line)).then(|| line.clone()));
        }
        out += &text::labelled("Not tested", PLAIN, &untested);
    }
    out
}
