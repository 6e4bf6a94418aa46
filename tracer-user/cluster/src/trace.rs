//! Opens a connection from one node, and follows it across the cluster.
//!
//! That connection is called the probe, as in the messages. If the limit of pods allows it, every backend's node
//! listens while the probe is sent. Otherwise the source's node is traced alone, and the probe is sent again while the
//! node that it went to listens.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use lasthop_analysis::report::Report;
use lasthop_model::Ip;
use lasthop_model::target::{RequestOptions, Target};
use serde_json::Value;

use crate::api::Cluster;
use crate::collected::Collected;
use crate::departure::{self, Departure};
use crate::destination::{self, Destination};
use crate::interrupt::Interrupt;
use crate::listeners::{self, Listener, Reporting};
use crate::node_pods::{NodePods, PodTemplate};
use crate::nodes;
use crate::progress::Progress;
use crate::remote::STALL_TIMEOUT;
use crate::settings::{PodSettings, ProbeSettings};
use crate::source::Source;

/// Each probe adds one node. A NodePort needs three: the source's, the one with the port, and the backend's.
const MOST_PROBES: u32 = 3;
/// How long the listeners go on after the probe has ended. A join cannot call a packet lost if it was sent just before
/// the far node stopped listening.
pub(crate) const IN_FLIGHT: Duration = Duration::from_millis(150);

pub struct Request {
    /// As the user typed it.
    pub target: String,
    /// A pod as `[NAMESPACE/]NAME`, or `node/NAME`.
    pub from: String,
    pub options: RequestOptions,
    /// How many connections one probe opens.
    pub repeat: u32,
    pub pods: PodSettings,
    pub probes: ProbeSettings,
    /// Explains the recordings so far. The next probe follows from the same report that the user would see.
    pub report: fn(&Collected) -> Result<Report>,
    /// Whether `lasthop watch` would follow this packet, given this filter.
    pub filter_matches: fn(&str, &Ip) -> Result<bool>,
}

impl Request {
    /// The longest that one probe can take: a lookup, a handshake and a response may each run into the timeout.
    fn longest_probe(&self) -> Duration {
        STALL_TIMEOUT + self.probes.timeout * 4 + Duration::from_millis(100) * self.repeat
    }
}

/// Where a trace starts, where it goes, and which nodes listen first. Making a plan only reads from the API.
pub struct Plan<'a> {
    request: &'a Request,
    template: PodTemplate<'a>,
    source: Source,
    destination: Destination,
    /// The nodes that listen for the first probe.
    listening: Vec<String>,
    /// The nodes that would listen too, but for the limit of pods.
    over_limit: Vec<String>,
}

impl<'a> Plan<'a> {
    pub async fn new(cluster: &'a Cluster, request: &'a Request) -> Result<Self> {
        let pods = &request.pods;
        let source = Source::find(cluster, &request.from).await?;
        source.node.check().with_context(|| source.node.name.clone())?;
        let target = destination::parse(&request.target, &cluster.namespace)?.with_options(request.options.clone())?;
        let destination = Destination::find(cluster, target, source.pod.as_ref().map(|pod| &*pod.namespace)).await?;

        let chosen = pods.user_chose_nodes();
        let mut listening = if chosen { nodes::chosen(cluster, pods).await? } else { destination.nodes() };
        listening.retain(|node| *node != source.node.name);
        let room = usize::from(pods.max_pods).saturating_sub(1);
        // If not every backend's node fits, none listens at first, which leaves room for the one that the probe meets.
        let kept = if listening.len() <= room || chosen { listening.len().min(room) } else { 0 };
        let over_limit = listening.split_off(kept);
        let template = PodTemplate::new(cluster, pods, (pods.start_timeout + request.longest_probe()) * MOST_PROBES);
        Ok(Self { request, template, source, destination, listening, over_limit })
    }

    /// For each node, the pod that [`Self::run`] would start first, or why it can have none.
    pub async fn manifests(&self) -> Vec<Result<Value>> {
        self.template.manifests(&[std::slice::from_ref(&self.source.node.name), &self.listening].concat()).await
    }

    /// Starts the pods, traces, and removes the pods whatever happened.
    pub async fn run(self, progress: Arc<dyn Progress>, interrupt: &Interrupt) -> Result<Collected> {
        let Self { request, template, source, destination, listening, over_limit } = self;
        let pods = NodePods::new(template, progress);
        let trace = Trace { request, pods: &pods, source, destination, interrupt };
        let collected = trace.follow(listening, over_limit).await;
        pods.remove_all().await;
        collected
    }
}

struct Trace<'a> {
    request: &'a Request,
    pods: &'a NodePods<'a>,
    source: Source,
    destination: Destination,
    interrupt: &'a Interrupt,
}

struct Probe {
    target: Target,
    repeat: u32,
    /// The filter of each node that listens for it.
    listeners: BTreeMap<String, String>,
}

impl Trace<'_> {
    async fn follow(self, listening: Vec<String>, mut over_limit: Vec<String>) -> Result<Collected> {
        let filter =
            self.source.filter().into_iter().chain([self.destination.filter()]).collect::<Vec<_>>().join(" and ");
        let listeners = listening.into_iter().map(|node| (node, filter.clone())).collect();
        let mut probe = Probe { target: self.destination.target.clone(), repeat: self.request.repeat, listeners };
        let mut collected = self.send(&probe).await?;
        for _ in 1..MOST_PROBES {
            if self.interrupt.is_raised() || !collected.failures.is_empty() {
                break;
            }
            match self.follow_to_next_node(&mut probe, &mut collected).await {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => collected.failures.push(format!("cannot follow the probe to the next node: {error:#}")),
            }
        }
        // If no report can be made, the caller meets the same error after it has saved the recordings.
        if collected.failures.is_empty()
            && let Ok(report) = (self.request.report)(&collected)
        {
            collected.notes.extend(self.destination.unlisted_backends(&report));
        }
        over_limit.retain(|node| !probe.listeners.contains_key(node));
        if !over_limit.is_empty() {
            let (nodes, limit) = (nodes::listed(&over_limit), self.request.pods.max_pods);
            let which = if self.request.pods.user_chose_nodes() { "of those chosen" } else { "with backends" };
            collected.left_out.push(format!("left out: {nodes} {which}, as --max-pods is {limit}"));
        }
        Ok(collected)
    }

    /// Sends the probe again if it went to a node that did not listen for it. Returns whether the new recordings show
    /// more of the failure, and have therefore replaced `collected`.
    async fn follow_to_next_node(&self, probe: &mut Probe, collected: &mut Collected) -> Result<bool> {
        let report = (self.request.report)(collected)?;
        let Some(left) = Departure::find(&report) else { return Ok(false) };
        let node = match self.destination.backends.get(&left.packet.destination).and_then(Option::as_ref) {
            Some(node) => Some(node.clone()),
            None => self.interrupt.cancels(nodes::with_address(self.pods.cluster(), &left.toward)).await?,
        };
        let Some(node) = node.filter(|node| *node != self.source.node.name) else { return Ok(false) };
        let chosen = self.request.pods.user_chose_nodes();
        let filter = match probe.listeners.get(&node) {
            Some(filter) if (self.request.filter_matches)(filter, left.packet)? => return Ok(false),
            Some(filter) => format!("({filter}) or ({})", left.filter()),
            None if chosen || !self.pods.has_room_for(&node) => {
                let remedy = if chosen { "add it with --node" } else { "raise --max-pods" };
                collected.left_out.push(format!("the probe went on to {node}, which did not listen; {remedy}"));
                return Ok(false);
            }
            None => left.filter(),
        };
        probe.listeners.insert(node.clone(), filter);

        let (sent_to, to) = (left.sent_to, left.packet.to());
        let reached = if sent_to == to { node.clone() } else { format!("{to} on {node}") };
        let first = format!("an earlier probe, to {sent_to}, went on to {reached} and was {}", left.outcome_text());
        // If the Service has several backends, the source's node might choose another one for the next probe.
        let direct = left.translated_at_source && self.destination.backends.len() != 1;
        if direct {
            (probe.target, probe.repeat) = (left.direct_target(&probe.target)?, 1);
        }
        let how = if direct { "straight there" } else { "again" };
        let mut next = self.send(probe).await?;
        if next.has(&node) {
            let report = (self.request.report)(&next)?;
            if departure::failed_after_leaving(&report) {
                next.notes = std::mem::take(&mut collected.notes);
                next.notes.push(format!("{first}; this one was sent {how}, while {node} listened"));
                *collected = next;
                return Ok(true);
            }
            let fared = report.leading_flow().map_or("not seen", |flow| &flow.verdict.summary);
            collected.notes.push(format!("a later probe, sent {how} while {node} listened, fared otherwise: {fared}"));
        }
        collected.failures = next.failures;
        Ok(false)
    }

    /// Sends the probe while its listeners listen. Fails only if the source's node recorded nothing.
    async fn send(&self, probe: &Probe) -> Result<Collected> {
        let (pods, source_node, mut collected) = (self.pods, &self.source.node.name, Collected::default());
        let listener = |(node, filter): (&String, &String)| Listener {
            node: node.clone(),
            arguments: [self.request.probes.arguments("watch"), vec!["--exact".into(), "--".into(), filter.clone()]]
                .concat(),
        };
        let wanted = probe.listeners.iter().map(listener).collect();
        let listening =
            async { Ok(listeners::start(pods, wanted, Reporting::AtTheEnd, &mut collected.failures).await) };
        let source_pod = async { pods.on(source_node).await.with_context(|| source_node.clone()) };
        let (pod, listeners) = self.interrupt.cancels(async { tokio::try_join!(source_pod, listening) }).await?;

        pods.progress.step(source_node, &format!("sending the probe to {}", probe.target.authority()));
        let tracing = pod.run(&self.arguments(probe), |_| {}).await.with_context(|| source_node.clone())?;
        tokio::select! {
            _ = tracing.until_ended() => {}
            () = self.interrupt.until_raised() => {}
            () = tokio::time::sleep(self.request.longest_probe()) => {}
        }
        collected.stop_and_add(vec![tracing], &*pods.progress).await;
        if !collected.has(source_node) {
            bail!(collected.failures.pop().unwrap_or_default());
        }
        if !listeners.is_empty() {
            tokio::time::sleep(IN_FLIGHT).await;
        }
        collected.overlapping = listeners.iter().all(|listener| listener.is_running());
        collected.stop_and_add(listeners, &*pods.progress).await;
        Ok(collected)
    }

    /// The arguments of lasthop on the source's node.
    fn arguments(&self, probe: &Probe) -> Vec<String> {
        let mut arguments = self.request.probes.arguments("trace");
        arguments.extend(self.source.pod.iter().map(|pod| format!("--from={pod}")));
        arguments.extend(self.destination.cluster_ip.map(|address| format!("--service-cidr={}", IpNet::from(address))));
        let options = probe.target.options();
        arguments.extend(options.headers.iter().map(|header| format!("--header={header}")));
        arguments.extend(options.pins.iter().map(|pin| format!("--resolve={pin}")));
        arguments.extend(options.insecure.then(|| "--insecure".into()));
        arguments.extend([format!("--repeat={}", probe.repeat), probe.target.to_string()]);
        arguments
    }
}
