//! Verdicts and hops, ready to be shown.

mod analysis;
mod coverage;
mod decisions;
mod evidence;
mod flow;
mod hops;
mod leading;
mod losses;
mod not_sent;
mod notes;
mod step_text;
mod summary;
mod typed;
mod types;
mod untested;
mod verdict;

pub use analysis::Analysis;
pub use leading::Rank;
pub use losses::Loss;
pub use types::*;
