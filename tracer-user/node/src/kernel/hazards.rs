//! Kernel bugs that lasthop could set off. They cannot be tried for, so each is told by the kernel's types.
//!
//! Neither fix changed a type. A kernel therefore counts as fixed once it has a field that came after the fix, and a
//! few fixed kernels go without something that they could have had.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hazards {
    /// Turning nftables tracing on can crash the kernel.
    ///
    /// From commit e34b9ed96ce3 to 399a14ec7993, a packet that is inside a chain at that moment follows the unset
    /// pointer `nft_traceinfo.pkt`.
    pub nft_tracing: bool,
    /// A link that a BPF file system held last is removed in a context that must not sleep.
    ///
    /// The file system lets go of it in an RCU callback. Before Linux 6.5 the kernel deferred the removal only if
    /// `in_atomic()`, which is false there under PREEMPT_RT.
    pub pinned_links: bool,
}

/// Fields that are younger than 399a14ec7993: one of Linux 6.1, and two that the stable series took later.
const AFTER_THE_TRACING_FIX: [&str; 3] = ["mm_struct.mm_mt", "nft_trans_set.gc_int", "nft_set.pending_update"];

impl Hazards {
    /// `has` says whether the kernel or one of its modules has a `struct.member`.
    pub fn of(has: impl Fn(&str) -> bool) -> Self {
        let may_have_the_bug = match has("nft_traceinfo.trace") {
            true => has("nft_traceinfo.nf_trace") && has("nft_traceinfo.pkt"),
            // Without nftables' types, only a kernel from before modules had BTF is known to be spared.
            false => has("btf.base_btf"),
        };
        // Under PREEMPT_RT, a spinlock wraps a mutex.
        let real_time = has("spinlock.lock");
        Self {
            nft_tracing: may_have_the_bug && !AFTER_THE_TRACING_FIX.into_iter().any(&has),
            pinned_links: real_time && !has("net_device.tcx_ingress"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(fields: &str) -> Hazards {
        Hazards::of(|path| fields.split(' ').any(|field| field == path))
    }

    #[test]
    fn tracing_is_unsafe_from_the_bug_until_a_sign_of_its_fix() {
        let before = "btf.base_btf nft_traceinfo.trace nft_traceinfo.pkt";
        let with_the_bug = format!("{before} nft_traceinfo.nf_trace");
        assert!(!of(before).nft_tracing && of(&with_the_bug).nft_tracing);
        for sign in AFTER_THE_TRACING_FIX {
            assert!(!of(&format!("{with_the_bug} {sign}")).nft_tracing, "{sign}");
        }
        assert!(!of("btf.base_btf nft_traceinfo.trace nft_traceinfo.nf_trace").nft_tracing);
    }

    #[test]
    fn without_the_types_of_nftables_only_old_and_new_kernels_are_safe() {
        let unsafe_on = ["", "btf.base_btf", "btf.base_btf mm_struct.mm_mt"].map(|fields| of(fields).nft_tracing);
        assert_eq!(unsafe_on, [false, true, false]);
    }

    #[test]
    fn pinning_is_unsafe_only_on_older_real_time_kernels() {
        let kernels = ["spinlock.rlock", "spinlock.lock", "spinlock.lock net_device.tcx_ingress"];
        assert_eq!(kernels.map(|fields| of(fields).pinned_links), [false, true, false]);
    }
}
