//! Each refusal names the node, the cause and the remedy.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;
use tests::kubernetes::SECRET;
use tests::kubernetes::cluster::{Cluster, PAUSE, object};
use tests::kubernetes::control_plane::{issue_version_1, kubeconfig as write_kubeconfig};
use tests::kubernetes::user::{DROP_WEB, TRACE_WEB};
use tests::tracer::file;

use crate::judge::{has, hosts, report};

const X86_64_LASTHOP: &str = "installed/usr/bin/lasthop";

fn refuses(cluster: &Cluster, before: &str, arguments: &str, phrases: &[&str]) -> Result<()> {
    let end = cluster.run(&format!("{before} kubectl-lasthop {arguments}"))?;
    ensure!(end.status == Some(2) && end.stdout.is_empty() && !end.stderr.contains(SECRET), "{end:#?}");
    has(&end.stderr, phrases)
}

pub fn kubeconfig(cluster: &Cluster) -> Result<()> {
    let with = |name: &str, phrases: &[&str]| refuses(cluster, &format!("KUBECONFIG={name}"), TRACE_WEB, phrases);
    with("", &["no kubeconfig", ".kube/config", "set KUBECONFIG"])?;
    with("missing.conf", &["no kubeconfig", "missing.conf"])?;
    fs::write(file("garbled.conf"), format!("users: [{{name: a, user: {{token: {SECRET}"))?;
    with("garbled.conf", &["garbled.conf", "not a kubeconfig", "kubectl config view"])?;
    write_kubeconfig("expired.conf", "certificate-authority: ca.crt", "token: expired")?;
    with("expired.conf", &["Unauthorized", "log in again"])?;
    fs::write(file("closed.conf"), fs::read_to_string(file("token.conf"))?.replace(":6443", ":6444"))?;
    with("closed.conf", &["192.0.2.2:6444", "refused", "check --context"])?;
    refuses(cluster, "", &format!("{TRACE_WEB} --context prod"), &["no context \"prod\"", "[\"lab\"]"])
}

/// An old kind of certificate is shown to the server. Its key must still fit, and the server is still verified.
pub fn version_1_certificate(cluster: &Cluster) -> Result<()> {
    issue_version_1(cluster.lab)?;
    for name in ["v1-files.conf", "v1-data.conf", "certificate.conf"] {
        has(
            &cluster.plugin(&format!("{TRACE_WEB} --max-pods 1 --dry-run --kubeconfig {name}"))?.success()?,
            &["node-a"],
        )?;
    }
    has(&cluster.plugin(&format!("{TRACE_WEB} --kubeconfig v1-data.conf"))?.success()?, &["Delivered"])?;
    refuses(cluster, "KUBECONFIG=v1-unfit.conf", TRACE_WEB, &["cannot use the kubeconfig", "KeyMismatch"])?;
    write_kubeconfig(
        "v1-wary.conf",
        "certificate-authority: admin.crt",
        "client-certificate: v1.crt, client-key: v1.key",
    )?;
    refuses(cluster, "KUBECONFIG=v1-wary.conf", TRACE_WEB, &["invalid peer certificate"])
}

/// The static plugin loads no NSS module of the machine that it runs on.
pub fn foreign_resolver(cluster: &Cluster) -> Result<()> {
    let named =
        fs::read_to_string(file("token.conf"))?.replace("192.0.2.2:6443'", "api:6443', tls-server-name: 192.0.2.2");
    fs::write(file("named.conf"), named)?;
    let script = "echo 'hosts: foreign' >switch; mount --bind switch /etc/nsswitch.conf
        echo 192.0.2.2 api >hosts; mount --bind hosts /etc/hosts
        kubectl-lasthop watch --kubeconfig named.conf --node node-a --dry-run";
    has(&cluster.begin("unshare --mount sh -e", script)?.finish()?.success()?, &["nodeName: node-a"])
}

pub fn arguments(cluster: &Cluster) -> Result<()> {
    let cases: [(&str, &[&str]); 9] = [
        ("trace svc/shop/web", &["--from NAMESPACE/POD"]),
        ("trace svc/shop/wbe --from shop/client", &["Service shop/wbe", "not found", "check the name"]),
        ("trace svc/shop/web:81 --from shop/client", &["no such port", "80 http"]),
        ("trace svc/shop/web --from client", &["pod default/client", "not found", "-n"]),
        ("trace svc/shop/web --node node-z", &["node-z: ", "not found"]),
        ("watch --selector pool=none", &["no node with the labels", "--show-labels"]),
        ("watch prot 80", &["prot"]),
        ("watch -w no/such.hop", &["folder does not exist"]),
        (
            "watch --node node-a --image lab.test/busybox:1 --binary token.conf",
            &["node-a: ", "no program for x86-64", "--binary"],
        ),
    ];
    cases.iter().try_for_each(|(arguments, phrases)| refuses(cluster, "", arguments, phrases))
}

pub fn permissions(cluster: &Cluster) -> Result<()> {
    write_kubeconfig("guest.conf", "certificate-authority: ca.crt", &format!("token: {SECRET}-guest"))?;
    let as_guest =
        |phrases: &[&str]| refuses(cluster, "KUBECONFIG=guest.conf", &format!("{TRACE_WEB} --max-pods 1"), phrases);
    as_guest(&["\"guest\" cannot get resource \"pods\"", "rbac.yaml"])?;
    cluster.kubectl("create clusterrolebinding guest --clusterrole guest --user guest")?;
    for (verbs, lacking) in [
        (["get", "list", "create"], "cannot delete resource \"pods\""),
        (["get", "list", "delete"], "cannot create resource \"pods\""),
    ] {
        let resources = ["nodes", "pods", "services", "endpointslices"];
        let rules = json!({"rules": [{"apiGroups": ["*"], "resources": resources, "verbs": verbs}]});
        cluster.apply(&[object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "guest", rules)])?;
        cluster.until("--as guest pods -o name -n shop", "pod/web")?;
        as_guest(&["node-a: ", lacking, "rbac.yaml"])?;
    }
    cluster.kubectl("create role guest --verb create --resource pods")?;
    cluster.kubectl("create rolebinding guest --role guest --user guest")?;
    as_guest(&["node-a: ", "pods/exec", "rbac.yaml"])
}

pub fn pod_security(cluster: &Cluster) -> Result<()> {
    let mut namespace = object("v1", "Namespace", "", "strict", json!({}));
    namespace["metadata"]["labels"] = json!({"pod-security.kubernetes.io/enforce": "baseline"});
    cluster.apply(&[namespace, object("v1", "ServiceAccount", "strict", "default", json!({}))])?;
    refuses(cluster, "", &format!("{TRACE_WEB} -n strict"), &["node-a: ", "violates PodSecurity", "--pod-namespace"])
}

pub fn image(cluster: &Cluster) -> Result<()> {
    // Nothing listens at the lab's own gateway.
    let absent = format!("{TRACE_WEB} --image 192.0.2.254:5000/busybox");
    refuses(cluster, "", &absent, &["node-a: cannot pull the image", "refused", "give --image"])?;
    let bare = format!("{TRACE_WEB} --max-pods 1 --image {PAUSE}");
    refuses(cluster, "", &bare, &["node-a: cannot copy lasthop", "\"sh\"", "give --image"])
}

/// None of these has a kubelet.
pub fn unfit_nodes(cluster: &Cluster) -> Result<()> {
    for (name, architecture, ready, message) in [
        ("mainframe", "s390x", "True", ""),
        ("arm", "arm64", "True", ""),
        ("silent", "amd64", "Unknown", "Kubelet stopped posting node status."),
        ("broken", "amd64", "False", "container runtime is down"),
        ("stuck", "amd64", "True", ""),
    ] {
        let status = json!({
            "nodeInfo": {"operatingSystem": "linux", "architecture": architecture},
            "conditions": [{"type": "Ready", "status": ready, "message": message}],
        });
        let node = object("v1", "Node", "", name, json!({"status": status})).to_string();
        cluster.begin("kubectl create --validate=false -f -", &node)?.finish()?.success()?;
    }
    let third = "mainframe: the node is linux/s390x";
    refuses(cluster, "", "trace svc/shop/web --from node/mainframe", &[third, "tcpdump"])?;

    let _rule = cluster.rule("node-b", DROP_WEB)?;
    let nodes = format!("--node mainframe,arm,silent,node-b --binary {X86_64_LASTHOP}");
    let end = cluster.plugin(&format!("{TRACE_WEB} {nodes} --json -w unfit.hop"))?;
    let found = report(&end, 1)?;
    ensure!(hosts(&found) == ["node-a", "node-b"] && found["flows"][0]["verdict"]["cause"] == "rule-drop");
    for text in [&end.stderr, &found["coverage"]["blind"].to_string()] {
        has(text, &[third, "silent: the node is not ready (Kubelet stopped", "restart its kubelet"])?;
        has(text, &["arm: ", "is for x86-64, and the node is arm64", "lasthop-aarch64-linux"])?;
    }
    cluster.run("lasthop check unfit.node-b.hop --expect cause=rule-drop")?.success()?;

    // A node that has no file does not take the place of one that has, though its name comes first.
    let pods = cluster.plugin(&format!("watch --max-pods 1 --binary {X86_64_LASTHOP} --dry-run"))?.success()?;
    ensure!(pods.contains("nodeName: ") && !pods.contains("nodeName: arm"), "{pods}");

    let phrases = ["broken: the node is not ready (container runtime is down)", "stuck: the pod did not start in 1s"];
    refuses(cluster, "", "watch --node broken,stuck --start-timeout 1s", &phrases)?;
    cluster.kubectl("delete node mainframe arm silent broken stuck").map(drop)
}

pub fn broken_stream(cluster: &Cluster) -> Result<()> {
    let _rule = cluster.rule("node-b", DROP_WEB)?;
    let mut watch = cluster.watch("port 8080 --timeout 0.5s -w broken.hop")?;
    ensure!(cluster.fetch().is_err());
    watch.until("node-b's verdict", |watch| Ok(watch.stderr()?.contains("node-b: ✗")))?;
    // Both ends of the way from the API server to node-a's kubelet are reset, as soon as they send.
    let _cut = [
        cluster.rule("node-a", "INPUT -p tcp --dport 10250 -j REJECT --reject-with tcp-reset")?,
        cluster.rule(
            "node-b",
            "INPUT -p tcp --sport 10250 -s 192.0.2.1 --tcp-flags RST NONE -j REJECT --reject-with tcp-reset",
        )?,
    ];
    watch.interrupt()?;
    let end = watch.finish()?;
    has(&end.stderr, &["node-a: ", "stream", "recording ends early", "check the node and its kubelet"])?;
    has(&end.expect_status(1)?, &["[rule-drop]", "no-web"])?;
    cluster.run("lasthop check broken.node-b.hop --expect cause=rule-drop")?.success()?;
    has(&cluster.run("lasthop show broken.hop")?.stderr, &["cut short"])
}
