//! Shows `top`'s tables as they come: on a full screen, as lines, or as JSON. The plugin shares it.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};

use anyhow::{Result, bail};
use lasthop_analysis::top::{Losses, Update};
use lasthop_view::json;
use lasthop_view::top::{self, Announcer};
use lasthop_view::tui::{self, App, Feed, Host, Inbox};

use super::output::{Format, Printer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Screen,
    Lines,
    /// One document, at the end.
    Json,
    /// A line of JSON for each table, for the plugin.
    Updates,
}

/// The end that is given the tables. It never waits, and closes the display as it is dropped.
pub enum Sender {
    Screen(Feed),
    Other(SyncSender<Arc<Losses>>),
}

/// The end that shows them.
pub enum Display {
    Screen(Inbox),
    Other(Manner, Receiver<Arc<Losses>>),
}

impl Manner {
    /// The screen if there is a terminal for it, and nothing else is asked for.
    pub fn choose(json: bool) -> Self {
        match tui::check_terminal() {
            _ if json => Self::Json,
            Ok(()) => Self::Screen,
            Err(_) => Self::Lines,
        }
    }

    pub fn channel(self) -> (Sender, Display) {
        if self == Self::Screen {
            let (feed, inbox) = tui::channel();
            return (Sender::Screen(feed), Display::Screen(inbox));
        }
        let (sender, receiver) = mpsc::sync_channel(1);
        (Sender::Other(sender), Display::Other(self, receiver))
    }

    /// Prints the last table, and gives the exit status.
    pub fn finish(self, losses: &Losses) -> Result<u8> {
        let mut bytes = Vec::new();
        match self {
            Self::Screen | Self::Lines => bytes = top::table(losses).into(),
            Self::Json => json::write(&mut bytes, losses, true)?,
            // It refers to no earlier line, since the display may have missed the last.
            Self::Updates => json::write(&mut bytes, &Update::between(&Losses::default(), losses), false)?,
        }
        self.printer().text(&String::from_utf8_lossy(&bytes))?;
        Ok(losses.exit_status())
    }

    fn printer(self) -> Printer {
        Printer::whole(Format::new(matches!(self, Self::Json | Self::Updates), false))
    }
}

impl Sender {
    /// `observing` says that the full probes are on.
    pub fn send(&self, losses: Losses, observing: bool) {
        match self {
            Self::Screen(feed) => feed.send_losses(losses.into(), observing),
            Self::Other(sender) => drop(sender.try_send(losses.into())),
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if let Self::Screen(feed) = self {
            feed.leave();
        }
    }
}

impl Display {
    /// Returns when the sender is dropped, the user leaves the screen, or the reader closes the pipe.
    pub fn run(self) -> Result<()> {
        let (manner, tables) = match self {
            Self::Other(manner, tables) => (manner, tables),
            Self::Screen(inbox) => {
                let mut app = App::new(tui::look());
                app.show_losses(Arc::default(), false);
                return tui::run(app, inbox, &mut Unrecorded);
            }
        };
        let (mut printer, mut announcer, mut last) = (manner.printer(), Announcer::default(), Arc::default());
        for losses in tables {
            match manner {
                Manner::Lines => printer.text(&announcer.news(&losses))?,
                Manner::Updates => printer.text(&(serde_json::to_string(&Update::between(&last, &losses))? + "\n"))?,
                Manner::Screen | Manner::Json => {}
            }
            last = losses;
            if printer.is_closed() {
                break;
            }
        }
        Ok(())
    }
}

struct Unrecorded;

impl Host for Unrecorded {
    fn save(&mut self, _: &str) -> Result<String> {
        bail!("this screen keeps no recording; give `lasthop top -w FILE.hop`")
    }

    /// Does nothing, since nothing was sent.
    fn rerun(&mut self) {}
}
