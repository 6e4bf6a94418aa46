//! A stand-in for Calico on node-b: chains in the shape that Felix gives them, for the ingress of the pod `web`.

use anyhow::Result;

use super::Lab;

/// A policy that selects the pod.
pub struct Policy {
    /// The comment on its first rule.
    pub title: &'static str,
    pub rules: &'static [PolicyRule],
}

/// Each holds its matches in iptables' syntax.
pub enum PolicyRule {
    Allow(&'static str),
    Deny(&'static str),
    Log,
}

const ACCEPTED: &str = "0x10000/0x10000";
const DENIED: &str = "0x40000/0x40000";
const NOT_PASSED: &str = "0x0/0x20000";
const ENDPOINT: &str = "cali-tw-web";

/// A chain, a rule's comment if it has one, and the rest of the rule.
type Line = (String, &'static str, String);

impl Lab {
    /// Replaces node-b's filter table. `restore` is the program that loads it.
    pub fn calico(&self, restore: &str, policies: &[Policy]) -> Result<()> {
        let lines = lines(policies);
        let mut chains: Vec<&str> = lines.iter().map(|line| &*line.0).filter(|chain| *chain != "FORWARD").collect();
        chains.sort_unstable();
        chains.dedup();
        let chains: String = chains.iter().map(|chain| format!(":{chain} - [0:0]\n")).collect();
        let rules = lines.iter().enumerate().map(|(number, (chain, comment, rest))| {
            let comment =
                if comment.is_empty() { String::new() } else { format!("-m comment --comment \"{comment}\"") };
            format!("-A {chain} -m comment --comment cali:StandInHash{number:05} {comment} {rest}\n")
        });
        self.feed("node-b", restore, &format!("*filter\n{chains}{}COMMIT\n", rules.collect::<String>())).map(drop)
    }
}

fn lines(policies: &[Policy]) -> Vec<Line> {
    let line = |chain: &str, comment, rest: &str| (chain.to_owned(), comment, rest.to_owned());
    let return_if_accepted = format!("-m mark --mark {ACCEPTED} -j RETURN");
    let mut lines = vec![
        line("FORWARD", "", "-o v-+ -j cali-to-wl-dispatch"),
        line("cali-to-wl-dispatch", "", &format!("-o v-web -g {ENDPOINT}")),
        line("cali-to-wl-dispatch", "Unknown interface", "-j DROP"),
        line(ENDPOINT, "", "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"),
        line(ENDPOINT, "Start of tier default", &format!("-j MARK --set-xmark {NOT_PASSED}")),
    ];
    for (number, policy) in policies.iter().enumerate() {
        let chain = format!("cali-pi-_StandIn{number}");
        lines.push(line(ENDPOINT, "", &format!("-m mark --mark {NOT_PASSED} -j {chain}")));
        lines.push(line(ENDPOINT, "Return if policy accepted", &return_if_accepted));
        let rules = policy.rules.iter().flat_map(|rule| match rule {
            PolicyRule::Allow(matches) => {
                vec![format!("{matches} -j MARK --set-xmark {ACCEPTED}"), return_if_accepted.clone()]
            }
            PolicyRule::Deny(matches) => {
                vec![format!("{matches} -j MARK --set-xmark {DENIED}"), format!("-m mark --mark {DENIED} -j DROP")]
            }
            PolicyRule::Log => vec!["-j NFLOG --nflog-group 1".to_owned()],
        });
        lines.extend(rules.enumerate().map(|(at, rule)| line(&chain, if at == 0 { policy.title } else { "" }, &rule)));
    }
    let end = "End of tier default. Drop if no policies passed packet";
    lines.push(line(ENDPOINT, end, &format!("-m mark --mark {NOT_PASSED} -j DROP")));
    lines
}
