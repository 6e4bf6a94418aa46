//! Keys, clicks and the wheel.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::app::{App, Pane, Purpose, Request};
use super::canvas::Spot;
use super::keys::{self, Command};

const LONGEST_ANSWER: usize = 1024;
const WHEEL_ROWS: isize = 3;

impl App {
    pub fn handle(&mut self, event: &Event) -> Option<Request> {
        match *event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.key(key),
            Event::Mouse(mouse) if self.prompt.is_none() => self.mouse(mouse),
            // Pasted text is never taken for keys: an `r` in it would run a command again.
            Event::Paste(ref text) => {
                self.prompt.as_ref()?;
                text.trim().chars().take(LONGEST_ANSWER).for_each(|letter| drop(self.edit(KeyCode::Char(letter))));
                None
            }
            _ => None,
        }
    }

    fn key(&mut self, key: KeyEvent) -> Option<Request> {
        self.notice = None;
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL), &mut self.prompt) {
            (KeyCode::Char('c'), true, _) => Some(Request::Quit),
            (KeyCode::Char('u'), true, Some(prompt)) => {
                prompt.text.clear();
                None
            }
            (KeyCode::Char('h'), true, Some(_)) => self.edit(KeyCode::Backspace),
            (_, true, _) => None,
            (code, _, Some(_)) => self.edit(code),
            (code, _, None) => self.obey(keys::command(code)?),
        }
    }

    fn edit(&mut self, key: KeyCode) -> Option<Request> {
        let mut prompt = self.prompt.take()?;
        match (key, prompt.purpose) {
            (KeyCode::Esc, _) => return None,
            (KeyCode::Enter, Purpose::Save) => return Some(Request::Save(prompt.text.trim().into())),
            (KeyCode::Enter, Purpose::Search) => {
                self.sought = prompt.text.trim().to_ascii_lowercase();
                self.search(true);
                return None;
            }
            (KeyCode::Backspace, _) => drop(prompt.text.pop()),
            (KeyCode::Char(letter), _) if prompt.proposed => prompt.text = letter.into(),
            (KeyCode::Char(letter), _) if prompt.text.len() < LONGEST_ANSWER => prompt.text.push(letter),
            _ => {}
        }
        prompt.proposed = false;
        self.prompt = Some(prompt);
        None
    }

    fn mouse(&mut self, mouse: MouseEvent) -> Option<Request> {
        let at = Position::new(mouse.column, mouse.row);
        let mut spots = self.spots.iter().rev().filter(|spot| spot.0.contains(at)).map(|spot| spot.1);
        let direction = match mouse.kind {
            MouseEventKind::Down(MouseButton::Left) => {
                let spot = spots.next()?;
                return self.click(spot);
            }
            MouseEventKind::ScrollUp => -1,
            MouseEventKind::ScrollDown => 1,
            _ => return None,
        };
        let pane = spots.find_map(|spot| if let Spot::Pane(pane) = spot { Some(pane) } else { None })?;
        // In a list the wheel moves the selection, which must be able to stop at every row.
        let is_list = matches!(pane, Pane::Flows | Pane::Hops | Pane::Compare);
        self.move_by(pane, if is_list { direction } else { direction * WHEEL_ROWS });
        None
    }

    fn click(&mut self, spot: Spot) -> Option<Request> {
        (self.notice, self.steered) = (None, true);
        match spot {
            Spot::Key(command) => return self.obey(command),
            Spot::Pane(pane) => self.focus = pane,
            Spot::Row(pane, row) if self.focus == pane && self.row_of(pane) == row => return self.obey(Command::Open),
            Spot::Row(pane, row) => {
                self.focus = pane;
                self.move_to(pane, row);
            }
            Spot::Packet(packet) => self.selection.as_mut()?.go_to_packet(packet),
            Spot::Hop { packet, hop } => self.selection.as_mut()?.go_to_hop(packet, hop),
        }
        self.scrolls[Pane::Detail as usize].top = 0;
        None
    }
}
