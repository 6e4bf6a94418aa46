//! The plugin's answers.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::kubernetes::SECRET;
use tests::kubernetes::cluster::{BUSYBOX, Cluster, WEB, object};
use tests::kubernetes::control_plane::kubeconfig;
use tests::kubernetes::user::{DROP_WEB, TRACE_WEB};
use tests::tracer::{self, file};
use tests::wait;

use crate::judge::{has, hosts, report};

fn blames_the_far_rule(report: &Value) -> Result<()> {
    let verdict = &report["flows"][0]["verdict"];
    ensure!(report["flows"].as_array().map(Vec::len) == Some(1), "not one flow: {report:#}");
    ensure!(verdict["outcome"] == "dropped" && verdict["cause"] == "rule-drop", "{verdict:#}");
    let rule = &verdict["deciding_rule"];
    ensure!(rule["namespace"] == "node-b" && rule["chain"] == "FORWARD" && rule["basis"] == "observed", "{rule}");
    has(&rule["text"].to_string(), &["no-web"])
}

/// The places that the first packet passed, with `~` for the wire.
fn way(report: &Value) -> Vec<&str> {
    let hops = report["flows"][0]["packets"][0]["hops"].as_array().into_iter().flatten();
    let mut way: Vec<_> =
        hops.filter_map(|hop| if hop["kind"] == "wire" { Some("~") } else { hop["namespace"].as_str() }).collect();
    way.dedup();
    way
}

pub fn drop_on_the_far_node(cluster: &Cluster) -> Result<()> {
    let rule = cluster.rule("node-b", DROP_WEB)?;
    ensure!(cluster.fetch().is_err(), "the fault is not real");
    let end = cluster.plugin(&format!("{TRACE_WEB} --image {BUSYBOX} --json -w far.hop"))?;
    let joined = report(&end, 1)?;
    blames_the_far_rule(&joined)?;
    ensure!(way(&joined) == ["shop/client", "node-a", "~", "node-b"], "{:?}", way(&joined));
    has(&end.stderr, &["node-a: copying lasthop", "node-b: listening", "show far.hop far.node-b.hop --overlapping"])?;
    ensure!(cluster.run("lasthop show --json far.hop far.node-b.hop")?.stdout == end.stdout, "the replay differs");
    // Though the nodes share a kernel, the source's recording alone does not know.
    let alone = report(&cluster.run("lasthop show --json far.hop")?, 3)?;
    ensure!(alone["flows"][0]["verdict"]["outcome"] == "left-node" && way(&alone) == ["shop/client", "node-a"]);
    cluster.is_clean()?;

    drop(rule);
    let end = cluster.plugin("trace http://10.43.0.80/ --from shop/client --json")?;
    let healthy = report(&end, 0)?;
    ensure!(way(&healthy) == ["shop/client", "node-a", "~", "node-b", "shop/web"], "{:?}", way(&healthy));
    ensure!(end.stderr.contains("from localhost/lasthop:") && !end.stderr.contains("copying"), "{}", end.stderr);
    Ok(())
}

/// No packet is in both recordings, and the verdict must not rest on the nodes' clocks.
pub fn lost_on_the_wire(cluster: &Cluster) -> Result<()> {
    let cut = "table bridge cut { chain c { type filter hook forward priority 0; udp dport 8472 drop; }; }";
    cluster.lab.feed("fabric", "nft -f -", cut)?;
    let end = cluster.plugin(TRACE_WEB);
    cluster.lab.run("fabric", "nft delete table bridge cut")?;
    has(&end?.expect_status(1)?, &["Lost between node-a and node-b", "the recordings were made together"])
}

/// With the documented roles, a second context, short names, and a lasthop such as `cargo install` makes.
pub fn least_permissions(cluster: &Cluster) -> Result<()> {
    let roles =
        include_str!("../../../docs/rbac.yaml").replace("kind: Group, name: lasthop", "kind: User, name: member");
    cluster.begin("kubectl apply --validate=false -f -", &roles)?.finish()?.success()?;
    cluster.apply(&[object("v1", "ServiceAccount", "lasthop", "default", json!({}))])?;
    let member = format!(
        "\u{feff}contexts: [{{name: member, context: {{cluster: lab, user: member, namespace: lasthop}}}}]\r\n\
         users: [{{name: member, user: {{token: {SECRET}, as: member}}}}]\r\n"
    );
    fs::write(file("member.conf"), member)?;
    ensure!(cluster.run("KUBECONFIG=member.conf:token.conf kubectl --context member get secrets")?.status == Some(1));

    let binary = shlex::try_quote(&tracer::binary()?.display().to_string())?.into_owned();
    let end = cluster.run(&format!(
        "KUBECONFIG=missing.conf:member.conf:token.conf kubectl lasthop --context member -n shop \
         trace svc/web:http --from client --pod-namespace lasthop --image {BUSYBOX} --binary {binary}"
    ))?;
    has(&end.stderr, &["starting pod lasthop/"])?;
    has(&end.success()?, &["Delivered to 10.42.2.20:8080 in shop/web", "sent by lasthop"])
}

pub fn a_thousand_nodes(cluster: &Cluster) -> Result<()> {
    // The hints make node-a choose the one backend that exists, which the plugin cannot know.
    let endpoint = |address: String, node: String, zone: &str| json!({"addresses": [address], "nodeName": node, "hints": {"forZones": [{"name": zone}]}});
    let others = (1..1000).map(|n| endpoint(format!("10.50.{}.{}", n / 200, n % 200 + 1), format!("far-{n}"), "z"));
    let mut real = endpoint(WEB.into(), "node-b".into(), "a");
    real["hints"]["forZones"] = json!([{"name": "a"}, {"name": "b"}]);
    cluster.service("wide", 81, others.chain([real]).collect())?;
    let rules = || cluster.lab.run("node-a", "iptables -w -t nat -S");
    wait::until("the Service's rules", || Ok(rules()?.contains("10.43.0.81/32")))?;

    let _rule = cluster.rule("node-b", DROP_WEB)?;
    let end = cluster.plugin("trace svc/shop/wide --from shop/client --timeout 1.2s --json")?;
    let found = report(&end, 1)?;
    blames_the_far_rule(&found)?;
    ensure!(end.stderr.matches("starting pod").count() == 2, "{}", end.stderr);
    has(&found["coverage"]["blind"].to_string(), &["999 nodes (far-1,", "--max-pods is 8"])?;
    has(&found["notes"].to_string(), &["to 10.43.0.81:80, went on to 10.42.2.20:8080 on node-b", "straight there"])?;

    let capped = report(&cluster.plugin(&format!("{TRACE_WEB} --max-pods 1 --json"))?, 3)?;
    ensure!(hosts(&capped) == ["node-a"]);
    has(&capped["coverage"]["blind"].to_string(), &["went on to node-b, which did not listen; raise --max-pods"])?;
    cluster.kubectl("delete -n shop svc/wide endpointslice/wide").map(drop)
}

/// No Service has these addresses, so only the packet shows which node to ask.
pub fn no_service(cluster: &Cluster) -> Result<()> {
    let refused = report(&cluster.plugin(&format!("trace {WEB}:81 --from shop/client --no-kprobes --json"))?, 1)?;
    let verdict = &refused["flows"][0]["verdict"];
    ensure!(verdict["cause"] == "no-listener" && verdict["place"]["namespace"] == "shop/web", "{verdict:#}");
    has(&verdict["next"][0].to_string(), &["nsenter --net=/run/netns/cni-", "# on node-b"])?;
    has(&refused["coverage"]["added"].to_string(), &["on each node: an nftables table"])?;

    let _rule = cluster.rule("node-b", DROP_WEB)?;
    let found = report(&cluster.plugin("trace 192.0.2.2:30080 --from node/node-a --timeout 1.2s --json")?, 1)?;
    blames_the_far_rule(&found)?;
    ensure!(found["flows"][0]["original"]["destination"] == "192.0.2.2:30080");
    Ok(())
}

pub fn watch(cluster: &Cluster) -> Result<()> {
    let _rule = cluster.rule("node-b", DROP_WEB)?;
    let mut watch = cluster.watch("port 80 or port 8080 --timeout 0.5s --json")?;
    ensure!(cluster.fetch().is_err());
    watch.until("node-b's verdict", |watch| Ok(watch.stderr()?.contains("node-b: ✗")))?;
    watch.interrupt()?;
    let end = watch.finish()?;
    ensure!(end.stdout.lines().count() == 1, "{end:#?}");
    blames_the_far_rule(&report(&end, 1)?)
}

pub fn full_screen(cluster: &Cluster) -> Result<()> {
    let tmux = |arguments: &str| cluster.run(&format!("tmux -u -S tmux.socket -f /dev/null {arguments}"))?.success();
    let shows = |words: &str| wait::until(words, || Ok(tmux("capture-pane -p -J")?.contains(words)));
    tmux(&format!(
        "new-session -d -x 120 -y 40 'LANG=C.UTF-8 kubectl lasthop {TRACE_WEB} --tui; echo status $?; read x'"
    ))?;
    shows("quit")?;
    has(&tmux("capture-pane -p -J")?, &["Delivered", "node-a", "node-b"])?;
    tmux("send-keys q")?;
    shows("status 0")?;
    tmux("kill-server").map(drop)
}

/// As a user who logs in by a plugin.
pub fn dry_run(cluster: &Cluster) -> Result<()> {
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": SECRET}});
    let login = json!({"apiVersion": version, "command": "echo", "args": [credential.to_string()]});
    kubeconfig("login.conf", "certificate-authority: ca.crt", &format!("exec: {login}"))?;
    let pods = cluster.plugin(&format!("{TRACE_WEB} --dry-run --kubeconfig login.conf"))?.success()?;
    let check = "kubectl create --dry-run=server -o 'jsonpath={.spec.nodeName} {.spec.hostPID};' -f -";
    has(&cluster.begin(check, &pods)?.finish()?.success()?, &["node-a true;node-b true;"])
}

/// A rule sends the Service's packets to an address that is no backend.
pub fn stale_rule(cluster: &Cluster) -> Result<()> {
    let _rule =
        cluster.rule("node-a", "PREROUTING -t nat -p tcp -d 10.43.0.80 -j DNAT --to-destination 10.42.1.1:81")?;
    let found = report(&cluster.plugin(&format!("{TRACE_WEB} --max-pods 1 --json"))?, 1)?;
    has(&found["notes"].to_string(), &["chose 10.42.1.1, which the API does not list as a ready backend of shop/web"])
}

/// node-b has lost its CNI, and node-a the Service's rule.
pub fn sick_node(cluster: &Cluster) -> Result<()> {
    fs::remove_file(cluster.on_node_b("/run/node/cni/lab.conflist"))?;
    cluster.until("node node-b", "NotReady")?;
    let found = report(&cluster.plugin(&format!("{TRACE_WEB} --json"))?, 0)?;
    ensure!(hosts(&found) == ["node-a", "node-b"]);

    // kube-proxy leaves a Service alone that is marked as another proxy's.
    cluster.kubectl("label -n shop svc/web service.kubernetes.io/service-proxy-name=other")?;
    wait::until("the rule's removal", || {
        Ok(!cluster.lab.run("node-a", "iptables -w -t nat -S")?.contains("10.43.0.80"))
    })?;
    let end = cluster.plugin(&format!("{TRACE_WEB} --json"))?;
    ensure!(end.only_flow()?["verdict"]["cause"] == "no-service-rule", "{end:#?}");
    Ok(())
}
