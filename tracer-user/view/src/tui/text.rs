//! Styled text: measuring, shortening and wrapping it.

pub use crate::words::duration;
use ratatui::style::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::look::{self, FAINT, Look, PLAIN};
use crate::style::{Badge, Sign};

/// One line. Its strings may be unsafe: they are made safe as they are measured or drawn.
#[derive(Clone, Debug, Default)]
pub struct Text(pub Vec<(Style, String)>);

impl Text {
    pub fn new(style: Style, text: impl Into<String>) -> Self {
        Self::default().and(style, text)
    }

    pub fn plain(text: impl Into<String>) -> Self {
        Self::new(PLAIN, text)
    }

    pub fn sign(sign: Sign) -> Self {
        Self::badge(sign.into())
    }

    pub fn badge(badge: Badge) -> Self {
        Self::new(look::of_sign(badge.colour), badge.symbol)
    }

    #[must_use]
    pub fn and(mut self, style: Style, text: impl Into<String>) -> Self {
        self.0.push((style, text.into()));
        self
    }

    #[must_use]
    pub fn then(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    /// All of it in one style.
    #[must_use]
    pub fn restyled(self, style: Style) -> Self {
        Self(self.0.into_iter().map(|(_, text)| (style, text)).collect())
    }

    pub fn width(&self, look: Look) -> usize {
        self.0.iter().map(|(_, text)| look.text(text).width()).sum()
    }

    /// Cut to `width`, with a sign that it was.
    #[must_use]
    pub fn clipped(&self, look: Look, width: usize) -> Self {
        let mut letters = self.letters(look);
        if fitting(&letters, width) < letters.len() {
            letters.truncate(fitting(&letters, width.saturating_sub(1)));
            let style = letters.last().map_or(PLAIN, |letter| letter.0);
            letters.extend(look.text("…").chars().take(width).map(|sign| (style, sign)));
        }
        Self::from_letters(&letters)
    }

    /// Cut or filled to exactly `width`.
    #[must_use]
    pub fn column(&self, look: Look, width: usize) -> Self {
        let clipped = self.clipped(look, width);
        let gap = width.saturating_sub(clipped.width(look));
        clipped.and(PLAIN, " ".repeat(gap))
    }

    /// Broken at spaces where it can be. The first line follows `margin`, and the others are indented to match.
    pub fn wrapped(&self, look: Look, margin: Self, width: usize) -> Vec<Self> {
        let indent = margin.width(look);
        let width = width.saturating_sub(indent).max(2);
        let letters = self.letters(look);
        let (mut rest, mut margin, mut lines) = (letters.as_slice(), margin, Vec::new());
        loop {
            let fit = fitting(rest, width).max(1).min(rest.len());
            let space = rest.get(..=fit).and_then(|line| line.iter().rposition(|letter| letter.1 == ' '));
            let (line, after) = rest.split_at(space.filter(|&at| at > 0).unwrap_or(fit));
            lines.push(margin.then(Self::from_letters(line)));
            rest = &after[after.iter().take_while(|letter| letter.1 == ' ').count()..];
            if rest.is_empty() {
                return lines;
            }
            margin = Self::plain(" ".repeat(indent));
        }
    }

    pub fn letters(&self, look: Look) -> Vec<(Style, char)> {
        let mut letters = Vec::new();
        for (style, text) in &self.0 {
            letters.extend(look.text(text).chars().map(|letter| (*style, letter)));
        }
        letters
    }

    pub fn from_letters(letters: &[(Style, char)]) -> Self {
        let runs = letters.chunk_by(|left, right| left.0 == right.0);
        Self(runs.map(|run| (run[0].0, run.iter().map(|letter| letter.1).collect())).collect())
    }
}

/// How many letters fit in `width` columns.
fn fitting(letters: &[(Style, char)], width: usize) -> usize {
    let mut used = 0;
    let fits = |letter: &&(Style, char)| {
        used += letter.1.width().unwrap_or(0);
        used <= width
    };
    letters.iter().take_while(fits).count()
}

/// Labelled paragraphs, wrapped to one width.
pub struct Paragraphs {
    pub look: Look,
    pub width: usize,
    pub label_width: usize,
    pub lines: Vec<Text>,
}

impl Paragraphs {
    pub fn new(look: Look, width: u16, label_width: usize) -> Self {
        Self { look, width: width.into(), label_width, lines: Vec::new() }
    }

    pub fn add(&mut self, label: &str, text: Text) {
        self.add_after(label, Text::default(), text);
    }

    /// Later lines are indented past `lead`.
    pub fn add_after(&mut self, label: &str, lead: Text, text: Text) {
        let margin = Text::new(FAINT, format!(" {label:0$}", self.label_width)).then(lead);
        self.lines.extend(text.wrapped(self.look, margin, self.width));
    }

    /// Sentences, each behind a dash if there are several.
    pub fn add_list(&mut self, label: &str, items: &[String]) {
        for (index, item) in items.iter().enumerate() {
            let dash = Text::new(FAINT, if items.len() > 1 { "- " } else { "" });
            self.add_after(if index == 0 { label } else { "" }, dash, Text::plain(item));
        }
    }

    /// Only the first gets the label.
    pub fn add_all(&mut self, label: &str, style: Style, items: &[String]) {
        for (index, item) in items.iter().enumerate() {
            self.add(if index == 0 { label } else { "" }, Text::new(style, item));
        }
    }
}
