//! The caller's request to stop early. A run that is interrupted still removes its pods.

use anyhow::{Result, bail};
use tokio::sync::watch;

/// Its clones share one state.
#[derive(Clone, Default)]
pub struct Interrupt(watch::Sender<bool>);

impl Interrupt {
    /// Asks the run to stop.
    pub fn raise(&self) {
        self.0.send_replace(true);
    }

    pub(crate) fn is_raised(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) async fn until_raised(&self) {
        let _ = self.0.subscribe().wait_for(|&raised| raised).await;
    }

    /// Runs `work`, and abandons it with an error if the interrupt is raised first.
    pub(crate) async fn cancels<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.until_raised() => bail!("interrupted"),
            done = work => done,
        }
    }
}
