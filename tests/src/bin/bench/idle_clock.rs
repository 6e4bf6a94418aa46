//! Keeps the clock of a guest that counts instructions from leaping.

use std::arch::asm;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;

/// The clock of an idle guest jumps to the next timer, so a short wait for the host could count as a long one.
pub fn never_idle<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let filler = scope.spawn(|| {
            run_only_when_idle()?;
            while !done.load(Ordering::Relaxed) {
                burn();
            }
            io::Result::Ok(())
        });
        sleep(Duration::from_millis(10));
        let result = work();
        done.store(true, Ordering::Relaxed);
        filler.join().expect("the filler does not panic")?;
        result
    })
}

/// QEMU emulates a loop of registers many times faster than one that touches memory, as compiled code would.
#[allow(unsafe_code)]
fn burn() {
    // SAFETY: it only counts a register down.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("2:", "dec {0:e}", "jnz 2b", inout(reg) 100_000 => _, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("2:", "subs {0:w}, {0:w}, 1", "b.ne 2b", inout(reg) 100_000 => _, options(nomem, nostack));
    }
}

#[allow(unsafe_code)]
fn run_only_when_idle() -> io::Result<()> {
    // SAFETY: the parameter is a live value of the right type, and 0 means the calling thread.
    let status = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 }) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
