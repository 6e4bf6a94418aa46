//! The kernel's function tracer, which `kernel.ftrace_enabled=0` turns off.
//!
//! `fentry` programs and `kprobe_multi` links are built on it. On x86-64, so is a kprobe on a function's first
//! instruction, which is the tracer's own. With the tracer off, all of these attach without an error and never run.

use std::fs;

/// Where in a function a kprobe runs without the tracer, and still finds the arguments in their registers.
///
/// On x86-64 the tracer's instruction takes five bytes, and may follow the four of `endbr64`. The kernel refuses an
/// offset that is inside an instruction, so the first of these that it takes is the right one.
pub const OFFSETS_WITHOUT: &[u64] = if cfg!(target_arch = "x86_64") { &[5, 9] } else { &[0] };

/// False on a kernel that is built without the tracer, where nothing depends on it.
pub fn is_off() -> bool {
    fs::read_to_string("/proc/sys/kernel/ftrace_enabled").is_ok_and(|value| value.trim() == "0")
}
