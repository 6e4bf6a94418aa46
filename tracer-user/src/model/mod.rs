//! What a recording holds: sightings of packets, and facts about the node.
//!
//! These types are stored. A field that is added needs `#[serde(default)]`, and none is renamed.

mod event;
mod facts;
mod headers;
mod ids;
mod kubernetes;
mod node;
mod outcome;
mod record;
mod rule;

pub use event::*;
pub use facts::*;
pub use headers::*;
pub use ids::*;
pub use kubernetes::*;
pub use node::*;
pub use outcome::*;
pub use record::*;
pub use rule::*;
