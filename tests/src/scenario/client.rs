//! Who opens a scenario's flow.

use anyhow::{Result, ensure};

use crate::lab::{Lab, in_guest};

/// The first field is the namespace that the flow starts in.
#[derive(Clone, Copy, Debug)]
pub enum Client {
    /// lasthop opens the flow to this target.
    Target(&'static str, &'static str),
    /// lasthop opens it so many times.
    Repeat(&'static str, &'static str, u32),
    /// This command opens it, and succeeds only if it gets its answer.
    Command(&'static str, &'static str),
}

impl Client {
    pub fn trace_arguments(&self, flags: &str) -> String {
        let (Self::Target(from, _) | Self::Repeat(from, ..) | Self::Command(from, _)) = *self;
        let from = if from == "node-a" { String::new() } else { format!("--from {from}") };
        let rest = match self {
            Self::Target(_, target) => format!("{target} {from}"),
            Self::Repeat(_, target, times) => format!("{target} {from} --repeat {times}"),
            Self::Command(_, line) => format!("{from} -- {line}"),
        };
        format!("trace {} {}", flags, rest.trim()).replace("  ", " ")
    }

    pub fn succeeds(&self, lab: &Lab) -> Result<()> {
        let (from, line) = self.bare(30);
        lab.run(from, &line).map(drop)
    }

    pub fn fails(&self, lab: &Lab) -> Result<()> {
        let (from, line) = self.bare(if in_guest() { 2 } else { 1 });
        let end = lab.start(from, &line)?.finish()?;
        ensure!(end.status != Some(0), "the fault is not real: `{line}` succeeded");
        Ok(())
    }

    /// The namespace and the command that do the same without lasthop, and give up after `seconds`.
    pub(super) fn bare(&self, seconds: u32) -> (&'static str, String) {
        let curl = format!("curl --globoff --silent --show-error --fail --fail-early --max-time {seconds}");
        match *self {
            Self::Command(from, line) => (from, line.to_owned()),
            Self::Repeat(from, target, times) => {
                (from, format!("{curl} -H 'Connection: close' {}", format!("{target} ").repeat(times as usize)))
            }
            Self::Target(from, target) => match target.split_once("://") {
                Some(("icmp", host)) => (from, format!("ping -c 1 -W {seconds} {}", host.trim_matches(['[', ']']))),
                Some(("udp", server)) => {
                    (from, format!("busybox nslookup -type=a -timeout={seconds} web.shop {server}"))
                }
                Some(("dns", rest)) => {
                    let (server, name) = rest.split_once('/').unwrap_or_default();
                    (from, format!("busybox nslookup -type=a -timeout={seconds} {name} {server}"))
                }
                _ => (from, format!("{curl} {target}")),
            },
        }
    }
}
