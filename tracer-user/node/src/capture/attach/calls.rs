//! Probes on the few system calls that can open a flow. The tracepoints for all calls slow every process on the node.

use tracer_common::machine::{AARCH64, X86_64};

use super::attaching::Attaching;
use crate::capture::programs::Link;
use crate::capture::table::CALLS;

const ENTER: &str = "lasthop_enter";
const LEAVE: &str = "lasthop_leave";

/// Returns false, with nothing attached, if the kernel cannot probe all of them.
pub fn attach(work: &mut Attaching<'_>) -> bool {
    // A probe on a function's return must be placed at its very start, which then belongs to the function tracer.
    if work.without_ftrace {
        return false;
    }
    let prefix = if cfg!(target_arch = "aarch64") { AARCH64.call_prefix } else { X86_64.call_prefix };
    let names = CALLS.map(|call| format!("{prefix}{call}"));
    let functions = names.each_ref().map(String::as_str);
    let entries = work.programs.try_many(ENTER, &functions, false);
    if let Some(links) = entries.and_then(|entries| Some([entries, work.programs.try_many(LEAVE, &functions, true)?])) {
        work.slow.extend(links);
    } else {
        let each = functions.iter().flat_map(|function| [(ENTER, function), (LEAVE, function)]);
        match each
            .map(|(program, function)| work.programs.attach_kprobe(program, function, &[0]))
            .collect::<Result<Vec<Link>, _>>()
        {
            Ok(links) => work.links.extend(links),
            Err(error) => {
                log::debug!("every system call is probed, then: {error:#}");
                return false;
            }
        }
    }
    work.names.extend(names);
    true
}
