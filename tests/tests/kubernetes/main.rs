//! lasthop against the real parts of Kubernetes. `cargo xtask kubernetes` installs them, and says where they are.

mod cri;
#[path = "../e2e/harness.rs"]
#[allow(dead_code)]
mod harness;
mod ipvs;
mod pods;
mod policies;
mod services;

use std::env;
use std::process::Termination;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tests::kubernetes::{SECRET, control_plane, part};
use tests::lab::Lab;
use tests::scenario::{Expect, judge};

use crate::harness::Test;

fn main() -> std::process::ExitCode {
    if let Some(shared) = env::var_os("LASTHOP_SERVE_GUEST") {
        return ipvs::serve_guest(shared.into()).report();
    }
    harness::main(vec![
        Test::new("proxy::ipvs", ipvs::with_real_proxy).guest_only(),
        Test::new("proxy::iptables", || services::with_real_proxy("iptables")).native_only(),
        Test::new("proxy::nftables", || services::with_real_proxy("nftables")).native_only(),
        Test::new("api::in_trouble", services::with_an_api_in_trouble).native_only(),
        Test::new("api::policies", policies::from_the_api).native_only(),
        Test::new("hints::service_cidr", services::with_a_service_range).native_only(),
        Test::new("pods::containerd", pods::under_containerd).native_only(),
        Test::new("pods::cri_o_files", pods::from_cri_o_files).native_only(),
    ])
}

/// Runs `lasthop trace --json`, judges its last flow, and returns the whole report. No secret may be in it, in the
/// log or in the recording.
fn trace(lab: &Lab, arguments: &str, expected: &[Expect]) -> Result<Value> {
    let live = lab.lasthop(&format!("trace --json --verbose -w last.hop {arguments}"))?;
    let flow = live.flows()?.pop().with_context(|| format!("no flow: {live:#?}"))?;
    let report: Value = serde_json::from_str(&live.stdout)?;
    judge(lab, &flow, expected).with_context(|| format!("trace {arguments}: {}", report["coverage"]))?;
    ensure!(lab.lasthop("show --json last.hop")?.stdout == live.stdout, "the replay differs");
    let recorded = records("last.hop")?;
    ensure!(![&live.stdout, &live.stderr, &recorded].iter().any(|text| text.contains(SECRET)), "a secret got out");

    lab.lasthop("redact last.hop public.hop")?.success()?;
    let public = lab.lasthop("show --json public.hop")?.flows()?.pop().context("redaction lost the flow")?;
    let cause = |flow: &Value| (flow["verdict"]["cause"].clone(), flow["verdict"]["evidence"].as_array().map(Vec::len));
    ensure!(cause(&public) == cause(&flow), "redaction changed the verdict: {}", public["verdict"]);
    let public = records("public.hop")?;
    for private in ["shop", "10.43.0."] {
        if let Some((before, after)) = public.split_once(private) {
            let field = before.rsplit(['{', ',']).next().unwrap_or_default();
            anyhow::bail!("redaction left a name or an address: {field}{private}{after:.40}");
        }
    }
    std::fs::remove_file(tests::tracer::file("public.hop"))?;
    Ok(report)
}

fn records(name: &str) -> Result<String> {
    let reader = lasthop::recording::Reader::new(std::fs::File::open(tests::tracer::file(name))?)?;
    let header = format!("{:?}", reader.header());
    Ok(reader.fold(header, |all, record| all + &format!("{record:?}")))
}

/// lasthop must refuse these arguments, with these words.
fn refuses(lab: &Lab, arguments: &str, words: &str) -> Result<()> {
    let end = lab.lasthop(&format!("trace {arguments}"))?;
    ensure!(end.status == Some(2) && end.stderr.contains(words), "expected {words:?}: {end:#?}");
    Ok(())
}

fn is_blind_to(report: &Value, words: &str) -> Result<()> {
    let blind = report["coverage"]["blind"].to_string();
    ensure!(blind.contains(words), "expected {words:?} in {blind}");
    Ok(())
}
