//! Mistakes and unfit machines: one message with the cause, status 2, and nothing traced.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use tests::lab::{Finished, Process};
use tests::tracer;

use crate::harness::Test;
use crate::{cluster, group};

/// A test's name, lasthop's arguments, and what its message must mention.
const MISTAKES: [(&str, &str, &str); 13] = [
    ("nothing_to_trace", "trace", "TARGET"),
    ("no_port", "trace 10.43.0.80", "port"),
    ("port_too_large", "trace 10.43.0.80:99999", "99999"),
    ("open_bracket", "trace [2001:db8::1:80", "2001:db8::1"),
    ("unknown_scheme", "trace gopher://10.43.0.80:70", "gopher"),
    ("unknown_namespace", "trace 10.43.0.80:80 --from nobody", "nobody"),
    ("unknown_pid", "trace 10.43.0.80:80 --from 4194303", "4194303"),
    ("missing_command", "trace -- no-such-program", "no-such-program"),
    ("unwritable_recording", "trace -w no/such/folder.hop -- touch ran", "no/such/folder.hop"),
    ("zero_repeats", "trace 10.43.0.80:80 --repeat 0", "--repeat"),
    ("bad_timeout", "trace 10.43.0.80:80 --timeout soon", "soon"),
    ("unknown_primitive", "watch mpls 7", "mpls"),
    ("bad_duration", "watch --duration soon", "soon"),
];

pub fn all() -> Vec<Test> {
    let mistakes = MISTAKES.map(|(name, arguments, mentioned)| {
        Test::new(format!("bad_input::{name}"), move || {
            let lab = cluster()?;
            refused(lab.lasthop(arguments)?, mentioned)?;
            ensure!(!tracer::file("ran").exists(), "COMMAND was run");
            Ok(())
        })
    });
    let machines = group!("bad_input": no_root, failed_start_keeps_the_old_recording);
    mistakes.into_iter().chain(machines).map(Test::native_only).collect()
}

fn refused(end: Finished, mentioned: &str) -> Result<()> {
    ensure!(end.stderr.contains(mentioned), "the message does not mention {mentioned:?}: {end:#?}");
    ensure!(!end.stderr.contains("panicked"), "{}", end.stderr);
    let printed = end.expect_status(2)?;
    ensure!(printed.is_empty(), "a refusal, and yet a result:\n{printed}");
    Ok(())
}

fn no_root() -> Result<()> {
    let lab = cluster()?;
    let live = lab.lasthop("trace 10.43.0.80:80 -w a.hop")?.success()?;
    // The build may lie in a folder that only its owner can enter.
    fs::copy(tracer::binary()?, tracer::file("lasthop"))?;
    for file in ["lasthop", "a.hop", "."] {
        fs::set_permissions(tracer::file(file), fs::Permissions::from_mode(0o755))?;
    }
    let unprivileged = |arguments| {
        let line = format!("setpriv --reuid 65534 --regid 65534 --clear-groups ./lasthop {arguments}");
        lab.start("node-a", &line).and_then(Process::finish)
    };
    refused(unprivileged("trace 10.43.0.80:80")?, "root")?;
    refused(unprivileged("watch")?, "root")?;
    assert_eq!(unprivileged("show a.hop")?.success()?, live);
    Ok(())
}

fn failed_start_keeps_the_old_recording() -> Result<()> {
    let lab = cluster()?;
    fs::write(tracer::file("a.hop"), "yesterday's")?;
    for (rest, mentioned) in [("10.43.0.80:80 --from nobody", "nobody"), ("-- no-such-program", "no-such-program")] {
        refused(lab.lasthop(&format!("trace -w a.hop {rest}"))?, mentioned)?;
        assert_eq!(fs::read(tracer::file("a.hop"))?, b"yesterday's", "after `trace {rest}`");
    }
    Ok(())
}
