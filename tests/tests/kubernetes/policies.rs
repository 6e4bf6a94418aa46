//! What NetworkPolicies say: the real API server's, for the rules that k3s wrote.

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};
use tests::lab::{Lab, Proxy};
use tests::scenario::Expect::{self, *};
use tests::scenario::said;
use tests::wait;

use crate::control_plane::{ControlPlane, kubeconfig};
use crate::services::patiently;
use crate::{SECRET, is_blind_to, records, trace};

/// A Service whose pod the policies `allow-web` and `deny-local` select.
const TO_LOCAL: &str = "10.43.0.81:80";
const STOPPED: [Expect; 2] = [Cause("rule-drop"), Owner("NetworkPolicy shop/allow-web NetworkPolicy shop/deny-local")];
const ALLOW_WEB: Expect = Says(
    "the API's NetworkPolicy shop/allow-web selects pods role=pantry, and allows ingress \
     from pods role=waiter in its namespace or all pods in namespaces floor in (attic,cellar),!sealed on tcp 8080; \
     from 198.51.100.0/24 (except 198.51.100.128/25) on udp 5000-5009 or the tcp port named hatch or any sctp port",
);
const ENDPOINTS: Expect = Says("the API's endpoints for Service shop/local");

pub fn from_the_api() -> Result<()> {
    let lab = &Lab::new()?;
    lab.proxy(Proxy::Iptables)?;
    lab.feed("node-a", "ipset restore", include_str!("../../rulesets/k3s-netpol.ipset.save"))?;
    lab.feed("node-a", "iptables-nft-restore --noflush", include_str!("../../rulesets/k3s-netpol.save"))?;
    let plane = ControlPlane::start(lab)?;
    plane.service("local", "10.43.0.81", "10.42.1.11")?;
    plane.policy("allow-web", allow_web())?;
    let egress = json!([{"ports": [{"port": 8080}]}]);
    plane.policy("client-egress", json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": egress}))?;
    let ask = |target: &str, config: &str, expected: &[Expect]| {
        trace(lab, &format!("{target} --from client --kubeconfig {config}"), expected)
    };

    patiently(|| ask(TO_LOCAL, "token.conf", &[ALLOW_WEB, Says("the API has no NetworkPolicy shop/deny-local")]))?;
    lab.lasthop("redact last.hop labels.hop")?.success()?;
    let (private, public) = (records("last.hop")?, records("labels.hop")?);
    for word in ["pantry", "waiter", "floor", "cellar", "sealed", "hatch", "198.51.100.", "allow-web"] {
        ensure!(private.contains(word) && !public.contains(word), "redaction left {word}");
    }
    plane.policy("deny-local", json!({"podSelector": {}, "policyTypes": ["Ingress"]}))?;
    patiently(|| ask(TO_LOCAL, "token.conf", &[Says("shop/deny-local selects all pods, and allows no ingress")]))?;
    let allowed =
        [Outcome("delivered"), Says("client-egress selects all pods, and allows egress to anywhere on tcp 8080")];
    patiently(|| ask("10.42.2.10:8080", "token.conf", &allowed))?;

    // A refusal for one kind of object costs nothing of the other. A new role takes a moment to come into force.
    kubeconfig("guest.conf", "certificate-authority: ca.crt", &format!("token: {SECRET}-guest"))?;
    let as_guest = |rules: Value, kept: Expect, why: &str| {
        plane.allow_guest(rules)?;
        wait::until(why, || {
            Ok(ask(TO_LOCAL, "guest.conf", &[kept]).and_then(|report| is_blind_to(&report, why)).is_ok())
        })
    };
    let lists =
        json!({"apiGroups": ["", "discovery.k8s.io"], "resources": ["services", "endpointslices"], "verbs": ["list"]});
    as_guest(json!([lists]), ENDPOINTS, "may not get NetworkPolicies")?;
    let gets = json!({"apiGroups": ["networking.k8s.io"], "resources": ["networkpolicies"], "verbs": ["get"]});
    as_guest(json!([gets]), ALLOW_WEB, "may not list Services")?;

    plane.api.signal(Signal::STOP)?;
    let report = ask(TO_LOCAL, "token.conf", &STOPPED)?;
    is_blind_to(&report, "NetworkPolicies are missing: the API server cannot be used: it did not answer")?;
    let without = trace(lab, &format!("{TO_LOCAL} --from client"), &STOPPED)?;
    let [slow, plain] = [report, without].map(|report| said(&report["flows"][0]["verdict"]));
    ensure!(slow == plain, "a hung API server changed the verdict: {slow}");
    Ok(())
}

fn allow_web() -> Value {
    let floors = json!([
        {"key": "floor", "operator": "In", "values": ["attic", "cellar"]},
        {"key": "sealed", "operator": "DoesNotExist"},
    ]);
    let pods = json!([
        {"podSelector": {"matchLabels": {"role": "waiter"}}},
        {"namespaceSelector": {"matchExpressions": floors}},
    ]);
    let block = json!([{"ipBlock": {"cidr": "198.51.100.0/24", "except": ["198.51.100.128/25"]}}]);
    let ports = json!([{"protocol": "UDP", "port": 5000, "endPort": 5009}, {"port": "hatch"}, {"protocol": "SCTP"}]);
    json!({
        "podSelector": {"matchLabels": {"role": "pantry"}},
        "ingress": [{"from": pods, "ports": [{"port": 8080}]}, {"from": block, "ports": ports}],
    })
}
