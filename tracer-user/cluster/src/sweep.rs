//! Has each node ping each other one over the pod network, with a small packet and a full-sized one.
//!
//! Each node's pod has an address of its own. It watches for the others' pings while it traces its own, so a failure has a
//! recording from both of its ends.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use serde_json::Value;

use crate::api::Cluster;
use crate::collected::Collected;
use crate::interrupt::Interrupt;
use crate::listeners::{self, Listener, Reporting};
use crate::node_pods::{NodePods, PodTemplate};
use crate::progress::Progress;
use crate::remote::{RemoteLasthop, RunningPod, STALL_TIMEOUT};
use crate::settings::{PodSettings, ProbeSettings};
use crate::trace::IN_FLIGHT;
use crate::{nodes, sample};

pub struct Request {
    pub pods: PodSettings,
    pub probes: ProbeSettings,
}

/// The nodes of a sweep. Making a plan only reads from the API.
pub struct Plan<'a> {
    request: &'a Request,
    template: PodTemplate<'a>,
    pub nodes: Vec<String>,
    /// Messages that name the other nodes, and say why each is left out.
    pub left_out: Vec<String>,
    /// How many of those cannot be tried at all.
    pub unfit: usize,
}

/// What the nodes recorded.
#[derive(Default)]
pub struct Swept {
    /// The nodes whose pods ran. Each pinged the others in this order: first with a small packet, then with a full one.
    pub nodes: Vec<String>,
    /// The nodes' own pings. Its failures are those of every step.
    pub sent: Collected,
    /// The pings that came to each node.
    pub received: Collected,
}

impl<'a> Plan<'a> {
    pub async fn new(cluster: &'a Cluster, request: &'a Request) -> Result<Self> {
        let (pods, mut left_out, mut unfit_count) = (&request.pods, Vec::new(), 0);
        let (limit, mut names) = (usize::from(pods.max_pods), pods.nodes.clone());
        ensure!(limit > 1, "a sweep needs two nodes; raise --max-pods");
        names.sort();
        names.dedup();
        // One node that the user names is tried against the others, and several against each other.
        if pods.selector.is_some() || names.len() < 2 {
            let (mut fit, mut unfit) = nodes::selected(cluster, pods).await?;
            [&mut fit, &mut unfit].into_iter().for_each(|some| some.retain(|node| !names.contains(&node.name)));
            names.extend(sample::by_priority(fit, limit.saturating_sub(names.len())));
            let unfit: Vec<String> = unfit.into_iter().map(|node| node.name).collect();
            unfit_count = unfit.len();
            let why = "whose kubelet does not report, or for whose architecture there is no lasthop";
            left_out.extend((!unfit.is_empty()).then(|| format!("left out: {}, {why}", nodes::listed(&unfit))));
        }
        let rest = names.split_off(names.len().min(limit));
        left_out.extend((!rest.is_empty()).then(|| {
            let how = "the newest nodes were taken, and the oldest of each zone; add one with --node";
            format!("left out: {}, as --max-pods is {limit}; {how}", nodes::listed(&rest))
        }));
        if names.len() < 2 {
            bail!([vec!["a sweep needs two nodes".to_owned()], left_out].concat().join("; "));
        }
        names.sort();
        let longest = pods.start_timeout + STALL_TIMEOUT * 3 + request.longest_trace();
        Ok(Self {
            request,
            template: PodTemplate::new(cluster, pods, longest).on_the_pod_network(),
            nodes: names,
            left_out,
            unfit: unfit_count,
        })
    }

    /// For each node, the pod that [`Self::run`] would start, or why it can have none.
    pub async fn manifests(&self) -> Vec<Result<Value>> {
        self.template.manifests(&self.nodes).await
    }

    /// Starts the pods, sweeps, and removes the pods whatever happened.
    pub async fn run(self, progress: Arc<dyn Progress>, interrupt: &Interrupt) -> Result<Swept> {
        let pods = NodePods::new(self.template, progress);
        let swept = sweep(self.request, &pods, &self.nodes, interrupt).await;
        pods.remove_all().await;
        swept
    }
}

impl Request {
    fn longest_trace(&self) -> Duration {
        STALL_TIMEOUT + self.probes.timeout * 2
    }
}

struct Member {
    pod: Rc<RunningPod>,
    address: IpAddr,
}

async fn sweep(request: &Request, pods: &NodePods<'_>, nodes: &[String], interrupt: &Interrupt) -> Result<Swept> {
    let (mut swept, progress) = (Swept::default(), &*pods.progress);
    let members = interrupt.cancels(start_pods(pods, nodes, &mut swept.sent.failures)).await?;
    swept.nodes = members.iter().map(|member| member.pod.node.clone()).collect();

    let listener = |Member { pod, address }: &Member| {
        let filter = format!("{} and dst host {address}", if address.is_ipv4() { "icmp" } else { "icmp6" });
        let arguments = [request.probes.arguments("watch"), vec!["--exact".into(), "--".into(), filter]].concat();
        Listener { node: pod.node.clone(), arguments }
    };
    let starting =
        listeners::start(pods, members.iter().map(listener).collect(), Reporting::AtTheEnd, &mut swept.sent.failures);
    let listeners = interrupt.cancels(async { Ok(starting.await) }).await?;

    let mut tracers = Vec::new();
    for started in join_all(members.iter().map(|member| ping_the_others(request, pods, member, &members))).await {
        tracers.extend(started.map_err(|error| swept.sent.failures.push(format!("{error:#}"))).ok());
    }
    tokio::select! {
        _ = join_all(tracers.iter().map(RemoteLasthop::until_ended)) => {}
        () = interrupt.until_raised() => {}
        () = tokio::time::sleep(request.longest_trace()) => {}
    }
    swept.sent.stop_and_add(tracers, progress).await;
    tokio::time::sleep(IN_FLIGHT).await;
    swept.received.overlapping = listeners.iter().all(RemoteLasthop::is_running);
    swept.received.stop_and_add(listeners, progress).await;
    swept.sent.failures.append(&mut swept.received.failures);
    Ok(swept)
}

/// Gives the pods that run and have an address, and adds a message to `failures` for each other one.
async fn start_pods(pods: &NodePods<'_>, nodes: &[String], failures: &mut Vec<String>) -> Result<Vec<Member>> {
    let start = |node| async move {
        let pod = pods.on(node).await?;
        anyhow::Ok(Member { address: pod.address.context("its pod got no address; check the node's CNI")?, pod })
    };
    let mut members = Vec::new();
    for (node, started) in nodes.iter().zip(join_all(nodes.iter().map(|node| start(node))).await) {
        members.extend(started.map_err(|error| failures.push(format!("{node}: {error:#}"))).ok());
    }
    ensure!(members.len() > 1, "a sweep needs a pod on the pod network of two nodes; {}", failures.join("; "));
    Ok(members)
}

async fn ping_the_others(
    request: &Request,
    pods: &NodePods<'_>,
    own: &Member,
    all: &[Member],
) -> Result<RemoteLasthop> {
    let (pod, mut arguments) = (&own.pod, request.probes.arguments("trace"));
    arguments.push(format!("--from={}/{}", pods.namespace(), pod.name));
    let others = all.iter().filter(|other| other.pod.node != pod.node);
    for size in ["", "?size=full"] {
        arguments.extend(others.clone().map(|other| match other.address {
            IpAddr::V4(address) => format!("icmp://{address}{size}"),
            IpAddr::V6(address) => format!("icmp://[{address}]{size}"),
        }));
    }
    pods.progress.step(&pod.node, "pinging the other nodes' pods");
    pod.run(&arguments, |_| {}).await.with_context(|| pod.node.clone())
}
