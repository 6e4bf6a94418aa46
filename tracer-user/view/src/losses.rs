//! `watch --losses` for a terminal: one verdict for each kind of loss, a count for its repeats, and a summary.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::style::{Badge, FAINT, PLAIN, STRONG, Sign, paint};
use super::text::{self, Options};
use super::words;
use lasthop_analysis::report::{Flow, Loss, Outcome};
use lasthop_model::RuleMatch;

/// Further kinds are counted together.
const MAX_KINDS: usize = 1000;
const MAX_ROWS: usize = 20;
/// A repeat gets a line when the count has doubled, or after this many nanoseconds without one.
const REMINDER: u64 = 10_000_000_000;

/// What makes two losses the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    /// The cause, or else the outcome.
    cause: String,
    /// The Service, or else the address without its port, so that a scan is one kind.
    target: String,
    /// The rule's position, or else the kernel's reason, and the namespace.
    place: String,
    /// The rule's backend and text. Two backends can each have a rule at one position, and a rule can be replaced.
    rule: String,
}

#[derive(Clone, Debug)]
struct Group {
    outcome: Outcome,
    count: u64,
    /// When the last flow began for which something was printed.
    printed: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Losses {
    groups: BTreeMap<Kind, Group>,
    others: u64,
}

/// What is printed for a flow. Later ones say more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Notice {
    Nothing,
    Repeat { count: u64, kind: Kind },
    Verdict,
}

impl Kind {
    /// The kind of a failure, or of each loss that a delivered flow got over.
    fn all_of(flow: &Flow) -> BTreeSet<Self> {
        let verdict = &flow.verdict;
        let host = flow.original.to().map_or_else(|| flow.original.destination.clone(), |to| to.address.to_string());
        let kind = |cause: &str, namespace: &str, rule: Option<&RuleMatch>, reason: Option<&String>| Self {
            cause: cause.to_owned(),
            target: flow.service.clone().unwrap_or_else(|| host.clone()),
            place: match rule.map(|found| found.rule.place()).as_ref().or(reason) {
                Some(what) => format!("{what} in {namespace}"),
                None => format!("in {namespace}"),
            },
            rule: rule.map(|found| format!("{}: {}", found.rule.backend, found.rule.text)).unwrap_or_default(),
        };
        if verdict.outcome != Outcome::Delivered {
            let cause = verdict.cause.clone().unwrap_or_else(|| verdict.outcome.to_string());
            let rule = verdict.deciding_rule.as_ref();
            let namespace = rule.map_or(&verdict.place.namespace, |rule| &rule.namespace);
            return [kind(&cause, namespace, rule.map(|rule| &*rule.matched), verdict.place.reason.as_ref())].into();
        }
        // A report counts the repaired losses, but does not say which they were.
        let cause = match verdict.repaired_losses {
            0 => "tolerated",
            repaired if repaired >= flow.losses().map(|loss| loss.count).sum() => "repaired",
            _ => "partly repaired",
        };
        let of_loss = |loss: Loss<'_>| {
            let reason = loss.discard.and_then(|discard| discard.reason.as_ref());
            kind(cause, loss.namespace, loss.rule.map(|rule| &**rule), reason)
        };
        let mut kinds: BTreeSet<Self> = flow.losses().map(of_loss).collect();
        if kinds.is_empty() {
            kinds.insert(Self { place: String::new(), ..kind(cause, "", None, None) });
        }
        kinds
    }
}

impl Losses {
    /// Counts a flow, and gives what is to be printed for it: its verdict, a line, or nothing.
    pub fn add(&mut self, flow: &Flow, options: Options) -> String {
        match Kind::all_of(flow).into_iter().map(|kind| self.count(kind, flow)).max() {
            Some(Notice::Repeat { count, kind }) if !options.verbose => {
                let when = humantime::format_duration(Duration::from_secs(flow.began / 1_000_000_000));
                let what = paint(STRONG, &format!("Again, {count} times now: [{}]", kind.cause));
                let latest = paint(PLAIN, &format!("{}   {}, after {when}", kind.place, words::addresses(flow)));
                format!("{} {what} {latest}\n\n", Badge::of(&flow.verdict).painted())
            }
            Some(Notice::Nothing) if !options.verbose => String::new(),
            _ => text::flow(flow, options) + "\n",
        }
    }

    fn count(&mut self, kind: Kind, flow: &Flow) -> Notice {
        if self.groups.len() >= MAX_KINDS && !self.groups.contains_key(&kind) {
            self.others += 1;
            return Notice::Nothing;
        }
        let new = Group { outcome: flow.verdict.outcome, count: 0, printed: flow.began };
        let group = self.groups.entry(kind.clone()).or_insert(new);
        group.count += 1;
        if !group.count.is_power_of_two() && flow.began.saturating_sub(group.printed) < REMINDER {
            return Notice::Nothing;
        }
        group.printed = flow.began;
        if group.count == 1 { Notice::Verdict } else { Notice::Repeat { count: group.count, kind } }
    }

    /// A table of the commonest kinds, or nothing.
    pub fn summary(&self) -> String {
        let mut groups: Vec<(&Kind, &Group)> = self.groups.iter().collect();
        groups.sort_by_key(|(_, group)| Reverse(group.count));
        let rest = groups.split_off(groups.len().min(MAX_ROWS));
        let rest = self.others + rest.iter().map(|(_, group)| group.count).sum::<u64>();
        let width = |heading: &str, cell: fn(&Kind) -> &String| {
            groups.iter().map(|(kind, _)| cell(kind).chars().count()).fold(heading.len(), usize::max)
        };
        let (causes, targets) = (width("Cause", |kind| &kind.cause), width("Service or address", |kind| &kind.target));
        let row = |count: &str, cause: &str, target: &str, rule: &str| {
            format!("{count:>7}  {cause:causes$}  {target:targets$}  {rule}").trim_end().to_owned()
        };
        let mut out = format!("  {}\n", paint(FAINT, &row("Flows", "Cause", "Service or address", "Rule or place")));
        for (Kind { cause, target, place, rule }, group) in &groups {
            let is_ambiguous = groups.iter().any(|(other, _)| other.place == *place && other.rule != *rule);
            let place = if is_ambiguous { format!("{place} ({rule})") } else { place.clone() };
            let line = paint(PLAIN, &row(&group.count.to_string(), cause, target, &place));
            out += &format!("{} {line}\n", Sign::from(group.outcome).painted());
        }
        if rest > 0 {
            out += &format!("  {rest:>7}  of other kinds\n");
        }
        if groups.is_empty() { String::new() } else { out + "\n" }
    }
}
