//! What a recording holds: sightings of packets, and facts about the node.
//!
//! These types are stored. A field that is added needs `#[serde(default)]`, and none is renamed.

mod address;
mod event;
mod facts;
mod headers;
mod hook;
mod ids;
mod kubernetes;
mod node;
mod outcome;
mod record;
mod rule;
mod state;

pub use address::*;
pub use event::*;
pub use facts::*;
pub use headers::*;
pub use hook::*;
pub use ids::*;
pub use kubernetes::*;
pub use node::*;
pub use outcome::*;
pub use record::*;
pub use rule::*;
pub use state::*;
