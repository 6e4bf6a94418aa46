//! A private network namespace with the real tools in it, for the tests of rules.

// Each test program uses only some of this.
#![allow(dead_code)]

pub mod generate;

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use lasthop::inventory::netns::Netns;
use lasthop::inventory::rules::RuleBook;
use lasthop::model::{
    Candidate, Conntrack, ConntrackState, Device, Family, Hook, HookVisit, IfIndex, Ip, Protocol, Tcp, TcpFlags,
    Transport,
};
use rustix::thread::{UnshareFlags, unshare_unsafe};

pub struct Node {
    pub netns: Netns,
    pub book: RuleBook,
}

impl Node {
    /// Moves the test's thread, and so the programs that it starts, into a new namespace.
    #[allow(unsafe_code)]
    pub fn new() -> Self {
        // SAFETY: a new network namespace leaves the thread's file descriptors as they are.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.expect("these tests need root");
        run("ip link set lo up", "");
        Self { netns: Netns::current().unwrap(), book: RuleBook::default() }
    }

    /// The SYN of a new connection, which has come in by eth0 or leaves by eth1.
    pub fn syn(&self, hook: Hook, from: &str, to: &str) -> Candidate {
        let (from, to): (SocketAddr, SocketAddr) = (from.parse().unwrap(), to.parse().unwrap());
        let device =
            |index, name: &str| Arc::new(Device { index: IfIndex(index), name: name.into(), kind: None, mtu: 1500 });
        let visit = HookVisit {
            family: if to.is_ipv4() { Family::Ip } else { Family::Ip6 },
            hook,
            input: matches!(hook, Hook::Prerouting | Hook::Input | Hook::Forward).then(|| device(20, "eth0")),
            output: matches!(hook, Hook::Forward | Hook::Output | Hook::Postrouting).then(|| device(21, "eth1")),
        };
        let tcp = Tcp {
            source_port: from.port(),
            destination_port: to.port(),
            seq: 1,
            ack: 0,
            flags: TcpFlags::SYN,
            window: 64240,
            header_length: 40,
            payload: 0,
        };
        let ip = Ip {
            source: from.ip(),
            destination: to.ip(),
            protocol: Protocol::TCP,
            ttl: 64,
            tos: 0,
            id: 1,
            dont_fragment: to.is_ipv4(),
            length: if to.is_ipv4() { 60 } else { 80 },
            fragment: None,
            transport: Transport::Tcp(tcp),
        };
        let conntrack = Some(Conntrack { state: ConntrackState::New, reply: false, status: 0 });
        Candidate { namespace: self.netns.id(), visit: Arc::new(visit), ip, mark: 0, conntrack }
    }
}

/// Runs a shell command with some input, and gives its output. It must succeed.
pub fn run(command: &str, input: &str) -> String {
    let mut shell = Command::new("sh");
    shell.args(["-ec", command]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = shell.spawn().unwrap();
    let written = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && written.is_ok(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn ruleset(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("rulesets").join(name)).unwrap()
}
