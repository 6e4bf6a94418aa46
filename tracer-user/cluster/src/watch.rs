//! Watches several nodes at once, and sends nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::Value;

use crate::api::Cluster;
use crate::collected::Collected;
use crate::interrupt::Interrupt;
use crate::listeners::{self, Listener, Reporting};
use crate::node_pods::{NodePods, PodTemplate};
use crate::nodes;
use crate::progress::Progress;
use crate::remote::{RemoteLasthop, STALL_TIMEOUT};
use crate::settings::{PodSettings, ProbeSettings};

pub struct Request {
    /// In the language of `lasthop watch`.
    pub filter: String,
    /// Stop once one node has seen this many flows.
    pub count: Option<u64>,
    pub duration: Duration,
    /// Record only the flows that lost a packet.
    pub losses: bool,
    /// Further flags of `lasthop watch`.
    pub flags: Vec<String>,
    pub pods: PodSettings,
    pub probes: ProbeSettings,
}

impl Request {
    fn arguments(&self) -> Vec<String> {
        let mut arguments = self.probes.arguments("watch");
        arguments.extend(self.count.map(|count| format!("--count={count}")));
        arguments.extend(self.losses.then(|| "--losses".into()));
        arguments.extend_from_slice(&self.flags);
        arguments.extend(["--".into(), self.filter.clone()]);
        arguments
    }
}

/// The nodes that a watch will listen on. Making a plan only reads from the API.
pub struct Plan<'a> {
    request: &'a Request,
    template: PodTemplate<'a>,
    nodes: Vec<String>,
    /// A message that names the nodes over the limit of pods, if there are any.
    pub left_out: Option<String>,
}

impl<'a> Plan<'a> {
    pub async fn new(cluster: &'a Cluster, request: &'a Request) -> Result<Self> {
        let pods = &request.pods;
        let (nodes, left_out) = nodes::within_limit(cluster, pods).await?;
        let template = PodTemplate::new(cluster, pods, pods.start_timeout + STALL_TIMEOUT * 3 + request.duration);
        Ok(Self { request, template, nodes, left_out })
    }

    /// For each node, the pod that [`Self::run`] would start, or why it can have none.
    pub async fn manifests(&self) -> Vec<Result<Value>> {
        self.template.manifests(&self.nodes).await
    }

    /// Starts the pods, watches, and removes the pods whatever happened.
    pub async fn run(self, progress: Arc<dyn Progress>, interrupt: &Interrupt) -> Result<Collected> {
        let pods = NodePods::new(self.template, progress);
        let mut collected = Collected { left_out: self.left_out.into_iter().collect(), ..Collected::default() };
        let wanted =
            self.nodes.into_iter().map(|node| Listener { node, arguments: self.request.arguments() }).collect();
        let watched = async {
            let starting = listeners::start(&pods, wanted, Reporting::Live, &mut collected.failures);
            let listeners = interrupt.cancels(async { Ok(starting.await) }).await?;
            tokio::select! {
                () = until_count_reached(&listeners, &*pods.progress) => {}
                () = interrupt.until_raised() => {}
                () = tokio::time::sleep(self.request.duration) => {}
            }
            collected.stop_and_add(listeners, &*pods.progress).await;
            anyhow::Ok(())
        };
        let watched = watched.await;
        pods.remove_all().await;
        watched.map(|()| collected)
    }
}

/// Waits until one node has seen its count of flows, or all nodes have failed.
async fn until_count_reached(listeners: &[RemoteLasthop], progress: &dyn Progress) {
    let ends = listeners.iter().map(|listener| async move { (&listener.node, listener.until_ended().await) });
    let mut ends: FuturesUnordered<_> = ends.collect();
    while let Some((node, false)) = ends.next().await {
        progress.warn(node, "no longer listens");
    }
}
