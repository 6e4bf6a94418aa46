//! Evaluates the rules of every engine. A rule matches a packet, fails on one of its conditions, or cannot be decided.
//!
//! A *walk* is one way through a base chain and the chains that it jumps to. At a rule that cannot be decided, [`walk`]
//! follows both possibilities. Callers discard the walks that contradict what the kernel reported, and report only the
//! matches that all the remaining walks share.

mod allowance;
mod counted;
mod evaluation;
mod explain;
mod infer;
mod near_miss;
mod packet;
mod shadow;
mod walk;

pub use allowance::{allowances, first_rule_after};
pub use counted::{Marked, counted_walk, mark_dropped};
pub use evaluation::observed_element;
pub use infer::{Engines, infer};
pub use near_miss::{nat_miss, near_miss};
pub use shadow::shadowed_by;
