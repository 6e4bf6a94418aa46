//! Asks Cilium's agent for names, over the HTTP API on its Unix socket. It only reads, and never touches the agent's
//! event buffer or maps.

use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use lasthop_model::{CiliumRule, Private, Protocol};
use serde::Deserialize;
use serde_json::Value;

use crate::inventory::{host_files, time_limit};

const SOCKET: &str = "/run/cilium/cilium.sock";
/// How long to wait for all the answers of one verdict.
const PATIENCE: Duration = Duration::from_millis(950);
/// An agent that was too slow is left alone for this long, so that it cannot hold up a watch.
const REST: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: u64 = 16 << 20;
/// The most rules and labels that go into a recording.
const MAX_RULES: usize = 256;
const MAX_LABELS: usize = 8;
const POLICY_LABEL: &str = "k8s:io.cilium.k8s.policy.";
const KINDS: [&str; 3] = ["NetworkPolicy", "CiliumNetworkPolicy", "CiliumClusterwideNetworkPolicy"];

#[derive(Default)]
pub struct Agent {
    too_slow_at: Option<Instant>,
    /// When the last answer came, and how much patience was used up by then. It comes back as time passes.
    waited: Option<(Instant, Duration)>,
}

impl Agent {
    /// The labels of a security identity, without those that Cilium gives to every pod.
    pub fn labels(&mut self, identity: u32) -> io::Result<Vec<Private>> {
        let answer = self.get(format!("/v1/identity/{identity}"))?;
        let labels = answer["labels"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let own = labels.filter(|label| !label.starts_with("k8s:io.cilium.k8s."));
        Ok(own.take(MAX_LABELS).map(|label| Private(label.strip_prefix("k8s:").unwrap_or(label).into())).collect())
    }

    /// The rules that are enforced for the local endpoint with this address.
    pub fn rules(&mut self, address: IpAddr) -> io::Result<Vec<CiliumRule>> {
        let family = if address.is_ipv4() { "ipv4" } else { "ipv6" };
        rules_of(&self.get(format!("/v1/endpoint/{family}:{address}"))?)
            .ok_or_else(|| io::Error::other("the endpoint's policy is too large, or has a form that is not known"))
    }

    fn get(&mut self, path: String) -> io::Result<Value> {
        if self.too_slow_at.is_some_and(|time| time.elapsed() < REST) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let socket = host_files::find(SOCKET).ok_or(io::ErrorKind::NotFound)?;
        let used = self.waited.map_or(Duration::ZERO, |(since, used)| used.saturating_sub(since.elapsed()));
        let began = Instant::now();
        let answer = time_limit::within(PATIENCE.saturating_sub(used), move || get(&socket, &path));
        self.waited = Some((Instant::now(), used + began.elapsed()));
        answer.unwrap_or_else(|| {
            self.too_slow_at = Some(Instant::now());
            Err(io::ErrorKind::TimedOut.into())
        })
    }
}

/// By HTTP/1.0, so that the body is not chunked, and ends with the connection.
fn get(socket: &Path, path: &str) -> io::Result<Value> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(2 * PATIENCE))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
    let mut bytes = Vec::new();
    stream.take(LARGEST_ANSWER).read_to_end(&mut bytes)?;
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut headers);
    match response.parse(&bytes) {
        Ok(httparse::Status::Complete(head)) if response.code == Some(200) => {
            Ok(serde_json::from_slice(&bytes[head..])?)
        }
        _ => Err(io::Error::other("the agent did not answer with status 200")),
    }
}

/// An entry of `status.policy.realized.l4`. Go writes an empty list as `null`.
#[derive(Deserialize)]
struct Entry {
    /// The labels of each policy that it comes from.
    #[serde(rename = "derived-from-rules")]
    policies: Option<Vec<Option<Vec<String>>>>,
    /// JSON, in a string.
    rule: String,
}

/// None unless every entry is understood, since a verdict may say that no rule has some port.
fn rules_of(endpoint: &Value) -> Option<Vec<CiliumRule>> {
    let by_way = endpoint.pointer("/status/policy/realized/l4")?;
    let mut rules = Vec::new();
    for (ingress, way) in [(true, "ingress"), (false, "egress")] {
        for entry in Option::<Vec<Entry>>::deserialize(&by_way[way]).ok()?.into_iter().flatten() {
            let rule: Value = serde_json::from_str(&entry.rule).ok()?;
            let port = |key: &str| u16::try_from(rule[key].as_u64()?).ok();
            // A named port has the number 0, which otherwise stands for any.
            let first = port("port").filter(|_| rule["port-name"].as_str().is_none_or(str::is_empty))?;
            let ports = (first != 0).then(|| (first, port("endPort").unwrap_or(0).max(first)));
            let (protocol, denials) = (protocol(rule["protocol"].as_str()?)?, denials(&rule)?);
            let (allows, denies) = (denials.is_empty() || denials.contains(&false), denials.contains(&true));
            let policies = entry.policies.iter().flatten().flatten().filter_map(|labels| policy(labels));
            rules.extend(policies.map(|(kind, namespace, name)| CiliumRule {
                ingress,
                kind,
                namespace,
                name,
                protocol,
                ports,
                allows,
                denies,
            }));
        }
    }
    (rules.len() <= MAX_RULES).then_some(rules)
}

/// The inner None stands for any protocol.
fn protocol(name: &str) -> Option<Option<Protocol>> {
    let numbers = [("ICMP", 1), ("IGMP", 2), ("TCP", 6), ("UDP", 17), ("ICMPV6", 58), ("VRRP", 112), ("SCTP", 132)];
    let found = numbers.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    (found.is_some() || name == "ANY").then(|| found.map(|(_, number)| Protocol(number)))
}

/// Whether the rule denies, for each selector of peers. `l7-rules` is a list of maps from those to what holds for them.
fn denials(rule: &Value) -> Option<Vec<bool>> {
    let by_selector = rule["l7-rules"].as_array().into_iter().flatten().filter_map(Value::as_object);
    let denies = |for_peers: &Value| match &for_peers["verdict"] {
        Value::Null => Some(for_peers["IsDeny"] == true),
        verdict => ["allow", "deny"].iter().position(|known| verdict == known).map(|index| index == 1),
    };
    by_selector.flat_map(|map| map.values()).map(denies).collect()
}

/// A policy's kind, namespace and name. None for the rules that Cilium adds by itself.
fn policy(labels: &[String]) -> Option<(String, Option<Private>, Private)> {
    let value = |key: &str| {
        labels.iter().find_map(|label| label.strip_prefix(POLICY_LABEL)?.strip_prefix(key)?.strip_prefix('='))
    };
    let kind = value("derived-from").filter(|kind| KINDS.contains(kind))?;
    let namespace = value("namespace").filter(|namespace| !namespace.is_empty());
    Some((kind.into(), namespace.map(|namespace| Private(namespace.into())), Private(value("name")?.into())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn endpoint(ingress: Value) -> Value {
        json!({"status": {"policy": {"realized": {"l4": {"ingress": ingress, "egress": null}}}}})
    }

    #[test]
    fn a_rule_of_ciliums_own_names_no_policy() {
        let labels = ["reserved:io.cilium.policy.derived-from=allow-localhost-ingress"];
        let entry = json!({"derived-from-rules": [labels, null], "rule": r#"{"port": 0, "protocol": "ANY"}"#});
        assert_eq!(rules_of(&endpoint(json!([entry]))), Some(Vec::new()));
    }

    #[test]
    fn a_merged_rule_both_allows_and_denies() {
        let labels = ["derived-from=CiliumNetworkPolicy", "name=edge"].map(|label| format!("{POLICY_LABEL}{label}"));
        let rule = r#"{"port": 80, "protocol": "TCP", "l7-rules": [{"one": null}, {"other": {"IsDeny": true}}]}"#;
        let rules = rules_of(&endpoint(json!([{"derived-from-rules": [labels], "rule": rule}]))).unwrap();
        assert!(matches!(rules[..], [CiliumRule { allows: true, denies: true, ports: Some((80, 80)), .. }]));
    }

    #[test]
    fn an_unknown_form_gives_no_rules_at_all() {
        let named = r#"{"port": 0, "port-name": "http", "protocol": "TCP"}"#;
        let passes = r#"{"port": 80, "protocol": "TCP", "l7-rules": [{"all": {"verdict": 2}}]}"#;
        for rule in
            [named, passes, "", "{}", r#"{"port": 70000, "protocol": "TCP"}"#, r#"{"port": 80, "protocol": "QUIC"}"#]
        {
            assert_eq!(rules_of(&endpoint(json!([{"derived-from-rules": null, "rule": rule}]))), None, "{rule}");
        }
        assert_eq!(rules_of(&endpoint(json!(["80/TCP"]))), None);
        assert_eq!(rules_of(&json!({"status": 7})), None);
    }
}
