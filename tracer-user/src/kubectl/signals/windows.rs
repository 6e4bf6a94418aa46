//! Ctrl-C, Ctrl-Break and the closing of the console. None of them may skip the removal of the pods.

use anyhow::Result;
use lasthop_cluster::Interrupt;
use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};

/// From now on these events raise the interrupt, and no longer end the program. After the console has closed, Windows
/// waits only a few seconds.
pub fn catch() -> Result<Interrupt> {
    let interrupt = Interrupt::default();
    let (mut c, mut pause, mut close, raised) = (ctrl_c()?, ctrl_break()?, ctrl_close()?, interrupt.clone());
    tokio::spawn(async move {
        // An event that nobody listens for ends the program, so this goes on listening after the first.
        loop {
            tokio::select! {
                Some(()) = c.recv() => raised.raise(),
                Some(()) = pause.recv() => raised.raise(),
                Some(()) = close.recv() => raised.raise(),
                else => break,
            }
        }
    });
    Ok(interrupt)
}

/// Has nothing to undo: the listeners ended with the runtime, so these events end the program at once again.
pub fn restore_default() -> Result<()> {
    Ok(())
}
