//! Reads the node's state, over netlink and from `/proc`, with no other program.

pub mod netlink;
pub mod netns;
