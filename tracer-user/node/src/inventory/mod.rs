//! Reads the node's state, over netlink and from `/proc`, without running any other program.
//!
//! [`Inventory`] holds what has been read. `questions.rs` lists the reader of each question that the analysis can ask.

mod bridge_vlans;
mod cgroups;
mod descriptors;
pub mod devices;
mod forwarding_miss;
mod generic_netlink;
mod host_files;
mod ipsec;
mod ipvs;
mod ipvs_connections;
pub mod kubernetes;
mod links;
pub mod namespaces;
mod neighbours;
pub mod netlink;
pub mod netns;
mod nsfs;
mod pods;
mod policy;
mod processes;
mod procfs;
mod questions;
mod routes;
mod rtnetlink;
pub mod rules;
mod selection;
mod server_socket;
mod sockets;
mod source;
mod tc;
mod time_limit;
mod wireguard;

use lasthop_model::{Answer, Question};

use self::kubernetes::Cluster;
use self::namespaces::Namespaces;
pub use self::procfs::{has_nfqueue, sees_every_process};
pub use self::questions::answer;
use self::rules::Rulesets;
pub use self::selection::Selection;
pub use self::source::Source;
pub use self::tc::devices_with_tc;

/// What is known of the node. A session owns it, and lends it to the capture, which needs it to name rules.
pub struct Inventory {
    pub namespaces: Namespaces,
    pub rules: Rulesets,
    pub cluster: Cluster,
}

impl Inventory {
    pub fn new(namespaces: Namespaces, kubernetes: &kubernetes::Options) -> Self {
        Self { namespaces, rules: Rulesets::default(), cluster: Cluster::new(kubernetes) }
    }

    /// Reads the answer from the node. Returns None if it cannot be read.
    pub fn answer(&mut self, question: &Question) -> Option<Answer> {
        answer(&mut self.namespaces, &mut self.rules, &mut self.cluster, question)
    }

    /// Notices changes to the rules, and closes what would keep a deleted namespace alive.
    ///
    /// Call it several times a second. A rule that matched between a change and the next call cannot be named.
    pub fn refresh(&mut self) {
        self.namespaces.close_all();
        self.rules.refresh();
        self.rules.prune(|id| self.namespaces.get(id).is_some());
    }
}
