//! Commands in a pod, through the API's `exec`, and running lasthop there.

use std::fs::File;
use std::io::{Seek, Write};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::Api;
use kube::api::{AttachParams, AttachedProcess};
use lasthop_model::recording::Reader;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use crate::api::{Cluster, REQUEST_TIMEOUT};

pub const CHUNK: usize = 256 << 10;
const LONGEST_LINE: u64 = 4096;
/// lasthop's exit status when it could not trace at all. It has then printed why.
const NO_VERDICT: u8 = 2;
/// How long lasthop may take to attach its probes, and how long a copy may go without progress.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);
pub const NODE_REMEDY: &str = "check the node and its kubelet, and try again";
const CUT_SHORT: &str = "the stream broke, so its recording ends early";

/// A pod in which commands can be run.
pub struct RunningPod {
    pub node: String,
    pub cluster: Cluster,
    pub api: Api<Pod>,
    pub name: String,
    /// The command that starts lasthop in it.
    pub lasthop: Vec<String>,
    pub address: Option<IpAddr>,
}

/// A lasthop that was started on a node.
pub struct RemoteLasthop {
    pub node: String,
    /// The part of its recording that has arrived so far.
    pub recording: File,
    input: Box<dyn AsyncWrite + Send + Unpin>,
    /// This channel is notified of each chunk of the recording, and closes when the stream ends.
    received: watch::Receiver<Received>,
    ended: JoinHandle<Result<()>>,
}

/// How much of the recording has arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Received {
    Nothing,
    Part,
    All,
}

pub struct Streams {
    pub input: Box<dyn AsyncWrite + Send + Unpin>,
    pub output: Box<dyn AsyncRead + Send + Unpin>,
    pub errors: Box<dyn AsyncRead + Send + Unpin>,
    pub status: BoxFuture<'static, Option<Status>>,
}

impl Streams {
    pub fn of(process: &mut AttachedProcess) -> Result<Self> {
        let mut take = || {
            Some(Self {
                input: Box::new(process.stdin()?),
                output: Box::new(process.stdout()?),
                errors: Box::new(process.stderr()?),
                status: process.take_status()?.boxed(),
            })
        };
        take().context("the pod has no streams")
    }
}

impl RunningPod {
    pub async fn exec(&self, arguments: Vec<String>) -> Result<AttachedProcess> {
        let streams = AttachParams::default().container("lasthop").stdin(true).stdout(true).stderr(true);
        let streams = streams.max_stdin_buf_size(CHUNK).max_stdout_buf_size(CHUNK);
        self.cluster.request("run a command in the pod", self.api.exec(&self.name, arguments, &streams)).await
    }

    /// Starts `lasthop in-pod` with these arguments.
    pub async fn start(&self, arguments: &[String]) -> Result<AttachedProcess> {
        self.exec([&self.lasthop, &["in-pod".to_owned()][..], arguments].concat()).await
    }

    /// Starts lasthop. `on_line` gets each line that it prints, other than its error messages.
    pub async fn run(
        &self,
        arguments: &[String],
        mut on_line: impl FnMut(&str) + Send + 'static,
    ) -> Result<RemoteLasthop> {
        let recording = tempfile::tempfile().context("cannot make a file for the recording; set TMPDIR")?;
        let mut process = self.start(arguments).await?;
        let Streams { input, mut output, errors, status } = Streams::of(&mut process)?;
        let ((notify, received), mut file) = (watch::channel(Received::Nothing), recording.try_clone()?);
        let ended = tokio::spawn(async move {
            let _keep_open = process;
            let save = async {
                let mut chunk = vec![0; CHUNK];
                while let Ok(length @ 1..) = output.read(&mut chunk).await {
                    file.write_all(&chunk[..length]).context("cannot keep the recording; free space in TMPDIR")?;
                    notify.send_replace(Received::Part);
                }
                anyhow::Ok(())
            };
            let mut last_error = None;
            let listen = lines(errors, |line| match error_in(line) {
                Some(message) => last_error = Some(message.to_owned()),
                None => on_line(line),
            });
            tokio::try_join!(save, listen.map(Ok))?;
            check_exit(status.await, last_error)?;
            // The status is not enough: the API server also reports success when it loses the kubelet.
            ensure!(spawn_blocking(|| is_whole(file)).await?, "{CUT_SHORT}; {NODE_REMEDY}");
            notify.send_replace(Received::All);
            Ok(())
        });
        Ok(RemoteLasthop { node: self.node.clone(), recording, input, received, ended })
    }
}

/// The message in a line of lasthop's standard error, if that is one of its errors.
pub fn error_in(line: &str) -> Option<&str> {
    line.strip_prefix("lasthop: ").or(line.strip_prefix("error: "))
}

fn is_whole(mut recording: File) -> bool {
    let reader = recording.rewind().ok().and_then(|()| Reader::new(recording).ok());
    reader.is_some_and(|mut reader| reader.all(|record| record.is_ok()) && reader.ending().is_whole())
}

pub fn check_exit(status: Option<Status>, last_error: Option<String>) -> Result<()> {
    let status = status.with_context(|| format!("{CUT_SHORT}; {NODE_REMEDY}"))?;
    match (exit_code(&status), last_error) {
        (Some(NO_VERDICT), Some(last_error)) => Err(anyhow!(last_error)),
        (Some(0 | 1 | 3), _) => Ok(()),
        (Some(code @ 129..), _) => {
            bail!("lasthop was ended by signal {}, so its recording ends early; {NODE_REMEDY}", code - 128)
        }
        _ => bail!("lasthop did not run: {}; check --image and --binary", status.message.unwrap_or_default()),
    }
}

pub fn exit_code(status: &Status) -> Option<u8> {
    let mut causes = status.details.iter().flat_map(|details| details.causes.iter().flatten());
    let code = causes.find(|cause| cause.reason.as_deref() == Some("ExitCode"));
    if status.status.as_deref() == Some("Success") { Some(0) } else { code?.message.as_ref()?.parse().ok() }
}

pub async fn lines(stream: impl AsyncRead + Unpin, mut take: impl FnMut(&str)) {
    let (mut stream, mut line) = (BufReader::new(stream), Vec::new());
    while let Ok(1..) = (&mut stream).take(LONGEST_LINE).read_until(b'\n', &mut line).await {
        take(String::from_utf8_lossy(&line).trim_end());
        line.clear();
    }
}

impl RemoteLasthop {
    /// Waits for the first bytes of the recording, which a watch writes once its probes are attached.
    pub async fn until_listening(mut self) -> Result<Self> {
        match timeout(STALL_TIMEOUT, self.received.wait_for(|&received| received != Received::Nothing))
            .await
            .map(|received| received.is_ok())
        {
            Ok(true) => Ok(self),
            Ok(false) => self.stop().await.and(Err(anyhow!("lasthop ended without a recording; check --binary"))),
            Err(_) => bail!("lasthop did not begin to listen in {STALL_TIMEOUT:?}; {NODE_REMEDY}"),
        }
    }

    /// Waits until it has ended. Gives true if it ended normally, with its whole recording sent.
    pub async fn until_ended(&self) -> bool {
        let _ = self.received.clone().wait_for(|_| false).await;
        *self.received.borrow() == Received::All
    }

    pub fn is_running(&self) -> bool {
        !self.ended.is_finished()
    }

    /// Ends it if it still runs, and waits for the rest of its recording.
    pub async fn stop(&mut self) -> Result<()> {
        let _ = self.input.write_all(b"\n").await;
        loop {
            match timeout(REQUEST_TIMEOUT, self.received.changed()).await {
                Ok(Ok(())) => {}
                Ok(Err(_)) => return (&mut self.ended).await?,
                Err(_) => {
                    self.ended.abort();
                    bail!("the stream was silent for {REQUEST_TIMEOUT:?}, so its recording ends early; {NODE_REMEDY}");
                }
            }
        }
    }
}
