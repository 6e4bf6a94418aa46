//! Keys, clicks and the wheel.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::app::{App, Pane, Purpose, Request};
use super::canvas::ClickTarget;
use super::keys::{self, Command};

const LONGEST_ANSWER: usize = 1024;
const WHEEL_ROWS: isize = 3;

impl App {
    pub fn handle(&mut self, event: &Event) -> Option<Request> {
        self.refresh_list();
        if self.table.as_ref().is_some_and(|table| !table.is_hidden) {
            return self.handle_at_the_table(event);
        }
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
            (code, _, None) => match (keys::command(code)?, &mut self.table) {
                (Command::Quit | Command::Back, Some(table)) if self.focus == Pane::Hops => {
                    table.is_hidden = false;
                    None
                }
                (Command::Quit, Some(_)) => self.run_command(Command::Back),
                (command, _) => self.run_command(command),
            },
        }
    }

    fn edit(&mut self, key: KeyCode) -> Option<Request> {
        let mut prompt = self.prompt.take()?;
        match (key, prompt.purpose) {
            (KeyCode::Esc, _) => return None,
            (KeyCode::Enter, Purpose::Save) => return Some(Request::Save(prompt.text.trim().into())),
            (KeyCode::Enter, Purpose::Search) => {
                self.search_text = prompt.text.trim().to_ascii_lowercase();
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
        let mut click_targets =
            self.click_targets.iter().rev().filter(|target| target.0.contains(at)).map(|target| target.1);
        let direction = match mouse.kind {
            MouseEventKind::Down(MouseButton::Left) => {
                let target = click_targets.next()?;
                return self.click(target);
            }
            MouseEventKind::ScrollUp => -1,
            MouseEventKind::ScrollDown => 1,
            _ => return None,
        };
        let pane =
            click_targets.find_map(|target| if let ClickTarget::Pane(pane) = target { Some(pane) } else { None })?;
        // In a list the wheel moves the selection, which must be able to stop at every row.
        let is_list = matches!(pane, Pane::Flows | Pane::Hops | Pane::Compare);
        self.move_by(pane, if is_list { direction } else { direction * WHEEL_ROWS });
        None
    }

    fn click(&mut self, target: ClickTarget) -> Option<Request> {
        (self.notice, self.user_moved) = (None, true);
        match target {
            ClickTarget::Key(command) => return self.run_command(command),
            ClickTarget::Pane(pane) => self.focus = pane,
            ClickTarget::Row(pane, row) if self.focus == pane && self.row_of(pane) == row => {
                return self.run_command(Command::Open);
            }
            ClickTarget::Row(pane, row) => {
                self.focus = pane;
                self.move_to(pane, row);
            }
            ClickTarget::Packet(packet) => self.selection.as_mut()?.go_to_packet(packet),
            ClickTarget::Hop { packet, hop } => self.selection.as_mut()?.go_to_hop(packet, hop),
        }
        self.scrolls[Pane::Detail as usize].top = 0;
        None
    }
}
