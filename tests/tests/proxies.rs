//! lasthop behind real proxies and resolvers, alone and while they serve other clients. See `cargo xtask proxies`.

#[path = "e2e/harness.rs"]
#[allow(dead_code)]
mod harness;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tests::lab::{Daemon, Finished, Lab, OTHERS_BACKEND, OtherClients};
use tests::scenario::Expect::{self, *};
use tests::scenario::judge;

use crate::harness::Test;

const URL: &str = "http://10.42.1.11/";
const CURL: &str = "-- curl -fsS -m 9 http://10.42.1.11/";
const DROP_AT_WEB: &str = "iptables-nft -A INPUT -p tcp --dport 8080 -j DROP";
const TRIES: usize = 5;

fn main() -> std::process::ExitCode {
    let proxies = [
        ("nginx", Daemon::Nginx { pooled: false }),
        ("nginx-pooled", Daemon::Nginx { pooled: true }),
        ("haproxy", Daemon::Haproxy),
    ];
    let mut tests = Vec::new();
    for (name, proxy) in proxies {
        tests.push(Test::new(format!("{name}::quiet"), move || quiet_proxy(proxy)));
        tests.push(Test::new(format!("{name}::busy"), move || busy_proxy(proxy)).alone());
        tests.push(Test::new(format!("{name}::others_fail"), move || others_fail(proxy)).alone());
    }
    tests.push(Test::new("nginx::tls", behind_tls));
    for resolver in [Daemon::Dnsmasq, Daemon::Coredns] {
        tests.push(Test::new(format!("{}::quiet", resolver.name()), move || {
            resolver_loses_its_upstream(resolver, false)
        }));
        tests.push(
            Test::new(format!("{}::busy", resolver.name()), move || resolver_loses_its_upstream(resolver, true))
                .alone(),
        );
    }
    harness::main(tests)
}

/// The client's flow and its onward flows. A replay must say the same.
fn trace(lab: &Lab, client: &str) -> Result<(Value, Vec<Value>, Finished)> {
    let live = lab.lasthop(&format!("trace --json -w a.hop --from client {client}"))?;
    ensure!(lab.lasthop("show --json a.hop")?.stdout == live.stdout, "the replay differs");
    let mut flows = live.flows()?;
    ensure!(!flows.is_empty(), "no flow: {live:#?}");
    Ok((flows.remove(0), flows, live))
}

fn judge_onward(lab: &Lab, client: &str, daemon: Daemon, expected: &[Expect]) -> Result<()> {
    let (_, onward, _) = trace(lab, client)?;
    let shown = || lab.lasthop("show a.hop").map(|end| end.stdout).unwrap_or_default();
    let flow = onward.first().with_context(|| format!("no onward flow:\n{}", shown()))?;
    ensure!(flow["opened_by"]["process"] == daemon.name(), "{}", shown());
    judge(lab, flow, expected).with_context(shown)
}

fn quiet_proxy(proxy: Daemon) -> Result<()> {
    let lab = Lab::new()?;
    lab.start_daemon(proxy)?;
    lab.run("web", DROP_AT_WEB)?;
    ensure!(lab.run("client", &CURL[3..]).is_err(), "the fault is not real");
    for client in [URL, CURL] {
        judge_onward(&lab, client, proxy, &[Outcome("dropped"), Cause("rule-drop"), EndsIn("web")])?;
    }
    lab.run("web", "iptables-nft -F INPUT")?;
    // The second request may take the first one's connection from the pool.
    for _ in 0..2 {
        judge_onward(&lab, URL, proxy, &[Outcome("delivered"), Answer("true http 200"), OpenedBy(" 0 token")])?;
    }
    judge_onward(&lab, CURL, proxy, &[Outcome("delivered"), Answer("true http 200")])
}

/// The token is encrypted, and the server sends its session tickets before it connects.
fn behind_tls() -> Result<()> {
    let (lab, nginx) = (Lab::new()?, Daemon::Nginx { pooled: false });
    lab.start_daemon(nginx)?;
    for (fault, outcome) in [("iptables-nft -F INPUT", "delivered"), (DROP_AT_WEB, "dropped")] {
        lab.run("web", fault)?;
        for client in ["https://10.42.1.11/ -k", "-- curl -fsSk -m 9 https://10.42.1.11/"] {
            judge_onward(&lab, client, nginx, &[Outcome(outcome), EndsIn("web")])?;
        }
    }
    Ok(())
}

fn wait_for(others: &OtherClients) -> Result<()> {
    tests::wait::until("the other clients", || Ok(others.answered() > 20))
}

/// Only a token can tell which flow is the right one. Without it, there must be no link.
fn busy_proxy(proxy: Daemon) -> Result<()> {
    let lab = Lab::new()?;
    lab.serve("web", OTHERS_BACKEND)?;
    lab.start_daemon(proxy)?;
    wait_for(&lab.keep_requesting("/others", 400)?)?;
    wait_for(&lab.keep_requesting("/shared", 100)?)?;
    let mut linked = 0;
    for client in [URL, CURL].repeat(TRIES) {
        let (own, onward, live) = trace(&lab, client)?;
        judge(&lab, &own, &[Outcome("delivered"), Answer("true http 200")])?;
        for flow in &onward {
            judge(&lab, flow, &[Outcome("delivered"), Says("10.42.2.10:8080"), OpenedBy(" 0 token")])?;
        }
        ensure!(onward.len() <= usize::from(client == URL), "{client} has {} onward flows", onward.len());
        linked += onward.len();
        live.success()?;
    }
    ensure!(linked > 0, "no request of {TRIES} was followed");
    Ok(())
}

/// The other clients' backend refuses them, and that is never blamed on the traced request, even if it fails too.
fn others_fail(proxy: Daemon) -> Result<()> {
    let lab = Lab::new()?;
    lab.start_daemon(proxy)?;
    wait_for(&lab.keep_requesting("/others", 200)?)?;
    for fails in [false, true] {
        if fails {
            lab.run("web", DROP_AT_WEB)?;
        }
        for client in [URL, CURL] {
            let (_, onward, _) = trace(&lab, &format!("--timeout 3s {client}"))?;
            let shown = lab.lasthop("show a.hop")?.stdout;
            ensure!(onward.iter().all(|flow| flow["original"]["destination"] != OTHERS_BACKEND), "{shown}");
            ensure!(shown.starts_with('✓') != fails, "{shown}");
            ensure!(!fails || !onward.is_empty() || shown.contains("proves only that it listens"), "{shown}");
        }
    }
    Ok(())
}

fn resolver_loses_its_upstream(resolver: Daemon, busy: bool) -> Result<()> {
    const LOOKUP: &str = "--timeout 3s dns://10.42.1.11/web.shop";
    let lab = Lab::new()?;
    lab.serve_udp("web", "0.0.0.0:53")?;
    lab.start_daemon(resolver)?;
    if busy {
        wait_for(&lab.keep_asking(200)?)?;
    }
    let linked = OpenedBy(" 0 question");
    judge_onward(&lab, LOOKUP, resolver, &[Outcome("delivered"), Answer("true dns NOERROR for web.shop"), linked])?;
    // Only this question is dropped, so the other clients go on.
    lab.run("web", "iptables-nft -A INPUT -p udp -m string --algo bm --string shop -j DROP")?;
    ensure!(
        lab.run("client", "busybox nslookup -type=a -timeout=1 web.shop 10.42.1.11").is_err(),
        "the fault is not real"
    );
    judge_onward(
        &lab,
        "--timeout 3s dns://10.42.1.11/db.shop",
        resolver,
        &[Outcome("dropped"), Cause("rule-drop"), linked],
    )
}
