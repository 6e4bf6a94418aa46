//! `top`'s table as text, and the lines that it prints in place of a live table.

use std::collections::BTreeMap;

use lasthop_analysis::top::{Count, Kind, Losses, Row};
use lasthop_model::Basis;
use unicode_width::UnicodeWidthStr;

use super::style::{Badge, FAINT, PLAIN, STRONG, paint};
use super::text::{self, Options};
use super::{safe, words};

/// The kinds that have been announced are forgotten when there are this many.
const MAX_ANNOUNCED: usize = 4096;

pub(crate) struct Column {
    pub heading: &'static str,
    pub is_number: bool,
    pub cell: fn(&Count) -> String,
}

/// The most telling come first, since a narrow screen leaves out the last.
const COLUMNS: [Column; 9] = [
    Column { heading: "Flows", is_number: true, cell: flows },
    Column {
        heading: "Per s",
        is_number: true,
        cell: |count| format!("{:.*}", usize::from(count.rate < 100.0), count.rate),
    },
    Column { heading: "Last", is_number: true, cell: |count| age(count.last_seen) },
    Column { heading: "Node", is_number: false, cell: |count| count.node.clone().unwrap_or_default() },
    Column { heading: "Cause", is_number: false, cell: |count| count.kind.cause.clone() },
    Column { heading: "To", is_number: false, cell: |count| destination(&count.kind) },
    Column { heading: "Pod", is_number: false, cell: |count| count.kind.pod.clone().unwrap_or_default() },
    Column { heading: "Owner", is_number: false, cell: |count| count.kind.owner.clone().unwrap_or_default() },
    Column { heading: "Where", is_number: false, cell: place },
];

/// The columns in which some row has something, each with its width.
pub(crate) fn columns(losses: &Losses) -> Vec<(&'static Column, usize)> {
    let width = |column: &Column| losses.losses.iter().map(|row| safe::text(&(column.cell)(&row.count)).width()).max();
    let filled = COLUMNS.iter().filter_map(|column| Some((column, width(column).filter(|&width| width > 0)?)));
    filled.map(|(column, width)| (column, width.max(column.heading.len()))).collect()
}

fn flows(count: &Count) -> String {
    format!("{}{}", if count.estimated > 0 { "~" } else { "" }, count.flows)
}

fn age(seconds: u64) -> String {
    match seconds {
        0 => "now".into(),
        1..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        _ => format!("{}h", seconds / 3600),
    }
}

fn destination(kind: &Kind) -> String {
    kind.service.clone().or_else(|| kind.address.clone()).unwrap_or_else(|| "many addresses".into())
}

fn place(count: &Count) -> String {
    let at = count.kind.at.as_ref().map(|at| format!(", {at}")).unwrap_or_default();
    let basis = match (count.basis, count.recovers) {
        (Basis::Observed, false) => "",
        (Basis::Observed, true) => " (a retry got through)",
        (Basis::Inferred, false) => " (inferred)",
        (Basis::Inferred, true) => " (inferred; a retry got through)",
    };
    format!("{}{at}{basis}", count.kind.place)
}

/// `21 flows lost a packet, in 2 ways`.
pub(crate) fn sum(losses: &Losses) -> String {
    match (losses.flows(), losses.losses.len() as u64) {
        (0, _) => "No flow has lost a packet".into(),
        (flows, kinds) => {
            format!("{} lost a packet, in {}", words::count(flows, "flow"), words::count(kinds.max(1), "way"))
        }
    }
}

/// What the table's signs and its gaps mean, where it has any.
pub(crate) fn remarks(losses: &Losses) -> Vec<String> {
    let is_estimated = losses.losses.iter().any(|row| row.count.estimated > 0);
    let estimated =
        is_estimated.then(|| "~ marks a kind that was told from a sample, as its losses came so fast".into());
    let others = (losses.other_flows > 0)
        .then(|| format!("{} in no row: too many kinds came", words::count(losses.other_flows, "flow")));
    estimated.into_iter().chain(others).collect()
}

/// The table, its sum and what was not seen.
pub fn table(losses: &Losses) -> String {
    let columns = columns(losses);
    let line = |cell: &dyn Fn(&Column) -> String| {
        let padded = columns.iter().map(|(column, width)| {
            let cell = cell(column);
            let gap = " ".repeat(width.saturating_sub(safe::text(&cell).width()));
            if column.is_number { gap + &cell } else { cell + &gap }
        });
        padded.collect::<Vec<String>>().join("  ").trim_end().to_owned()
    };
    let mut out = String::new();
    if !columns.is_empty() {
        out += &format!("  {}\n", paint(FAINT, &line(&|column| column.heading.into())));
        for Row { count, example } in &losses.losses {
            out += &format!(
                "{} {}\n",
                Badge::of(&example.verdict).painted(),
                paint(PLAIN, &line(&|column| (column.cell)(count)))
            );
        }
        out += "\n";
    }
    out + &format!(
        "{}\n{}{}",
        sum(losses),
        text::labelled("Note", PLAIN, &remarks(losses)),
        text::coverage(&losses.coverage)
    )
}

/// Tells what is new in each table.
#[derive(Default)]
pub struct Announcer {
    /// For each kind on each node: how it has been explained, and its count when something was last printed for it.
    announced: BTreeMap<(Option<String>, Kind), (Basis, u64)>,
}

impl Announcer {
    /// Two lines for a new kind, its whole path once that has been observed, and a line whenever its count has doubled.
    pub fn news(&mut self, losses: &Losses) -> String {
        if self.announced.len() >= MAX_ANNOUNCED {
            self.announced.clear();
        }
        let mut out = String::new();
        for Row { count, example } in &losses.losses {
            let key = (count.node.clone(), count.kind.clone());
            let node = count.node.as_ref().map(|node| paint(STRONG, &format!("{node}: "))).unwrap_or_default();
            let said = match (self.announced.get(&key), count.basis) {
                (None, Basis::Inferred) => {
                    format!("{}\n  {}\n", text::headline(example), paint(PLAIN, &words::addresses(example)))
                }
                (None | Some((Basis::Inferred, _)), Basis::Observed) => text::flow(example, Options::default()),
                (Some((_, flows)), _) if count.flows >= 2 * flows => {
                    let again = paint(STRONG, &format!("Again, {} flows now: [{}]", count.flows, count.kind.cause));
                    let what = paint(PLAIN, &format!("to {}, in {}", destination(&count.kind), place(count)));
                    format!("{} {again} {what}\n", Badge::of(&example.verdict).painted())
                }
                _ => continue,
            };
            self.announced.insert(key, (count.basis, count.flows));
            out += &format!("{node}{said}\n");
        }
        out
    }
}
