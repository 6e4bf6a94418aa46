//! Attaches what this kernel offers, found by trying, and says what stays unseen.

mod attached;
mod attaching;
mod bpffs;
mod budget;
mod calls;
mod functions;
mod hook_programs;
mod kprobes;
mod tc;

use anyhow::Result;
use lasthop_model::ProbeSet;

pub use self::attached::Attached;
use self::attaching::Attaching;
use self::budget::Budget;
pub use self::kprobes::kernel_has_kprobes;
use super::annotate::Annotator;
use super::options::{Detail, Options};
use super::programs::Programs;
use super::table::{self, When};
use crate::inventory::Inventory;
use crate::inventory::rules::LegacyPrefetch;
use crate::kernel::function_tracer;

pub fn attach(
    programs: &mut Programs,
    annotator: &mut Annotator,
    inventory: &mut Inventory,
    (options, detail): (&Options, &Detail),
) -> Result<Attached> {
    let (links, slow, pinning, switch, names, unloaded) = Default::default();
    let without_ftrace = function_tracer::is_off();
    let mut work = Attaching {
        programs,
        annotator,
        inventory,
        options,
        detail,
        without_ftrace,
        links,
        slow,
        pinning,
        switch,
        names,
        unloaded,
    };
    let set = if kprobes::attach(&mut work) { ProbeSet::Kprobes } else { ProbeSet::Hooks };
    functions::attach(&mut work, set)?;
    let may_pin = !work.annotator.layout.hazards.pinned_links;
    let mut prefetch = None;
    if set == ProbeSet::Hooks {
        let mut budget = Budget::plan(work.inventory, options, may_pin);
        budget.blind_spots().into_iter().for_each(|note| work.blind(note));
        prefetch =
            Some(LegacyPrefetch::start(work.inventory.namespaces.each().take(budget.open_namespaces).collect())?);
        hook_programs::attach(&mut work, &mut budget);
    }
    log::debug!("attached the {set:?} probes");
    tc::attach(&mut work);
    let Inventory { namespaces, rules, .. } = &mut *work.inventory;
    namespaces.each().for_each(|netns| rules.checkpoint(&netns));
    if !work.annotator.layout.has_drop_reasons() {
        work.blind("this kernel gives no reason for a drop, so the function that freed the packet stands in".into());
    }
    tracepoints(&mut work, set)?;
    let adopter = options.filter.is_none().then(|| work.programs.load_adopter()).transpose()?;
    prefetch.into_iter().for_each(|prefetch| prefetch.finish(&mut work.inventory.rules));
    let needs_ftrace = set == ProbeSet::Kprobes && !without_ftrace;
    let Attaching { names, links, slow, pinning, switch, .. } = work;
    Ok(Attached { set, adopter, names, needs_ftrace, switch, links, slow, may_pin, pinning })
}

fn tracepoints(work: &mut Attaching<'_>, set: ProbeSet) -> Result<()> {
    let lacks_socket_reads = work.annotator.layout.lacks_tracepoint(table::SOCKET_READS);
    let is_trace = work.options.filter.is_none();
    let every_call = is_trace && !(set == ProbeSet::Kprobes && calls::attach(work));
    let wanted = table::TRACEPOINTS.iter().filter(|probe| match probe.when {
        _ if probe.name == table::SOCKET_READS && lacks_socket_reads => false,
        When::Always => true,
        When::Processes => is_trace,
        When::EveryCall => every_call,
        When::Servers => !work.options.losses,
        When::WithoutKprobes => set == ProbeSet::Hooks,
    });
    work.programs.preload(&wanted.clone().map(|probe| probe.program).collect::<Vec<_>>());
    for probe in wanted {
        if work.annotator.layout.lacks_tracepoint(probe.name) {
            work.blind(format!("some receiving sockets: this kernel has no tracepoint {}", probe.name));
        } else {
            work.links.push(work.programs.attach_tracepoint(probe.program, probe.name)?);
            work.names.push(probe.name.to_owned());
        }
    }
    Ok(())
}
