//! Services, as the real kube-proxy writes them and the real API server tells them.

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::Value;
use tests::lab::{Lab, Proxy};
use tests::scenario::Expect::{self, *};
use tests::scenario::judge;
use tests::wait;

use crate::control_plane::{ControlPlane, issue_version_1, kubeconfig, start_proxy};
use crate::{SECRET, is_blind_to, refuses, trace};

const NO_RULE: Expect = Cause("no-service-rule");
const TOO_SLOW: [&str; 3] = ["did not answer within the one second", "more than half a second", "within a second"];

/// On a loaded machine a server can miss its time, which lasthop says. Only then is it tried again.
pub fn patiently(mut attempt: impl FnMut() -> Result<Value>) -> Result<Value> {
    let mut report = Value::Null;
    wait::until("a server that answers in time", || match attempt() {
        Err(error) if TOO_SLOW.iter().any(|words| format!("{error:#}").contains(words)) => Ok(false),
        result => result.map(|found| report = found).map(|()| true),
    })?;
    Ok(report)
}

pub fn with_real_proxy(mode: &str) -> Result<()> {
    let lab = &Lab::new()?;
    let plane = ControlPlane::start(lab)?;
    plane.service("web", "10.43.0.80", "10.42.2.10")?;
    let mut proxy = start_proxy(lab, mode)?;
    proxy.until("the Service", |_| Ok(lab.run("client", "curl -sS -m 1 10.43.0.80").is_ok()))?;
    let asking = |target: &str, expected: &[Expect]| {
        patiently(|| trace(lab, &format!("{target} --from client --kubeconfig certificate.conf"), expected))
    };

    let agreed = [Outcome("delivered"), Says("endpoints for Service shop/web: 10.42.2.10:8080*node-a agree")];
    let report = asking("svc/shop/web:http", &agreed)?;
    ensure!(report["flows"][0]["service"] == "shop/web", "the Service has no name");
    let ping = [Cause("not-a-service-port"), Says("tcp 80"), Says("kube-proxy runs on this node")];
    let report = trace(lab, "icmp://10.43.0.80 --from client", &ping)?;
    ensure!(report.to_string().to_lowercase().contains(&format!("in {mode} mode")), "the mode is not named");
    trace(lab, "svc/shop/web:http --from client", &[Outcome("delivered"), Backend("10.42.2.10:8080")])?;
    refuses(lab, "svc/shop/wbe", "did you mean \"shop/web\"")?;
    refuses(lab, "svc/shop/web:81", "it has \"tcp 80 http\"")?;

    drop(proxy);
    plane.service("web", "10.43.0.80", "10.42.1.11")?;
    plane.service("new", "10.43.200.7", "10.42.2.10")?;
    asking("svc/shop/web", &[Outcome("delivered"), Says("disagree*lack 10.42.1.11:8080*still have 10.42.2.10:8080")])?;
    asking("svc/shop/new", &[NO_RULE, Says("the API has 10.43.200.7:80*shop/new"), Says("no kube-proxy runs")])
        .map(drop)
}

pub fn with_an_api_in_trouble() -> Result<()> {
    let lab = &Lab::new()?;
    lab.proxy(Proxy::Iptables)?;
    let plane = ControlPlane::start(lab)?;
    plane.service("web", "10.43.0.80", "10.42.2.10")?;
    let with = |name: &str| format!("svc/shop/web --from client --kubeconfig {name}");
    let costs_only_endpoints = |name: &str, why: &str| {
        patiently(|| {
            let report = trace(lab, &with(name), &Expect::HEALTHY)?;
            is_blind_to(&report, why).map(|()| report)
        })
    };

    let (authority, token) = ("certificate-authority: ca.crt", &*format!("token: {SECRET}"));
    kubeconfig("insecure.conf", "insecure-skip-tls-verify: true", token)?;
    issue_version_1(lab)?;
    for name in ["token.conf", "insecure.conf", "v1-files.conf", "v1-data.conf"] {
        patiently(|| trace(lab, &with(name), &[Says("agree with the API")]))?;
    }
    patiently(|| {
        // Nothing listens on this port of node-a, so a request that went to the proxy would fail.
        let mut command = lab.lasthop_command(&format!("trace --json {}", with("token.conf")))?;
        command.envs(["HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, "http://127.0.0.1:9")));
        command.env_remove("NO_PROXY").env_remove("no_proxy");
        let report: Value = serde_json::from_str(&lab.spawn("node-a", command, "")?.finish()?.success()?)?;
        judge(lab, &report["flows"][0], &[Says("agree with the API")])
            .with_context(|| report["coverage"].to_string())?;
        Ok(report)
    })?;
    for (authority, user, why) in [
        (authority, &*format!("{token}-old"), "refused the kubeconfig's credentials"),
        (authority, &format!("{token}-guest"), "may not list"),
        ("certificate-authority: admin.crt", token, "invalid peer certificate"),
        (&format!("{authority}, tls-server-name: other"), token, "not valid for name"),
        (authority, "client-certificate: admin.crt, client-key: ca.key", "client certificate cannot be used"),
        (authority, "exec: {command: login}", "runs none"),
    ] {
        kubeconfig("bad.conf", authority, user)?;
        costs_only_endpoints("bad.conf", why)?;
    }
    costs_only_endpoints("v1-unfit.conf", "KeyMismatch")?;
    costs_only_endpoints("missing.conf", "cannot read")?;
    plane.api.signal(Signal::STOP)?;
    costs_only_endpoints("token.conf", TOO_SLOW[0])?;
    drop(plane);
    costs_only_endpoints("token.conf", "refused").map(drop)
}

pub fn with_a_service_range() -> Result<()> {
    let lab = &Lab::new()?;
    lab.uplink()?;
    let range = "--timeout 1s --service-cidr 2001:db8::/112,10.43.0.0/16";
    trace(lab, &format!("{range} 10.43.7.7:80"), &[NO_RULE, Says("--service-cidr")])?;
    trace(lab, &format!("{range} 203.0.113.9:80"), &[Outcome("left-node"), NoCause])?;
    let command = format!("env TOKEN={SECRET} curl -m 1 -H 'Authorization: {SECRET}' http://me:{SECRET}@10.43.7.7");
    trace(lab, &format!("{range} -- {command}"), &[NO_RULE])?;
    refuses(lab, "--service-cidr 10.43.0.0 10.43.7.7:80", "a prefix length")?;
    refuses(lab, "svc/shop/web", "written no rules")
}
