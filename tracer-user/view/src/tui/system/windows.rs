//! What `unix.rs` offers, for a Windows console.

use std::io;

use super::feed::Feed;

/// Where keys are read from while standard input is a pipe.
pub const KEYBOARD: &str = "CONIN$";

/// Catches nothing. In raw mode Ctrl-C arrives as a key, and a console that was closed needs no restoring.
pub fn leave_on_signals(_: Feed) -> io::Result<()> {
    Ok(())
}
