//! The pods of one run: at most one on each node, and none left at the end.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, ResourceExt};
use lasthop::cli::output;
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::api::Cluster;
use crate::args::Pods;
use crate::copy;
use crate::manifest::{self, INSTALLED, Image, LABEL};
use crate::nodes::Node;
use crate::payload::Payload;
use crate::pod::Starting;
use crate::progress::Progress;
use crate::remote::Shell;

pub struct Fleet<'a> {
    pub cluster: &'a Cluster,
    pub progress: Progress,
    settings: &'a Pods,
    namespace: String,
    api: Api<Pod>,
    deadline: Duration,
    payload: OnceCell<Payload>,
    asked: RefCell<Vec<Asked>>,
    shells: RefCell<BTreeMap<String, Rc<Shell>>>,
}

/// A pod that may exist.
struct Asked {
    node: String,
    name: String,
    /// The request goes on at an interrupt, or the removal could overtake it. It gives whether the server refused.
    refused: JoinHandle<bool>,
}

impl<'a> Fleet<'a> {
    /// The pods end by themselves after `longest`, unless the user has set another deadline.
    pub fn new(cluster: &'a Cluster, settings: &'a Pods, longest: Duration) -> Self {
        let namespace = settings.pod_namespace.clone().unwrap_or_else(|| cluster.namespace.clone());
        Self {
            cluster,
            progress: Progress::new(),
            settings,
            api: Api::namespaced(cluster.client.clone(), &namespace),
            namespace,
            deadline: settings.deadline.unwrap_or(longest),
            payload: OnceCell::new(),
            asked: RefCell::default(),
            shells: RefCell::default(),
        }
    }

    fn manifest(&self, node: &Node) -> (String, Image, Value) {
        let name = manifest::name(&node.name, RandomState::new().hash_one(&node.name) as u32);
        let image = Image::choose(self.settings.image.as_deref(), node);
        let pod = manifest::pod(&self.namespace, &name, &node.name, &image, self.deadline);
        (name, image, pod)
    }

    /// `--dry-run`
    pub async fn print(&self, nodes: &[String]) -> Result<()> {
        let mut text = String::new();
        for name in nodes {
            match Node::get(self.cluster, name).await.and_then(|node| node.check().map(|()| node)) {
                Ok(node) => text += &format!("---\n{}", serde_norway::to_string(&self.manifest(&node).2)?),
                Err(error) => output::warn(&format!("{name}: {error:#}")),
            }
        }
        ensure!(!text.is_empty(), "no node could get a pod");
        output::print(&text)
    }

    /// Whether the node has a pod, or may get one.
    pub fn has_room_for(&self, node: &str) -> bool {
        let asked = self.asked.borrow();
        asked.len() < self.settings.max_pods.into() || asked.iter().any(|pod| pod.node == node)
    }

    /// The node's pod, which is started if it has none.
    pub async fn shell(&self, name: &str) -> Result<Rc<Shell>> {
        if let Some(shell) = self.shells.borrow().get(name) {
            return Ok(shell.clone());
        }
        let node = Node::get(self.cluster, name).await?;
        node.check()?;
        let (pod, image, manifest) = self.manifest(&node);
        let payload = if image.has_lasthop() { None } else { Some(self.payload()?) };
        self.progress.step(name, &format!("starting pod {}/{pod}, from {}", self.namespace, image.0));
        self.create(name, &pod, serde_json::from_value(manifest)?).await?;
        // This takes a while, and so does the pod's start.
        payload.iter().flat_map(|payload| &payload.parts).for_each(|part| _ = part.gzipped());
        let starting = Starting { cluster: self.cluster, api: &self.api, name: &pod, node: &node, image: &image };
        starting.until_running(self.settings.start_timeout).await?;
        self.progress.step(name, "the pod runs");

        let lasthop = payload.map_or_else(|| vec![INSTALLED.into()], |payload| payload.command.clone());
        let shell = Rc::new(Shell { cluster: self.cluster.clone(), api: self.api.clone(), pod, lasthop });
        if let Some(payload) = payload {
            self.progress.step(name, "copying lasthop");
            try_join_all(payload.parts.iter().map(|part| copy::into(&shell, part))).await?;
        }
        self.shells.borrow_mut().insert(name.to_owned(), shell.clone());
        Ok(shell)
    }

    fn payload(&self) -> Result<&Payload> {
        if let Some(payload) = self.payload.get() {
            return Ok(payload);
        }
        Payload::read(self.settings.binary.as_deref()).map(|payload| self.payload.get_or_init(|| payload))
    }

    async fn create(&self, node: &str, name: &str, pod: Pod) -> Result<()> {
        // Deleting what does not exist yet shows whether it could be deleted.
        self.delete(name).await?;
        let (cluster, api, what) =
            (self.cluster.clone(), self.api.clone(), format!("start a pod in {}", self.namespace));
        let (tell, told) = tokio::sync::oneshot::channel();
        let refused = tokio::spawn(async move {
            let mut refused = false;
            let create = async {
                let created = api.create(&PostParams::default(), &pod).await;
                refused = matches!(&created, Err(kube::Error::Api(status)) if status.code < 500);
                created.map(drop)
            };
            let _ = tell.send(cluster.ask(&what, create).await);
            refused
        });
        self.asked.borrow_mut().push(Asked { node: node.into(), name: name.into(), refused });
        told.await.context("the request for the pod was lost")?
    }

    /// Without a grace period the pod is gone at once, even if its node never answers. lasthop has ended by then.
    async fn delete(&self, name: &str) -> Result<()> {
        let delete = async {
            match self.api.delete(name, &DeleteParams::default().grace_period(0)).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
                deleted => deleted.map(drop),
            }
        };
        self.cluster.ask(&format!("delete pods in {}", self.namespace), delete).await
    }

    /// Removes this run's pods, and says which it could not.
    pub async fn disband(self) {
        let (this, asked) = (&self, self.asked.take());
        let remove = |Asked { node, name, refused }| async move {
            if refused.await.unwrap_or(false) {
                return;
            }
            match this.delete(&name).await {
                Ok(()) => this.progress.step(&node, "the pod is removed"),
                Err(error) => {
                    let by_hand = format!("kubectl delete pod -n {} {name}", this.namespace);
                    let when = format!("{} s after its start", this.deadline.as_secs());
                    this.progress.say(&node, &format!("{error:#}. The pod ends {when}; remove it with `{by_hand}`"));
                }
            }
        };
        if !asked.is_empty() {
            tokio::join!(join_all(asked.into_iter().map(remove)), self.sweep());
        }
        self.progress.clear();
    }

    /// Removes the pods of killed runs, once they have reached their deadline. Listing pods is optional.
    async fn sweep(&self) {
        let ours = ListParams::default().labels(&format!("{}={}", LABEL.0, LABEL.1)).limit(256);
        let expired = |pod: &Pod| {
            pod.status.as_ref().is_some_and(|status| {
                status.phase.as_deref() == Some("Succeeded") || status.reason.as_deref() == Some("DeadlineExceeded")
            })
        };
        let pods = self.cluster.ask("list pods", self.api.list(&ours)).await.into_iter().flatten();
        join_all(pods.filter(expired).map(|pod| async move { self.delete(&pod.name_any()).await })).await;
    }
}
