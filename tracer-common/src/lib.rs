//! The events, settings and offsets that the probes and user space share.

#![no_std]

pub mod control;
pub mod event;
pub mod filter;
pub mod machine;
pub mod matching;
pub mod offsets;
pub mod settings;
pub mod tripwire;
pub mod tunnel;
