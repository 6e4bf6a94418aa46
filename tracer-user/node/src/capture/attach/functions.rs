//! The further functions that `--probe` names.

use anyhow::{Result, ensure};
use lasthop_model::ProbeSet;

use super::attaching::Attaching;
use super::kprobes;
use crate::capture::descriptors;
use crate::kernel::packet_functions;

pub fn attach(work: &mut Attaching<'_>, set: ProbeSet) -> Result<()> {
    if work.detail.functions.is_empty() {
        return Ok(());
    }
    let functions = packet_functions::matching(&work.detail.functions, work.options.kernel_btf.as_deref())?;
    let lacking = if work.options.no_kprobes { "--no-kprobes forbids them" } else { "this kernel has none" };
    ensure!(set == ProbeSet::Kprobes, "--probe needs kprobes, and {lacking}; --stack and -v work without them");
    let names: Vec<&str> = functions.keys().map(String::as_str).collect();
    if let Some(link) = (!work.without_ftrace).then(|| work.programs.try_many("lasthop_all", &names, false)).flatten() {
        work.slow.push(link);
    } else {
        ensure!(names.len() + descriptors::NEEDED < descriptors::free(), descriptors::too_few());
        let (offsets, before) = (kprobes::offsets(work), work.links.len());
        work.links
            .extend(names.iter().filter_map(|name| work.programs.attach_kprobe("lasthop_any", name, offsets).ok()));
        let refused = names.len() - (work.links.len() - before);
        ensure!(refused < names.len(), "the kernel refuses a kprobe on every function that --probe names");
        if refused > 0 {
            work.blind(format!(
                "{refused} of the {} functions that --probe names: the kernel refuses them",
                names.len()
            ));
        }
    }
    log::debug!("probed {} further functions", names.len());
    work.annotator.packet_arguments = functions;
    Ok(())
}
