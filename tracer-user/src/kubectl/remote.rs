//! Commands in a pod, through the API's `exec`, and running lasthop there.

use std::fs::File;
use std::io::{Seek, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::Api;
use kube::api::{AttachParams, AttachedProcess};
use lasthop::cli::NO_VERDICT;
use lasthop_model::recording::Reader;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use crate::api::{Cluster, PATIENCE};

pub const CHUNK: usize = 256 << 10;
const LONGEST_LINE: u64 = 4096;
/// How long lasthop may take to attach its probes, and a copy to make any headway.
pub const STALL: Duration = Duration::from_secs(30);
pub const BROKE: &str = "check the node and its kubelet, and try again";
const CUT_SHORT: &str = "the stream broke, so its recording ends early";

/// A running pod.
pub struct Shell {
    pub cluster: Cluster,
    pub api: Api<Pod>,
    pub pod: String,
    /// What starts lasthop in it.
    pub lasthop: Vec<String>,
}

/// A lasthop at work on a node.
pub struct Running {
    /// What it has sent so far.
    pub recording: File,
    input: Box<dyn AsyncWrite + Send + Unpin>,
    /// It changes with each part of the recording, and closes at the end.
    heard: watch::Receiver<Heard>,
    ended: JoinHandle<Result<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Heard {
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

impl Shell {
    pub async fn exec(&self, words: Vec<String>) -> Result<AttachedProcess> {
        let streams = AttachParams::default().container("lasthop").stdin(true).stdout(true).stderr(true);
        let streams = streams.max_stdin_buf_size(CHUNK).max_stdout_buf_size(CHUNK);
        self.cluster.ask("run a command in the pod", self.api.exec(&self.pod, words, &streams)).await
    }

    /// `hear` gets each line that lasthop prints on the node.
    pub async fn run(&self, words: &[String], mut hear: impl FnMut(&str) + Send + 'static) -> Result<Running> {
        let recording = tempfile::tempfile().context("cannot make a file for the recording; set TMPDIR")?;
        let mut process = self.exec([&self.lasthop, &["in-pod".to_owned()][..], words].concat()).await?;
        let Streams { input, mut output, errors, status } = Streams::of(&mut process)?;
        let ((tell, heard), mut file) = (watch::channel(Heard::Nothing), recording.try_clone()?);
        let ended = tokio::spawn(async move {
            let _open = process;
            let save = async {
                let mut chunk = vec![0; CHUNK];
                while let Ok(length @ 1..) = output.read(&mut chunk).await {
                    file.write_all(&chunk[..length]).context("cannot keep the recording; free space in TMPDIR")?;
                    tell.send_replace(Heard::Part);
                }
                anyhow::Ok(())
            };
            let mut complaint = None;
            let listen = lines(errors, |line| match line.strip_prefix("lasthop: ").or(line.strip_prefix("error: ")) {
                Some(said) => complaint = Some(said.to_owned()),
                None => hear(line),
            });
            tokio::try_join!(save, listen.map(Ok))?;
            judge(status.await, complaint)?;
            // The API server reports success when it loses the kubelet.
            ensure!(spawn_blocking(|| is_whole(file)).await?, "{CUT_SHORT}; {BROKE}");
            tell.send_replace(Heard::All);
            Ok(())
        });
        Ok(Running { recording, input, heard, ended })
    }
}

fn is_whole(mut recording: File) -> bool {
    let reader = recording.rewind().ok().and_then(|()| Reader::new(recording).ok());
    reader.is_some_and(|mut reader| reader.all(|record| record.is_ok()) && reader.ending().is_whole())
}

fn judge(status: Option<Status>, complaint: Option<String>) -> Result<()> {
    let status = status.with_context(|| format!("{CUT_SHORT}; {BROKE}"))?;
    match (exit_code(&status), complaint) {
        (Some(NO_VERDICT), Some(complaint)) => Err(anyhow!(complaint)),
        (Some(0 | 1 | 3), _) => Ok(()),
        (Some(code @ 129..), _) => {
            bail!("lasthop was ended by signal {}, so its recording ends early; {BROKE}", code - 128)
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

impl Running {
    /// A watch begins its recording once its probes are attached.
    pub async fn until_listening(mut self) -> Result<Self> {
        match timeout(STALL, self.heard.wait_for(|&heard| heard != Heard::Nothing)).await.map(|heard| heard.is_ok()) {
            Ok(true) => Ok(self),
            Ok(false) => self.stop().await.and(Err(anyhow!("lasthop ended without a recording; check --binary"))),
            Err(_) => bail!("lasthop did not begin to listen in {STALL:?}; {BROKE}"),
        }
    }

    /// Gives whether it ended by itself, and not by a failure.
    pub async fn until_over(&self) -> bool {
        let _ = self.heard.clone().wait_for(|_| false).await;
        *self.heard.borrow() == Heard::All
    }

    pub fn is_at_work(&self) -> bool {
        !self.ended.is_finished()
    }

    /// Ends it if it still runs, and takes in the rest of its recording.
    pub async fn stop(&mut self) -> Result<()> {
        let _ = self.input.write_all(b"\n").await;
        loop {
            match timeout(PATIENCE, self.heard.changed()).await {
                Ok(Ok(())) => {}
                Ok(Err(_)) => return (&mut self.ended).await?,
                Err(_) => {
                    self.ended.abort();
                    bail!("the stream was silent for {PATIENCE:?}, so its recording ends early; {BROKE}");
                }
            }
        }
    }
}
