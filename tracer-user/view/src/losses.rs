//! `watch --losses` for a terminal: one verdict for each kind of loss, a count for its repeats, and a summary.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::style::{FAINT, PLAIN, STRONG, Sign, paint};
use super::text::{self, Options};
use super::words;
use lasthop_analysis::report::{Flow, Outcome};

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
    /// The rule, or else the place.
    rule: String,
}

#[derive(Clone, Debug)]
struct Group {
    outcome: Outcome,
    count: u64,
    /// When the flow began that last got a line.
    told: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Losses {
    groups: BTreeMap<Kind, Group>,
    others: u64,
}

impl Kind {
    fn of(flow: &Flow) -> Self {
        let (verdict, destination) = (&flow.verdict, &flow.original.destination);
        let outcome =
            if verdict.outcome == Outcome::Delivered { "repaired".into() } else { verdict.outcome.to_string() };
        let host =
            destination.parse::<std::net::SocketAddr>().map_or_else(|_| destination.clone(), |to| to.ip().to_string());
        let place = &verdict.place;
        let rule = match &verdict.deciding_rule {
            Some(placed) => format!("{} in {}", placed.matched.rule.place(), placed.namespace),
            // A delivered flow's place is where it arrived.
            None if verdict.outcome == Outcome::Delivered => String::new(),
            None => format!(
                "{}in {}",
                place.reason.as_ref().map_or(String::new(), |why| format!("{why} ")),
                place.namespace
            ),
        };
        Self { cause: verdict.cause.clone().unwrap_or(outcome), target: flow.service.clone().unwrap_or(host), rule }
    }
}

impl Losses {
    /// Counts a flow, and gives what is to be printed for it: its verdict, a line, or nothing.
    pub fn add(&mut self, flow: &Flow, options: Options) -> String {
        let (kind, whole) = (Kind::of(flow), || text::flow(flow, options) + "\n");
        if self.groups.len() >= MAX_KINDS && !self.groups.contains_key(&kind) {
            self.others += 1;
            return if options.verbose { whole() } else { String::new() };
        }
        let outcome = flow.verdict.outcome;
        let group = self.groups.entry(kind.clone()).or_insert(Group { outcome, count: 0, told: flow.began });
        group.count += 1;
        if group.count == 1 || options.verbose {
            return whole();
        }
        if !group.count.is_power_of_two() && flow.began.saturating_sub(group.told) < REMINDER {
            return String::new();
        }
        group.told = flow.began;
        let when = humantime::format_duration(Duration::from_secs(flow.began / 1_000_000_000));
        let what = paint(STRONG, &format!("Again, {} times now: [{}]", group.count, kind.cause));
        let latest = paint(PLAIN, &format!("{}   {}, after {when}", kind.rule, words::addresses(flow)));
        format!("{} {what} {latest}\n\n", Sign::from(outcome).painted())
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
        for (Kind { cause, target, rule }, group) in &groups {
            let line = paint(PLAIN, &row(&group.count.to_string(), cause, target, rule));
            out += &format!("{} {line}\n", Sign::from(group.outcome).painted());
        }
        if rest > 0 {
            out += &format!("  {rest:>7}  of other kinds\n");
        }
        if groups.is_empty() { String::new() } else { out + "\n" }
    }
}
