//! Verdicts and hops, ready to be shown.

mod analysis;
mod conclusion;
mod coverage;
mod decisions;
mod evidence;
mod excuses;
mod flow;
mod functions;
mod hops;
mod leading;
mod losses;
mod not_sent;
mod notes;
mod programs;
mod request_types;
mod standing;
mod step_text;
mod story;
mod summary;
mod tried;
mod typed;
mod types;
mod untested;
mod verdict;

pub use analysis::Analysis;
pub(crate) use conclusion::conclude;
pub use leading::Rank;
pub use losses::Loss;
pub use request_types::*;
pub use standing::REQUEST_FAILED;
pub(crate) use story::rearrange;
pub use story::stories;
pub use tried::Tried;
pub use types::*;
