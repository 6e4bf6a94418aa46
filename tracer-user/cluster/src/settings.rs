//! The settings that a trace and a watch share.

use std::path::PathBuf;
use std::time::Duration;

/// Which nodes get a pod, and how it is made.
#[derive(Clone, Debug)]
pub struct PodSettings {
    /// The nodes to listen on, by name.
    pub nodes: Vec<String>,
    /// A label selector for further nodes to listen on.
    pub selector: Option<String>,
    /// At least 1.
    pub max_pods: u16,
    /// None picks an image that the node already has.
    pub image: Option<String>,
    /// Each pod gets the first of these that is built for its node. If there are none, lasthop is looked for beside
    /// the running program, and then on `PATH`.
    pub binaries: Vec<PathBuf>,
    /// None means the namespace of the kubeconfig's context.
    pub namespace: Option<String>,
    pub start_timeout: Duration,
    /// The pods' `activeDeadlineSeconds`. None means the longest that the run can take.
    pub deadline: Option<Duration>,
}

impl PodSettings {
    /// Whether the user chose the nodes. If so, no other node is added.
    pub(crate) fn user_chose_nodes(&self) -> bool {
        !self.nodes.is_empty() || self.selector.is_some()
    }
}

/// How lasthop traces on each node.
#[derive(Clone, Debug)]
pub struct ProbeSettings {
    /// How long a packet may go unanswered.
    pub timeout: Duration,
    /// Further flags that both `lasthop trace` and `lasthop watch` take.
    pub flags: Vec<String>,
}

impl ProbeSettings {
    /// The first arguments of lasthop on a node. They make it write its recording to standard output.
    pub(crate) fn arguments(&self, subcommand: &str) -> Vec<String> {
        let first = [subcommand.to_owned(), "--write=-".into(), format!("--timeout={}", self.timeout.as_secs_f64())];
        [&first[..], &self.flags].concat()
    }
}
