//! The macro for the simplest kind of probe.

/// Defines a kprobe that reports a followed packet, given as that argument, at one stage.
macro_rules! stage_kprobe {
    ($name:ident, $argument:literal, $stage:ident) => {
        #[aya_ebpf::macros::kprobe]
        pub fn $name(context: aya_ebpf::programs::ProbeContext) -> u32 {
            let skb = $crate::kernel::Skb($crate::registers::argument(&context, $argument));
            $crate::follow::pass(skb, || $crate::place::Place::new(tracer_common::event::stage::$stage, skb.device()));
            0
        }
    };
}

pub(crate) use stage_kprobe;
