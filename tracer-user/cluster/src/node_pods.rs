//! The pods of one run: at most one on each node, and none left at the end.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::api::Cluster;
use crate::architecture::Architecture;
use crate::copy;
use crate::manifest::{self, INSTALLED, Image, LABEL};
use crate::nodes::Node;
use crate::pod::Starting;
use crate::progress::Progress;
use crate::remote::RunningPod;
use crate::settings::PodSettings;
use crate::upload::Upload;

/// What every pod of one run is made from.
pub struct PodTemplate<'a> {
    cluster: &'a Cluster,
    settings: &'a PodSettings,
    namespace: String,
    deadline: Duration,
    on_the_pod_network: bool,
}

/// A pod that could be started.
struct Planned {
    node: Node,
    name: String,
    image: Image,
    manifest: Value,
}

impl<'a> PodTemplate<'a> {
    /// The pods end by themselves after `longest`, unless the user has set another deadline.
    pub fn new(cluster: &'a Cluster, settings: &'a PodSettings, longest: Duration) -> Self {
        let namespace = settings.namespace.clone().unwrap_or_else(|| cluster.namespace.clone());
        Self { cluster, settings, namespace, deadline: settings.deadline.unwrap_or(longest), on_the_pod_network: false }
    }

    /// For pods that have addresses of their own, in place of their nodes'.
    pub fn on_the_pod_network(self) -> Self {
        Self { on_the_pod_network: true, ..self }
    }

    /// For each node, its pod's manifest, or why it can have no pod.
    pub async fn manifests(&self, nodes: &[String]) -> Vec<Result<Value>> {
        let mut manifests = Vec::new();
        for node in nodes {
            manifests.push(self.plan(node).await.map(|pod| pod.manifest).with_context(|| node.clone()));
        }
        manifests
    }

    async fn plan(&self, node: &str) -> Result<Planned> {
        let node = Node::get(self.cluster, node).await?;
        node.check()?;
        let name = manifest::name(&node.name, RandomState::new().hash_one(&node.name) as u32);
        let image = Image::choose(self.settings.image.as_deref(), &node);
        let mut manifest = manifest::pod(&self.namespace, &name, &node.name, &image, self.deadline);
        if self.on_the_pod_network {
            manifest::move_to_the_pod_network(&mut manifest);
        }
        Ok(Planned { node, name, image, manifest })
    }
}

pub struct NodePods<'a> {
    pub progress: Arc<dyn Progress>,
    template: PodTemplate<'a>,
    api: Api<Pod>,
    /// One for each architecture, read when the first node needs it.
    uploads: [OnceCell<Upload>; Architecture::ALL.len()],
    requested: RefCell<Vec<Requested>>,
    running: RefCell<BTreeMap<String, Rc<RunningPod>>>,
}

/// A pod whose creation was requested, and which may therefore exist.
struct Requested {
    node: String,
    name: String,
    /// The request runs as a task of its own, so that an interrupt cannot cancel it. Otherwise the deletion could
    /// reach the API server before the creation. The task gives whether the server refused the pod.
    refused: JoinHandle<bool>,
}

impl<'a> NodePods<'a> {
    pub fn new(template: PodTemplate<'a>, progress: Arc<dyn Progress>) -> Self {
        Self {
            progress,
            api: Api::namespaced(template.cluster.client.clone(), &template.namespace),
            template,
            uploads: Default::default(),
            requested: RefCell::default(),
            running: RefCell::default(),
        }
    }

    pub fn cluster(&self) -> &'a Cluster {
        self.template.cluster
    }

    /// The Kubernetes namespace of the pods.
    pub fn namespace(&self) -> &str {
        &self.template.namespace
    }

    /// Whether the node has a pod, or may get one.
    pub fn has_room_for(&self, node: &str) -> bool {
        let requested = self.requested.borrow();
        requested.len() < self.template.settings.max_pods.into() || requested.iter().any(|pod| pod.node == node)
    }

    /// The pod on this node, with lasthop in it. It is started if the node has none yet.
    pub async fn on(&self, node_name: &str) -> Result<Rc<RunningPod>> {
        if let Some(pod) = self.running.borrow().get(node_name) {
            return Ok(pod.clone());
        }
        let Planned { node, name, image, manifest } = self.template.plan(node_name).await?;
        let upload = if image.has_lasthop() { None } else { Some(self.upload(node.architecture()?)?) };
        self.progress.step(node_name, &format!("starting pod {}/{name}, from {}", self.template.namespace, image.0));
        self.create(node_name, &name, serde_json::from_value(manifest)?).await?;
        // Compressing takes a while, so it is done while the pod starts.
        upload.iter().flat_map(|upload| &upload.files).for_each(|file| _ = file.gzipped());
        let starting = Starting { cluster: self.cluster(), api: &self.api, name: &name, node: &node, image: &image };
        let address = starting.until_running(self.template.settings.start_timeout).await?;
        self.progress.step(node_name, "the pod runs");

        let lasthop = upload.map_or_else(|| vec![INSTALLED.into()], |upload| upload.command.clone());
        let (cluster, api) = (self.cluster().clone(), self.api.clone());
        let pod = Rc::new(RunningPod { node: node_name.into(), cluster, api, name, lasthop, address });
        if let Some(upload) = upload {
            self.progress.step(node_name, "copying lasthop");
            try_join_all(upload.files.iter().map(|file| copy::into(&pod, file))).await?;
        }
        self.running.borrow_mut().insert(node_name.to_owned(), pod.clone());
        Ok(pod)
    }

    fn upload(&self, architecture: Architecture) -> Result<&Upload> {
        let kept = &self.uploads[architecture as usize];
        if let Some(upload) = kept.get() {
            return Ok(upload);
        }
        Upload::read(&self.template.settings.binaries, architecture).map(|upload| kept.get_or_init(|| upload))
    }

    async fn create(&self, node: &str, name: &str, pod: Pod) -> Result<()> {
        // Deleting the pod before it exists checks that the user will be allowed to remove it afterwards.
        self.delete(name).await?;
        let (cluster, api, what) =
            (self.cluster().clone(), self.api.clone(), format!("start a pod in {}", self.template.namespace));
        let (send_result, result) = tokio::sync::oneshot::channel();
        let refused = tokio::spawn(async move {
            let mut refused = false;
            let create = async {
                let created = api.create(&PostParams::default(), &pod).await;
                refused = matches!(&created, Err(kube::Error::Api(status)) if status.code < 500);
                created.map(drop)
            };
            let _ = send_result.send(cluster.request(&what, create).await);
            refused
        });
        self.requested.borrow_mut().push(Requested { node: node.into(), name: name.into(), refused });
        result.await.context("the request for the pod was lost")?
    }

    /// Without a grace period the pod is gone at once, even if its node never answers. lasthop has ended by then.
    async fn delete(&self, name: &str) -> Result<()> {
        let delete = async {
            match self.api.delete(name, &DeleteParams::default().grace_period(0)).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
                deleted => deleted.map(drop),
            }
        };
        self.cluster().request(&format!("delete pods in {}", self.template.namespace), delete).await
    }

    /// Removes this run's pods, and says which it could not.
    pub async fn remove_all(self) {
        let (this, requested) = (&self, self.requested.take());
        let remove = |Requested { node, name, refused }| async move {
            if refused.await.unwrap_or(false) {
                return;
            }
            match this.delete(&name).await {
                Ok(()) => this.progress.step(&node, "the pod is removed"),
                Err(error) => {
                    let command = format!("kubectl delete pod -n {} {name}", this.template.namespace);
                    let when = format!("{} s after its start", this.template.deadline.as_secs());
                    this.progress.warn(&node, &format!("{error:#}. The pod ends {when}; remove it with `{command}`"));
                }
            }
        };
        if !requested.is_empty() {
            tokio::join!(join_all(requested.into_iter().map(remove)), self.remove_expired());
        }
    }

    /// Removes the pods of killed runs, once they have reached their deadline. The user need not be allowed to
    /// list pods.
    async fn remove_expired(&self) {
        let ours = ListParams::default().labels(&format!("{}={}", LABEL.0, LABEL.1)).limit(256);
        let expired = |pod: &Pod| {
            pod.status.as_ref().is_some_and(|status| {
                status.phase.as_deref() == Some("Succeeded") || status.reason.as_deref() == Some("DeadlineExceeded")
            })
        };
        let pods = self.cluster().request("list pods", self.api.list(&ours)).await.into_iter().flatten();
        join_all(pods.filter(expired).map(|pod| async move { self.delete(&pod.name_any()).await })).await;
    }
}
