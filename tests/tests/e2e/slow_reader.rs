//! A signal while the reader of lasthop's output is slow or stuck: it ends all the same, with a true exit status, and
//! its output is whole or it says what is missing.

use std::fs::{self, File};
use std::io::Read;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::Value;
use tests::lab::{Finished, Lab, Process};
use tests::tracer;

use crate::harness::Test;
use crate::overload::{empty_pipe, fetch, full_pipe, while_stopped};
use crate::{cluster, group};

const FLOWS: usize = 20;
/// lasthop grows a smaller pipe to this size, in order to finish.
const LARGEST_PIPE: usize = 1 << 20;

pub fn all() -> Vec<Test> {
    let tests = group!("slow_reader": text_is_whole, json_loses_only_whole_lines, a_stuck_reader_is_given_up, a_stuck_reader_keeps_no_probe_in_place);
    tests.into_iter().map(Test::native_only).map(Test::alone).collect()
}

/// Starts lasthop through a shell, which does the redirections in `arguments`.
fn start(lab: &Lab, arguments: &str) -> Result<Process> {
    lab.start("node-a", &format!("sh -c 'exec {} {arguments}'", tracer::binary()?.display()))
}

/// Sends SIGTERM to a watch that has yet to read the events of some healthy flows. Its output goes to a small pipe,
/// which is read only after its exit. Returns how it ended, and what was in the pipe.
fn terminate_watch(lab: &Lab, flags: &str) -> Result<(Finished, String)> {
    let pipe = empty_pipe(lab, 4096)?;
    let mut watch = start(lab, &format!("watch {flags} --buffer 32768 --ready-file ready -w a.hop port 80 >pipe"))?;
    watch.until("the ready file", |_| Ok(tracer::file("ready").exists()))?;
    while_stopped(&watch, || fetch(lab, FLOWS).and_then(|()| watch.signal(Signal::TERM)))?;
    let end = watch.finish()?;
    let (mut reader, mut output) = (File::open(tracer::file("pipe"))?, String::new());
    drop(pipe);
    reader.read_to_string(&mut output)?;
    Ok((end, output))
}

fn text_is_whole() -> Result<()> {
    let lab = cluster()?;
    let (end, output) = terminate_watch(&lab, "")?;
    assert_eq!((end.status, end.stderr.as_str()), (Some(0), ""), "{output}");
    assert!(output.contains("20 flows: 20 delivered"), "{output}");
    assert_eq!(lab.lasthop("show a.hop")?.success()?, output);
    Ok(())
}

/// These documents are too large for all to fit in any pipe.
fn json_loses_only_whole_lines() -> Result<()> {
    let (end, output) = terminate_watch(&cluster()?, "--json")?;
    let documents = output.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let printed = documents.iter().filter(|document| document["flows"][0].is_object()).count();
    let warning = end.stderr.strip_prefix("lasthop: ").and_then(|text| text.split_once(" verdicts were not printed"));
    let unprinted: usize = warning.with_context(|| format!("no warning: {end:?}"))?.0.parse()?;
    assert_eq!((end.status, printed + unprinted), (Some(0), FLOWS));
    assert!(output.ends_with('\n') && !end.stderr.contains("cut short"), "{end:?}");
    Ok(())
}

/// The pipe is full, cannot grow, and is never read. `finish` fails if lasthop does not end.
fn a_stuck_reader_is_given_up() -> Result<()> {
    let lab = cluster()?;
    let target = "--from client 10.43.0.80:80";
    for (arguments, status) in [
        ("watch --json -w kept.hop port 80 >pipe 2>&1".to_owned(), 0),
        ("watch --json -c 1 port 80 >pipe".to_owned(), 0),
        (format!("trace --json {target} >pipe"), 0),
        // These two cannot get as far as their result.
        ("watch -w pipe port 80".to_owned(), 3),
        (format!("trace --expect outcome=dropped {target} >pipe"), 3),
    ] {
        let _pipe = full_pipe(&lab, LARGEST_PIPE)?;
        let mut lasthop = start(&lab, &arguments.replacen(' ', " --ready-file ready ", 1))?;
        lasthop.until("the ready file", |_| Ok(fs::remove_file(tracer::file("ready")).is_ok()))?;
        fetch(&lab, 1)?;
        lasthop.until("a write that is stuck", |lasthop| {
            let mut threads = fs::read_dir(format!("/proc/{}/task", lasthop.id()))?.flatten();
            let writing = |call: String| call.starts_with(&format!("{} ", libc::SYS_write));
            Ok(threads.any(|thread| fs::read_to_string(thread.path().join("syscall")).is_ok_and(writing)))
        })?;
        lasthop.interrupt()?;
        let end = lasthop.finish()?;
        assert_eq!(end.status, Some(status), "{end:?}");
        assert!(arguments.ends_with("2>&1") || end.stderr.contains("cut short"), "{end:?}");
    }
    let kept = lab.lasthop("show --json kept.hop")?;
    ensure!(kept.flows()?.len() == 1 && !kept.stdout.contains(r#""incomplete":true"#), "the recording is cut short");
    Ok(())
}

fn a_stuck_reader_keeps_no_probe_in_place() -> Result<()> {
    let lab = cluster()?;
    let _pipe = full_pipe(&lab, 4096)?;
    let mut watch = start(&lab, "watch --no-kprobes -c 1 --ready-file ready port 80 >pipe")?;
    watch.until("the ready file", |_| Ok(tracer::file("ready").exists()))?;
    let has_table = || Ok::<_, anyhow::Error>(lab.run("node-a", "nft list tables")?.contains("lasthop"));
    assert!(has_table()?);
    fetch(&lab, 1)?;
    // This fails if lasthop ends first.
    watch.until("the table to go", |_| Ok(!has_table()?))
}
