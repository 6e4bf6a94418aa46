//! Answers questions about Kubernetes from the node itself, since the API server is often what cannot be reached.

mod api;
mod cri;
mod environment;
mod files;
mod grpc;
mod https;
mod kubeconfig;
mod overlay;
mod pods;
mod processes;
mod proxy;
mod runtimes;
mod services;

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Result;
use ipnet::IpNet;
use rustc_hash::FxHashMap;

use self::api::Api;
use self::environment::Environment;
use self::https::Server;
use self::kubeconfig::Kubeconfig;
pub(super) use self::pods::Pods;
use super::Source;
use super::namespaces::Namespaces;
use super::netns::Netns;
use super::rules::Rulesets;
use crate::client::ServiceName;
use lasthop_analysis::owners::kube_proxy::ProxyRules;
use lasthop_model::{ApiService, Call, Family, NetnsId, Overlay, Proxy, ProxyProcess, ServiceHint, ServicePort};

/// What the runtime's files, and the API server, may each take.
const PATIENCE: Duration = Duration::from_secs(1);
/// kube-proxy's rules are summed up this seldom, however many flows ask.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub service_ranges: Vec<IpNet>,
    /// The API server is asked only if there is one.
    pub kubeconfigs: Vec<PathBuf>,
}

pub struct Cluster {
    service_ranges: Vec<IpNet>,
    environment: Environment,
    api: Option<Api>,
    written: FxHashMap<(NetnsId, Family), (Instant, Option<ProxyRules>)>,
    told: Vec<String>,
}

impl Cluster {
    pub fn new(options: &Options) -> Self {
        let paths = &options.kubeconfigs;
        Self {
            service_ranges: options.service_ranges.clone(),
            environment: Environment::inherited(),
            api: (!paths.is_empty()).then(|| Api::new(Kubeconfig::read(paths).and_then(Server::new))),
            written: FxHashMap::default(),
            told: Vec::new(),
        }
    }

    /// A trace starts in this namespace.
    pub fn notice_source(&mut self, namespace: NetnsId) {
        self.environment.read_source(namespace);
    }

    /// A trace runs this command.
    pub fn notice_command(&mut self, words: &[OsString]) {
        self.environment.read_command(words);
    }

    /// A traced process has made this call, and is probably still waiting for its answer.
    pub fn notice(&mut self, call: &Call) {
        self.environment.read_caller(call);
    }

    /// The port that a `svc/` target means.
    pub fn find(&mut self, namespaces: &Namespaces, wanted: &ServiceName) -> Result<ServicePort> {
        self.find_from(namespaces, &mut Rulesets::default(), None, wanted)
    }

    /// The same for a trace from `source`, which goes on to use the rules that this reads.
    pub fn find_from(
        &mut self,
        namespaces: &Namespaces,
        rules: &mut Rulesets,
        source: Option<&Source>,
        wanted: &ServiceName,
    ) -> Result<ServicePort> {
        services::find(wanted, namespaces, rules, source, self.api.as_mut())
    }

    /// What kube-proxy has written, in sum and for one address. None if its rules cannot be read.
    pub(super) fn proxy_at(&mut self, rules: &mut Rulesets, netns: &Netns, address: IpAddr) -> Option<Proxy> {
        Some(proxy::at(self.written(rules, netns, address)?, address))
    }

    pub(super) fn proxy_process(&self, namespace: NetnsId) -> ProxyProcess {
        processes::proxy_in(namespace)
    }

    /// The Service with this ClusterIP, if there is one. The outer None means that the API could not be asked.
    pub(super) fn service_in_api(&mut self, address: IpAddr) -> Option<Option<ApiService>> {
        self.api.as_mut()?.service_at(address)
    }

    /// The signs that an address is a pod's, and should be reached through a tunnel.
    pub(super) fn overlays(&mut self, rules: &mut Rulesets, netns: &Netns, to: IpAddr) -> io::Result<Vec<Overlay>> {
        let pods = self.written(rules, netns, to).and_then(|written| written.pod_network);
        overlay::signs(netns, to, pods)
    }

    /// What could not be learnt, each told once.
    pub fn take_troubles(&mut self, namespaces: &Namespaces) -> Vec<String> {
        let pods = namespaces.pod_trouble().map(|why| format!("some pods' names are missing: {why}"));
        let api = self.api.as_ref().and_then(Api::trouble).map(|why| format!("Services' endpoints are missing: {why}"));
        let news: Vec<String> = pods.into_iter().chain(api).filter(|trouble| !self.told.contains(trouble)).collect();
        self.told.extend_from_slice(&news);
        news
    }

    fn written(&mut self, rules: &mut Rulesets, netns: &Netns, address: IpAddr) -> Option<&ProxyRules> {
        let family = if address.is_ipv4() { Family::Ip } else { Family::Ip6 };
        self.written.retain(|_, (read, _)| read.elapsed() < FRESH);
        let entry = self.written.entry((netns.id(), family)).or_insert_with(|| {
            let written = proxy::written(rules, netns, family);
            (Instant::now(), written)
        });
        entry.1.as_ref()
    }

    pub(super) fn hints(&self, address: IpAddr) -> Vec<ServiceHint> {
        let range = self.service_ranges.iter().find(|range| range.contains(&address));
        range.map(|&network| ServiceHint::Range { network }).into_iter().chain(self.environment.hint(address)).collect()
    }
}

/// None if `work` takes longer, and it is then left to end by itself.
fn within<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (tell, result) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(tell.send(work()))).ok()?;
    result.recv_timeout(limit).ok()
}
