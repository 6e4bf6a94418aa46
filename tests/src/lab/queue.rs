//! A program at the far end of NFQUEUE 0, which holds packets back.

use std::io::ErrorKind;

use anyhow::Result;
use nfq::{Queue, Verdict};

use super::Lab;

impl Lab {
    /// Accepts queued packets only once `batch` of them wait.
    pub fn hold_queue(&self, namespace: &str, batch: usize) -> Result<()> {
        let mut queue = self.within(namespace, Queue::open)?;
        queue.bind(0)?;
        queue.set_nonblocking(true);
        let mut held = Vec::new();
        self.keep_doing(namespace, move || {
            match queue.recv() {
                Ok(packet) => held.push(packet),
                Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
            }
            if held.len() == batch {
                for mut packet in held.drain(..) {
                    packet.set_verdict(Verdict::Accept);
                    queue.verdict(packet).expect("the kernel takes a verdict");
                }
            }
        })
    }
}
