//! Rules as data. A rule of any engine is decoded once into [`Step`]s, which are then rendered or evaluated.
//!
//! Nothing here reads the node: chains, sets and routes come from a [`Source`].

mod chain;
mod describe;
mod iptables;
pub mod nft;
pub mod service;
mod source;
mod step;
mod xt;

pub use chain::*;
pub use describe::*;
pub use source::*;
pub use step::*;
