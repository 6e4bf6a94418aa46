//! Verdicts and hops, ready to be shown.

mod leading;
mod step_text;
mod types;

pub use types::*;
