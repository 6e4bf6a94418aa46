//! What a NetworkPolicy says, in one line, from the API.

use lasthop_model::{ApiPolicy, Facts, LabelTest, PolicyInApi, PolicyPeer, PolicyPort, PolicyRule, Private};

use super::policy::{KUBERNETES, MOST_SHOWN};
use super::{Object, Way};

/// How many of a policy's rules, or of a rule's peers or ports, a line has.
const MOST_LISTED: usize = 3;

/// A line for each of the first few that are Kubernetes' own. There is none without a kubeconfig.
pub fn lines<'o>(facts: &Facts, policies: impl IntoIterator<Item = (&'o Object, Way)>) -> Vec<String> {
    let own = policies.into_iter().filter(|(policy, _)| policy.kind == KUBERNETES).take(MOST_SHOWN);
    own.filter_map(|(policy, way)| {
        Some(match facts.ask(PolicyInApi { name: Private(policy.name.clone()) })? {
            Some(found) => format!("the API's {policy} {}", describe(found, way)),
            None => format!("the API has no {policy}"),
        })
    })
    .collect()
}

fn describe(policy: &ApiPolicy, way: Way) -> String {
    let (rules, towards) = match way {
        Way::Ingress => (&policy.ingress, "from"),
        Way::Egress => (&policy.egress, "to"),
    };
    let effect = match rules.as_deref() {
        None => format!("does not apply to {way}"),
        Some([]) => format!("allows no {way}"),
        Some(rules) => format!("allows {way} {}", some_of(rules, "; ", |one| format!("{towards} {}", rule(one)))),
    };
    format!("selects {}, and {effect}", selected("pods", &policy.pods))
}

fn some_of<T>(items: &[T], separator: &str, text: impl Fn(&T) -> String) -> String {
    let more = (items.len() > MOST_LISTED).then(|| format!("{} more", items.len() - MOST_LISTED));
    items.iter().take(MOST_LISTED).map(text).chain(more).collect::<Vec<String>>().join(separator)
}

fn rule(rule: &PolicyRule) -> String {
    let peers = if rule.peers.is_empty() { "anywhere".to_owned() } else { some_of(&rule.peers, " or ", peer) };
    let ports = if rule.ports.is_empty() { "any port".to_owned() } else { some_of(&rule.ports, " or ", port) };
    format!("{peers} on {ports}")
}

fn peer(peer: &PolicyPeer) -> String {
    match peer {
        PolicyPeer::Pods { namespaces: None, pods } => format!("{} in its namespace", selected("pods", pods)),
        PolicyPeer::Pods { namespaces: Some(namespaces), pods } => {
            format!("{} in {}", selected("pods", pods), selected("namespaces", namespaces))
        }
        PolicyPeer::Block { network, except } if except.is_empty() => network.to_string(),
        PolicyPeer::Block { network, except } => {
            format!("{network} (except {})", some_of(except, ", ", ToString::to_string))
        }
    }
}

fn port(port: &PolicyPort) -> String {
    match port {
        PolicyPort::Any { protocol } => format!("any {protocol} port"),
        PolicyPort::Range { protocol, first, last } if first == last => format!("{protocol} {first}"),
        PolicyPort::Range { protocol, first, last } => format!("{protocol} {first}-{last}"),
        PolicyPort::Named { protocol, name } => format!("the {protocol} port named {name}"),
    }
}

/// `all pods`, or `pods app=web,tier!=db`.
fn selected(things: &str, tests: &[LabelTest]) -> String {
    if tests.is_empty() { format!("all {things}") } else { format!("{things} {}", some_of(tests, ",", label_test)) }
}

/// As `kubectl --selector` takes it.
fn label_test(LabelTest { key, values, negated }: &LabelTest) -> String {
    let not = if *negated { "!" } else { "" };
    match &values[..] {
        [] => format!("{not}{key}"),
        [value] => format!("{key}{not}={value}"),
        _ => format!("{key} {} ({})", if *negated { "notin" } else { "in" }, some_of(values, ",", ToString::to_string)),
    }
}

#[cfg(test)]
mod tests {
    use lasthop_model::{Answer, Fact};

    use super::*;
    use crate::owners::policy::CALICO;

    #[test]
    fn only_three_of_kubernetes_own_policies_get_a_line() {
        let mut facts = Facts::default();
        let policies = [CALICO, KUBERNETES, KUBERNETES, KUBERNETES, KUBERNETES].into_iter().zip(0..);
        let policies: Vec<Object> =
            policies.map(|(kind, number)| Object { kind, name: format!("a/{number}") }).collect();
        for policy in &policies {
            let question = PolicyInApi { name: Private(policy.name.clone()) }.into();
            facts.learn(Fact { question, answer: Some(Answer::PolicyInApi(None)) });
        }
        let wanted = [1, 2, 3].map(|number| format!("the API has no NetworkPolicy a/{number}"));
        assert_eq!(lines(&facts, policies.iter().map(|policy| (policy, Way::Ingress))), wanted);
    }

    #[test]
    fn a_long_policy_is_cut_short_and_says_so() {
        let open = PolicyRule { peers: vec![], ports: vec![] };
        let policy = ApiPolicy { pods: vec![], ingress: Some(vec![open; 5]), egress: None };
        let wanted = format!("selects all pods, and allows ingress {}2 more", "from anywhere on any port; ".repeat(3));
        assert_eq!(describe(&policy, Way::Ingress), wanted);
        assert_eq!(describe(&policy, Way::Egress), "selects all pods, and does not apply to egress");
    }
}
