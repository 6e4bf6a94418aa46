//! The links that hold the probes in place, and their removal.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use lasthop_model::{NetnsId, ProbeSet};

use super::bpffs;
use crate::capture::programs::{Adopter, Link};
use crate::capture::trace_table::TracingSwitch;

/// Removing a link mostly waits for an RCU grace period, and threads that wait together share one.
const DETACHING_THREADS: usize = 16;

pub struct Attached {
    pub set: ProbeSet,
    pub adopter: Option<Adopter>,
    /// What is attached, for `doctor`.
    pub names: Vec<String>,
    /// Some probes stop running if the kernel's function tracer is turned off.
    pub needs_ftrace: bool,
    /// While it is off, the nftables probe costs nothing and sees nothing.
    pub switch: Option<TracingSwitch>,
    pub(super) links: Vec<Link>,
    /// The links that take longest to remove: `fentry`, `kprobe_multi`, and the kprobes in its place.
    pub(super) slow: Vec<OwnedFd>,
    /// Whether their removal may be left to the kernel, by way of a BPF file system.
    pub(super) may_pin: bool,
    /// The links and tables that keep a namespace alive.
    pub(super) pinning: BTreeMap<NetnsId, Vec<Link>>,
}

impl Attached {
    /// Whether the kernel is still removing some of its links after it has been dropped.
    pub fn lingers(&self) -> bool {
        self.may_pin && self.slow.len() > 1
    }

    /// Removes every link before it returns.
    pub fn detach_and_wait(mut self) {
        self.may_pin = false;
    }

    /// Detaches from the namespaces that are `gone`, which could not die otherwise.
    pub fn release(&mut self, mut gone: impl FnMut(NetnsId) -> bool) {
        let links: Vec<_> = self.pinning.extract_if(.., |&namespace, _| gone(namespace)).collect();
        if !links.is_empty() {
            let _ = std::thread::Builder::new().spawn(move || drop(links));
        }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.links.extend(std::mem::take(&mut self.pinning).into_values().flatten());
        self.links.extend(self.switch.take().map(|switch| Box::new(switch) as Link));
        let mut shares: Vec<Vec<Link>> = (0..DETACHING_THREADS).map(|_| Vec::new()).collect();
        for (index, link) in self.links.drain(..).enumerate() {
            shares[index % DETACHING_THREADS].push(link);
        }
        std::thread::scope(|scope| {
            for share in shares {
                // If no thread can be had, the closure is dropped here, and its links with it.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || drop(share));
            }
        });
        let slow = std::mem::take(&mut self.slow);
        if self.may_pin {
            bpffs::close_without_waiting(slow)
        } else {
            drop(slow)
        }
        log::debug!("detached the probes");
    }
}
