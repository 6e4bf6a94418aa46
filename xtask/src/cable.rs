//! A cable between two guests' cards, which can be cut without either card noticing.

use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::thread;

use anyhow::Result;
use tempfile::TempDir;

/// The Unix datagram sockets of a guest's card, and of the cable's end that it sends its frames to.
pub struct Plug {
    pub card: PathBuf,
    pub cable: PathBuf,
}

pub struct Cable {
    pub plugs: [Plug; 2],
    _sockets: TempDir,
}

impl Cable {
    /// It loses every frame while the file `cut` exists.
    pub fn lay(cut: PathBuf) -> Result<Self> {
        // Not under `target`: a socket's path must be short.
        let sockets = tempfile::tempdir()?;
        let path = |name: &str, end: u8| sockets.path().join(format!("{name}{end}"));
        let plugs = [0, 1].map(|end| Plug { card: path("card", end), cable: path("cable", end) });
        for (from, to) in [(&plugs[0], &plugs[1]), (&plugs[1], &plugs[0])] {
            let (socket, card, cut) = (UnixDatagram::bind(&from.cable)?, to.card.clone(), cut.clone());
            thread::spawn(move || {
                let mut frame = vec![0; 65536];
                while let Ok(size) = socket.recv(&mut frame) {
                    if !cut.exists() {
                        // The other guest may not run yet, or no longer.
                        socket.send_to(&frame[..size], &card).ok();
                    }
                }
            });
        }
        Ok(Self { plugs, _sockets: sockets })
    }
}
