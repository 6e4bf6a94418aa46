//! The command line.

pub mod output;
pub mod recording_file;
