//! Filter tables that enforce any number of NetworkPolicies, in the shapes that kube-router and Calico give them.
//!
//! The last pod is `web`. Each policy selects one pod, and lets a set of peers reach two ports.

use std::ops::Range;

/// The one peer in every policy's set.
const PEER: &str = "10.42.1.11";
const PORTS: [u16; 2] = [8080, 8443];
const ALLOWED: &str = "0x10000/0x10000";

#[derive(Clone, Copy)]
pub struct Size {
    pub pods: usize,
    pub policies: usize,
}

pub struct Pod {
    number: usize,
    pub name: String,
    pub address: String,
    policies: Range<usize>,
}

impl Size {
    pub fn each_pod(self) -> impl Iterator<Item = Pod> {
        let each = self.policies / self.pods;
        (0..self.pods).map(move |number| {
            let (name, address) = match number + 1 == self.pods {
                true => ("web".into(), "10.42.2.10".into()),
                false => (format!("idle{number}"), format!("10.42.3.{}", 1 + number)),
            };
            Pod { number, name, address, policies: number * each..(number + 1) * each }
        })
    }
}

#[derive(Default)]
pub struct Ruleset {
    /// For `ipset restore`.
    pub sets: String,
    chains: String,
    rules: String,
    /// The chain that stops what no policy lets in to `web`.
    pub deciding_chain: String,
}

impl Ruleset {
    /// For `iptables-restore`.
    pub fn table(&self) -> String {
        format!("*filter\n{}{}COMMIT\n", self.chains, self.rules)
    }

    fn set(&mut self, name: &str, member: &str) {
        self.sets += &format!("create {name} hash:ip hashsize 64\nadd {name} {member}\n");
    }

    fn chain(&mut self, name: &str) {
        self.chains += &format!(":{name} - [0:0]\n");
    }

    fn rule(&mut self, chain: &str, comment: &str, rest: &str) {
        let comment = if comment.is_empty() { String::new() } else { format!("-m comment --comment \"{comment}\"") };
        self.rules += &format!("-A {chain} {comment} {rest}\n");
    }

    /// Felix begins each rule with a comment that holds a hash.
    fn felix_rule(&mut self, chain: &str, comment: &str, rest: &str) {
        self.rule(&format!("{chain} -m comment --comment cali:{}", hash(self.rules.len())), comment, rest);
    }
}

/// Sixteen capital letters, which differ for each number.
fn hash(number: usize) -> String {
    (0..16).map(|place| char::from(b'A' + ((number >> (4 * place)) % 16) as u8)).collect()
}

pub fn kube_router(size: Size) -> Ruleset {
    let mut all = Ruleset::default();
    all.chain("KUBE-ROUTER-FORWARD");
    all.rule("FORWARD", "kube-router netpol", "-j KUBE-ROUTER-FORWARD");
    for Pod { number, name, address, policies } in size.each_pod() {
        let (own, pod) = (format!("KUBE-POD-FW-{}", hash(number)), format!("POD name:{name} namespace: shop"));
        all.chain(&own);
        for (side, words) in [("-d", "destined to"), ("-s", "from")] {
            for bridged in ["", "-m physdev --physdev-is-bridged"] {
                let comment = format!("rule to jump traffic {words} {pod} to chain {own}");
                all.rule("KUBE-ROUTER-FORWARD", &comment, &format!("{side} {address} {bridged} -j {own}"));
            }
        }
        all.rule(&own, "rule for stateful firewall for pod", "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT");
        for policy in policies {
            let [chain, peers, selected] = ["NWPLCY", "SRC", "DST"].map(|kind| format!("KUBE-{kind}-{}", hash(policy)));
            all.chain(&chain);
            all.set(&peers, PEER);
            all.set(&selected, &address);
            all.rule(&own, &format!("run through nw policy policy-{policy}"), &format!("-d {address} -j {chain}"));
            let comment = format!("rule to ACCEPT traffic selected by policy name policy-{policy} namespace shop");
            for port in PORTS {
                let sets = format!("-m set --match-set {peers} src -m set --match-set {selected} dst");
                let tests = format!("-p tcp {sets} -m tcp --dport {port}");
                all.rule(&chain, &comment, &format!("{tests} -j MARK --set-xmark {ALLOWED}"));
                all.rule(&chain, &comment, &format!("{tests} -m mark --mark {ALLOWED} -j RETURN"));
            }
        }
        let comment = format!("rule to REJECT traffic destined for {pod}");
        all.rule(&own, &comment, &format!("-m mark ! --mark {ALLOWED} -j REJECT"));
        all.deciding_chain = own;
    }
    all
}

pub fn calico(size: Size) -> Ruleset {
    const DISPATCH: &str = "cali-to-wl-dispatch";
    const NOT_PASSED: &str = "0x0/0x20000";
    let return_if_allowed = format!("-m mark --mark {ALLOWED} -j RETURN");
    let mut all = Ruleset::default();
    all.chain(DISPATCH);
    all.felix_rule("FORWARD", "", &format!("-o v-+ -j {DISPATCH}"));
    for Pod { name, policies, .. } in size.each_pod() {
        let own = format!("cali-tw-{name}");
        all.chain(&own);
        all.felix_rule(DISPATCH, "", &format!("-o v-{name} -g {own}"));
        all.felix_rule(&own, "", "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT");
        all.felix_rule(&own, "Start of tier default", &format!("-j MARK --set-xmark {NOT_PASSED}"));
        for policy in policies {
            let [chain, peers] = ["cali-pi-_", "cali40s:"].map(|start| format!("{start}{}", hash(policy)));
            all.chain(&chain);
            all.set(&peers, PEER);
            all.felix_rule(&own, "", &format!("-m mark --mark {NOT_PASSED} -j {chain}"));
            all.felix_rule(&own, "Return if policy accepted", &return_if_allowed);
            let title = format!("KubernetesNetworkPolicy shop/policy-{policy} ingress");
            for (port, comment) in PORTS.into_iter().zip([&*title, ""]) {
                let tests = format!("-p tcp -m set --match-set {peers} src -m multiport --dports {port}");
                all.felix_rule(&chain, comment, &format!("{tests} -j MARK --set-xmark {ALLOWED}"));
                all.felix_rule(&chain, "", &return_if_allowed);
            }
        }
        // Felix can be set to reject. A trace of a drop waits for a second SYN, which hides all other time.
        let end = "End of tier default. Reject if no policies passed packet";
        all.felix_rule(&own, end, &format!("-m mark --mark {NOT_PASSED} -j REJECT"));
        all.deciding_chain = own;
    }
    all
}
