//! The part of a hop that counts in a comparison.
//!
//! Left out is all that differs between two healthy runs: ports, times, ids, MACs, interface indexes, pids, generated
//! names, the recording host's name, a rule's position, whether a neighbour was already known, and hooks and policies
//! that merely let a packet pass, which appear as soon as a table is first used.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::net::IpAddr;

use lasthop_model::{Action, Backend, IpvsStep, Rule};

use crate::report::{Hop, Step, Translation};

/// How `NetnsId::fallback_name` begins.
const UNNAMED: &str = "net:[";

/// A hash that is the same for both recordings.
pub fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// A [`Step`], less all that differs between healthy runs.
#[derive(Hash)]
enum StableStep<'a> {
    Send,
    Rule {
        backend: Backend,
        table: &'a str,
        chain: &'a str,
        text: Option<&'a str>,
        action: Option<&'a Action>,
    },
    Translate {
        how: Translation,
        to: IpAddr,
    },
    UndoTranslation,
    Ipvs {
        step: IpvsStep,
        backend: Option<IpAddr>,
    },
    Route {
        gateway: Option<IpAddr>,
        output: &'a str,
        local: bool,
    },
    Bridge {
        from: &'a str,
        to: &'a str,
    },
    Transmit {
        by: &'a str,
    },
    Receive {
        by: &'a str,
    },
    Encapsulate {
        tunnel: &'a str,
        vni: Option<u32>,
        to: IpAddr,
    },
    Wire,
    Deliver,
    Drop {
        reason: Option<&'a str>,
    },
    /// A step of which every part counts.
    Whole(&'a Step),
}

/// Reduces the hops of one recording to keys.
pub struct Normalizer {
    /// The names of the hosts on which it was recorded.
    pub hosts: Vec<String>,
    pub strict: bool,
    /// Keep only the steps that both probe sets report alike.
    pub coarse: bool,
}

impl Normalizer {
    /// The id of a hop's key. None if the hop does not count.
    pub fn id(&self, hop: &Hop) -> Option<u64> {
        Some(hash((self.step(&hop.step)?, self.namespace(&hop.namespace))))
    }

    fn step<'s>(&self, step: &'s Step) -> Option<StableStep<'s>> {
        Some(match step {
            Step::Hook { .. } | Step::Neighbour { .. } | Step::Conntrack { .. } | Step::Upcall => return None,
            Step::Programs { .. } | Step::Function { .. } => return None,
            Step::Rule { rule } if rule.rule.policy && rule.rule.action == Action::Accept => return None,
            Step::Rule { rule } => self.rule(&rule.rule),
            // NAT changes a source port by itself, with no rule, if that port clashes with another flow's.
            Step::Translate { how: Translation::Snat | Translation::UndoSnat, from, to }
                if from.address == to.address =>
            {
                return None;
            }
            // Masquerading is known as such only by its rule, which a packet skips if its conntrack entry exists.
            Step::Translate { how: Translation::Masquerade, from, to } => (from.address != to.address)
                .then_some(StableStep::Translate { how: Translation::Snat, to: to.address })?,
            Step::Translate { how: Translation::UndoDnat | Translation::UndoSnat, .. } => StableStep::UndoTranslation,
            Step::Translate { how, to, .. } => StableStep::Translate { how: *how, to: to.address },
            Step::Transmit { by } => StableStep::Transmit { by: device(by) },
            Step::Encapsulate { tunnel, vni, to, .. } => StableStep::Encapsulate { tunnel, vni: *vni, to: to.address },
            Step::Drop { discard, .. } => {
                StableStep::Drop { reason: discard.reason.as_deref().filter(|_| !self.coarse) }
            }
            Step::Deliver { .. } => StableStep::Deliver,
            _ if self.coarse => return None,
            Step::Send { .. } => StableStep::Send,
            Step::Wire { .. } => StableStep::Wire,
            Step::Receive { by } => StableStep::Receive { by: device(by) },
            Step::Bridge { from, to } => StableStep::Bridge { from: device(from), to: device(to) },
            Step::Route { gateway, output, local, .. } => {
                StableStep::Route { gateway: *gateway, output: device(output), local: *local }
            }
            Step::Ipvs { step, backend, .. } => {
                StableStep::Ipvs { step: *step, backend: backend.map(|backend| backend.address) }
            }
            Step::Mark { .. } | Step::Tc { .. } | Step::Decapsulate { .. } => StableStep::Whole(step),
        })
    }

    fn rule<'r>(&self, rule: &'r Rule) -> StableStep<'r> {
        // The text of a Service's jump holds a probability or a map, which changes whenever the Service is scaled.
        let balances =
            !self.strict && rule.service.is_some() && matches!(rule.action, Action::Jump(_) | Action::Goto(_));
        let (text, action) = if balances { (None, Some(&rule.action)) } else { (Some(&*rule.text), None) };
        StableStep::Rule { backend: rule.backend, table: &rule.table, chain: &rule.chain, text, action }
    }

    pub fn namespace<'n>(&self, name: &'n str) -> &'n str {
        if self.hosts.iter().any(|host| host == name) {
            return "";
        }
        // A namespace that has no name is called by its inode number, which is another on each run.
        if name.starts_with(UNNAMED) {
            return UNNAMED;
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
        let normalizer = Normalizer { hosts: Vec::new(), strict: true, coarse: false };
        assert_eq!(normalizer.namespace("nginx (pid 41)"), normalizer.namespace("nginx (pid 977)"));
        let [one, other] = [41, 977].map(|inode| lasthop_model::NetnsId(inode).fallback_name());
        assert_eq!(normalizer.namespace(&one), normalizer.namespace(&other));
    }
}
