//! Presents a report: as text, JSON, an HTML page, a pcapng file, or on a full screen.
//!
//! A view adds no finding of its own. This crate must not know how rules are evaluated, or how records are captured.

#![forbid(unsafe_code)]

pub mod diff;
pub mod findings;
pub mod fold;
mod frame;
pub mod html;
pub mod json;
pub mod junit;
pub mod losses;
pub mod matrix;
pub mod metrics;
pub mod pcapng;
mod request;
pub mod safe;
pub mod shortlist;
pub mod style;
pub mod text;
pub mod top;
pub mod tries;
pub mod tui;
pub mod words;
