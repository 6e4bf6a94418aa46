//! What a recording holds: sightings of packets, facts about the node, and rules as data. [`recording`] is the file
//! format, and [`redact`] takes private names out of it.
//!
//! This crate must not know how records are captured, judged or shown, nor which system it runs on. It uses no other
//! crate of lasthop.
//!
//! These types are stored. A field that is added needs `#[serde(default)]`, and none is renamed. It must also be
//! listed in `redact/fields.rs`, or it does not compile. A new field that holds a name has the type [`Private`].

#![forbid(unsafe_code)]

pub mod command_line;
pub mod dns;
pub mod errno;
pub mod quoted;
pub mod recording;
pub mod redact;
pub mod target;

mod address;
mod allowance;
mod cgroup;
mod cilium;
mod drop_site;
mod event;
mod facts;
mod headers;
mod hook;
mod ids;
mod kubernetes;
mod neighbour_frames;
mod network_policy;
mod node;
mod outcome;
mod private;
mod record;
mod request;
mod rule;
mod state;
mod tries;
mod tunnel_miss;

pub use address::*;
pub use allowance::*;
pub use cgroup::*;
pub use cilium::*;
pub use drop_site::DropSite;
pub use event::*;
pub use facts::*;
pub use headers::*;
pub use hook::*;
pub use ids::*;
pub use kubernetes::*;
pub use neighbour_frames::*;
pub use network_policy::*;
pub use node::*;
pub use outcome::*;
pub use private::*;
pub use record::*;
pub use request::*;
pub use rule::*;
pub use state::*;
pub use tries::*;
pub use tunnel_miss::*;
