//! Probes on kernel functions: `fentry` programs, one `kprobe_multi` link, or plain kprobes, whichever attaches.

use std::path::Path;

use super::attaching::{Attaching, UNSAFE_TRACING};
use crate::capture::legacy::LegacyProbe;
use crate::capture::programs::has_kprobe_links;
use crate::capture::table::{self, Kprobe, LEGACY_CHANGES, LEGACY_RULES};
use crate::capture::trace_table::TracingSwitch;
use crate::inventory::Inventory;
use crate::kernel::function_tracer;

const FIRST_PACKETS: &str = "after a pause, the first packets' nftables rules are inferred; --exact observes them too";

/// Whether lasthop waits for the removal of a plain kprobe, or may leave that to the kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Removal {
    Awaited,
    Deferred,
}

/// Whether the kernel offers kprobes as perf events. Those made in tracefs would outlive `kill -9`.
pub fn kernel_has_kprobes() -> bool {
    Path::new("/sys/bus/event_source/devices/kprobe").exists()
}

/// Returns false, with nothing attached, if the kernel offers no kprobes.
pub fn attach(work: &mut Attaching<'_>) -> bool {
    if work.options.no_kprobes || !kernel_has_kprobes() {
        return false;
    }
    if !kprobe(work, &table::HOOKS) {
        return false;
    }
    if is_built_by_clang() {
        kprobe(work, &table::HOOK_LISTS);
    }
    let one_by_one = if !work.without_ftrace && kprobe_multi(work) { &[] } else { table::KPROBES };
    for probe in table::BUSY {
        kprobe(work, probe);
    }
    // These are many. They join the `fentry` links, if there are such, but not under `top`: it attaches them again,
    // and one that was still there would report each packet a second time.
    let may_defer = work.slow.len() > 1 && has_kprobe_links() && work.annotator.layout.settings.top == 0;
    for probe in one_by_one {
        kprobe_with(work, probe, if may_defer { Removal::Deferred } else { Removal::Awaited });
    }
    if !work.annotator.layout.knows_nftables() && Path::new("/sys/module/nf_tables").exists() {
        work.blind("nftables rules are inferred: the nf_tables module has no BTF".into());
    } else if work.annotator.layout.hazards.nft_tracing {
        if is_loaded(work, &table::NFT_RULES) {
            work.blind(UNSAFE_TRACING.into());
        }
    } else if kprobe(work, &table::NFT_RULES) {
        let on_demand = work.options.filter.is_some() && !work.detail.exact;
        match TracingSwitch::new(!on_demand) {
            Ok(switch) => {
                (work.switch, work.annotator.rules.probed) = (Some(switch), true);
                if on_demand {
                    work.blind(FIRST_PACKETS.into());
                }
            }
            Err(error) => work.blind(format!("nftables rules are inferred: cannot turn tracing on: {error}")),
        }
    }
    legacy_tables(work);
    if !work.unloaded.is_empty() {
        let modules: Vec<&str> = work.unloaded.iter().copied().collect();
        work.blind(format!("not loaded at the start, so not probed: {}", modules.join(", ")));
    }
    true
}

/// Clang inlines large functions that GCC does not, most of all with LTO. Neither BTF nor the symbols show where.
fn is_built_by_clang() -> bool {
    std::fs::read_to_string("/proc/version").is_ok_and(|version| version.contains("clang"))
}

/// Probes the less busy functions through one link. It fails before Linux 5.18, and if any of them is missing.
fn kprobe_multi(work: &mut Attaching<'_>) -> bool {
    let probes = table::KPROBES.iter();
    let sites = |probe: &'static Kprobe| probe.functions.iter().map(|&function| (function, probe.site.into()));
    let functions: Vec<(&str, u64)> = probes.filter(|probe| is_loaded(work, probe)).flat_map(sites).collect();
    let link = work.programs.attach_many("lasthop_many", &functions, false);
    let Ok(link) = link.inspect_err(|error| log::debug!("one kprobe at a time, then: {error:#}")) else {
        return false;
    };
    work.slow.push(link);
    work.names.extend(functions.iter().map(|row| row.0.to_owned()));
    true
}

/// Whether the kernel has the probe's module. A built-in one may have no folder in `/sys/module`.
fn is_loaded(work: &mut Attaching<'_>, probe: &Kprobe) -> bool {
    let present =
        |module: &str| Path::new("/sys/module").join(module).exists() || work.annotator.layout.has_built_in(module);
    let absent = probe.module.filter(|module| !present(module));
    work.unloaded.extend(absent);
    absent.is_none()
}

/// Tries an `fentry` program, on kernels that are new enough to read by plain loads.
fn fentry(work: &mut Attaching<'_>, name: &str, site: u16) -> bool {
    let layout = &work.annotator.layout;
    let Some(function) = layout.functions.get(name).filter(|_| layout.cast.is_some()) else { return false };
    let link = work.programs.attach_entry(function, site);
    let Ok(link) = link.inspect_err(|error| log::debug!("a kprobe on {name}, then: {error:#}")) else {
        return false;
    };
    work.slow.push(link);
    work.names.push(name.to_owned());
    true
}

/// Where in a function its kprobe may go.
pub fn offsets(work: &Attaching<'_>) -> &'static [u64] {
    if work.without_ftrace { function_tracer::OFFSETS_WITHOUT } else { &[0] }
}

/// Returns whether all of its functions are probed.
fn kprobe(work: &mut Attaching<'_>, probe: &Kprobe) -> bool {
    kprobe_with(work, probe, Removal::Awaited)
}

fn kprobe_with(work: &mut Attaching<'_>, probe: &Kprobe, removal: Removal) -> bool {
    if !is_loaded(work, probe) {
        return false;
    }
    let mut all = true;
    for function in probe.functions {
        if !work.without_ftrace && fentry(work, function, probe.site) {
            continue;
        }
        let attached = if removal == Removal::Deferred {
            work.programs.link_kprobe(probe.program, function, offsets(work)).map(|link| work.slow.push(link))
        } else {
            work.programs.attach_kprobe(probe.program, function, offsets(work)).map(|link| work.links.push(link))
        };
        match attached {
            Ok(()) => work.names.push((*function).to_owned()),
            Err(error) => {
                work.blind(format!("{}: cannot probe {function}: {}", probe.shows, error.root_cause()));
                all = false;
            }
        }
    }
    all
}

/// These probes slow every packet in every legacy table, and take long to verify, so they are only for a node that
/// has such tables.
fn legacy_tables(work: &mut Attaching<'_>) {
    let mut families = Vec::new();
    for (family, probes) in &LEGACY_RULES {
        let Inventory { namespaces, rules, .. } = &mut *work.inventory;
        if !namespaces.each().any(|netns| !rules.legacy_tables(&netns, *family).is_empty()) {
            continue;
        }
        // With one processor, the kernel keeps each counter in its entry.
        if std::fs::read_to_string("/sys/devices/system/cpu/possible").is_ok_and(|list| list.trim() == "0") {
            return work.blind("one processor: legacy iptables rules are inferred".into());
        }
        // A probe on a function's return must be placed at its very start.
        if offsets(work) != [0] {
            return work.blind("kernel.ftrace_enabled is 0: legacy iptables rules are inferred; set it to 1".into());
        }
        let changes = if families.is_empty() { &LEGACY_CHANGES[..] } else { &[] };
        if changes.iter().chain(probes).all(|probe| kprobe(work, probe)) {
            families.push(*family);
        }
    }
    if !families.is_empty() {
        work.annotator.rules.legacy =
            work.programs.counters().ok().map(|counters| LegacyProbe::new(families, counters));
    }
}
