//! A stand-in for Cilium: tc programs that drop a packet with its note, and an agent that answers two requests.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use anyhow::Result;
use serde_json::{Value, json};

use super::Lab;

pub const CLIENT_IDENTITY: u32 = 5121;
pub const WEB_IDENTITY: u32 = 7304;
const WEB_ENDPOINT: u32 = 1402;
/// `TC_ACT_SHOT`, with a file and a line of Cilium's source above it.
const EXIT: u32 = 2 | 2 << 8 | 1363 << 16;

/// A rule that the agent lists for a pod.
pub struct Rule {
    pub way: &'static str,
    pub kind: &'static str,
    /// `NAMESPACE/NAME`, or a name alone.
    pub policy: &'static str,
    /// A TCP port.
    pub port: u16,
    pub denies: bool,
}

impl Lab {
    /// Drops all that `client` sends, with this reason.
    pub fn cilium_drops_egress(&self, reason: u32) -> Result<()> {
        self.attach_noting("node-a", "v-client ingress", "cil_from_container", [CLIENT_IDENTITY, 2, reason, 0, EXIT])
    }

    /// Drops all that `web` is sent, with this reason, in a program of this name.
    pub fn cilium_drops_ingress(&self, program: &str, reason: u32) -> Result<()> {
        self.attach_noting(
            "node-b",
            "v-web egress",
            program,
            [CLIENT_IDENTITY, WEB_IDENTITY, reason, WEB_ENDPOINT, EXIT],
        )
    }

    fn attach_noting(&self, node: &str, place: &str, program: &str, note: [u32; 5]) -> Result<()> {
        self.pin_noting_dropper(program, note)?;
        self.run(node, &format!("tc qdisc add dev {} clsact", place.split(' ').next().unwrap_or_default()))?;
        self.run(node, &format!("tc filter add dev {place} protocol ip bpf da pinned /run/bpf/{program}")).map(drop)
    }

    /// Serves these rules for the pod with that address, and the labels of the two identities.
    pub fn cilium_agent(&self, address: &str, rules: &[Rule]) -> Result<()> {
        let entries = |way| {
            rules
                .iter()
                .filter(|rule| rule.way == way)
                .map(|rule| entry(rule, &self.spell(rule.policy)))
                .collect::<Value>()
        };
        let by_way = json!({"ingress": entries("ingress"), "egress": entries("egress")});
        let labels = |app| json!({"labels": [format!("k8s:app={app}"), "k8s:io.cilium.k8s.policy.cluster=default"]});
        let pages = [
            (format!("/v1/endpoint/ipv4:{address}"), json!({"status": {"policy": {"realized": {"l4": by_way}}}})),
            (format!("/v1/identity/{CLIENT_IDENTITY}"), labels("storefront")),
            (format!("/v1/identity/{WEB_IDENTITY}"), labels("catalog")),
        ];
        let pages = pages.map(|(path, body)| (self.spell(&path), self.spell(&body.to_string())));
        let listener = listen()?;
        listener.set_nonblocking(true)?;
        self.keep_doing("node-a", move || drop(listener.accept().and_then(|(stream, _)| answer(&stream, &pages))))
    }

    /// An agent that takes connections, and never answers.
    pub fn hung_cilium_agent(&self) -> Result<()> {
        self.keep(listen()?);
        Ok(())
    }
}

fn listen() -> io::Result<UnixListener> {
    fs::create_dir_all("/run/cilium")?;
    UnixListener::bind("/run/cilium/cilium.sock")
}

fn entry(rule: &Rule, policy: &str) -> Value {
    let (namespace, name) = policy.split_once('/').map_or((None, policy), |(one, other)| (Some(one), other));
    let labels = [("derived-from", Some(rule.kind)), ("name", Some(name)), ("namespace", namespace)];
    let labels =
        labels.into_iter().filter_map(|(key, value)| Some(format!("k8s:io.cilium.k8s.policy.{key}={}", value?)));
    let for_peers = if rule.denies { json!({"IsDeny": true}) } else { Value::Null };
    let text = json!({"port": rule.port, "protocol": "TCP", "l7-rules": [{"&LabelSelector{}": for_peers}]}).to_string();
    json!({"derived-from-rules": [labels.collect::<Value>()], "rule": text})
}

fn answer(mut stream: &UnixStream, pages: &[(String, String)]) -> io::Result<()> {
    let head: Vec<String> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let asked = head.first().and_then(|line| line.split(' ').nth(1));
    match pages.iter().find(|(path, _)| Some(&**path) == asked) {
        Some((_, body)) => write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{body}"),
        None => write!(stream, "HTTP/1.0 404 Not Found\r\n\r\n"),
    }
}
