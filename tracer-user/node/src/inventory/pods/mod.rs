//! Which pod a namespace belongs to, and which namespace a pod or container has.

mod cri;
mod cri_messages;
mod grpc;
mod name;
mod runtimes;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

use self::runtimes::{Container, Found};
use super::nsfs::open_namespace;
use super::processes;
use super::time_limit::within;
use lasthop_model::NetnsId;
use lasthop_model::quoted::quoted_list;

/// How long reading the runtime's files may take.
const TIME_LIMIT: Duration = Duration::from_secs(1);
/// The shortest prefix that is taken for a container's id. A shorter one is more likely a mistyped name.
const SHORTEST_ID: usize = 4;

#[derive(Debug, Default)]
pub struct Pods {
    found: Found,
    /// The namespaces that were there when the files were last read. None before the first time.
    namespaces_when_read: Option<FxHashSet<NetnsId>>,
    /// Reading them once took too long, so it is not tried again.
    stalled: bool,
}

/// Where a pod or container is.
pub struct Place {
    pub namespace: PathBuf,
    pub etc: Option<PathBuf>,
}

impl Pods {
    /// Reads the runtime's files, unless the namespace `wanted` already existed when they were last read. `namespaces`
    /// are those that exist now.
    pub fn ensure_read(&mut self, wanted: NetnsId, namespaces: impl Iterator<Item = NetnsId>) {
        // The kernel soon gives a deleted namespace's id to a new one.
        let gone = |one: &Container| !open_namespace(&one.path).is_ok_and(|netns| netns.id() == wanted);
        let reused = self.found.containers.iter().filter(|one| one.namespace == wanted).any(gone);
        if self.stalled
            || (!reused
                && self
                    .namespaces_when_read
                    .as_ref()
                    .is_some_and(|namespaces_when_read| namespaces_when_read.contains(&wanted)))
        {
            return;
        }
        self.namespaces_when_read = Some(namespaces.chain([wanted]).collect());
        match within(TIME_LIMIT, Found::read) {
            Some(found) => self.found = found,
            None => self.stalled = true,
        }
    }

    /// Why names may be missing.
    pub fn trouble(&self) -> Option<&str> {
        let stalled = self.stalled.then_some("the container runtime's files took more than a second to read");
        stalled.or(self.found.trouble.as_deref())
    }

    /// Why the runtime could not be asked, which matters only once a pod is looked for.
    pub fn runtime_error(&self) -> Option<&str> {
        self.found.runtime_error.as_deref()
    }

    /// The pod that owns a namespace. None for the node's own namespace, which several pods may share.
    pub fn name_of(&self, namespace: NetnsId) -> Option<&str> {
        let inside = || self.found.containers.iter().filter(|container| container.namespace == namespace);
        let name = inside().find_map(|container| container.pod.as_deref())?;
        let agrees = |one: &Container| !one.host_network && one.pod.as_ref().is_none_or(|pod| pod == name);
        inside().all(agrees).then_some(name)
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.found.containers.iter().filter_map(|container| container.pod.clone())
    }

    /// Finds a pod or container by `namespace/name`, a name that only one pod has, or the start of a container's id.
    pub fn find(&self, text: &str) -> Result<Option<Place>> {
        let text = text.to_ascii_lowercase();
        // A pod's status writes an id as `containerd://ID`.
        let id = text.split_once("://").map_or(&*text, |(_, id)| id);
        let all = || self.found.containers.iter();
        let is_pod = |pod: &String| *pod == text || pod.split_once('/').is_some_and(|(_, name)| name == text);
        let mut matches: Vec<&Container> = all().filter(|one| one.pod.as_ref().is_some_and(is_pod)).collect();
        if matches.is_empty() && id.len() >= SHORTEST_ID {
            matches = all().filter(|one| one.id.starts_with(id)).collect();
        }
        let Some(first) = matches.first() else { return Ok(None) };
        if matches.iter().any(|other| other.namespace != first.namespace) {
            let describe = |one: &&Container| {
                let pod = all().filter(|other| other.id == one.id).find_map(|other| other.pod.as_deref());
                format!("{} {:.13}", pod.unwrap_or("container"), one.id)
            };
            let mut seen = FxHashSet::default();
            let names = matches.iter().filter(|one| seen.insert(one.namespace)).map(describe).collect();
            bail!("{text:?} could mean {}; give NAMESPACE/NAME, or more of a container's id", quoted_list(names));
        }
        // Prefer any process to the sandbox's `pause`, whose root has no `/etc/hosts`.
        let pids = matches.iter().filter_map(|container| container.pid);
        let pid = pids.min_by_key(|&pid| processes::name(pid).is_none_or(|name| name == "pause"));
        Ok(Some(Place { namespace: first.path.clone(), etc: pid.map(|pid| format!("/proc/{pid}/root/etc").into()) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pods() -> Pods {
        let container = |(id, pod, namespace, host_network): (&str, &str, u32, bool)| Container {
            id: id.into(),
            pod: Some(pod.into()),
            namespace: NetnsId(namespace),
            path: namespace.to_string().into(),
            pid: None,
            host_network,
        };
        let containers = [
            ("abcd01", "shop/web", 1, false),
            ("ffff01", "shop/web", 1, false),
            ("abcd02", "test/web", 2, false),
            ("eeee01", "kube-system/proxy", 3, true),
        ];
        Pods { found: Found { containers: containers.map(container).into(), ..Found::default() }, ..Pods::default() }
    }

    #[test]
    fn a_pod_on_the_node_s_network_does_not_name_it() {
        assert_eq!(pods().name_of(NetnsId(1)), Some("shop/web"));
        assert_eq!(pods().name_of(NetnsId(3)), None);
    }

    #[test]
    fn a_name_or_an_id_must_be_unique() {
        let find = |text| pods().find(text).map(|place| place.map(|place| place.namespace.display().to_string()));
        for (text, found) in [("shop/web", "1"), ("proxy", "3"), ("containerd://ABCD02", "2"), ("ffff", "1")] {
            assert_eq!(find(text).unwrap().unwrap(), found);
        }
        assert_eq!(find("ff").unwrap(), None);
        for text in ["web", "abcd"] {
            assert!(find(text).unwrap_err().to_string().contains(r#""shop/web abcd01", "test/web abcd02""#));
        }
    }
}
