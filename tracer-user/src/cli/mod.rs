//! The command line.

pub mod recording_file;
