//! The one evaluator. A rule matches a packet, fails on a named condition, or that is unknown.
//!
//! Where it is unknown, [`walk`] goes both ways. Callers discard the walks that what was seen rules out, and report
//! only what all the others share.

mod counted;
mod explain;
mod infer;
mod near_miss;
mod packet;
mod shadow;
mod trial;
mod walk;

pub use counted::{Marked, counted_walk, mark_dropped};
pub use infer::{Engines, infer};
pub use near_miss::{nat_miss, near_miss};
pub use shadow::shadowed_by;
pub use trial::observed_element;
