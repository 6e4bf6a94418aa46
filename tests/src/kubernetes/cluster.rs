//! The cluster: the lab's two nodes, each with a kubelet, and the pods shop/client on node-a and shop/web on node-b.
//!
//! It has no scheduler, controllers or DNS, and both nodes have a taint that evicts whatever does not tolerate it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use super::part;
use super::user::slowly;
use crate::lab::{Lab, Process};
use crate::tracer::file;
use crate::wait;

/// It has a shell, and no lasthop.
pub const BUSYBOX: &str = "lab.test/busybox:1";
/// It has only `sleep`.
pub const PAUSE: &str = "lab.test/pause:1";
const NODES: [&str; 2] = ["node-a", "node-b"];
pub const WEB: &str = "10.42.2.20";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Cluster {
    pub lab: &'static Lab,
    nodes: [Process; 2],
    _plane: ControlPlane<'static>,
}

impl Cluster {
    /// The Debian package is unpacked in `installed`, and the nodes hold the OCI image.
    pub fn start() -> Result<Self> {
        let lab: &Lab = Box::leak(Box::new(Lab::new()?));
        let deb = part("LASTHOP_DIST", &format!("lasthop_{VERSION}_amd64.deb"))?;
        lab.run("fabric", &format!("dpkg-deb --extract {} installed", shlex::try_quote(&deb)?))?;
        fs::copy(part("LASTHOP_DIST", &format!("lasthop-{VERSION}-oci.tar"))?, file("lasthop.tar"))?;
        image(lab, "busybox", BUSYBOX, "sh head gzip chmod sleep httpd wget")?;
        image(lab, "pause", PAUSE, "sleep")?;
        let plane = ControlPlane::start(lab)?;
        let mut this = Self { lab, nodes: [node(lab, "node-a", 1)?, node(lab, "node-b", 2)?], _plane: plane };
        this.populate()?;
        for (node, name) in this.nodes.iter_mut().zip(NODES) {
            let rules = || lab.run(name, "iptables -w -t nat -S");
            node.until("kube-proxy's rules", |_| slowly(|| Ok(rules()?.contains(&format!("{WEB}:8080")))))?;
        }
        // A kubelet refuses pods until it has said how many it takes. And unless it has listed its images, the plugin
        // asks for one that the lab cannot pull.
        for name in NODES {
            this.until(&format!("node {name} -o jsonpath={{.status.images}}"), "localhost/lasthop")?;
        }
        this.start_pods()?;
        this.kubectl("exec -n shop client -- wget -qO- http://10.43.0.80").context("shop/web does not answer")?;
        Ok(this)
    }

    fn populate(&self) -> Result<()> {
        let node = |name: &str, number: u8, zone: &str| {
            let taints = json!([{"key": "sick", "effect": "NoExecute"}]);
            let spec = json!({"podCIDR": format!("10.42.{number}.0/24"), "taints": taints});
            let labels = json!({"topology.kubernetes.io/zone": zone, "pool": "real"});
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": spec})
        };
        let account = |namespace| object("v1", "ServiceAccount", namespace, "default", json!({}));
        self.apply(&[node("node-a", 1, "a"), node("node-b", 2, "b"), account("default"), account("shop")])?;
        self.service("web", 80, vec![json!({"addresses": [WEB], "nodeName": "node-b"})])
    }

    fn start_pods(&self) -> Result<()> {
        let pod = |name: &str, node: &str, command: &[&str]| {
            let spec = json!({
                "nodeName": node, "automountServiceAccountToken": false, "tolerations": [{"operator": "Exists"}],
                "containers": [{"name": "app", "image": BUSYBOX, "command": command}],
            });
            object("v1", "Pod", "shop", name, json!({"spec": spec}))
        };
        let web = pod("web", "node-b", &["httpd", "-f", "-p", "8080"]);
        self.apply(&[pod("client", "node-a", &["sleep", "1000000"]), web])?;
        wait::until("the pods' start", || {
            let pods = slowly(|| self.kubectl("get pods -n shop -o 'jsonpath={..phase} {..message}'"))?;
            ensure!(!pods.contains("Failed"), "a pod failed: {pods}");
            Ok(pods.contains("Running Running"))
        })
    }

    /// A Service in `shop`, at 10.43.0.`number`:80 and NodePort 30000 + `number`.
    pub fn service(&self, name: &str, number: u16, endpoints: Vec<Value>) -> Result<()> {
        let ports = json!([{"name": "http", "port": 80, "nodePort": 30000 + number}]);
        let spec = json!({"type": "NodePort", "clusterIP": format!("10.43.0.{number}"), "ports": ports});
        let slice = json!({"addressType": "IPv4", "ports": [{"name": "http", "port": 8080}], "endpoints": endpoints});
        let mut slice = object("discovery.k8s.io/v1", "EndpointSlice", "shop", name, slice);
        slice["metadata"]["labels"] = json!({"kubernetes.io/service-name": name});
        self.apply(&[object("v1", "Service", "shop", name, json!({"spec": spec})), slice])
    }

    /// What the user's own client does.
    pub fn fetch(&self) -> Result<String> {
        self.kubectl("exec -n shop client -- /bin/busybox timeout 1 wget -qO- http://10.43.0.80")
    }

    /// Until the guard is dropped, a node has this rule.
    pub fn rule(&self, node: &'static str, rule: &'static str) -> Result<Rule> {
        self.lab.run(node, &format!("iptables -w -I {rule}"))?;
        Ok(Rule { lab: self.lab, node, rule })
    }

    /// A file as node-b sees it.
    pub fn on_node_b(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.nodes[1].id()).into()
    }

    /// The command line of each lasthop that traces or watches on a node.
    pub fn tracers(&self) -> Result<Vec<String>> {
        let lines = fs::read_dir("/proc")?.flatten().filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
        let lines = lines.map(|line| String::from_utf8_lossy(&line).replace('\0', " "));
        Ok(lines
            .filter(|line| {
                ["watch", "trace", "top", "daemon"].iter().any(|verb| line.contains(&format!(" in-pod {verb}")))
            })
            .collect())
    }

    pub fn is_clean(&self) -> Result<()> {
        let pods = self.kubectl("get pods -A -o name")?;
        ensure!(pods == "pod/client\npod/web\n", "a pod remains:\n{pods}");
        wait::until("the end of every lasthop", || Ok(self.tracers()?.is_empty())).context("a lasthop remains")
    }
}

pub struct Rule {
    lab: &'static Lab,
    node: &'static str,
    rule: &'static str,
}

impl Drop for Rule {
    fn drop(&mut self) {
        if let Err(error) = self.lab.run(self.node, &format!("iptables -w -D {}", self.rule)) {
            eprintln!("cannot remove a rule: {error:#}");
        }
    }
}

pub fn object(version: &str, kind: &str, namespace: &str, name: &str, mut body: Value) -> Value {
    (body["apiVersion"], body["kind"]) = (version.into(), kind.into());
    body["metadata"] = json!({"namespace": namespace, "name": name});
    body
}

/// Leaves `FILE.tar`.
fn image(lab: &Lab, file: &str, name: &str, programs: &str) -> Result<()> {
    let script = format!(
        r#"mkdir -p {file}/root/bin; cd {file}; cp /bin/busybox root/bin; echo ok >root/index.html
        for program in {programs}; do ln -s busybox root/bin/$program; done; tar -C root -cf layer.tar .
        printf '{{"os": "linux", "architecture": "amd64", "config": {{"Cmd": ["/bin/sleep", "1000000"]}},
          "rootfs": {{"type": "layers", "diff_ids": ["sha256:%s"]}}}}' $(sha256sum <layer.tar | cut -c-64) >image.json
        echo '[{{"Config": "image.json", "RepoTags": ["{name}"], "Layers": ["layer.tar"]}}]' >manifest.json
        tar -cf ../{file}.tar manifest.json image.json layer.tar"#
    );
    lab.feed("fabric", "sh -e", &script).map(drop)
}

fn node(lab: &Lab, name: &str, number: u8) -> Result<Process> {
    let mut command = Process::command("unshare");
    command.args(["--mount", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "--kill-child", "--mount-proc"]);
    command.args(["sh", "-c", include_str!("node.sh"), name]);
    command.env("NODE", name).env("NUMBER", number.to_string()).env("IMAGES", "pause.tar busybox.tar lasthop.tar");
    for folder in ["KUBERNETES", "CONTAINERD", "RUNC"] {
        command.env(folder, part(&format!("LASTHOP_{folder}"), ".")?);
    }
    lab.spawn(name, command, "")
}
