//! The full-screen view. It presents a report, and finds nothing out by itself.
//!
//! [`App`] is the state: it takes [`Update`]s and keys, draws into a buffer, and does no I/O. `terminal` runs it on a
//! real terminal. A capture hands it updates through a [`Feed`], which never waits for the screen.

mod app;
mod arrangement;
mod canvas;
mod commands;
mod comparison;
mod feed;
mod flows;
mod input;
mod keys;
mod look;
mod panels;
mod reading;
mod search;
mod selection;
#[cfg_attr(unix, path = "system/unix.rs")]
#[cfg_attr(windows, path = "system/windows.rs")]
mod system;
mod table;
mod terminal;
mod text;
mod tree;

pub use app::{App, Request, Update};
pub use comparison::ComparisonView;
pub use feed::{Feed, Inbox, channel};
pub use flows::ListedFlow;
pub use look::Look;
pub use terminal::{Host, check_terminal, look, run};
