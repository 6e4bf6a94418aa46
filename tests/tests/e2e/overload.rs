//! lasthop under more traffic than it can follow, and on a node that keeps changing. It may say less, but nothing false.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::net::UdpSocket;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::Value;
use tests::lab::{Finished, Lab, Load, Process, Talk};
use tests::scenario::Expect::*;
use tests::scenario::{Expect, judge};
use tests::{tracer, wait};

use crate::harness::Test;
use crate::{DROP_AT_WEB, cluster, group};

pub fn all() -> Vec<Test> {
    let tests = group!(
        "overload": a_tiny_buffer_gives_unknown, a_flood_is_shed_whole, a_flood_of_losses_is_shed_whole,
        each_rotated_file_counts_its_shed_flows, a_stalled_session_sheds_nothing,
        flows_share_their_reads_of_the_rules, namespaces_come_and_go, two_at_once, a_bulk_transfer_is_not_reported_again,
    );
    tests.into_iter().map(Test::native_only).map(Test::alone).collect()
}

fn last_coverage(end: &Finished) -> Result<Value> {
    let last = serde_json::Deserializer::from_str(&end.stdout).into_iter::<Value>().last();
    Ok(last.transpose()?.unwrap_or_default()["coverage"].take())
}

fn shed(end: &Finished) -> Result<usize> {
    let coverage = last_coverage(end)?;
    let mut notes = coverage["blind"].as_array().into_iter().flatten().filter_map(Value::as_str);
    Ok(notes.find_map(|note| note.split_once(" flows were shed whole")?.0.parse().ok()).unwrap_or(0))
}

/// Fetches a page from the Service on the other node, that many times.
pub fn fetch(lab: &Lab, times: usize) -> Result<()> {
    (0..times).try_for_each(|_| lab.run("client", "busybox wget -qO- 10.43.0.80").map(drop))
}

/// Makes a FIFO called `pipe` with that capacity. The returned file keeps it open, so that a writer never gets EPIPE.
pub fn empty_pipe(lab: &Lab, bytes: usize) -> Result<File> {
    lab.run("node-a", "sh -c 'rm -f pipe; mkfifo pipe'")?;
    let pipe = OpenOptions::new().read(true).write(true).open(tracer::file("pipe"))?;
    rustix::pipe::fcntl_setpipe_size(&pipe, bytes)?;
    Ok(pipe)
}

pub fn full_pipe(lab: &Lab, bytes: usize) -> Result<File> {
    let mut pipe = empty_pipe(lab, bytes)?;
    pipe.write_all(&vec![0; bytes])?;
    Ok(pipe)
}

/// Runs `act` while lasthop is stopped, and so reads no events at all.
pub fn while_stopped<T>(lasthop: &Process, act: impl FnOnce() -> Result<T>) -> Result<T> {
    lasthop.signal(Signal::STOP)?;
    let status = format!("/proc/{}/status", lasthop.id());
    wait::until("lasthop to stop", || Ok(fs::read_to_string(&status)?.contains("(stopped)")))?;
    let result = act();
    lasthop.signal(Signal::CONT)?;
    result
}

fn a_tiny_buffer_gives_unknown() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", DROP_AT_WEB)?;
    for (target, buffer, truth) in
        [("10.43.0.81", 4, "delivered"), ("10.43.0.81", 32, "delivered"), ("10.43.0.80", 4, ""), ("10.43.0.80", 16, "")]
    {
        let watch = lab.attached("node-a", "watch", &format!("--json -c 1 --timeout 1s --buffer {buffer} port 80"))?;
        while_stopped(&watch, || lab.start("client", &format!("curl -s -m 0.3 {target}"))?.finish())?;
        let end = watch.finish()?;
        let verdict = &end.only_flow()?["verdict"];
        assert!(verdict["outcome"] == "unknown" || verdict["outcome"] == truth, "{verdict:#}");
        assert!(verdict["cause"].is_null() && last_coverage(&end)?["lost_events"] != 0, "{verdict:#}");
        assert_eq!(end.status, Some(3), "{verdict:#}");
    }
    Ok(())
}

/// Every connection succeeds, though the buffer is full; each is either reported or counted.
fn a_flood_is_shed_whole() -> Result<()> {
    let lab = cluster()?;
    let mut watch = lab.attached("node-a", "watch", "--json -w a.hop --buffer 1024 --duration 4s host 10.43.0.81")?;
    while_stopped(&watch, || (0..100).try_for_each(|_| lab.run("client", "busybox wget -qO- 10.43.0.81").map(drop)))?;
    watch.until("a verdict", |watch| Ok(!watch.stdout()?.is_empty()))?;
    let end = watch.finish()?;
    let flows = end.flows()?;
    flows.iter().try_for_each(|flow| judge(&lab, flow, &Expect::HEALTHY))?;
    assert!((1..100).contains(&flows.len()) && last_coverage(&end)?["lost_events"] == 0, "{}", flows.len());
    assert_eq!(flows.len() + shed(&end)?, 100);
    // All that it saw was delivered, but a shed flow may have failed.
    assert_eq!(lab.lasthop("show --json a.hop")?.expect_status(3)?, end.expect_status(3)?);

    let watch = lab.attached("node-a", "watch", "--json host 10.43.0.81")?;
    let load = Load { per_second: 3000, seconds: 1, talk: Talk::Byte, across_nodes: false, doomed_one_in: u32::MAX };
    ensure!(lab.load(load)?.failed.is_empty(), "connections failed under the watch");
    watch.interrupt()?;
    for flow in watch.finish()?.flows()? {
        let verdict = &flow["verdict"];
        assert!(verdict["outcome"] == "delivered" || verdict["outcome"] == "unknown", "{verdict:#}");
        judge(&lab, &flow, &[NoCause])?;
    }
    Ok(())
}

fn a_flood_of_losses_is_shed_whole() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-b", "iptables-nft -A FORWARD -p udp -j DROP")?;
    lab.run("client", "curl -s 10.43.0.80")?;
    let socket = lab.within("client", || UdpSocket::bind("0.0.0.0:0"))?;
    let watch =
        lab.attached("node-a", "watch", "--json --losses --buffer 512 --duration 3s udp and host 10.42.2.10")?;
    while_stopped(&watch, || {
        (1..=500).try_for_each(|port| Ok(socket.send_to(b"x", ("10.42.2.10", port)).map(drop)?))
    })?;
    let end = watch.finish()?;
    let flows = end.flows()?;
    flows.iter().try_for_each(|flow| judge(&lab, flow, &[Cause("rule-drop"), DecidingRule("node-b*FORWARD 1 ")]))?;
    assert!((1..500).contains(&flows.len()), "{}", flows.len());
    assert_eq!(flows.len() + shed(&end)?, 500);
    Ok(())
}

/// Each file of a rotated recording says how many flows were shed while it was written.
fn each_rotated_file_counts_its_shed_flows() -> Result<()> {
    let lab = cluster()?;
    let mut watch = lab.attached("node-a", "watch", "--json --buffer 1024 -w a.hop --rotate 1k --keep 99 port 80")?;
    while_stopped(&watch, || fetch(&lab, 20))?;
    watch.until("a rotation", |_| Ok(tracer::file("a.1.hop").exists()))?;
    watch.interrupt()?;
    let live = shed(&watch.finish()?)?;

    let names = (1..=99).map(|number| format!("a.{number}.hop")).filter(|name| tracer::file(name).exists());
    let mut noted = 0;
    for name in names {
        let shown = lab.lasthop(&format!("show --json {name}"))?;
        noted += shed(&shown)?;
        assert_eq!(shown.status, Some(if shed(&shown)? > 0 { 3 } else { 0 }), "{name}");
    }
    assert!(live > 0 && noted == live, "{live} were shed, and the rotated files say {noted}");
    assert_eq!(shed(&lab.lasthop("show --json a.hop")?)?, 0);
    Ok(())
}

/// The session is stuck writing its recording, while several times more events come than the ring buffer holds.
fn a_stalled_session_sheds_nothing() -> Result<()> {
    let lab = cluster()?;
    let mut pipe = full_pipe(&lab, 4096)?;
    let watch = lab.attached("node-a", "watch", "-w pipe -c 40 --duration 60s port 80")?;
    fetch(&lab, 40)?;
    std::thread::spawn(move || io::copy(&mut pipe, &mut io::sink()));
    let printed = watch.finish()?.success()?;
    assert!(printed.contains("40 flows: 40 delivered"), "{printed}");
    Ok(())
}

/// What a flow costs is a benchmark. This holds only that the dearest system calls are not made for each packet.
fn flows_share_their_reads_of_the_rules() -> Result<()> {
    const FLOWS: u32 = 60;
    let lab = cluster()?;
    // Between them, the two nodes have rules of all three kinds.
    lab.feed(
        "node-b",
        "nft -f -",
        "table inet t { chain c { type filter hook forward priority 0; ct state vmap { new : accept }; }; }",
    )?;
    lab.run("web", "iptables-legacy -A INPUT -p tcp -j ACCEPT")?;
    let (strace, binary) = ("strace -f --seccomp-bpf -e trace=setns,sendto -o calls", tracer::binary()?);
    let arguments = format!("--ready-file ready -c {FLOWS} --duration 60s port 80");
    let mut watch = lab.start("node-a", &format!("{strace} {} watch {arguments}", binary.display()))?;
    watch.until("the ready file", |_| Ok(tracer::file("ready").exists()))?;
    let at_start = fs::read_to_string(tracer::file("calls"))?.len();
    lab.load(Load { per_second: FLOWS, seconds: 1, talk: Talk::Byte, across_nodes: true, doomed_one_in: u32::MAX })?;
    let printed = watch.finish()?.success()?;
    assert!(printed.contains("60 flows: 60 delivered") && printed.contains("KUBE-SERVICES #2"), "{printed}");

    // Asking at each hook would take 150 of each for every flow.
    let calls = fs::read_to_string(tracer::file("calls"))?.split_off(at_start);
    let [setns, requests] = ["setns(", "sendto("].map(|call| calls.matches(call).count() as u32);
    assert!(setns < 4 * FLOWS && (1..25 * FLOWS).contains(&requests), "{setns} setns, {requests} netlink requests");
    Ok(())
}

fn namespaces_come_and_go() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", DROP_AT_WEB)?;
    lab.pod("brief", "node-a", "10.42.1.99")?;
    lab.run("brief", "iptables-nft -A INPUT -p udp -j DROP")?;
    let mut watch = lab.attached("node-a", "watch", "--json port 80")?;
    lab.run("node-a", "ip netns del brief")?;
    let descriptors = |watch: &Process| Ok::<_, anyhow::Error>(watch.descriptor_numbers("pos")?.len());
    let before = descriptors(&watch)?;
    for number in 0..30 {
        lab.pod(&format!("brief{number}"), "node-a", &format!("10.42.1.{}", 100 + number))?;
        lab.run(&format!("brief{number}"), "curl -s 10.43.0.81")?;
        lab.run("node-a", &format!("ip netns del brief{number}"))?;
    }
    let _stuck = lab.start("client", "curl -s 10.43.0.80")?;
    watch.until("the drop", |watch| Ok(watch.stdout()?.contains("rule-drop")))?;
    wait::until("the namespaces to be closed", || Ok(descriptors(&watch)? < before + 15))?;
    wait::until("their devices to go", || Ok(!lab.run("node-a", "ip link")?.contains("v-brief")))?;
    watch.interrupt()?;
    for flow in watch.finish()?.flows()? {
        match flow["original"]["destination"] == "10.43.0.80:80" {
            true => judge(&lab, &flow, &[Cause("rule-drop"), EndsIn("web")])?,
            false => judge(&lab, &flow, &Expect::HEALTHY)?,
        }
    }
    Ok(())
}

fn two_at_once() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", DROP_AT_WEB)?;
    let dropped = [Cause("rule-drop"), DecidingRule("web*INPUT 1 observed"), Via("KUBE-SERVICES")];
    let first = lab.attached("node-a", "watch", "--json -c 1 host 10.43.0.80")?;
    let second = lab.attached("node-b", "watch", "--json -c 1 host 10.43.0.81")?;
    judge(&lab, &lab.lasthop("trace --json --from client 10.43.0.80:80")?.only_flow()?, &dropped)?;
    judge(&lab, &first.finish()?.only_flow()?, &dropped)?;
    // The other two have exited, and this one's probes and tables must still be there.
    lab.run("client", "curl -s 10.43.0.81")?;
    judge(&lab, &second.finish()?.only_flow()?, &[Outcome("delivered"), LastRule("observed")])
}

fn a_bulk_transfer_is_not_reported_again() -> Result<()> {
    let lab: Lab = cluster()?;
    // A flood of pings has no pause, however busy the machine is: each reply sets off the next request.
    let command = "trace --json --from client -- ping -q -f -c 20000 10.42.2.10";
    let flow = lab.lasthop(command)?.only_flow()?;
    judge(&lab, &flow, &Expect::HEALTHY)?;
    let reported: u64 = flow["packets"].as_array().into_iter().flatten().filter_map(|one| one["count"].as_u64()).sum();
    assert!((48..1000).contains(&reported), "{reported} of 40,000 packets were reported");
    Ok(())
}
