//! Reads a NetworkPolicy from the API's JSON. A part that is not understood makes the whole unreadable, since leaving
//! it out could turn a narrow rule into one that allows everything.

use serde_json::Value;

use super::proxy::protocol_named;
use lasthop_model::{ApiPolicy, LabelTest, PolicyPeer, PolicyPort, PolicyRule, Private};

pub fn parse(policy: &Value) -> Option<ApiPolicy> {
    let spec = &policy["spec"];
    let types = spec["policyTypes"].as_array()?;
    let rules = |kind: &str, key: &str, peers: &str| match types.iter().any(|one| one == kind) {
        true => each(&spec[key], |one| rule(one, peers)).map(Some),
        false => Some(None),
    };
    Some(ApiPolicy {
        pods: selector(&spec["podSelector"])?,
        ingress: rules("Ingress", "ingress", "from")?,
        egress: rules("Egress", "egress", "to")?,
    })
}

/// A list that is absent is empty.
fn each<T>(list: &Value, read: impl Fn(&Value) -> Option<T>) -> Option<Vec<T>> {
    if list.is_null() { Some(Vec::new()) } else { list.as_array()?.iter().map(read).collect() }
}

fn name(text: &Value) -> Option<Private> {
    Some(Private(text.as_str()?.to_owned()))
}

fn rule(rule: &Value, peers: &str) -> Option<PolicyRule> {
    Some(PolicyRule { peers: each(&rule[peers], peer)?, ports: each(&rule["ports"], port)? })
}

fn peer(peer: &Value) -> Option<PolicyPeer> {
    let network = |text: &Value| text.as_str()?.parse().ok();
    match (&peer["ipBlock"], &peer["namespaceSelector"], &peer["podSelector"]) {
        (Value::Null, Value::Null, Value::Null) => None,
        (Value::Null, Value::Null, pods) => Some(PolicyPeer::Pods { namespaces: None, pods: selector(pods)? }),
        (Value::Null, namespaces, pods) => {
            Some(PolicyPeer::Pods { namespaces: Some(selector(namespaces)?), pods: selector(pods)? })
        }
        (block, ..) => {
            Some(PolicyPeer::Block { network: network(&block["cidr"])?, except: each(&block["except"], network)? })
        }
    }
}

fn port(port: &Value) -> Option<PolicyPort> {
    let protocol = protocol_named(port["protocol"].as_str().unwrap_or("TCP"))?;
    let number = |number: &Value| u16::try_from(number.as_u64()?).ok();
    Some(match &port["port"] {
        Value::Null => PolicyPort::Any { protocol },
        named @ Value::String(_) => PolicyPort::Named { protocol, name: name(named)? },
        first => {
            PolicyPort::Range { protocol, first: number(first)?, last: number(port.get("endPort").unwrap_or(first))? }
        }
    })
}

fn selector(selector: &Value) -> Option<Vec<LabelTest>> {
    let labels =
        selector["matchLabels"].as_object().into_iter().flatten().map(|(key, value)| {
            Some(LabelTest { key: Private(key.clone()), values: vec![name(value)?], negated: false })
        });
    let expressions = each(&selector["matchExpressions"], |test| {
        let negated = match test["operator"].as_str()? {
            "In" | "Exists" => false,
            "NotIn" | "DoesNotExist" => true,
            _ => return None,
        };
        Some(LabelTest { key: name(&test["key"])?, values: each(&test["values"], name)?, negated })
    })?;
    labels.chain(expressions.into_iter().map(Some)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_that_is_not_understood_is_not_taken_for_one_that_allows_all() {
        let with = |rule| parse(&json!({"spec": {"policyTypes": ["Ingress"], "ingress": [rule]}}));
        let everything = with(json!({})).unwrap();
        assert_eq!(
            (everything.ingress, everything.egress),
            (Some(vec![PolicyRule { peers: vec![], ports: vec![] }]), None)
        );
        for rule in [
            json!({"from": [{"nodeSelector": {}}]}),
            json!({"from": [{"ipBlock": {"cidr": "everywhere"}}]}),
            json!({"from": [{"podSelector": {"matchExpressions": [{"key": "a", "operator": "Gt"}]}}]}),
            json!({"ports": [{"port": 70000}]}),
            json!({"ports": [{"protocol": "QUIC"}]}),
        ] {
            assert_eq!(with(rule.clone()), None, "{rule}");
        }
    }
}
