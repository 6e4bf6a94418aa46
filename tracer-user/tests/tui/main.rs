//! The full-screen view, on real recordings. `recordings/` holds its own copies, so that new fixtures leave the
//! snapshots alone. After a change of layout or wording: `INSTA_UPDATE=always cargo test --test tui`.

mod behaviour;
mod many_flows;
mod random;
mod reading;
mod screens;

use std::path::Path;

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseEvent, MouseEventKind};
use lasthop::cli::replay::Replay;
use lasthop::report::Report;
use lasthop_view::tui::{App, ComparisonView, Look, Request, Update};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;

fn report(name: &str) -> Report {
    Replay::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/tui/recordings/{name}.hop")))
        .unwrap()
        .report()
        .unwrap()
}

fn compared_runs(good: &Report, bad: &Report) -> Update {
    Update::Compared(ComparisonView::new(["good".into(), "bad".into()], good, bad, Default::default()).into())
}

/// The app in a window. As on a terminal, each event is followed by a frame.
struct Screen {
    app: App,
    buffer: Buffer,
}

impl Screen {
    fn new(app: App, size: (u16, u16)) -> Self {
        let mut screen = Self { app, buffer: Buffer::default() };
        screen.resize(size);
        screen
    }

    fn showing(name: &str, size: (u16, u16)) -> Self {
        Self::new(App::showing(Look::FULL, report(name)), size)
    }

    /// The recording's capture, as it has just begun.
    fn started(report: &Report, size: (u16, u16)) -> Self {
        let mut screen = Self::new(App::new(Look::FULL), size);
        screen.update(Update::Started(report.recordings[0].clone().into()));
        screen
    }

    fn resize(&mut self, (width, height): (u16, u16)) {
        self.buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.app.draw(&mut self.buffer);
    }

    fn redraw(&mut self) {
        self.resize((self.buffer.area.width, self.buffer.area.height));
    }

    fn update(&mut self, update: Update) -> &mut Self {
        self.app.update(update);
        self.redraw();
        self
    }

    fn send(&mut self, event: Event) -> Option<Request> {
        let request = self.app.handle(&event);
        self.redraw();
        request
    }

    fn key(&mut self, key: KeyCode) -> Option<Request> {
        self.send(Event::Key(key.into()))
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        for letter in keys.chars() {
            self.key(match letter {
                '\t' => KeyCode::Tab,
                '\r' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                letter => KeyCode::Char(letter),
            });
        }
        self
    }

    fn mouse(&mut self, kind: MouseEventKind, column: u16, row: u16) -> Option<Request> {
        self.send(Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }))
    }

    fn text(&self) -> String {
        let rows = self.buffer.content.chunks(self.buffer.area.width.max(1).into());
        rows.map(|row| row.iter().map(Cell::symbol).collect::<String>().trim_end().to_owned() + "\n").collect()
    }

    /// The rows with the pointer, from the top.
    fn selected(&self) -> Vec<String> {
        self.text().lines().filter(|line| line.starts_with('›')).map(Into::into).collect()
    }

    #[track_caller]
    fn shows(&mut self, wanted: &str) -> &mut Self {
        assert!(self.text().contains(wanted), "{wanted:?} is not in\n{}", self.text());
        self
    }
}
