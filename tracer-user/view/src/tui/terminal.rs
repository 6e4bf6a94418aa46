//! Runs the screen on the terminal, and gives the terminal back however that ends.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use anyhow::{Context, Result, ensure};
use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{
    self, DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture, Event, MouseEventKind,
};
use crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode};
use crossterm::{cursor, execute};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;

use super::app::{App, Request};
use super::feed::{Feed, Inbox, Message};
use super::look::Look;
use super::system::{KEYBOARD, leave_on_signals};

/// An update is drawn this much later, together with those that came meanwhile. A key is answered at once.
const UPDATE_DELAY: Duration = Duration::from_millis(100);
/// How long a frame that is due may wait while queued messages are handled.
const LONGEST_BATCH: Duration = Duration::from_millis(10);

static ON_FULL_SCREEN: AtomicBool = AtomicBool::new(false);

/// Does the I/O that a key asks for.
pub trait Host {
    /// Saves the recording, and returns a message for the user.
    fn save(&mut self, path: &str) -> Result<String>;

    /// Starts the trace again. Its results, or its failure, come through the feed.
    fn rerun(&mut self);
}

pub fn check_terminal() -> Result<()> {
    const REMEDY: &str = "run it in one (ssh -t, kubectl exec -it), or leave out --tui";
    ensure!(io::stdout().is_terminal(), "--tui needs a terminal, and standard output is not one; {REMEDY}");
    ensure!(
        io::stdin().is_terminal() || File::open(KEYBOARD).is_ok(),
        "--tui needs a terminal to read keys from; {REMEDY}"
    );
    ensure!(
        env::var_os("TERM").is_none_or(|name| name != "dumb"),
        "--tui needs a terminal that can move its cursor, and TERM is dumb; set TERM, or leave out --tui"
    );
    Ok(())
}

pub fn look() -> Look {
    Look::detect(|name| env::var(name).ok())
}

/// Runs the screen until the user leaves, a signal arrives, or the terminal is gone.
pub fn run(mut app: App, inbox: Inbox, host: &mut dyn Host) -> Result<()> {
    leave_on_signals(inbox.feed.clone()).context("cannot catch signals")?;
    let _full_screen = FullScreen::new(inbox.feed.clone()).context("cannot take over the terminal; leave out --tui")?;
    read_input(inbox.feed.clone());
    let terminal = Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout())))?;
    // Its destructor only shows the cursor, as `FullScreen`'s does, and panics if the terminal has hung up.
    let mut terminal = std::mem::ManuallyDrop::new(terminal);

    // The first frame is due at once, but shows what has come by now.
    let mut due = Some(Instant::now());
    loop {
        while let Some(message) = inbox.receive(due.map(|due| due.saturating_duration_since(Instant::now()))) {
            let now = Instant::now();
            let wanted = if matches!(message, Message::Input(_)) { now } else { now + UPDATE_DELAY };
            match message {
                Message::Leave => return Ok(()),
                Message::Update(update) => app.update(update),
                Message::ReadFlow(flow) => app.add_read_flow(*flow),
                Message::ReadAll(report) => app.finish_reading(*report),
                Message::Losses(losses, observing) => app.show_losses(losses, observing),
                Message::Input(event) => match app.handle(&event) {
                    Some(Request::Quit) => return Ok(()),
                    Some(Request::Copy(text)) => execute!(io::stdout(), CopyToClipboard::to_clipboard_from(text))?,
                    Some(Request::Save(path)) => {
                        app.notify(host.save(&path).unwrap_or_else(|error| format!("Not saved: {error:#}")))
                    }
                    Some(Request::Rerun) => host.rerun(),
                    None => {}
                },
            }
            due = Some(due.map_or(wanted, |due| due.min(wanted)));
            if due.is_some_and(|due| now > due + LONGEST_BATCH) {
                break;
            }
        }
        if !ON_FULL_SCREEN.load(Ordering::Relaxed) || terminal.draw(|frame| app.draw(frame.buffer_mut())).is_err() {
            return Ok(());
        }
        due = None;
    }
}

fn read_input(feed: Feed) {
    thread::spawn(move || {
        while let Ok(event) = event::read() {
            if !matches!(event, Event::Mouse(mouse) if matches!(mouse.kind, MouseEventKind::Moved | MouseEventKind::Drag(_)))
            {
                feed.post(Message::Input(event));
            }
        }
        feed.leave();
    });
}

/// Keeps the terminal in raw mode and on its alternate screen. Dropping it restores the terminal.
struct FullScreen;

impl FullScreen {
    fn new(feed: Feed) -> io::Result<Self> {
        // A panic's message is printed before anything unwinds, and would vanish with the alternate screen.
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore_terminal();
            report(panic);
            feed.leave();
        }));
        enable_raw_mode()?;
        ON_FULL_SCREEN.store(true, Ordering::Relaxed);
        let full_screen = Self;
        execute!(io::stdout(), EnterAlternateScreen, EnableMouseCapture, EnableBracketedPaste)?;
        Ok(full_screen)
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        restore_terminal();
    }
}

/// Errors are ignored, since they only mean that the terminal is gone.
fn restore_terminal() {
    if ON_FULL_SCREEN.swap(false, Ordering::Relaxed) {
        let _ = execute!(io::stdout(), DisableBracketedPaste, DisableMouseCapture, LeaveAlternateScreen, cursor::Show);
        let _ = disable_raw_mode();
    }
}
