//! Answers questions about Kubernetes from the node itself, since the API server is often what cannot be reached.

mod all_services;
mod api;
mod cilium;
mod environment;
mod https;
mod kubeconfig;
mod network_policy;
mod overlay;
pub(super) mod pod_ranges;
mod proxy;
mod proxy_process;
mod services;

use std::ffi::OsString;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use ipnet::IpNet;
use rustc_hash::FxHashMap;

use self::api::Api;
use self::environment::Environment;
use self::kubeconfig::Kubeconfig;
use super::namespaces::Namespaces;
use super::netns::Netns;
use super::rules::Rulesets;
use super::source::Source;
use crate::client::ServiceName;
use lasthop_analysis::owners::kube_proxy::ProxyRules;
use lasthop_model::target::choose_port;
use lasthop_model::{
    ApiPolicy, ApiService, Call, Family, NetnsId, Overlay, Proxy, ProxyProcess, ServiceHint, ServicePort,
};

/// How long a summary of kube-proxy's rules is reused before they are read again.
const RULES_MAX_AGE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub service_ranges: Vec<IpNet>,
    /// The API server is asked only if a kubeconfig is given.
    pub kubeconfigs: Vec<PathBuf>,
}

pub struct Cluster {
    service_ranges: Vec<IpNet>,
    environment: Environment,
    api: Option<Api>,
    proxy_rules: FxHashMap<(NetnsId, Family), (Instant, Option<ProxyRules>)>,
    reported: Vec<String>,
    pub(super) cilium: cilium::Agent,
}

impl Cluster {
    pub fn new(options: &Options) -> Self {
        let paths = &options.kubeconfigs;
        Self {
            service_ranges: options.service_ranges.clone(),
            environment: Environment::inherited(),
            api: (!paths.is_empty()).then(|| Api::new(Kubeconfig::read(paths))),
            proxy_rules: FxHashMap::default(),
            reported: Vec::new(),
            cilium: cilium::Agent::default(),
        }
    }

    /// Looks for the API server's address in the processes of the namespace in which a trace starts.
    pub fn notice_source(&mut self, namespace: NetnsId) {
        self.environment.read_source(namespace);
    }

    /// Looks for the API server's address in the arguments of the command that a trace runs.
    pub fn notice_command(&mut self, words: &[OsString]) {
        self.environment.read_command(words);
    }

    /// Looks for the API server's address in the traced processes. One of them has just made this call, so it is
    /// probably still alive.
    pub fn notice(&mut self, call: &Call) {
        self.environment.read_caller(call);
    }

    /// The port that a `svc/` target means.
    pub fn find(&mut self, namespaces: &Namespaces, wanted: &ServiceName) -> Result<ServicePort> {
        self.find_from(namespaces, &mut Rulesets::default(), None, wanted)
    }

    /// As [`Self::find`], for a trace from `source`. The rules that this reads stay in `rules`, for the trace to use.
    pub fn find_from(
        &mut self,
        namespaces: &Namespaces,
        rules: &mut Rulesets,
        source: Option<&Source>,
        wanted: &ServiceName,
    ) -> Result<ServicePort> {
        choose_port(wanted, services::ports(wanted, namespaces, rules, source, self.api.as_mut())?)
    }

    /// Each port of each ClusterIP, with its backends; with `namespace`, only those of that Kubernetes namespace.
    pub(crate) fn all_ports(&mut self, namespaces: &Namespaces, namespace: Option<&str>) -> Result<Vec<ServicePort>> {
        all_services::ports(namespaces, namespace, self.api.as_mut())
    }

    /// Every address and NodePort of a Service, or of the port that `wanted` names. A port may be there twice.
    pub(super) fn ports_of(&mut self, namespaces: &Namespaces, wanted: &ServiceName) -> Result<Vec<ServicePort>> {
        let mut rules = Rulesets::default();
        let all = services::ports(wanted, namespaces, &mut rules, None, self.api.as_mut())?;
        let (taken, others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|(label, port)| wanted.takes(label, port.port));
        if taken.is_empty() {
            return choose_port(wanted, others).map(|port| vec![port]);
        }
        // A NodePort's rule is tied to its port only by their backends.
        let written = rules.ports_named(&namespaces.own(), &wanted.service);
        let is_taken =
            |one: &&ServicePort| taken.iter().any(|(_, port)| (port.protocol, port.port) == (one.protocol, one.port));
        let shares_backends = |one: &&ServicePort| {
            written.iter().filter(is_taken).any(|port| !one.backends.is_empty() && port.backends == one.backends)
        };
        let more = written.iter().filter(|one| others.is_empty() || is_taken(one) || shares_backends(one));
        Ok(more.chain(taken.iter().map(|(_, port)| port)).cloned().collect())
    }

    /// What kube-proxy's rules say about one address and the cluster. None if its rules cannot be read.
    pub(super) fn proxy_at(&mut self, rules: &mut Rulesets, netns: &Netns, address: IpAddr) -> Option<Proxy> {
        Some(proxy::at(self.proxy_rules(rules, netns, address)?, address))
    }

    pub(super) fn proxy_process(&self, namespace: NetnsId) -> ProxyProcess {
        proxy_process::find(namespace)
    }

    /// The Service with this ClusterIP, if there is one. The outer None means that the API could not be asked.
    pub(super) fn service_in_api(&mut self, address: IpAddr) -> Option<Option<ApiService>> {
        self.api.as_mut()?.service_at(address)
    }

    /// The NetworkPolicy `namespace/name`, if there is one. The outer None means that the API could not be asked.
    pub(super) fn policy_in_api(&mut self, name: &str) -> Option<Option<ApiPolicy>> {
        self.api.as_mut()?.policy(name)
    }

    /// The signs that an address is a pod's, and should be reached through a tunnel.
    pub(super) fn overlays(&mut self, rules: &mut Rulesets, netns: &Netns, to: IpAddr) -> io::Result<Vec<Overlay>> {
        let pods = self.proxy_rules(rules, netns, to).and_then(|proxy_rules| proxy_rules.pod_network);
        overlay::signs(netns, to, pods)
    }

    /// Messages about what could not be learnt. Each is returned only once.
    pub fn take_troubles(&mut self, namespaces: &Namespaces) -> Vec<String> {
        let pods = namespaces.pod_trouble().map(|why| format!("some pods' names are missing: {why}"));
        let api = self.api_trouble().map(|why| format!("Services' endpoints are missing: {why}"));
        let policies = self.api.as_ref().and_then(Api::policy_trouble);
        let policies = policies.map(|why| format!("the contents of NetworkPolicies are missing: {why}"));
        let news: Vec<String> =
            pods.into_iter().chain(api).chain(policies).filter(|trouble| !self.reported.contains(trouble)).collect();
        self.reported.extend_from_slice(&news);
        news
    }

    pub fn api_trouble(&self) -> Option<&str> {
        self.api.as_ref().and_then(Api::trouble)
    }

    fn proxy_rules(&mut self, rules: &mut Rulesets, netns: &Netns, address: IpAddr) -> Option<&ProxyRules> {
        let family = if address.is_ipv4() { Family::Ip } else { Family::Ip6 };
        self.proxy_rules.retain(|_, (read, _)| read.elapsed() < RULES_MAX_AGE);
        let entry = self.proxy_rules.entry((netns.id(), family)).or_insert_with(|| {
            let proxy_rules = proxy::read(rules, netns, family);
            (Instant::now(), proxy_rules)
        });
        entry.1.as_ref()
    }

    pub(super) fn hints(&self, address: IpAddr) -> Vec<ServiceHint> {
        let range = self.service_ranges.iter().find(|range| range.contains(&address));
        range.map(|&network| ServiceHint::Range { network }).into_iter().chain(self.environment.hint(address)).collect()
    }
}
