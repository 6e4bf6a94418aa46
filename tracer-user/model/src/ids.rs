//! A separate type for each kind of integer id, so that one cannot be passed for another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($number:ty);)*) => {$(
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
        )]
        #[serde(transparent)]
        pub struct $name(pub $number);
    )*};
}

ids! {
    /// A network namespace, by its inode number.
    NetnsId(u32);
    /// A device's index within its namespace.
    IfIndex(u32);
    /// A flow, within one recording.
    FlowId(u64);
    /// One kernel buffer, within one recording. A clone or a segment has an id of its own.
    PacketId(u64);
    /// A socket, by its inode number.
    SocketId(u64);
}

impl NetnsId {
    /// The name of a namespace that has no other: `net:[INODE]`, as `/proc/PID/ns/net` shows it.
    pub fn fallback_name(self) -> String {
        format!("net:[{}]", self.0)
    }
}
