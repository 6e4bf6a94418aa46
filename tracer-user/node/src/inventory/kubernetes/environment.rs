//! Finds the API server's address in `KUBERNETES_SERVICE_HOST`, which the kubelet sets in each container. No other
//! environment variable is kept.

use std::ffi::OsString;
use std::fs;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::inventory::processes;
use lasthop_model::{Call, NetnsId, ServiceHint};

const VARIABLE: &str = "KUBERNETES_SERVICE_HOST";
/// Bounds on the work that a busy command can cause.
const MOST_PROCESSES: usize = 64;
const MOST_CALLERS: usize = 256;

#[derive(Debug, Default)]
pub struct Environment {
    /// Each address that the variable had, and whether a traced process had it.
    values: FxHashMap<IpAddr, bool>,
    /// The process names and destinations for which the environments were already read.
    looked_for: FxHashSet<(String, IpAddr)>,
}

impl Environment {
    /// Starts from lasthop's own environment, which its client and a traced command inherit.
    pub fn inherited() -> Self {
        let own = std::env::var(VARIABLE).ok().and_then(|value| address(&value));
        Self { values: own.map(|address| (address, true)).into_iter().collect(), ..Self::default() }
    }

    pub fn read_source(&mut self, namespace: NetnsId) {
        let inside = processes::all().filter(|&pid| processes::namespace_of(pid) == Some(namespace));
        for address in inside.take(MOST_PROCESSES).filter_map(of_process) {
            self.values.entry(address).or_insert(false);
        }
    }

    /// Looks for an assignment among a command's arguments. A command whose connection is refused at once may have
    /// exited before its environment can be read.
    pub fn read_command(&mut self, words: &[OsString]) {
        self.values.extend(words.iter().filter_map(|word| assigned(word.as_bytes())).map(|address| (address, true)));
    }

    pub fn read_caller(&mut self, call: &Call) {
        let to = call.destination.address.to_canonical();
        let known = self.values.get(&to) == Some(&true);
        if !known && self.looked_for.len() < MOST_CALLERS && self.looked_for.insert((call.process.clone(), to)) {
            let values = processes::descendants(MOST_PROCESSES).into_iter().filter_map(of_process);
            self.values.extend(values.map(|address| (address, true)));
        }
    }

    pub fn hint(&self, address: IpAddr) -> Option<ServiceHint> {
        self.values.get(&address).map(|&traced| ServiceHint::Environment { traced })
    }
}

fn of_process(pid: u32) -> Option<IpAddr> {
    fs::read(format!("/proc/{pid}/environ")).ok()?.split(|&byte| byte == 0).find_map(assigned)
}

fn assigned(entry: &[u8]) -> Option<IpAddr> {
    address(str::from_utf8(entry.strip_prefix(VARIABLE.as_bytes())?.strip_prefix(b"=")?).ok()?)
}

fn address(value: &str) -> Option<IpAddr> {
    value.trim().trim_matches(['[', ']']).parse().ok()
}
