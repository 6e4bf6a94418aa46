//! What this kernel is like: its types, its symbols, and the calls that aya does not wrap.

pub mod bpf;
pub mod function_names;
pub mod function_tracer;
pub mod hazards;
pub mod layout;
pub(crate) mod packet_functions;
pub(crate) mod pages;

pub use tracer_kernel::{btf, symbols};
