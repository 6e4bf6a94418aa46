//! The connection to the API server, and a remedy for each of its errors.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::client_certificate;

/// How long one request may take.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Which cluster to use, as kubectl's flags of the same names say it.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Clone)]
pub struct Cluster {
    pub(crate) client: Client,
    /// The namespace of objects that are named without one.
    pub(crate) namespace: String,
    /// The host and port, for messages.
    server: String,
}

impl Cluster {
    pub async fn connect(access: &Access) -> Result<Self> {
        let config = config(access).await?;
        let namespace = access.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let server = config.cluster_url.authority().map(|url| url.as_str().rsplit('@').next().unwrap_or_default());
        let server = server.unwrap_or_default().to_owned();
        client_certificate::prepare(&config.auth_info);
        let client = Client::try_from(config)
            .map_err(|error| anyhow!("cannot use the kubeconfig: {error}; check that `kubectl get nodes` works"))?;
        Ok(Self { client, namespace, server })
    }

    /// Makes one request, with a timeout. Its error reads "cannot `what`", then gives the cause and a remedy.
    pub(crate) async fn request<T>(&self, what: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let server = &self.server;
        let why = match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(kube::Error::Api(status))) => {
                format!("{}; {}", status.message.trim(), remedy(status.code, &status.message))
            }
            Ok(Err(error)) => {
                let cause = anyhow::Error::from(error).root_cause().to_string();
                format!("no answer from the API server at {server}: {cause}; check --context, and the way there")
            }
            Err(_) => {
                format!(
                    "the API server at {server} was silent for {REQUEST_TIMEOUT:?}; check --context, and the way there"
                )
            }
        };
        Err(anyhow!("cannot {what}: {why}"))
    }
}

fn remedy(code: u16, message: &str) -> &'static str {
    match code {
        401 => "log in again, or choose another --context",
        403 if message.contains("PodSecurity") => {
            "lasthop needs a privileged pod, so give a --pod-namespace that admits one, such as kube-system"
        }
        403 if message.contains(" cannot ") => {
            "have that permission granted; lasthop's rbac.yaml lists all that it needs"
        }
        422 if message.contains("privileged") => {
            "this API server admits no privileged pod, so start it with --allow-privileged, or run lasthop on the node"
        }
        404 => "check the name, -n and --context",
        500.. if message.contains("dial") => {
            "the API server cannot reach the node's kubelet, so run lasthop on the node"
        }
        500.. => "try again, and see `kubectl get --raw /readyz?verbose`",
        _ => "check the arguments; if a policy of the cluster refuses the pod, try another --pod-namespace",
    }
}

/// The files that kubectl would read. A file that `KUBECONFIG` lists need not exist.
fn files(access: &Access) -> Vec<PathBuf> {
    let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    match (&access.kubeconfig, listed) {
        (Some(path), _) => vec![path.clone()],
        (None, Some(list)) => env::split_paths(&list).collect(),
        (None, None) => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

async fn config(access: &Access) -> Result<Config> {
    let (found, missing): (Vec<_>, Vec<_>) = files(access).into_iter().partition(|path| path.exists());
    if found.is_empty() {
        let inside = Config::incluster().ok().filter(|_| access.kubeconfig.is_none() && access.context.is_none());
        return inside
            .with_context(|| format!("no kubeconfig is at {missing:?}; set KUBECONFIG, or give --kubeconfig"));
    }
    let mut merged = Kubeconfig::default();
    for path in &found {
        merged = Kubeconfig::read_from(path).and_then(|file| merged.merge(file)).map_err(|error| {
            let why = match error {
                // The parser's own message would quote the file, which holds credentials.
                kube::config::KubeconfigError::Parse(_) => "it is not a kubeconfig in YAML or JSON".into(),
                error => error.to_string(),
            };
            anyhow!("cannot read the kubeconfig {path:?}: {why}; check it with `kubectl config view`")
        })?;
    }
    let contexts: Vec<&str> = merged.contexts.iter().map(|context| &*context.name).collect();
    let wanted = access.context.as_deref().or(merged.current_context.as_deref()).unwrap_or_default();
    ensure!(
        contexts.contains(&wanted),
        "the kubeconfig has no {}; give --context one of {contexts:?}",
        if wanted.is_empty() { "current context".into() } else { format!("context {wanted:?}") }
    );
    let options = KubeConfigOptions { context: access.context.clone(), ..KubeConfigOptions::default() };
    let config = Config::from_custom_kubeconfig(merged, &options).await;
    config.map_err(|error| anyhow!("cannot use the kubeconfig: {error}; check it with `kubectl config view`"))
}
