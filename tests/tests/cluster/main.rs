//! The packages, and `kubectl lasthop` on two real nodes. `cargo xtask cluster` builds them, and says where they are.
//!
//! The tests share one cluster, so they run one after another, and each leaves it as it found it.

mod architectures;
mod bad_input;
mod endings;
mod flows;
mod judge;
mod packages;
mod sweep;
mod top;

use std::cell::OnceCell;
use std::env;
use std::process::{Command, ExitCode, Termination};

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};
use tests::kubernetes::cluster::Cluster;
use tests::kubernetes::user;
use tests::lab::FOLDER;

type Test = (&'static str, fn(&Cluster) -> Result<()>);

macro_rules! tests {
    ($($module:ident: $($name:ident),+;)+) => {
        [$($((concat!(stringify!($module), "::", stringify!($name)), $module::$name as _)),+),+]
    };
}

thread_local!(static CLUSTER: OnceCell<&'static Result<Cluster>> = const { OnceCell::new() });

fn main() -> ExitCode {
    if env::args().nth(1).as_deref() == Some("--shell") {
        return Cluster::start().and_then(|cluster| shell(&cluster)).report();
    }
    let tests: &[Test] = &tests! {
        packages: hold_what_they_should, trace_with_an_empty_path;
        flows: drop_on_the_far_node, lost_on_the_wire, least_permissions, a_thousand_nodes, no_service;
        flows: watch, full_screen, dry_run, stale_rule;
        sweep: closed_tunnel_port, only_small_packets_pass, a_thousand_nodes;
        top: one_table, daemon_set;
        bad_input: kubeconfig, foreign_resolver, arguments, permissions, pod_security, image, unfit_nodes, broken_stream;
        bad_input: version_1_certificate;
        architectures: a_mixed_cluster;
        endings: interrupted, killed;
        flows: sick_node;
    };
    let trials = tests.iter().map(|&(name, body)| {
        Trial::test(name, move || {
            let cluster = CLUSTER.with(|cell| *cell.get_or_init(|| Box::leak(Box::new(Cluster::start()))));
            let cluster = cluster.as_ref().map_err(|error| format!("the cluster did not start: {error:#}"))?;
            Ok(body(cluster).and_then(|()| cluster.is_clean()).map_err(|error| format!("{error:#}"))?)
        })
    });
    // With one thread they all run on this one, which alone is in the lab.
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials.collect()).exit_code()
}

fn shell(cluster: &Cluster) -> Result<()> {
    eprintln!(
        "Two nodes run, until this shell ends. Try:
  ip netns exec node-b iptables -I FORWARD -p tcp --dport 8080 -j DROP
  kubectl lasthop trace svc/shop/web --from shop/client"
    );
    let mut shell = Command::new("bash");
    shell.arg("--norc").current_dir(FOLDER).envs(user::environment()?).env("PS1", "cluster$ ");
    cluster.lab.within("fabric", || shell.status()).map(drop)
}
