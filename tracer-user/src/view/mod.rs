//! Presents a report. A view adds no finding of its own.

pub mod diff;
pub mod findings;
pub mod fold;
mod frame;
pub mod html;
pub mod json;
pub mod losses;
pub mod pcapng;
pub mod safe;
pub mod style;
pub mod text;
pub mod words;
