//! Reads a kernel's types and symbols.
//!
//! A crate of its own so that debug builds optimise it too: each trace parses over 100,000 of each.

pub mod btf;
pub mod symbols;
