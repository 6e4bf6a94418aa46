//! A generator of untidy traffic, which tests lasthop's verdicts against what the clients themselves saw.
//!
//! A [`Batch`] is planned from its seed (`plan`), and played with real sockets (`client`, `server`) in a new lab
//! (`network`) under one `lasthop watch` (`run`). Rules drop some of its packets (`rules`). That leaves two files: the
//! recording, and the clients' results. [`judge`] compares them (`oracle`), and needs neither root nor the lab.

mod client;
mod excerpt;
mod network;
mod oracle;
mod plan;
mod results;
mod rules;
mod run;
mod server;
mod stream;
mod verdicts;

use std::path::PathBuf;

pub use self::oracle::{Judgement, judge};
pub use self::run::record;
use crate::lab::Proxy;

/// The flows that one lab carries, and one `lasthop watch` sees.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub seed: u64,
    pub flows: usize,
    pub proxy: Proxy,
    /// Run `watch --losses`, which need not report a flow whose client succeeded.
    pub losses: bool,
}

/// A folder that holds what one batch left.
pub struct Folder(pub PathBuf);

impl Folder {
    fn recording(&self) -> PathBuf {
        self.0.join("watch.hop")
    }

    fn results(&self) -> PathBuf {
        self.0.join("clients.jsonl")
    }
}

/// kube-proxy's modes, by the names that `cargo xtask traffic --proxy` takes.
pub const PROXIES: [(&str, Proxy); 4] =
    [("iptables", Proxy::Iptables), ("nftables", Proxy::Nftables), ("legacy", Proxy::Legacy), ("ipvs", Proxy::Ipvs)];
