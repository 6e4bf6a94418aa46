//! The terminal's device and signals, on Linux and macOS.

use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::feed::Feed;

/// Where keys are read from while standard input is a pipe.
pub const KEYBOARD: &str = "/dev/tty";

pub fn leave_on_signals(feed: Feed) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    thread::spawn(move || signals.forever().for_each(|_| feed.leave()));
    Ok(())
}
