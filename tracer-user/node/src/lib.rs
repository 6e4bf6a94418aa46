//! All that touches a live Linux node: the probes ([`capture`], [`kernel`]), the node's state ([`inventory`]), the
//! request that `trace` sends ([`client`]), and the [`session`] that runs them together.
//!
//! It produces records, and answers the questions that the analysis asks. This crate must not judge a flow itself, and
//! must not know how a report is shown or what the command line looks like.

pub mod capture;
pub mod client;
mod dns_message;
pub mod inventory;
pub mod kernel;
mod released;
pub mod session;
