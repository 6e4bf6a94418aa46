//! A pod, or what makes pods, as kubectl names it: `pod/web`, `deploy/shop/web`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadKind {
    Pod,
    Deployment,
    DaemonSet,
    StatefulSet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub namespace: Option<String>,
    pub name: String,
}

/// The letters of the suffixes that Kubernetes makes up for names. They have no vowel, so they spell no word.
const SUFFIX_LETTERS: &str = "bcdfghjklmnpqrstvwxz2456789";

impl Workload {
    /// Reads `KIND/[NAMESPACE/]NAME`. None if the text has another form.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let (kind, rest) = text.split_once('/')?;
        let kind = match kind.strip_suffix(".apps").unwrap_or(kind) {
            "pod" | "pods" | "po" => WorkloadKind::Pod,
            "deploy" | "deployment" | "deployments" => WorkloadKind::Deployment,
            "ds" | "daemonset" | "daemonsets" => WorkloadKind::DaemonSet,
            "sts" | "statefulset" | "statefulsets" => WorkloadKind::StatefulSet,
            _ => return None,
        };
        let (namespace, name) = rest.split_once('/').map_or((None, rest), |(namespace, name)| (Some(namespace), name));
        let is_name = |text: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
        };
        (is_name(name) && namespace.is_none_or(is_name)).then(|| Self {
            kind,
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
        })
    }

    /// Whether a pod of this name and namespace is one of its own, going by how its kind names its pods.
    pub fn has_pod(&self, namespace: &str, pod: &str) -> bool {
        let is_suffix = |text: &str| !text.is_empty() && text.chars().all(|letter| SUFFIX_LETTERS.contains(letter));
        let is_random = |text: &str| text.len() == 5 && is_suffix(text);
        let suffix = pod.strip_prefix(&self.name).and_then(|rest| rest.strip_prefix('-'));
        self.namespace.as_ref().is_none_or(|own| own == namespace)
            && match self.kind {
                WorkloadKind::Pod => pod == self.name,
                WorkloadKind::Deployment => suffix
                    .and_then(|suffix| suffix.split_once('-'))
                    .is_some_and(|(template, random)| is_suffix(template) && is_random(random)),
                WorkloadKind::DaemonSet => suffix.is_some_and(is_random),
                WorkloadKind::StatefulSet => suffix.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok()),
            }
    }

    pub(super) fn why_no_target(&self) -> String {
        let (namespace, name) = (self.namespace.as_deref().unwrap_or("default"), &self.name);
        match self.kind {
            WorkloadKind::Pod => format!(
                "a target is an address; `kubectl get pod -n {namespace} {name} -o wide` shows this pod's. To start in \
                 the pod, give it to --from"
            ),
            kind => format!(
                "a {kind:?} has no address; trace its Service, as in svc/{namespace}/{name}. To start in one of its \
                 pods, give it to --from"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_has_only_its_own_pods() {
        let has = |text: &str, pod: &str| Workload::parse(text).unwrap().has_pod("shop", pod);
        assert!(has("Deploy/Web", "web-7d9c5b6f4-x2x9q") && has("deployment.apps/shop/web", "web-7d9c5b6f4-x2x9q"));
        assert!(!has("deploy/web", "web-admin-7d9c5b6f4-x2x9q") && !has("deploy/web", "web-admin-x2x9q"));
        assert!(!has("deploy/test/web", "web-7d9c5b6f4-x2x9q"));
        assert!(has("ds/web", "web-x2x9q") && has("sts/web", "web-0") && has("pod/web", "web"));
        assert!(!has("sts/web", "web-x2x9q") && !has("pod/web", "web-0"));
        assert!(["shop/web", "deploy/", "pod/../x", "deploy/a/b/c"].iter().all(|text| Workload::parse(text).is_none()));
    }
}
