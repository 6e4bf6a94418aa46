//! Rules as data. A rule of any engine is decoded once into [`Step`]s, which are then rendered or evaluated.
//! The language of `watch`'s filters is here too, in [`filter`].
//!
//! This crate must not read the node or know how a flow is judged. Chains, sets and routes come from a [`Source`].

#![forbid(unsafe_code)]

pub mod filter;
pub mod nla;

mod chain;
mod describe;
mod evaluate;
mod iptables;
mod legacy;
pub mod nft;
pub mod service;
mod source;
mod step;
#[cfg(test)]
mod tests;
mod xt;

pub use chain::*;
pub use describe::*;
pub use evaluate::*;
pub use legacy::LegacyTable;
pub use source::*;
pub use step::*;
