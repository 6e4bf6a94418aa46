//! Where a trace starts from: what `--from` names.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use lasthop_model::quoted::quoted_list;
use lasthop_model::target::{Workload, WorkloadKind};

use super::netns::Netns;
use super::nsfs::{file_name, open_namespace, path_of_process};
use super::pods::Pods;

const FORMS: &str = "give a pod on this node as NAMESPACE/NAME, a container's id, a pid, a name that `ip netns` lists, or a path such as /proc/PID/ns/net";
const LONGEST_PID: usize = 7;

#[derive(Clone, Debug)]
pub struct Source {
    pub netns: Netns,
    /// The folder of its own `hosts` and `resolv.conf`. A file that is not there is the host's.
    pub etc: Option<PathBuf>,
}

impl Source {
    /// Finds the source that `text` names. `files` are the mounted namespaces. If a namespace's name is a number, it is
    /// preferred to the process with that pid.
    pub(super) fn find(text: &str, files: &[&Path], pods: &Pods) -> anyhow::Result<Self> {
        let text = text.trim();
        ensure!(!text.is_empty(), "--from is empty; {FORMS}");
        if let Some(path) = files.iter().find(|path| path.file_name().is_some_and(|name| name == text)) {
            return Self::at(path);
        }
        let is_number = text.bytes().all(|byte| byte.is_ascii_digit());
        let process =
            text.parse().ok().map(path_of_process).filter(|path| is_number && path.symlink_metadata().is_ok());
        if let Some(path) = process {
            return Self::at(&path);
        }
        if text.starts_with(['/', '.']) {
            return Self::at(Path::new(text));
        }
        if let Some(workload) = Workload::parse(text).filter(|_| !pods.names().any(|name| name == text)) {
            return Self::of_workload(&workload, text, files, pods);
        }
        // The pid of a process that has ended must not be taken for the start of a container's id.
        if (!is_number || text.len() > LONGEST_PID)
            && let Some(place) = pods.find(text)?
        {
            let source = Self::at(&place.namespace)?;
            return Ok(Self { etc: place.etc.or(source.etc), ..source });
        }
        ensure!(!is_number, "no process has pid {text} here; in a container, use the pid that `ps` shows inside it");
        if text.contains('/') && Path::new(text).exists() {
            return Self::at(Path::new(text));
        }
        let names = files.iter().filter_map(|path| file_name(path)).filter(|name| !name.starts_with("cni-"));
        let near = suggestions(text, names.chain(pods.names()).collect());
        let trouble = pods.trouble().or(pods.runtime_error()).map(|why| format!(", though {why}")).unwrap_or_default();
        bail!("no pod, container or network namespace is called {text:?}{near}{trouble}; {FORMS}")
    }

    /// A pod as kubectl names it, or the first pod on this node of a Deployment or the like.
    fn of_workload(workload: &Workload, text: &str, files: &[&Path], pods: &Pods) -> anyhow::Result<Self> {
        let Workload { kind, namespace, name } = workload;
        if *kind == WorkloadKind::Pod {
            let plain = namespace.as_ref().map_or_else(|| name.clone(), |namespace| format!("{namespace}/{name}"));
            ensure!(
                Workload::parse(&plain).is_none() || pods.names().any(|pod| pod == plain),
                "no pod is called {plain:?}"
            );
            return Self::find(&plain, files, pods);
        }
        let is_own =
            |pod: &String| pod.split_once('/').is_some_and(|(namespace, pod)| workload.has_pod(namespace, pod));
        let own: BTreeSet<String> = pods.names().filter(is_own).collect();
        let (Some(first), Some(last)) = (own.first(), own.last()) else {
            bail!(
                "no pod of {text} runs on this node; run lasthop on its node, or use kubectl lasthop with this --from"
            )
        };
        ensure!(
            first.split('/').next() == last.split('/').next(),
            "{text} could mean {first:?} or {last:?}; put its namespace before its name, or give one of these"
        );
        Self::find(first, files, pods)
    }

    fn at(path: &Path) -> anyhow::Result<Self> {
        let netns = open_namespace(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("{path:?} does not exist; {FORMS}"),
            ErrorKind::PermissionDenied => anyhow!("cannot open {path:?}: permission denied; run as root"),
            ErrorKind::InvalidInput => anyhow!("{path:?} is not a network namespace; {FORMS}"),
            _ => anyhow!("cannot open {path:?}: {error}; {FORMS}"),
        })?;
        ensure!(is_network(&netns), "{path:?} is a namespace of another kind than network; {FORMS}");
        Ok(Self { netns, etc: etc_of(path).filter(|folder| folder.is_dir()) })
    }
}

#[allow(unsafe_code)]
fn is_network(netns: &Netns) -> bool {
    const NS_GET_NSTYPE: u16 = 0xb703;
    // SAFETY: the descriptor is open, and this request takes no argument.
    unsafe { libc::ioctl(netns.as_fd().as_raw_fd(), NS_GET_NSTYPE.into()) == libc::CLONE_NEWNET }
}

fn etc_of(path: &Path) -> Option<PathBuf> {
    if path.ends_with("ns/net") {
        return Some(path.parent()?.parent()?.join("root/etc"));
    }
    Some(Path::new("/etc/netns").join(path.file_name()?))
}

/// A hint for an error message: the names that resemble `text`, or else the first few that there are.
pub(super) fn suggestions(text: &str, names: Vec<String>) -> String {
    let text: String = text.to_lowercase().chars().take(255).collect();
    let is_near = |name: &String| {
        let name = name.to_lowercase();
        let last = |name: &str| name.rsplit('/').next().unwrap_or_default().to_owned();
        last(&name) == last(&text)
            || name.contains(&text)
            || text.contains(&name)
            || strsim::osa_distance(&name, &text) <= 2
    };
    let near: Vec<String> = names.iter().filter(|name| is_near(name)).cloned().collect();
    match (near.is_empty(), names.is_empty()) {
        (false, _) => format!(" (did you mean {}?)", quoted_list(near)),
        (true, false) => format!(" (there are {})", quoted_list(names)),
        (true, true) => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        Source::find(text, &["/run/netns/client", "/run/netns/web"].map(Path::new), &Pods::default())
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn a_wrong_source_gets_its_cause_and_a_remedy() {
        assert!(error("Cleint").contains("did you mean \"client\"?"));
        assert!(error("database").contains("there are \"client\", \"web\""));
        assert!(error("99999999999").contains("no process has pid"));
        assert!(error("/proc/self/ns/uts").contains("another kind"));
        assert!(error("/dev/null").contains("not a network namespace"));
        assert!(error("/no/such").contains("does not exist"));
        assert!(error("pod/Cleint").contains("did you mean \"client\"?"));
        assert!(error("deploy/web").contains("no pod of deploy/web runs on this node"));
        assert!(error(" ").contains("is empty"));
    }

    #[test]
    fn a_pid_brings_its_own_etc() {
        let pid = std::process::id();
        let source = Source::find(&format!(" {pid} "), &[], &Pods::default()).unwrap();
        assert_eq!(source.netns.id(), Netns::current().unwrap().id());
        assert_eq!(source.etc, Some(format!("/proc/{pid}/root/etc").into()));
    }
}
