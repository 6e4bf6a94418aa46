//! Which nodes reach which, for a terminal: the answer, the matrix, and each fault once.

use std::collections::BTreeSet;

use lasthop_analysis::report::{Flow, Report};
use lasthop_analysis::tries::matrix::{self, Matrix, Reach};
use lasthop_analysis::tries::{Failure, Tries};

use super::style::{Badge, FAINT, NAME, PLAIN, STRONG, Sign, paint};
use super::text::{self, Options};
use super::{tries, words};

/// More columns would not fit in 80.
const MOST_COLUMNS: usize = 16;
const WIDEST_NAME: usize = 26;
const MOST_PAIRS: usize = 4;

/// `missing` is the number of nodes that were chosen, and whose pod or lasthop failed.
pub fn report(matrix: &Matrix, report: &Report, missing: usize, options: Options) -> String {
    let tries = Tries::of(report);
    let failures = tries.as_ref().map(Tries::failures).unwrap_or_default();
    let mut out = headline(matrix, &failures, missing);
    if matrix.nodes.len() <= MOST_COLUMNS || options.verbose {
        out += &format!("\n{}", grid(matrix));
    }
    for failure in &failures {
        out += &format!("\n{}", tries::fault(failure, &pairs(failure, options), options));
    }
    let footer = text::footer_after(report, report.flows.iter().all(Flow::is_settled), options);
    if footer.is_empty() { out } else { format!("{out}\n{footer}") }
}

fn headline(matrix: &Matrix, failures: &[Failure<'_>], missing: usize) -> String {
    let (all, failed) = (matrix.pairs.len(), matrix.failed().count());
    let works = matrix.pairs.iter().filter(|pair| pair.reach == Reach::Works).count();
    let nodes = words::count(matrix.nodes.len() as u64, "node");
    let only_large = matrix.failed().all(|pair| pair.reach == Reach::SmallOnly);
    let worst = failures.first().map_or(Sign::Unsure.into(), |worst| Badge::of(&worst.example.verdict));
    let (badge, mut text) = match matrix.outcast() {
        Some(node) => (worst, format!("No other node reaches {node}; the pairs without it do not fail")),
        None if failed > 0 && only_large => {
            (worst, format!("{failed} of {all} pairs of nodes lose full-sized packets, as at too low an MTU"))
        }
        None if failed > 0 => (worst, format!("{failed} of {all} pairs of nodes fail")),
        None if works < all => (Sign::Unsure.into(), format!("{works} of {all} pairs of nodes are known to work")),
        None => {
            let sign = if missing > 0 { Sign::Unsure } else { Sign::Arrived };
            (sign.into(), format!("These {nodes} reach each other, with small and full-sized packets"))
        }
    };
    if missing > 0 {
        text += &format!("; {} could not be tried", words::count(missing as u64, "node"));
    }
    format!("{} {}\n", badge.painted(), paint(STRONG, &text))
}

fn grid(matrix: &Matrix) -> String {
    let names: Vec<String> = matrix.nodes.iter().map(|node| node.chars().take(WIDEST_NAME).collect()).collect();
    let width = names.iter().map(|name| name.chars().count()).fold("from \\ to".len(), usize::max);
    let numbers: String = (1..=names.len()).map(|number| format!("{number:>3}")).collect();
    let (mut out, mut pairs) =
        (paint(FAINT, &format!("     {:width$}{numbers}", "from \\ to")) + "\n", matrix.pairs.iter());
    for (row, name) in names.iter().enumerate() {
        let mut cell = |column: usize| match (column != row).then(|| pairs.next()).flatten().map(|pair| pair.reach) {
            None => paint(FAINT, "·"),
            Some(Reach::Works) => Sign::Arrived.painted(),
            Some(Reach::SmallOnly) => Badge::TROUBLED.painted(),
            Some(Reach::Fails) => Sign::Lost.painted(),
            Some(Reach::Unknown) => Sign::Unsure.painted(),
        };
        let cells: String = (0..names.len()).map(|column| format!("  {}", cell(column))).collect();
        out += &format!(
            "{} {}{cells}\n",
            paint(FAINT, &format!("{:>4}", row + 1)),
            paint(NAME, &format!("{name:width$}"))
        );
    }
    if matrix.pairs.iter().any(|pair| pair.reach == Reach::SmallOnly) {
        out += &format!("     {} {}\n", Badge::TROUBLED.painted(), paint(PLAIN, "only the small packet got through"));
    }
    out
}

/// The pairs that one fault broke.
fn pairs(failure: &Failure<'_>, options: Options) -> Vec<String> {
    let tried = || failure.attempts.iter().map(|attempt| attempt.tried);
    let pairs: BTreeSet<String> = tried()
        .map(|one| format!("{} → {}", one.from.as_deref().unwrap_or_default(), matrix::far_node(&one.target)))
        .collect();
    let size = if tried().all(|one| matrix::far_node(&one.target) != one.target) { "full-sized only: " } else { "" };
    vec![format!(
        "{size}{}",
        tries::some_of(pairs.into_iter().collect(), if options.verbose { usize::MAX } else { MOST_PAIRS })
    )]
}
