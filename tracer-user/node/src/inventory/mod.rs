//! Reads the node's state, over netlink and from `/proc`, with no other program.

mod ipsec;
mod ipvs;
pub mod kubernetes;
mod links;
pub mod namespaces;
mod neighbours;
pub mod netlink;
pub mod netns;
pub mod node;
mod policy;
mod procfs;
mod routes;
mod rtnetlink;
pub mod rules;
mod sockets;
mod source;
mod tc;

pub use procfs::{has_nfqueue, sees_every_process};
pub use source::Source;
pub use tc::devices_with_tc;
