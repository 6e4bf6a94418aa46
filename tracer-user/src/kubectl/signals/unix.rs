//! Ctrl-C, and the other signals that ask the plugin to end. None of them may skip the removal of the pods.

use std::sync::Arc;

use anyhow::Result;
use lasthop_cluster::Interrupt;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::signal::unix::{SignalKind, signal};

const SIGNALS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];

/// From now on these signals raise the interrupt, and no longer end the program.
pub fn catch() -> Result<Interrupt> {
    let interrupt = Interrupt::default();
    for kind in SIGNALS.map(SignalKind::from_raw) {
        let (mut signal, interrupt) = (signal(kind)?, interrupt.clone());
        tokio::spawn(async move { signal.recv().await.map(|()| interrupt.raise()) });
    }
    Ok(interrupt)
}

/// From now on these signals end the program at once again.
pub fn restore_default() -> Result<()> {
    for number in SIGNALS {
        signal_hook::flag::register_conditional_default(number, Arc::new(true.into()))?;
    }
    Ok(())
}
