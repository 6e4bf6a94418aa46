//! How the caller learns what each node is doing.

/// Receives news while a run is under way. The texts may quote the cluster, so they are not yet safe for a terminal.
pub trait Progress: Send + Sync {
    /// The node has reached its next step, which replaces its previous one.
    fn step(&self, node: &str, step: &str);

    /// Something went wrong on the node, and the user should see it at once.
    fn warn(&self, node: &str, problem: &str);

    /// A line that `lasthop watch` printed on the node.
    fn output(&self, node: &str, line: &str);
}
