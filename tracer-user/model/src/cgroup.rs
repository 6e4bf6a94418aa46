//! The BPF programs that filter the packets of a cgroup's sockets.

use serde::{Deserialize, Serialize};

use super::Private;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CgroupFilters {
    /// The socket was found, and these are the programs of its cgroup and of those above. Otherwise they are any cgroup's.
    pub of_the_socket: bool,
    /// The first few.
    pub programs: Vec<CgroupFilter>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CgroupFilter {
    /// Its name, or `id N`.
    pub program: String,
    /// The last part of the path of the cgroup that it is attached to. Under systemd, that is a unit's name.
    pub cgroup: Private,
}
