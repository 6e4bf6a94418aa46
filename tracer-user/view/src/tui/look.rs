//! What the terminal can show, and the styles.
//!
//! Only the terminal's own sixteen colours are used, on its own background, so a light theme works like a dark one.
//! Each colour goes with a sign or a word that says the same.

use std::fmt::Write;

use ratatui::style::{Color, Modifier, Style};

use crate::safe;
use crate::style::Sign;

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().add_modifier(Modifier::BOLD);
pub const FAINT: Style = Style::new().add_modifier(Modifier::DIM);
pub const SELECTED: Style = Style::new().add_modifier(Modifier::REVERSED);
pub const FOUND: Style = STRONG.add_modifier(Modifier::UNDERLINED);
pub const NAME: Style = PLAIN.fg(Color::Cyan);
pub const CHANGED: Style = STRONG.fg(Color::Magenta);
pub const GOOD: Style = STRONG.fg(Color::Green);
pub const BAD: Style = STRONG.fg(Color::Red);
/// Yellow letters vanish on white, so it is the background.
pub const UNSURE: Style = PLAIN.fg(Color::Black).bg(Color::Yellow);

const IN_ASCII: [(char, &str); 21] = [
    ('→', "->"),
    ('←', "<-"),
    ('↑', "^"),
    ('↓', "v"),
    ('►', ">"),
    ('◄', "<"),
    ('›', ">"),
    ('‹', "<"),
    ('▸', "+"),
    ('▾', "-"),
    ('─', "-"),
    ('━', "="),
    ('═', "="),
    ('│', "|"),
    ('└', "`-"),
    ('✓', "+"),
    ('✗', "X"),
    ('×', "x"),
    ('·', "|"),
    ('…', "~"),
    ('µ', "u"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Look {
    pub colour: bool,
    pub unicode: bool,
}

impl Look {
    pub const FULL: Self = Self { colour: true, unicode: true };

    /// From `NO_COLOR` and the locale. `variable` reads the environment.
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Self {
        let set = |name: &str| variable(name).filter(|value| !value.is_empty());
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(set).unwrap_or_default();
        Self { colour: set("NO_COLOR").is_none(), unicode: locale.to_lowercase().replace('-', "").contains("utf8") }
    }

    /// `raw` with nothing that the terminal would obey or cannot show. A second pass changes nothing.
    pub(super) fn text(self, raw: &str) -> String {
        let text = safe::text(raw);
        if self.unicode || text.is_ascii() {
            return text.into();
        }
        let mut ascii = String::new();
        for character in text.chars() {
            let _ = match IN_ASCII.iter().find(|row| row.0 == character) {
                Some(row) => ascii.write_str(row.1),
                None if character.is_ascii() => ascii.write_char(character),
                None => write!(ascii, "{}", character.escape_unicode()),
            };
        }
        ascii
    }

    pub(super) fn style(self, style: Style) -> Style {
        if self.colour { style } else { Style { fg: None, bg: None, ..style } }
    }
}

pub fn of_sign(sign: Sign) -> Style {
    match sign {
        Sign::Arrived => GOOD,
        Sign::Lost => BAD,
        Sign::Unsure => UNSURE,
    }
}
