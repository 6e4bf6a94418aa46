//! Presents a report. A view adds no finding of its own.

pub mod fold;
pub mod json;
pub mod safe;
pub mod style;
pub mod text;
pub mod words;
