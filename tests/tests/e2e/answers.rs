//! A request's answer in each command: `--fail`, `watch`, `diff`, `--repeat`, and what a recording keeps of it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tests::lab::Fault;
use tests::scenario::Expect::*;
use tests::scenario::Step::FaultyWeb;
use tests::scenario::judge;
use tests::tracer;

use crate::harness::Test;
use crate::{cluster, group};

const TRACE: &str = "trace http://10.43.0.80/ --from client --timeout 1s";

pub fn all() -> Vec<Test> {
    let traces = group!(
        "answers": fail_turns_only_a_failed_request_into_4, diff_tells_each_failure_from_health, headers_are_sent_and_not_kept,
        no_payload_keeps_no_answer, redact_replaces_the_question, repeat_sums_up_losses_and_times, a_signal_is_the_command_s_result,
    );
    let watches = group!("answers": watch_waits_for_a_late_answer, watch_reports_a_kept_connection_s_first_failure, watch_tells_one_story);
    traces.into_iter().chain(watches.map(Test::alone)).map(Test::native_only).collect()
}

/// All that a recording holds, as text.
fn records(name: &str) -> Result<String> {
    let reader = lasthop::recording::Reader::new(std::fs::File::open(tracer::file(name))?)?;
    let header = format!("{:?}", reader.header());
    Ok(reader.fold(header, |all, record| all + &format!("{record:?}")))
}

fn fail_turns_only_a_failed_request_into_4() -> Result<()> {
    let lab = cluster()?;
    lab.lasthop(&format!("{TRACE} --fail"))?.success()?;
    lab.lasthop("trace 10.43.0.83:80 --from client --fail")?.expect_status(1)?;
    FaultyWeb(Fault::Says503).take(&lab)?;
    lab.lasthop(&format!("{TRACE} -w a.hop"))?.success()?;
    lab.lasthop(&format!("{TRACE} --fail"))?.expect_status(4)?;
    lab.lasthop("show --fail a.hop")?.expect_status(4)?;
    let page = lab.lasthop("export --html - a.hop")?.success()?;
    assert!(page.contains(">!</span> Delivered") && page.contains("answered 503"), "{page}");
    Ok(())
}

fn diff_tells_each_failure_from_health() -> Result<()> {
    let lab = cluster()?;
    lab.lasthop(&format!("{TRACE} -w good.hop"))?.success()?;
    let faults = [
        (Fault::NeverAnswers, "silent"),
        (Fault::Resets, "reset"),
        (Fault::Says503, "HTTP 503"),
        (Fault::Stalls, "stalled"),
    ];
    for (fault, word) in faults {
        FaultyWeb(fault).take(&lab)?;
        lab.lasthop(&format!("{TRACE} -w bad.hop"))?.success()?;
        let difference = lab.lasthop("diff good.hop bad.hop")?.expect_status(1)?;
        assert!(difference.contains(&format!("delivered, and then delivered ({word})")), "{difference}");
        lab.lasthop(&format!("{TRACE} --against bad.hop"))?.success()?;
    }
    Ok(())
}

fn headers_are_sent_and_not_kept() -> Result<()> {
    let lab = cluster()?;
    let listener = lab.within("web", || TcpListener::bind("0.0.0.0:8181"))?;
    let server = thread::spawn(move || -> Result<String> {
        let (mut stream, mut request) = (listener.accept()?.0, [0; 4096]);
        let length = stream.read(&mut request)?;
        stream.write_all(b"HTTP/1.1 200 hushed\r\nSet-Cookie: hushed\r\nContent-Length: 6\r\n\r\nhushed")?;
        Ok(String::from_utf8_lossy(&request[..length]).into())
    });
    let flags = "--resolve api.example:8181:10.42.2.10 -H 'Authorization: hushed' -H 'User-Agent:' --verbose -w a.hop";
    let end = lab.lasthop(&format!("trace http://api.example:8181/hushed?hushed --from client {flags}"))?;
    let request = server.join().expect("the server does not panic")?;
    assert!(request.starts_with("GET /hushed?hushed HTTP/1.1\r\nHost: api.example:8181\r\n"), "{request}");
    assert!(request.contains("\r\nAuthorization: hushed\r\n") && !request.contains("User-Agent"), "{request}");
    assert!([&end.stdout, &end.stderr, &records("a.hop")?].iter().all(|text| !text.contains("hushed")), "{end:#?}");
    assert!(end.success()?.contains("HTTP 200"));
    Ok(())
}

fn no_payload_keeps_no_answer() -> Result<()> {
    let lab = cluster()?;
    FaultyWeb(Fault::Says503).take(&lab)?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    for client in ["http://web.shop/", "-- curl -fsS web.shop"] {
        let report = lab.lasthop(&format!("trace --no-payload --from client -w a.hop {client}"))?.success()?;
        assert!(report.starts_with("! Delivered to 10.42.2.10:8080"), "{report}");
        let kept = records("a.hop")?;
        assert!(["Http", "Dns", "status: 503"].iter().all(|word| !kept.contains(word)), "{kept}");
    }
    Ok(())
}

fn redact_replaces_the_question() -> Result<()> {
    let lab = cluster()?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    let report = lab.lasthop("trace --from client -w a.hop http://payroll.acme/")?.success()?;
    assert!(report.contains("A payroll.acme: NXDOMAIN"), "{report}");
    let checked = lab.lasthop("check a.hop --expect outcome=delivered")?.expect_status(1)?;
    assert!(checked.contains("did not resolve"), "{checked}");
    lab.lasthop("redact a.hop public.hop")?.success()?;
    assert!(["payroll", "acme"].iter().all(|word| records("public.hop").is_ok_and(|kept| !kept.contains(word))));
    assert!(lab.lasthop("show public.hop")?.success()?.contains("answered NXDOMAIN for "));
    Ok(())
}

fn repeat_sums_up_losses_and_times() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-b", "iptables-nft -A FORWARD -p tcp --syn -m statistic --mode nth --every 99 --packet 0 -j DROP")?;
    let report = lab.lasthop("trace http://10.43.0.80/ --from client --repeat 3")?.success()?;
    assert!(report.contains("10.42.2.10:8080: 3 delivered; 1 lost packet repaired; median "), "{report}");
    Ok(())
}

fn a_signal_is_the_command_s_result() -> Result<()> {
    let lab = cluster()?;
    let report =
        lab.lasthop("trace --json --fail --from client -- sh -c 'curl -s 10.43.0.80; kill -9 $$'")?.expect_status(4)?;
    assert_eq!(serde_json::from_str::<Value>(&report)?["command"], json!({"status": null, "signal": 9}));
    Ok(())
}

fn watch_waits_for_a_late_answer() -> Result<()> {
    let lab = cluster()?;
    FaultyWeb(Fault::Takes(2)).take(&lab)?;
    lab.run("node-b", "iptables-nft -A FORWARD -p tcp --sport 8080 --tcp-flags PSH PSH -j DROP")?;
    let watch = lab.attached("node-a", "watch", "--json -c 1 port 80")?;
    let _stuck = lab.start("client", "curl -s 10.43.0.80")?;
    judge(&lab, &watch.finish()?.only_flow()?, &[Outcome("dropped"), Cause("rule-drop"), Says("the reply (data)")])
}

fn watch_reports_a_kept_connection_s_first_failure() -> Result<()> {
    let lab = cluster()?;
    let listener = lab.within("web", || TcpListener::bind("0.0.0.0:8181"))?;
    let mut watch = lab.attached("node-a", "watch", "--fail port 8181")?;
    let mut client = lab.within("client", || TcpStream::connect("10.42.2.10:8181"))?;
    let mut server = listener.accept()?.0;
    let mut exchange = |status: u16| -> Result<()> {
        client.write_all(b"GET / HTTP/1.1\r\n\r\n")?;
        _ = server.read(&mut [0; 99])?;
        server.write_all(format!("HTTP/1.1 {status} So\r\nContent-Length: 0\r\n\r\n").as_bytes())?;
        Ok(_ = client.read(&mut [0; 99])?)
    };
    for (status, verdict) in [(200, "✓ Delivered"), (503, "answered 503")] {
        exchange(status)?;
        watch.until("a verdict", |watch| Ok(watch.stdout()?.contains(verdict)))?;
    }
    exchange(503)?;
    thread::sleep(Duration::from_millis(100));
    watch.interrupt()?;
    let printed = watch.finish()?.expect_status(4)?;
    assert!(printed.contains("2 flows: 2 delivered"), "{printed}");
    Ok(())
}

/// Whether or not the filter matches the onward flow too, it is one document, and counts once.
fn watch_tells_one_story() -> Result<()> {
    let lab = cluster()?;
    lab.daemon("local", "socat TCP-LISTEN:8181,fork,reuseaddr TCP:10.42.2.10:8282", 8181)?;
    for filter in ["port 8181", "port 8181 or port 8282"] {
        let watch = lab.attached("node-a", "watch", &format!("--json -c 1 -w a.hop {filter}"))?;
        lab.start("client", "curl -s 10.42.1.11:8181")?.finish()?;
        let live = watch.finish()?.expect_status(1)?;
        let story: Value = serde_json::from_str(&live)?;
        judge(&lab, &story["flows"][1], &[Outcome("rejected"), Cause("no-listener"), OpenedBy("socat 0")])?;
        assert_eq!(lab.lasthop("show --json a.hop")?.expect_status(1)?, live);
    }
    Ok(())
}
