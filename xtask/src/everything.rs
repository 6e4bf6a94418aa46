//! `cargo xtask test`: every check and test, in an order that keeps two cores busy.

use std::process::Command;
use std::sync::Mutex;
use std::thread;

use anyhow::Result;

use crate::artifacts::Artifacts;
use crate::host::{Run, cargo};
use crate::kernel::{Kernel, Series};
use crate::lacking::Lacking;
use crate::suites::{Suites, cores};
use crate::tally::Tally;
use crate::toolchain::Rustc;
use crate::{cluster, ebpf, kubernetes, packages, portable, programs, proxies, root, tasks};

/// Of the tests that also run natively, a guest repeats those whose names begin so.
const WITH_KPROBES: &str = "scenario:: watch::node_port_from_outside busy_node::read_only_adds_no_table busy_node::kill_leaves_nothing \
     losses::one_datagram top::a_loss choosing::by_bytes sweep::three_faults tripwire::legacy-drop tripwire::ipvs-no-backend";
/// They are dealt out to this many guests, so that the cores finish at about the same time.
const SHARES: usize = 4;
/// What the other kernels run. Without module BTF, a policy is read in a way of its own.
const ELSEWHERE: [(Series, &str); 3] =
    [(Series::V5_10, "kernels::,scenario::forward-policy"), (Series::V6_1, "kernels::"), (Series::V7_3, "kernels::")];
/// The main scenarios, for an arm64 guest: they pass each probe that differs there.
const ON_ARM64: (Series, &str) =
    (Series::Arm6_12, "kernels::,scenario::stale-hostport,scenario::udp-unconnected,scenario::answer-503");
const ROUTED: &str = "routed::";
const TRIPWIRE: &str = "tripwire::";
/// The scenarios that are also run under `top`: one for each way in which it finds a cause.
const UNDER_TOP: &str = "stale-hostport no-endpoints forward-policy policy-other-port cilium-denies no-listener \
     accept-queue-full forwarding-off rp-filter mtu xdp-drop legacy-drop nftables-ping overlay-route-deleted \
     proxy-node-port-range conntrack-invalid ipv6-drop tunnel-port-closed";
const EVERY_HOST_PACKAGE: [&str; 3] = ["--workspace", "--exclude", "tracer-ebpf"];

type Job<'a> = Box<dyn FnOnce(&mut Tally) + Send + 'a>;

/// With `require_all`, a test that this machine cannot run is a failure.
pub fn test(require_all: bool) -> Result<bool> {
    // Each suite asks again for what it needs, and is skipped if that is lacking. Having no root is an error at once.
    for needed in
        [packages::install(&[packages::LAB, packages::GUEST, packages::ORACLES].concat()), root::prepare_lab()]
    {
        needed.or_else(|error| if error.is::<Lacking>() && !require_all { Ok(()) } else { Err(error) })?;
    }
    let mut tally = Tally::default();
    let artifacts = thread::scope(|scope| {
        scope.spawn(fetch);
        lint(&mut tally);
        tally.suite("unit tests", |tally| {
            tally.watch(cargo().args(["test", "--no-fail-fast", "--exclude", "tests"]).args(EVERY_HOST_PACKAGE))
        });
        Artifacts::build(&["--bins", "--tests"])
    });
    let for_arm64 = tasks::build(Some(ON_ARM64.0), &tasks::E2E);
    match artifacts {
        Ok(artifacts) => side_by_side(&mut tally, jobs(&Suites { artifacts: &artifacts, fixtures: None }, for_arm64)),
        Err(error) => tally.check("building the root tests", || Err(error)),
    }
    if require_all {
        tally.fail_what_was_lacking();
    }
    Ok(tally.conclude())
}

/// What fails here is tried again by the suite that needs it, and reported there.
fn fetch() {
    let kernels = ELSEWHERE.map(|(series, _)| series).into_iter().chain([Series::V6_12, ON_ARM64.0]);
    kernels.for_each(|series| drop(Kernel::fetch(series)));
    ["openvswitch-switch", "containerd", "runc", "nginx", "haproxy"]
        .into_iter()
        .for_each(|package| drop(packages::unpack(package)));
    drop((kubernetes::from_conda(), proxies::coredns(), programs::from_debian()));
}

fn lint(tally: &mut Tally) {
    tally.check("rustfmt", || cargo().args(["fmt", "--all", "--check"]).run());
    tally.check("cargo check", || cargo().arg("check").args(EVERY_HOST_PACKAGE).run());
    tally.check("clippy", || {
        cargo().args(["clippy", "--all-targets"]).args(EVERY_HOST_PACKAGE).args(["--", "-D", "warnings"]).run()
    });
    tally.check("clippy on the probes", ebpf::clippy);
    tally.check("the type check for macOS and Windows", portable::check);
    match (ebpf::committed_compiler(), Rustc::find()) {
        (Ok(release), Ok(rustc)) if release != rustc.release => {
            tally.skip("the committed probes", &format!("only Rust {release} builds the same bytes"));
        }
        _ => tally.check("the committed probes", ebpf::check),
    }
}

fn jobs<'a>(suites: &'a Suites<'a>, for_arm64: Result<Artifacts>) -> Vec<Job<'a>> {
    let cluster = cluster::test(suites.artifacts);
    let mut jobs: Vec<Job<'a>> = vec![Box::new(|tally| on_this_kernel(tally, suites, cluster))];
    jobs.push(Box::new(|tally| tally.suite("two guests on a cable", |tally| suites.cable(tally, Series::V6_12))));
    for share in 0..SHARES {
        let name = format!("e2e on Linux 6.12, part {} of {SHARES}", share + 1);
        let run = move |tally: &mut Tally| suites.share(tally, Series::V6_12, (share, SHARES), WITH_KPROBES);
        jobs.push(Box::new(move |tally| tally.suite(&name, run)));
    }
    jobs.push(Box::new(|tally| kubernetes::in_guest(tally, suites.artifacts)));
    jobs.push(Box::new(|tally| {
        tally.suite("the main scenarios on arm64", |tally| {
            Suites { artifacts: &for_arm64?, fixtures: None }.guests(tally, ON_ARM64.0, 1, &[ON_ARM64.1])
        });
    }));
    for (series, filter) in ELSEWHERE {
        let name = format!("a few traces on Linux {}", series.version());
        jobs.push(Box::new(move |tally| tally.suite(&name, |tally| suites.guests(tally, series, 1, &[filter]))));
    }
    jobs
}

/// One after another, since a watch sees every lab on its kernel.
fn on_this_kernel(tally: &mut Tally, suites: &Suites<'_>, cluster: Result<Command>) {
    for test in suites
        .artifacts
        .root_tests()
        .filter(|test| ![kubernetes::TEST, cluster::TEST, programs::TEST, proxies::TEST].contains(&&*test.name))
    {
        let mut run = |what: &str, arguments: &[&str]| {
            tally.suite(&format!("{what} on this kernel"), |tally| {
                let installed = packages::install(&[packages::LAB, packages::ORACLES].concat());
                tally.need(installed, Command::new(&test.path).args(arguments))?;
                suites.native(tally, &test.path, arguments)
            });
        };
        if test.name == "e2e" {
            run("e2e", &["--skip", ROUTED, "--skip", TRIPWIRE]);
            let under_top: Vec<String> = UNDER_TOP.split_whitespace().map(|name| format!("{TRIPWIRE}{name}")).collect();
            run("scenarios under top", &[&under_top.join(","), "--test-threads", "1"]);
            // These mostly wait for timeouts, and none needs the kernel to itself.
            run("e2e among routed pods", &[ROUTED, "--test-threads", "8"]);
        } else {
            run(&test.name, &[]);
        }
    }
    proxies::suite(tally, suites.artifacts, "");
    programs::suite(tally, suites.artifacts, "");
    kubernetes::native(tally, suites.artifacts, "");
    cluster::suite(tally, suites.artifacts, cluster, None);
}

fn side_by_side(tally: &mut Tally, jobs: Vec<Job<'_>>) {
    let (jobs, tally) = (Mutex::new(jobs.into_iter()), Mutex::new(tally));
    let next = || jobs.lock().expect("taking a job cannot panic").next();
    thread::scope(|scope| {
        for _ in 0..cores() {
            scope.spawn(|| {
                let mut own = Tally::default();
                std::iter::from_fn(next).for_each(|job| job(&mut own));
                tally.lock().expect("adding cannot panic").add(own);
            });
        }
    });
}
