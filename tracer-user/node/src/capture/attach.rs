//! Attaches what this kernel offers, found by trying, and says what stays unseen.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::Result;

use super::annotate::Annotator;
use super::programs::{Adopter, Link, Programs};
use super::table::{self, Kprobe, When};
use super::{Options, hook_programs, legacy, monotonic, parting, trace_table};
use crate::inventory::netns::Netns;
use crate::inventory::rules::LegacyPrefetch;
use crate::inventory::{Inventory, devices_with_tc};
use lasthop_model::{NetnsId, ProbeSet, Record};

/// Each tcx attach and detach holds the kernel's routing lock for a grace period, which stalls the CNI meanwhile.
const MAX_TC_DEVICES: usize = 4;
/// Most detaching is waiting for a grace period, and threads can share one.
const DETACHING_THREADS: usize = 16;

pub struct Attached {
    pub set: ProbeSet,
    pub adopter: Option<Adopter>,
    /// What is attached, for `doctor`.
    pub names: Vec<String>,
    links: Vec<Link>,
    slow: Vec<OwnedFd>,
    pinning: BTreeMap<NetnsId, Vec<Link>>,
}

impl Attached {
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
        parting::close_without_waiting(std::mem::take(&mut self.slow));
        log::debug!("detached the probes");
    }
}

/// What the steps of attaching share.
pub struct Attaching<'a> {
    pub programs: &'a mut Programs,
    pub annotator: &'a mut Annotator,
    pub inventory: &'a mut Inventory,
    pub options: &'a Options,
    pub links: Vec<Link>,
    /// The links that take longest to remove.
    slow: Vec<OwnedFd>,
    /// The links that keep a namespace alive.
    pub pinning: BTreeMap<NetnsId, Vec<Link>>,
    pub names: Vec<String>,
    unloaded: BTreeSet<&'static str>,
}

/// Whether kprobes can be had as perf events. Those made in tracefs would outlive `kill -9`.
pub fn kernel_has_kprobes() -> bool {
    Path::new("/sys/bus/event_source/devices/kprobe").exists()
}

pub fn attach(
    programs: &mut Programs,
    annotator: &mut Annotator,
    inventory: &mut Inventory,
    options: &Options,
) -> Result<Attached> {
    let (links, slow, pinning, names, unloaded) = Default::default();
    let mut work = Attaching { programs, annotator, inventory, options, links, slow, pinning, names, unloaded };
    let set = if work.kprobes() { ProbeSet::Kprobes } else { ProbeSet::Hooks };
    let prefetch =
        (set == ProbeSet::Hooks).then(|| LegacyPrefetch::start(work.inventory.namespaces.all())).transpose()?;
    if set == ProbeSet::Hooks {
        hook_programs::attach(&mut work);
    }
    log::debug!("attached the {set:?} probes");
    work.tc_programs();
    let Inventory { namespaces, rules, .. } = &mut *work.inventory;
    namespaces.each().for_each(|netns| rules.checkpoint(&netns));
    if !work.annotator.layout.has_drop_reasons() {
        work.blind("this kernel gives no reason for a drop, so the function that freed the packet stands in".into());
    }

    // Under `watch`, flows open as soon as the first gate is attached. What they do before the last is discarded.
    work.tracepoints(set)?;
    let adopter = options.filter.is_none().then(|| work.programs.load_adopter()).transpose()?;
    prefetch.into_iter().for_each(|prefetch| prefetch.finish(&mut work.inventory.rules));
    work.annotator.began = monotonic();
    Ok(Attached { set, adopter, names: work.names, links: work.links, slow: work.slow, pinning: work.pinning })
}

impl Attaching<'_> {
    pub fn blind(&mut self, what: String) {
        self.annotator.records.push(Record::Blind(what));
    }

    fn tracepoints(&mut self, set: ProbeSet) -> Result<()> {
        let wanted = table::TRACEPOINTS.iter().filter(|probe| match probe.when {
            When::Always => true,
            When::Processes => self.options.filter.is_none(),
            When::WithoutKprobes => set == ProbeSet::Hooks,
        });
        self.programs.preload(&wanted.clone().map(|probe| probe.program).collect::<Vec<_>>());
        for probe in wanted {
            if self.annotator.layout.lacks_tracepoint(probe.name) {
                self.blind(format!("some receiving sockets: this kernel has no tracepoint {}", probe.name));
            } else {
                self.links.push(self.programs.attach_tracepoint(probe.program, probe.name)?);
                self.names.push(probe.name.to_owned());
            }
        }
        Ok(())
    }

    /// Returns false, with nothing attached, if the kernel offers no kprobes.
    fn kprobes(&mut self) -> bool {
        if self.options.no_kprobes || !kernel_has_kprobes() {
            return false;
        }
        if !self.kprobe(&table::HOOKS) {
            return false;
        }
        let one_by_one = if self.many_kprobes() { &[] } else { table::KPROBES };
        for probe in table::BUSY.iter().chain(one_by_one) {
            self.kprobe(probe);
        }
        if !self.annotator.layout.knows_nftables() && Path::new("/sys/module/nf_tables").exists() {
            self.blind("nftables rules are inferred: the nf_tables module has no BTF".into());
        } else if self.kprobe(&table::NFT_RULES) {
            match trace_table::switch_tracing_on() {
                Ok(switch) => {
                    self.links.push(Box::new(switch));
                    self.annotator.rules.probed = true;
                }
                Err(error) => self.blind(format!("nftables rules are inferred: cannot turn tracing on: {error}")),
            }
        }
        legacy::attach(self);
        if !self.unloaded.is_empty() {
            let modules: Vec<&str> = self.unloaded.iter().copied().collect();
            self.blind(format!("not loaded at the start, so not probed: {}", modules.join(", ")));
        }
        true
    }

    /// Probes the quieter functions through one link. It fails before Linux 5.18, and if any of them is missing.
    fn many_kprobes(&mut self) -> bool {
        let probes = table::KPROBES.iter();
        let sites = |probe: &'static Kprobe| probe.functions.iter().map(|&function| (function, probe.site.into()));
        let functions: Vec<(&str, u64)> = probes.filter(|probe| self.is_loaded(probe)).flat_map(sites).collect();
        let link = self.programs.attach_many(&functions);
        let Ok(link) = link.inspect_err(|error| log::debug!("one kprobe at a time, then: {error:#}")) else {
            return false;
        };
        self.slow.push(link);
        self.names.extend(functions.iter().map(|row| row.0.to_owned()));
        true
    }

    /// Whether the kernel has the probe's module. A built-in one may have no folder in `/sys/module`.
    fn is_loaded(&mut self, probe: &Kprobe) -> bool {
        let present =
            |module: &str| Path::new("/sys/module").join(module).exists() || self.annotator.layout.has_built_in(module);
        let absent = probe.module.filter(|module| !present(module));
        self.unloaded.extend(absent);
        absent.is_none()
    }

    /// Tries an `fentry` program, on kernels that are new enough to read by plain loads.
    fn entry(&mut self, name: &str, site: u16) -> bool {
        let layout = &self.annotator.layout;
        let Some(function) = layout.functions.get(name).filter(|_| layout.cast.is_some()) else { return false };
        let link = self.programs.attach_entry(function, site);
        let Ok(link) = link.inspect_err(|error| log::debug!("a kprobe on {name}, then: {error:#}")) else {
            return false;
        };
        self.slow.push(link);
        self.names.push(name.to_owned());
        true
    }

    /// Returns whether all of its functions are probed.
    pub fn kprobe(&mut self, probe: &Kprobe) -> bool {
        if !self.is_loaded(probe) {
            return false;
        }
        let mut all = true;
        for function in probe.functions {
            if self.entry(function, probe.site) {
                continue;
            }
            match self.programs.attach_kprobe(probe.program, function) {
                Ok(link) => {
                    self.links.push(link);
                    self.names.push((*function).to_owned());
                }
                Err(error) => {
                    self.blind(format!("{}: cannot probe {function}: {}", probe.shows, error.root_cause()));
                    all = false;
                }
            }
        }
        all
    }

    /// Tracepoints show a packet before ingress tc and after egress tc. These programs show the other two sides,
    /// which differ only where another program is attached.
    fn tc_programs(&mut self) {
        if !self.annotator.layout.has_tcx() {
            return;
        }
        let own = self.inventory.namespaces.own();
        let source = self.options.source.clone().filter(|source| source.id() != own.id());
        let namespaces: Vec<Netns> = source.into_iter().chain([own]).collect();
        let devices = namespaces.iter().flat_map(|netns| devices_with_tc(netns).into_iter().map(move |at| (netns, at)));
        for (netns, index) in devices.take(MAX_TC_DEVICES) {
            let attached = netns.enter(|| {
                let socket = std::os::unix::net::UnixDatagram::unbound()?;
                let name = rustix::net::netdevice::index_to_name(&socket, index.0)?;
                Ok([true, false].map(|ingress| self.programs.attach_tc(&name, ingress)))
            });
            for link in attached.into_iter().flatten() {
                match link {
                    Ok(link) => self.links.push(link),
                    Err(error) => log::debug!("no tc program on device {}: {error:#}", index.0),
                }
            }
        }
    }
}
