//! lasthop follows a connection through the kernel, and says where it ends and why.
//!
//! `docs/architecture.md` draws the way that data takes through these modules. They are public for the binary, its
//! tests and its benchmarks. Other programs should use the commands, their JSON and their exit statuses.

pub mod capture;
pub mod cli;
pub mod client;
pub mod diagnosis;
pub mod diff;
pub mod expect;
pub mod filter;
pub mod inventory;
pub mod join;
pub mod journey;
pub mod kernel;
pub mod model;
pub mod nla;
pub mod recording;
pub mod redact;
pub mod report;
pub mod rules;
pub mod session;
pub mod tui;
pub mod view;
