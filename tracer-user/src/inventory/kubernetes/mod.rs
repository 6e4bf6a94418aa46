//! Answers questions about Kubernetes from the node itself, since the API server is often what cannot be reached.

mod environment;
mod files;
mod overlay;
mod processes;
mod proxy;

use std::ffi::OsString;
use std::net::IpAddr;

use ipnet::IpNet;

use self::environment::Environment;
use super::namespaces::Namespaces;
use super::rules::RuleBook;
use crate::model::{Answer, Call, NetnsId, Question, ServiceHint};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub service_ranges: Vec<IpNet>,
}

pub struct Cluster {
    service_ranges: Vec<IpNet>,
    environment: Environment,
}

impl Cluster {
    pub fn new(options: &Options) -> Self {
        Self { service_ranges: options.service_ranges.clone(), environment: Environment::inherited() }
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

    /// None if the question is not about Kubernetes, or cannot be answered.
    pub fn answer(&mut self, namespaces: &mut Namespaces, rules: &mut RuleBook, question: &Question) -> Option<Answer> {
        Some(match question {
            Question::ProxyAt(q) => Answer::ProxyAt(proxy::at(rules, &namespaces.get(q.namespace)?, q.address)?),
            Question::ProxyProcessIn(q) => Answer::ProxyProcessIn(processes::proxy_in(q.namespace)),
            Question::ServiceHintsFor(q) => Answer::ServiceHintsFor(self.hints(q.address)),
            Question::OverlaysFor(q) => {
                let netns = namespaces.get(q.namespace)?;
                let pods = proxy::at(rules, &netns, q.address).and_then(|proxy| proxy.pod_network);
                Answer::OverlaysFor(overlay::signs(&netns, q.address, pods).ok()?)
            }
            _ => return None,
        })
    }

    fn hints(&self, address: IpAddr) -> Vec<ServiceHint> {
        let range = self.service_ranges.iter().find(|range| range.contains(&address));
        range.map(|&network| ServiceHint::Range { network }).into_iter().chain(self.environment.hint(address)).collect()
    }
}
