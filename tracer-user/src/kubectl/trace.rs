//! `kubectl lasthop trace`
//!
//! If the cap allows, every backend's node listens while the one probe is sent. Otherwise the source's node is traced
//! alone, and the probe is sent again while the node that it went to listens.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use lasthop_node::client::Target;
use lasthop_rules::filter::Filter;

use crate::api::Cluster;
use crate::args::{Access, Common, Pods};
use crate::destination::{self, Destination};
use crate::fleet::Fleet;
use crate::interrupt::Interrupt;
use crate::onward::{self, Onward};
use crate::present::Findings;
use crate::remote::STALL;
use crate::source::Source;
use crate::{nodes, watch};

/// Enough for a NodePort: the source, the node with the port, and the backend's.
const MOST_PROBES: u32 = 3;
/// A join does not take a packet for lost that was sent just before the far node stopped listening.
const IN_FLIGHT: Duration = Duration::from_millis(150);

/// Open one connection from a pod or a node, and follow it across the cluster
///
/// Starts a short-lived privileged pod on the source's node, and on each node that the connection may reach. The exit
/// status is 0 if it was delivered; 1 if it was dropped, rejected or not sent; 3 if it left the traced nodes
/// unanswered or its end is unknown; and 2 if nothing could be traced.
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  kubectl lasthop trace svc/shop/web --from shop/client
  kubectl lasthop trace -n shop http://web/large --from client -w incident.hop
  kubectl lasthop trace 192.0.2.2:30080 --from node/node-a --node node-b")]
pub struct Args {
    /// svc/[NAMESPACE/]NAME[:PORT], HOST:PORT, [IPV6]:PORT, a URL, udp://HOST:PORT or icmp://HOST
    target: String,
    /// Start in this pod, as [NAMESPACE/]NAME, or on a node, as node/NAME [default: the first --node]
    #[arg(long, value_name = "SOURCE")]
    from: Option<String>,
    /// Open this many connections, and sum them up by backend
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: u32,
    #[command(flatten)]
    pub common: Common,
}

impl Args {
    /// The longest that one probe can take: a lookup, a handshake and a response may each run into the timeout.
    fn longest_probe(&self) -> Duration {
        STALL + self.common.probes.timeout * 4 + Duration::from_millis(100) * self.repeat
    }
}

struct Trace<'a> {
    args: &'a Args,
    pods: &'a Pods,
    fleet: &'a Fleet<'a>,
    source: Source,
    destination: Destination,
    interrupt: Interrupt,
}

struct Probe {
    target: Target,
    repeat: u32,
    /// The filter of each node that listens for it.
    listeners: BTreeMap<String, String>,
}

/// None after a dry run.
pub async fn run(access: &Access, args: &Args) -> Result<Option<Findings>> {
    let pods = &args.common.pods;
    args.target.parse::<Target>()?;
    let from = args.from.clone().or_else(|| Some(format!("node/{}", pods.nodes.first()?)));
    let from = from.context("say where the connection starts: --from NAMESPACE/POD, or --from node/NAME")?;
    let cluster = Cluster::connect(access).await?;
    let source = Source::find(&cluster, &from).await?;
    source.node.check().with_context(|| source.node.name.clone())?;
    let target = destination::parse(&args.target, &cluster.namespace)?;
    let destination = Destination::find(&cluster, target, source.pod.as_ref().map(|pod| &*pod.0)).await?;

    let mut far = if pods.by_hand() { nodes::chosen(&cluster, pods).await? } else { destination.nodes() };
    far.retain(|node| *node != source.node.name);
    let room = usize::from(pods.max_pods) - 1;
    let beyond = far.split_off(if far.len() <= room || pods.by_hand() { far.len().min(room) } else { 0 });

    let fleet = Fleet::new(&cluster, pods, (pods.start_timeout + args.longest_probe()) * MOST_PROBES);
    if pods.dry_run {
        return fleet.print(&[vec![source.node.name], far].concat()).await.map(|()| None);
    }
    let trace = Trace { args, pods, fleet: &fleet, source, destination, interrupt: Interrupt::catch()? };
    let findings = trace.follow(far, beyond).await;
    fleet.disband().await;
    findings.map(Some)
}

impl Trace<'_> {
    /// `far` listen from the start, and `beyond` are over the cap.
    async fn follow(self, far: Vec<String>, mut beyond: Vec<String>) -> Result<Findings> {
        let filter =
            self.source.filter().into_iter().chain([self.destination.filter()]).collect::<Vec<_>>().join(" and ");
        let listeners = far.into_iter().map(|node| (node, filter.clone())).collect();
        let mut probe = Probe { target: self.destination.target.clone(), repeat: self.args.repeat, listeners };
        let mut findings = self.send(&probe).await?;
        for _ in 1..MOST_PROBES {
            if self.interrupt.has_come() || !findings.failures.is_empty() {
                break;
            }
            match self.go_on(&mut probe, &mut findings).await {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => findings.failures.push(format!("cannot follow the probe to the next node: {error:#}")),
            }
        }
        // A report that cannot be made is told of later, once the recordings are saved.
        if findings.failures.is_empty()
            && let Ok(report) = findings.report()
        {
            findings.notes.extend(self.destination.strays(&report));
        }
        beyond.retain(|node| !probe.listeners.contains_key(node));
        if !beyond.is_empty() {
            let (nodes, cap) = (nodes::listed(&beyond), self.pods.max_pods);
            let which = if self.pods.by_hand() { "of those chosen" } else { "with backends" };
            findings.left_out.push(format!("left out: {nodes} {which}, as --max-pods is {cap}"));
        }
        Ok(findings)
    }

    /// Sends the probe again if it went to a node that did not listen for it. Returns whether that told more.
    async fn go_on(&self, probe: &mut Probe, findings: &mut Findings) -> Result<bool> {
        let report = findings.report()?;
        let Some(onward) = Onward::of(&report) else { return Ok(false) };
        let node = match self.destination.backends.get(&onward.packet.destination).and_then(Option::as_ref) {
            Some(node) => Some(node.clone()),
            None => self.interrupt.or(nodes::holder(self.fleet.cluster, &onward.toward)).await?,
        };
        let Some(node) = node.filter(|node| *node != self.source.node.name) else { return Ok(false) };
        let filter = match probe.listeners.get(&node) {
            Some(filter) if Filter::parse(std::slice::from_ref(filter))?.matches(onward.packet) => return Ok(false),
            Some(filter) => format!("({filter}) or ({})", onward.filter()),
            None if self.pods.by_hand() || !self.fleet.has_room_for(&node) => {
                let remedy = if self.pods.by_hand() { "add it with --node" } else { "raise --max-pods" };
                findings.left_out.push(format!("the probe went on to {node}, which did not listen; {remedy}"));
                return Ok(false);
            }
            None => onward.filter(),
        };
        probe.listeners.insert(node.clone(), filter);

        let (sent_to, to) = (&onward.flow.original.destination, onward.packet.to());
        let reached = if *sent_to == to.to_string() { node.clone() } else { format!("{to} on {node}") };
        let first = format!("an earlier probe, to {sent_to}, went on to {reached} and was {}", onward.fared());
        // Of several backends, the source might now choose another.
        let straight = onward.translated_at_source && self.destination.backends.len() != 1;
        if straight {
            (probe.target, probe.repeat) = (onward.straight(&probe.target)?, 1);
        }
        let how = if straight { "straight there" } else { "again" };
        let mut next = self.send(probe).await?;
        if next.has(&node) && onward::failed_beyond(&next.report()?) {
            next.notes =
                [&findings.notes[..], &[format!("{first}; this one was sent {how}, while {node} listened")]].concat();
            *findings = next;
            return Ok(true);
        }
        if next.has(&node) {
            let fared = next.report()?.leading_flow().map_or("not seen".into(), |flow| flow.verdict.summary.clone());
            findings.notes.push(format!("a later probe, sent {how} while {node} listened, fared otherwise: {fared}"));
        }
        findings.failures = next.failures;
        Ok(false)
    }

    /// Fails only if the source's node recorded nothing.
    async fn send(&self, probe: &Probe) -> Result<Findings> {
        let (fleet, home, mut findings) = (self.fleet, &self.source.node.name, Findings::default());
        let words =
            |filter: &String| [self.args.common.probes.words("watch"), vec!["--".into(), filter.clone()]].concat();
        let jobs = probe.listeners.iter().map(|(node, filter)| (node.clone(), words(filter))).collect();
        let listening = async { Ok(watch::listen(fleet, jobs, false, &mut findings).await) };
        let source = async { fleet.shell(home).await.with_context(|| home.clone()) };
        let (shell, listeners) = self.interrupt.or(async { tokio::try_join!(source, listening) }).await?;

        fleet.progress.step(home, &format!("sending the probe to {}", probe.target.authority()));
        let tracing = shell.run(&self.words(probe), |_| {}).await.with_context(|| home.clone())?;
        tokio::select! {
            _ = tracing.until_over() => {}
            () = self.interrupt.comes() => {}
            () = tokio::time::sleep(self.args.longest_probe()) => {}
        }
        findings.gather(vec![(home.clone(), tracing)], &fleet.progress).await;
        if !findings.has(home) {
            bail!(findings.failures.pop().unwrap_or_default());
        }
        if !listeners.is_empty() {
            tokio::time::sleep(IN_FLIGHT).await;
        }
        findings.overlapping = listeners.iter().all(|listener| listener.1.is_at_work());
        findings.gather(listeners, &fleet.progress).await;
        Ok(findings)
    }

    fn words(&self, probe: &Probe) -> Vec<String> {
        let mut words = self.args.common.probes.words("trace");
        words.extend(self.source.pod.iter().map(|(namespace, name)| format!("--from={namespace}/{name}")));
        words.extend(self.destination.cluster_ip.map(|address| format!("--service-cidr={}", IpNet::from(address))));
        words.extend([format!("--repeat={}", probe.repeat), probe.target.to_string()]);
        words
    }
}
