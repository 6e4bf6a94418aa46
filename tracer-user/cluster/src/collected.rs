//! The result of a run: the nodes' recordings, and what is missing from them.

use std::fs::File;
use std::io::{self, Seek};

use anyhow::{Result, anyhow};
use futures_util::future::join_all;
use lasthop_model::recording::Reader;

use crate::progress::Progress;
use crate::remote::RemoteLasthop;

/// One node's recording, kept in a temporary file.
pub struct NodeRecording {
    pub node: String,
    file: File,
}

impl NodeRecording {
    /// The file, at its start. Every handle shares one position, so read them one after another.
    pub fn open(&self) -> io::Result<File> {
        let mut file = self.file.try_clone()?;
        file.rewind().map(|()| file)
    }

    fn check_header(&self) -> Result<()> {
        Reader::new(self.open()?).map(drop).map_err(|error| anyhow!("its recording {error}"))
    }
}

#[derive(Default)]
pub struct Collected {
    /// In a trace, the source's node comes first.
    pub recordings: Vec<NodeRecording>,
    /// A message for each node that failed.
    pub failures: Vec<String>,
    /// Messages about nodes that might have seen the flow, and were not asked to listen.
    pub left_out: Vec<String>,
    /// Remarks for the report.
    pub notes: Vec<String>,
    /// Every other node listened for as long as the first one traced, whatever their clocks say.
    pub overlapping: bool,
}

impl Collected {
    /// Stops each lasthop, and keeps its recording even if that is cut short.
    pub(crate) async fn stop_and_add(&mut self, mut running: Vec<RemoteLasthop>, progress: &dyn Progress) {
        let ends = join_all(running.iter_mut().map(RemoteLasthop::stop)).await;
        for (RemoteLasthop { node, recording, .. }, end) in running.into_iter().zip(ends) {
            let recording = NodeRecording { node: node.clone(), file: recording };
            let readable = recording.check_header();
            if readable.is_ok() {
                self.recordings.push(recording);
            }
            match end.and(readable) {
                Ok(()) => progress.step(&node, "the recording is fetched"),
                Err(error) => self.failures.push(format!("{node}: {error:#}")),
            }
        }
    }

    pub(crate) fn has(&self, node: &str) -> bool {
        self.recordings.iter().any(|recording| recording.node == node)
    }
}
