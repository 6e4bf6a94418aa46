//! More than lasthop can take, and a node that will not hold still: it may say less, but nothing false.

use std::fs::OpenOptions;
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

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
        ctrl_c_ends_it_with_no_reader, namespaces_come_and_go, two_at_once, a_bulk_transfer_is_not_reported_again,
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

/// Runs `act` while lasthop reads no events at all.
fn behind_its_back<T>(lasthop: &Process, act: impl FnOnce() -> Result<T>) -> Result<T> {
    lasthop.signal(Signal::STOP)?;
    let status = format!("/proc/{}/status", lasthop.id());
    wait::until("lasthop to stop", || Ok(std::fs::read_to_string(&status)?.contains("(stopped)")))?;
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
        behind_its_back(&watch, || lab.start("client", &format!("curl -s -m 0.3 {target}"))?.finish())?;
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
    behind_its_back(&watch, || (0..100).try_for_each(|_| lab.run("client", "busybox wget -qO- 10.43.0.81").map(drop)))?;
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
    behind_its_back(&watch, || {
        (1..=500).try_for_each(|port| Ok(socket.send_to(b"x", ("10.42.2.10", port)).map(drop)?))
    })?;
    let end = watch.finish()?;
    let flows = end.flows()?;
    flows.iter().try_for_each(|flow| judge(&lab, flow, &[Cause("rule-drop"), DecidingRule("node-b*FORWARD 1 ")]))?;
    assert!((1..500).contains(&flows.len()), "{}", flows.len());
    assert_eq!(flows.len() + shed(&end)?, 500);
    Ok(())
}

/// The pipe has a reader that never reads. `finish` fails if lasthop does not end.
fn ctrl_c_ends_it_with_no_reader() -> Result<()> {
    let lab = cluster()?;
    let binary = tracer::binary()?;
    let service = "10.43.0.81:80".parse()?;
    lab.keep_doing("client", move || {
        TcpStream::connect_timeout(&service, Duration::from_secs(1)).ok();
        std::thread::sleep(Duration::from_millis(20));
    })?;
    for arguments in [
        "watch --json -w kept.hop port 80 >pipe 2>&1",
        "watch --json -c 1 port 80 >pipe",
        "watch -w pipe port 80",
        "trace --json --from client 10.43.0.80:80 >pipe",
    ] {
        lab.run("node-a", "sh -c 'rm -f pipe; mkfifo pipe'")?;
        let pipe = OpenOptions::new().read(true).write(true).open(tracer::file("pipe"))?;
        rustix::pipe::fcntl_setpipe_size(&pipe, 4096)?;
        let mut lasthop = lab.start("node-a", &format!("sh -c 'exec {} {arguments}'", binary.display()))?;
        lasthop.until("a write that is stuck", |lasthop| {
            let mut threads = std::fs::read_dir(format!("/proc/{}/task", lasthop.id()))?.flatten();
            let writing = |call: String| call.starts_with(&format!("{} ", libc::SYS_write));
            Ok(threads.any(|thread| std::fs::read_to_string(thread.path().join("syscall")).is_ok_and(writing)))
        })?;
        lasthop.interrupt()?;
        assert_eq!(lasthop.finish()?.status, Some(3), "{arguments}");
    }
    let kept = lab.lasthop("show --json kept.hop")?;
    ensure!(!kept.flows()?.is_empty() && last_coverage(&kept)?["incomplete"] == false, "the recording is cut short");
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
    wait::until("the namespaces to be let go", || Ok(descriptors(&watch)? < before + 15))?;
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
    // The others have gone, and have taken nothing of this one's with them.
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
