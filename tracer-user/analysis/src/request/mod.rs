//! What became of a request, as against its packets: the answer that it got, and where the time went.
//!
//! A failure is claimed only if an answer was due. That is so if a request was recognised, if lasthop's own client
//! waited for one, or if COMMAND failed. Many protocols send data that nobody answers.

mod answer;
mod delays;
mod exchange;
mod lookup;
mod silence;
mod timing;
pub mod words;

pub(crate) use answer::{Circumstances, Judged, judge};
pub(crate) use delays::delays;
pub use exchange::Exchange;
pub(crate) use lookup::questions;
pub(crate) use silence::server_process;
pub(crate) use timing::timing;
