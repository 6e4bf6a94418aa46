//! Reads a kernel's types and symbols.
//!
//! This is a crate of its own so that debug builds can optimise it: a trace parses over 100,000 types and symbols.

pub mod btf;
pub mod symbols;
