//! The capabilities and resource limits that tracing needs.

use anyhow::{Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

/// Fails unless this process may load probes and enter namespaces.
pub fn check_privileges() -> Result<()> {
    let held = rustix::thread::capabilities(None).map(|sets| sets.effective).unwrap_or(CapabilitySet::empty());
    if !held.contains(CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN) {
        bail!(
            "tracing needs root, with CAP_SYS_ADMIN and CAP_NET_ADMIN; run it with sudo, or in a privileged container"
        );
    }
    Ok(())
}

/// Hook programs take descriptors in each namespace, and before 5.11 maps count as locked memory.
pub fn raise_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        let unlimited = Rlimit { current: None, maximum: None };
        let _ = setrlimit(resource, unlimited).or_else(|_| setrlimit(resource, Rlimit { current: maximum, maximum }));
    }
}
