//! Ctrl-C, and the other signals that ask for the end. None of them may skip the removal of the pods.

use std::sync::Arc;

use anyhow::{Result, bail};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

const SIGNALS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];

/// From now on, they end the program at once.
pub fn release() -> Result<()> {
    for number in SIGNALS {
        signal_hook::flag::register_conditional_default(number, Arc::new(true.into()))?;
    }
    Ok(())
}

#[derive(Clone)]
pub struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let (tell, told) = watch::channel(false);
        for kind in SIGNALS.map(SignalKind::from_raw) {
            let (mut signal, tell) = (signal(kind)?, tell.clone());
            tokio::spawn(async move { signal.recv().await.map(|()| tell.send(true)) });
        }
        Ok(Self(told))
    }

    pub fn has_come(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn comes(&self) {
        let _ = self.0.clone().wait_for(|&come| come).await;
    }

    /// Gives up `work` at an interrupt.
    pub async fn or<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.comes() => bail!("interrupted"),
            done = work => done,
        }
    }
}
