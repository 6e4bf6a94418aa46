//! What of a hop counts in a comparison.
//!
//! Left out is all that differs between two healthy runs: ports, times, ids, MACs, interface indexes, pids, generated
//! names, the recording host's name, a rule's position, whether a neighbour was already known, and hooks and policies
//! that merely let a packet pass, which appear as soon as a table is first used.

use crate::report::{Hop, Packet, Step, Translation};
use lasthop_model::{Action, Header, Rule};

pub struct Key {
    /// The hop's index in its packet.
    pub hop: usize,
    pub text: String,
}

pub struct Lens<'a> {
    pub recordings: &'a [Header],
    pub strict: bool,
    /// Keep only the steps that both probe sets report alike.
    pub coarse: bool,
}

impl Lens<'_> {
    /// The keys of a packet's hops; with `to_choice`, only until a Service chooses its backend.
    pub fn keys(&self, packet: &Packet, to_choice: bool) -> Vec<Key> {
        let chooses = |hop: &Hop| match &hop.step {
            Step::Rule { rule } => rule.rule.service.is_some(),
            step => matches!(step, Step::Ipvs { .. } | Step::Translate { .. }),
        };
        let end = packet.hops.iter().position(chooses).filter(|_| to_choice).unwrap_or(packet.hops.len());
        let key = |(index, hop): (usize, &Hop)| {
            Some(Key { hop: index, text: format!("{}: {}", self.namespace(&hop.namespace), self.step(&hop.step)?) })
        };
        let mut keys: Vec<Key> = packet.hops[..end].iter().enumerate().filter_map(key).collect();
        keys.dedup_by(|later, earlier| later.text == earlier.text && later.text.ends_with("deliver"));
        keys
    }

    fn step(&self, step: &Step) -> Option<String> {
        Some(match step {
            Step::Hook { .. } | Step::Neighbour { .. } | Step::Conntrack { .. } | Step::Upcall => return None,
            Step::Rule { rule } if rule.rule.policy && rule.rule.action == Action::Accept => return None,
            Step::Rule { rule } => self.rule(&rule.rule),
            Step::Translate { how: Translation::UndoDnat | Translation::UndoSnat, .. } => "undo".into(),
            Step::Translate { how, to, .. } => format!("{how} {}", to.address),
            Step::Transmit { by } => format!("out {}", device(by)),
            Step::Encapsulate { tunnel, vni, to, .. } => format!("{tunnel} {vni:?} {}", to.address),
            Step::Drop { .. } if self.coarse => "drop".into(),
            Step::Drop { discard, .. } => format!("drop {:?}", discard.reason),
            Step::Deliver { .. } => "deliver".into(),
            _ if self.coarse => return None,
            Step::Send { .. } => "send".into(),
            Step::Wire { .. } => "wire".into(),
            Step::Receive { by } => format!("in {}", device(by)),
            Step::Bridge { from, to } => format!("bridge {} {}", device(from), device(to)),
            Step::Route { gateway, output, local, .. } => format!("route {gateway:?} {} {local}", device(output)),
            Step::Ipvs { step, backend, .. } => format!("ipvs {step:?} {:?}", backend.map(|backend| backend.address)),
            Step::Mark { .. } | Step::Tc { .. } | Step::Decapsulate { .. } => step.to_string(),
        })
    }

    fn rule(&self, rule: &Rule) -> String {
        // The text of a Service's jump holds a probability or a map, which changes whenever the Service is scaled.
        let balances =
            !self.strict && rule.service.is_some() && matches!(rule.action, Action::Jump(_) | Action::Goto(_));
        let what = if balances { format!("{:?}", rule.action) } else { rule.text.clone() };
        format!("{} {} {} {what}", rule.backend, rule.table, rule.chain)
    }

    fn namespace<'n>(&self, name: &'n str) -> &'n str {
        if self.recordings.iter().any(|header| header.host == name) {
            return "";
        }
        let name = name.split_once(" (pid ").map_or(name, |(process, _)| process);
        if self.strict || !name.contains('/') { name } else { workload(name) }
    }
}

/// A pod's name without the endings that a Deployment or a DaemonSet generates.
fn workload(mut pod: &str) -> &str {
    // Kubernetes leaves out vowels and look-alike digits, so that no generated ending is a word.
    let generated = |ending: &str| ending.bytes().all(|byte| b"bcdfghjklmnpqrstvwxz2456789".contains(&byte));
    for lengths in [5..=5, 6..=10] {
        match pod.rsplit_once('-') {
            Some((rest, ending)) if lengths.contains(&ending.len()) && generated(ending) => pod = rest,
            _ => break,
        }
    }
    pod
}

/// A device's name without the hash that a CNI plugin gives it.
fn device(name: &str) -> &str {
    let hashed = |prefix: &&str| {
        name.strip_prefix(prefix)
            .is_some_and(|rest| rest.len() >= 6 && rest.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    ["veth", "cali", "lxc", "eni", "azv", "gke", "br-"].into_iter().find(hashed).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_names_do_not_count() {
        assert_eq!(workload("store/till-5d8f7c9b6d-x2x4z"), "store/till");
        assert_eq!(workload("store/agent-x2x4z"), "store/agent");
        assert_eq!(workload("store/till-cache"), "store/till-cache");
        assert_eq!([device("veth1a2b3c4d"), device("veth0"), device("eth0")], ["veth", "veth0", "eth0"]);
        let lens = Lens { recordings: &[], strict: true, coarse: false };
        assert_eq!(lens.namespace("nginx (pid 41)"), lens.namespace("nginx (pid 977)"));
    }
}
