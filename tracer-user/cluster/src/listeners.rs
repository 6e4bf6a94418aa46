//! Starts `lasthop watch` on several nodes at once.

use futures_util::future::join_all;

use crate::node_pods::NodePods;
use crate::remote::RemoteLasthop;

/// A node, and the arguments of lasthop there.
pub struct Listener {
    pub node: String,
    pub arguments: Vec<String>,
}

/// Whether the user follows the listeners while they run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reporting {
    /// Their output and their errors are passed on at once, since a watch may run for long before its report.
    Live,
    AtTheEnd,
}

/// Gives the listeners whose probes are attached, and adds a message to `failures` for each other one.
pub async fn start(
    pods: &NodePods<'_>,
    listeners: Vec<Listener>,
    reporting: Reporting,
    failures: &mut Vec<String>,
) -> Vec<RemoteLasthop> {
    let live = reporting == Reporting::Live;
    let start_one = |Listener { node, arguments }| async move {
        let (progress, name) = (pods.progress.clone(), node.clone());
        let on_line = move |line: &str| {
            if live {
                progress.output(&name, line);
            }
        };
        let running = async { pods.on(&node).await?.run(&arguments, on_line).await?.until_listening().await }.await;
        match &running {
            Ok(_) => pods.progress.step(&node, "listening"),
            Err(error) if live => pods.progress.warn(&node, &format!("{error:#}")),
            Err(_) => pods.progress.step(&node, "failed"),
        }
        running.map_err(|error| format!("{node}: {error:#}"))
    };
    let started = join_all(listeners.into_iter().map(start_one)).await;
    started.into_iter().filter_map(|running| running.map_err(|failure| failures.push(failure)).ok()).collect()
}
