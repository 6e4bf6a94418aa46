//! lasthop's lab: a small cluster in network namespaces, and the faults that are staged on it.
//!
//! Everything here needs root. `cargo xtask` builds it, and runs it where no packet can get out.

pub mod kubernetes;
pub mod lab;
pub mod scenario;
pub mod scenarios;
pub mod tracer;
pub mod traffic;
pub mod wait;
