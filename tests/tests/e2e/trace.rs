//! The ways to call `lasthop trace`, and what it prints.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};
use serde_json::Value;
use tests::lab::Process;
use tests::scenario::Expect::*;
use tests::scenario::{Expect, hops, judge};
use tests::{tracer, wait};

use crate::harness::Test;
use crate::{DROP_AT_WEB, cluster, group};

pub fn all() -> Vec<Test> {
    let anywhere =
        group!("trace": in_its_own_pid_namespace, command_enters_another_namespace, ctrl_c_keeps_what_was_seen);
    let native = group!("trace":
        show_prints_what_trace_printed, recording_is_small_and_private, repeat_meets_every_backend,
        url_follows_the_response, name_from_hosts, name_from_dns, from_a_pid_or_a_path, command_with_no_flow,
        command_output_stays_out_of_json, hidden_namespaces_are_listed, a_send_elsewhere_is_no_rewrite,
        secrets_stay_out_of_recordings,
    );
    anywhere.into_iter().chain(native.map(Test::native_only)).collect()
}

fn show_prints_what_trace_printed() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", DROP_AT_WEB)?;
    for flags in ["", "-v", "--json"] {
        let live = lab.lasthop(&format!("trace 10.43.0.80:80 --from client -w a.hop {flags}"))?.expect_status(1)?;
        assert_eq!(lab.lasthop(&format!("show a.hop {flags}"))?.expect_status(1)?, live);
        assert!(!live.contains('\x1b'), "colour, though not on a terminal:\n{live}");
        if flags.is_empty() {
            assert!(live.lines().next().is_some_and(|answer| answer.contains("[rule-drop]")), "{live}");
            assert!(live.lines().count() <= 40, "more than a screen:\n{live}");
        }
    }
    Ok(())
}

fn recording_is_small_and_private() -> Result<()> {
    let lab = cluster()?;
    lab.lasthop("trace http://10.43.0.80/ --from client -w a.hop")?.success()?;
    let file = fs::metadata(tracer::file("a.hop"))?;
    assert!(file.len() < 50_000, "{} bytes", file.len());
    assert_eq!(file.mode() & 0o777, 0o600);
    Ok(())
}

fn secrets_stay_out_of_recordings() -> Result<()> {
    const CARD: &str = "4111111111111111";
    let stored = |name: &str| -> Result<String> {
        let reader = lasthop::recording::Reader::new(fs::File::open(tracer::file(name))?)?;
        Ok(format!("{:?} {:?}", reader.header().clone(), reader.collect::<Vec<_>>()))
    };
    let lab = cluster()?;
    let comment = "-m comment --comment 'ticket 5500005555555559 ip-198-51-100-77'";
    lab.run("web", &format!("iptables-nft -A INPUT -p tcp -m recent --set --name payroll {comment} -j REJECT"))?;
    let curl = format!("curl -s -H X-Pin:{CARD} http://me:{CARD}@10.43.0.80/pay/{CARD}?card={CARD}");
    for traced in [format!("http://10.43.0.80/{CARD}"), format!("-- {curl}"), format!("-- sh -c 'PIN={CARD} {curl}'")] {
        let live = lab.lasthop(&format!("trace --json --verbose --from client -w a.hop {traced}"))?;
        judge(&lab, &live.only_flow()?, &[Outcome("rejected")])?;
        let private = stored("a.hop")?;
        assert!(![&live.stdout, &live.stderr, &private].iter().any(|text| text.contains(CARD)), "{traced}");

        assert_eq!(lab.lasthop("redact a.hop public.hop")?.stderr, "");
        judge(&lab, &lab.lasthop("show --json public.hop")?.only_flow()?, &[Outcome("rejected")])?;
        let public = stored("public.hop")?;
        for word in ["payroll", "5500005555555559", "198-51-100"] {
            assert!(private.contains(word) && !public.contains(word), "{word}");
        }
    }
    Ok(())
}

fn repeat_meets_every_backend() -> Result<()> {
    let lab = cluster()?;
    let end = lab.lasthop("trace 10.43.0.82:80 --from client --repeat 30 --json")?;
    let flows = end.flows()?;
    assert_eq!(flows.len(), 30);
    flows.iter().try_for_each(|flow| judge(&lab, flow, &Expect::HEALTHY))?;
    let backends: BTreeSet<_> = flows.iter().filter_map(|flow| flow["backend"].as_str()).collect();
    assert_eq!(backends, ["10.42.1.11:8080", "10.42.2.10:8080"].into());
    let notes = serde_json::from_str::<Value>(&end.success()?)?["notes"].to_string();
    assert!(backends.iter().all(|backend| notes.contains(backend)), "no sum by backend: {notes}");
    Ok(())
}

fn url_follows_the_response() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-a", "iptables-nft -I FORWARD -p tcp --sport 8080 -m length --length 1000: -j DROP")?;
    let trace = |target| lab.lasthop(&format!("trace {target} --from client --json"))?.only_flow();
    judge(&lab, &trace("10.43.0.80:80")?, &Expect::HEALTHY)?;
    judge(&lab, &trace("http://10.43.0.80/big")?, &[Outcome("dropped"), LastRule("FORWARD 1 observed*--length")])
}

fn name_from_hosts() -> Result<()> {
    let lab = cluster()?;
    let flow = lab.lasthop("trace storefront:80 --from client --json")?.only_flow()?;
    assert_eq!(flow["original"]["destination"], "10.43.0.80:80");
    judge(&lab, &flow, &Expect::HEALTHY)
}

fn name_from_dns() -> Result<()> {
    let lab = cluster()?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    let flows = lab.lasthop("trace web.shop:80 --from client --json")?.flows()?;
    let mut destinations: Vec<_> = flows.iter().map(|flow| &flow["original"]["destination"]).collect();
    destinations.dedup();
    assert_eq!(destinations, ["10.43.0.10:53", "10.43.0.80:80"]);
    flows.iter().try_for_each(|flow| judge(&lab, flow, &Expect::HEALTHY))
}

fn from_a_pid_or_a_path() -> Result<()> {
    let lab = cluster()?;
    let process = lab.start("client", "sleep 600")?;
    for source in [process.id().to_string(), "/run/netns/client".to_owned()] {
        let flow = lab.lasthop(&format!("trace 10.43.0.80:80 --from {source} --json"))?.only_flow()?;
        judge(&lab, &flow, &[Outcome("delivered"), Via("v-client")])?;
    }
    Ok(())
}

fn command_enters_another_namespace() -> Result<()> {
    let lab = cluster()?;
    let grandchild = "sh -c 'nsenter --net=/run/netns/client curl -s 10.43.0.80; true'";
    let flow = lab.lasthop(&format!("trace --json -- {grandchild}"))?.only_flow()?;
    judge(&lab, &flow, &[Outcome("delivered"), Via("v-client"), Via("v-web")])
}

/// A connected datagram socket may still be given another address.
fn a_send_elsewhere_is_no_rewrite() -> Result<()> {
    let lab = cluster()?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    let script = "use Socket; socket S, AF_INET, SOCK_DGRAM, 0; connect S, sockaddr_in 53, inet_aton '10.43.0.10';
        send S, 'hello', 0, sockaddr_in 5353, inet_aton '10.42.2.10' or die;";
    fs::write(tracer::file("elsewhere.pl"), script)?;
    let flows = lab.lasthop("trace --json --timeout 1s --from client -- perl elsewhere.pl")?.flows()?;
    let sent = flows.iter().filter(|flow| hops(flow).count() > 0).map(|flow| &flow["original"]["destination"]);
    assert_eq!(sent.collect::<Vec<_>>(), ["10.42.2.10:5353"], "{flows:#?}");
    Ok(())
}

fn command_with_no_flow() -> Result<()> {
    let end = cluster()?.lasthop("trace -- true")?;
    assert!(end.stdout.contains("opened no"), "{end:#?}");
    end.expect_status(3).map(drop)
}

fn command_output_stays_out_of_json() -> Result<()> {
    let end = cluster()?.lasthop("trace --json --from client -- curl -s 10.43.0.80")?;
    assert!(end.stderr.lines().any(|line| line == "ok"), "{end:#?}");
    serde_json::from_str::<Value>(&end.success()?)?;
    Ok(())
}

/// As in a container: lasthop is process 1, and the kernel knows it by another number.
fn contained(script: &str) -> Result<std::process::Command> {
    let mut unshare = Process::command("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc", "sh", "-c", script]).arg(tracer::binary()?);
    Ok(unshare)
}

fn in_its_own_pid_namespace() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", DROP_AT_WEB)?;
    let command = contained(r#"exec "$0" trace --json --from client -- curl -s -m 4 10.43.0.80"#)?;
    let flow = lab.spawn("node-a", command, "")?.finish()?.only_flow()?;
    judge(&lab, &flow, &[Outcome("dropped"), LastRule("web*INPUT 1 observed")])
}

fn hidden_namespaces_are_listed() -> Result<()> {
    let lab = cluster()?;
    let command = contained(r#"mount -t tmpfs hidden /run/netns && exec "$0" trace --json 10.43.0.80:80"#)?;
    let end = lab.spawn("node-a", command, "")?.finish()?;
    judge(&lab, &end.only_flow()?, &Expect::HEALTHY)?;
    let node_b = lab.within("node-b", || fs::metadata("/proc/thread-self/ns/net"))?.ino();
    let blind = serde_json::from_str::<Value>(&end.stdout)?["coverage"]["blind"].to_string();
    ensure!(blind.contains(&node_b.to_string()), "namespace {node_b} is not listed in {blind}");
    Ok(())
}

fn ctrl_c_keeps_what_was_seen() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", DROP_AT_WEB)?;
    let lasthop = lab.attached("node-a", "trace", "-w a.hop --from client -- curl -s -m 600 10.43.0.80")?;
    wait::until("a drop", || Ok(!lab.run("web", "iptables-nft -v -S INPUT 1")?.contains("-c 0 0")))?;
    lasthop.interrupt()?;
    let live = lasthop.finish()?.expect_status(1)?;
    assert!(live.contains("--dport 8080 -j DROP"), "{live}");
    assert_eq!(lab.lasthop("show a.hop")?.expect_status(1)?, live);
    Ok(())
}
