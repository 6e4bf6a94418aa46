//! What COMMAND printed.

use std::collections::VecDeque;

use crate::tui::look::{FAINT, Look};
use crate::tui::text::Text;

const MOST_LINES: usize = 500;
const LONGEST_LINE: usize = 500;

/// The last lines of the command's output.
#[derive(Default)]
pub struct Output {
    lines: VecDeque<Vec<u8>>,
    /// A carriage return came last. Unless a line feed follows, the line is written anew, as a progress meter's is.
    returned: bool,
    cut: bool,
}

impl Output {
    pub fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let returned = std::mem::replace(&mut self.returned, byte == b'\r');
            if self.lines.is_empty() {
                self.lines.push_back(Vec::new());
            }
            let Some(line) = self.lines.back_mut() else { return };
            match byte {
                b'\r' => {}
                b'\n' => self.lines.push_back(Vec::new()),
                _ if returned => *line = vec![byte],
                b'\t' => line.resize((line.len() + 1).next_multiple_of(8).min(LONGEST_LINE.max(line.len())), b' '),
                // A long line is broken between two characters. Bytes that are not UTF-8 delay that by three at most.
                _ if line.len() >= LONGEST_LINE + if byte & 0xc0 == 0x80 { 3 } else { 0 } => {
                    self.lines.push_back(vec![byte])
                }
                _ => line.push(byte),
            }
            if self.lines.len() > MOST_LINES {
                self.lines.pop_front();
                self.cut = true;
            }
        }
    }

    pub fn lines(&self, look: Look, width: u16) -> Vec<Text> {
        if self.lines.is_empty() {
            return vec![Text::new(FAINT, " The command has printed nothing.")];
        }
        let whole = self.lines.len() - usize::from(self.lines.back().is_some_and(Vec::is_empty));
        let wrap =
            |line: &Vec<u8>| Text::plain(String::from_utf8_lossy(line)).wrapped(look, Text::plain(" "), width.into());
        let note = self.cut.then(|| Text::new(FAINT, " Earlier lines were not kept."));
        note.into_iter().chain(self.lines.iter().take(whole).flat_map(wrap)).collect()
    }
}
