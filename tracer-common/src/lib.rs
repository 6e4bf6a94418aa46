//! The events, settings and offsets that the probes and user space share.

#![no_std]

pub mod event;
pub mod filter;
pub mod machine;
pub mod offsets;
pub mod settings;
pub mod tunnel;
