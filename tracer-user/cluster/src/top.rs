//! Runs `lasthop top` on several nodes at once, and puts their tables together.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use lasthop_analysis::report::Coverage;
use lasthop_analysis::top::{Count, Losses, Row, Update};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::{sleep, timeout};

use crate::api::{Cluster, REQUEST_TIMEOUT};
use crate::interrupt::Interrupt;
use crate::node_pods::{NodePods, PodTemplate};
use crate::nodes;
use crate::progress::Progress;
use crate::remote::{self, NODE_REMEDY, RunningPod, STALL_TIMEOUT, Streams};
use crate::settings::{PodSettings, ProbeSettings};

/// More than a full table with all of its examples takes.
const LONGEST_UPDATE: u64 = 256 << 20;

pub struct Request {
    /// In the language of `lasthop top`.
    pub filter: String,
    /// Further flags of `lasthop top`.
    pub flags: Vec<String>,
    pub duration: Duration,
    pub pods: PodSettings,
    pub probes: ProbeSettings,
}

impl Request {
    fn arguments(&self) -> Vec<String> {
        let limits = [("timeout", self.probes.timeout), ("duration", self.duration)];
        let limits = limits.map(|(flag, time)| format!("--{flag}={}", time.as_secs_f64()));
        [
            &["top".into(), "--updates".into()],
            &limits[..],
            &self.probes.flags,
            &self.flags,
            &["--".into(), self.filter.clone()],
        ]
        .concat()
    }
}

/// The nodes whose losses will be counted. Making a plan only reads from the API.
pub struct Plan<'a> {
    request: &'a Request,
    template: PodTemplate<'a>,
    nodes: Vec<String>,
    /// A message that names the nodes over the limit of pods, if there are any.
    pub left_out: Option<String>,
}

/// The last table of all nodes.
pub struct Counted {
    pub losses: Losses,
    /// Some node could not be counted to the end. The table's coverage says why.
    pub has_failures: bool,
}

/// Each node's latest table, and what has gone wrong.
#[derive(Default)]
struct Tables {
    nodes: BTreeMap<String, Losses>,
    problems: Vec<String>,
}

impl Tables {
    fn joined(&self) -> Losses {
        let (mut rows, mut coverage) = (Vec::new(), Coverage { blind: self.problems.clone(), ..Coverage::default() });
        for (node, losses) in &self.nodes {
            let on_the_node = |row: &Row| Row {
                count: Count { node: Some(node.clone()), ..row.count.clone() },
                example: row.example.clone(),
            };
            rows.extend(losses.losses.iter().map(on_the_node));
            coverage.blind.extend(losses.coverage.blind.iter().map(|note| format!("{node}: {note}")));
            coverage.added.extend(losses.coverage.added.iter().map(|note| format!("{node}: {note}")));
        }
        Losses::new(rows, self.nodes.values().map(|losses| losses.other_flows).sum(), coverage)
    }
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

    /// Starts the pods, gives each new table to `show`, and removes the pods whatever happened.
    pub async fn run(
        self,
        progress: Arc<dyn Progress>,
        interrupt: &Interrupt,
        show: impl Fn(Losses),
    ) -> Result<Counted> {
        let (pods, arguments) = (NodePods::new(self.template, progress), self.request.arguments());
        let tables = RefCell::new(Tables { problems: self.left_out.into_iter().collect(), ..Tables::default() });
        let count_on = async |node: &String| {
            let take = |update: Update| {
                let nodes = &mut tables.borrow_mut().nodes;
                if !nodes.contains_key(node) {
                    pods.progress.step(node, "counting");
                }
                let table = nodes.entry(node.clone()).or_default();
                *table = update.applied_to(table).context("a table does not follow from the one before it")?;
                Ok(())
            };
            let take_and_show = |update| take(update).map(|()| show(tables.borrow().joined()));
            let counted =
                async { follow(&*interrupt.cancels(pods.on(node)).await?, &arguments, interrupt, take_and_show).await };
            let counted = counted.await.inspect_err(|error| pods.progress.warn(node, &format!("{error:#}")));
            counted.map_err(|error| tables.borrow_mut().problems.push(format!("{node}: {error:#}"))).is_ok()
        };
        let has_failures = join_all(self.nodes.iter().map(count_on)).await.contains(&false);
        pods.remove_all().await;
        let tables = tables.into_inner();
        ensure!(!tables.nodes.is_empty(), "no node could be counted: {}", tables.problems.join("; "));
        Ok(Counted { losses: tables.joined(), has_failures })
    }
}

/// Runs lasthop in a pod until its time is over or the interrupt is raised.
async fn follow(
    pod: &RunningPod,
    arguments: &[String],
    interrupt: &Interrupt,
    take: impl Fn(Update) -> Result<()>,
) -> Result<()> {
    let mut process = pod.start(arguments).await?;
    let Streams { mut input, output, errors, status } = Streams::of(&mut process)?;
    let mut last_error = None;
    let listen =
        remote::lines(errors, |line| last_error = remote::error_in(line).map(str::to_owned).or(last_error.take()));
    let stop = async {
        interrupt.until_raised().await;
        let _ = input.write_all(b"\n").await;
        sleep(REQUEST_TIMEOUT).await;
    };
    tokio::select! {
        read = async { tokio::try_join!(read_updates(output, take), async { listen.await; Ok(()) }) } => read?,
        () = stop => bail!("lasthop did not end in {REQUEST_TIMEOUT:?}; {NODE_REMEDY}"),
    };
    remote::check_exit(status.await, last_error)
}

async fn read_updates(output: impl AsyncRead + Unpin, take: impl Fn(Update) -> Result<()>) -> Result<()> {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    loop {
        line.clear();
        // A node sends its table every second.
        match timeout(STALL_TIMEOUT, (&mut output).take(LONGEST_UPDATE).read_until(b'\n', &mut line)).await {
            Ok(Ok(0)) => return Ok(()),
            Ok(Ok(_)) => take(
                serde_json::from_slice(&line).context("its table cannot be read; is lasthop there of this version?")?,
            )?,
            Ok(Err(_)) | Err(_) => bail!("the stream broke, or was silent for {STALL_TIMEOUT:?}; {NODE_REMEDY}"),
        }
    }
}
