//! Turns records into answers: the [`journey`] of each packet, the [`diagnosis`] of a loss, and the [`report`] that
//! holds both. [`join`], [`diff`] and [`expect`] work on whole reports.
//!
//! Records go in and verdicts come out, so a replay gives what the live run gave. This crate must not read the node,
//! a file or a clock, and must not know how a report is shown.

#![forbid(unsafe_code)]

pub mod decoded_rule;
pub mod diagnosis;
pub mod diff;
pub mod expect;
pub mod join;
pub mod journey;
pub mod owners;
pub mod report;
pub mod request;
pub mod top;
pub mod tries;
