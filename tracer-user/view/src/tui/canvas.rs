//! Drawing. Every string passes through here, where it is made safe for the terminal and clipped to its area.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;

use super::app::Pane;
use super::keys::Command;
use super::look::{FAINT, FOUND, Look, PLAIN, SELECTED, STRONG};
use super::text::Text;

/// What a click on some part of the screen means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClickTarget {
    Pane(Pane),
    /// A row of a list.
    Row(Pane, usize),
    Hop {
        packet: usize,
        hop: usize,
    },
    Packet(usize),
    Key(Command),
}

/// The part of a list or a text that is in view.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scroll {
    pub top: usize,
    /// The number of rows in the last frame.
    pub height: usize,
}

impl Scroll {
    /// Moves as little as keeps `selected` in view, with a row to spare. Gives the rows to draw.
    pub fn follow(&mut self, selected: usize, length: usize, height: u16) -> std::ops::Range<usize> {
        let spare = usize::from(height > 4);
        self.top =
            self.top.min(selected.saturating_sub(spare)).max((selected + spare + 1).saturating_sub(height.into()));
        self.within(length, height)
    }

    pub fn within(&mut self, length: usize, height: u16) -> std::ops::Range<usize> {
        self.height = height.into();
        self.top = self.top.min(length.saturating_sub(self.height));
        self.top..length.min(self.top + self.height)
    }
}

pub struct Canvas<'a> {
    pub buffer: &'a mut Buffer,
    pub look: Look,
    /// What the user searched for, in lower case. It is underlined wherever it appears.
    pub search_text: Vec<char>,
    /// Where two areas overlap, the later one gets the click.
    pub click_targets: Vec<(Rect, ClickTarget)>,
}

/// The row of `area` at `offset`, which is empty if there is none.
pub fn row(area: Rect, offset: usize) -> Rect {
    match u16::try_from(offset) {
        Ok(offset) if offset < area.height => Rect { y: area.y + offset, height: 1, ..area },
        _ => Rect::ZERO,
    }
}

/// Takes up to `height` rows off the top of `area`.
pub fn take_top(area: &mut Rect, height: u16) -> Rect {
    let taken = Rect { height: height.min(area.height), ..*area };
    *area = Rect { y: taken.bottom(), height: area.height - taken.height, ..*area };
    taken
}

pub fn take_bottom(area: &mut Rect, height: u16) -> Rect {
    let top = take_top(area, area.height.saturating_sub(height));
    std::mem::replace(area, top)
}

pub fn take_left(area: &mut Rect, width: usize) -> Rect {
    let taken = Rect { width: width.min(area.width.into()) as u16, ..*area };
    *area = Rect { x: taken.right(), width: area.width - taken.width, ..*area };
    taken
}

impl Canvas<'_> {
    /// Draws on the first row of `area`.
    pub fn put(&mut self, area: Rect, text: &Text) {
        if area.is_empty() {
            return;
        }
        let mut x = area.x;
        for (style, text) in self.marked(text.clipped(self.look, area.width.into())).0 {
            // Without the reset, text on a heading would keep the bold or dim style of the line under it.
            let style = Style::reset().patch(self.look.style(style));
            x = self.buffer.set_stringn(x, area.y, text, (area.right() - x).into(), style).0;
        }
    }

    /// Draws at the start of `area`, and takes that part off it.
    pub fn append(&mut self, area: &mut Rect, text: &Text, target: Option<ClickTarget>) {
        let taken = take_left(area, text.width(self.look));
        self.put(taken, text);
        self.click_targets.extend(target.map(|target| (taken, target)));
    }

    pub fn lines(&mut self, area: Rect, lines: &[Text]) {
        for (offset, line) in lines.iter().take(area.height.into()).enumerate() {
            self.put(row(area, offset), line);
        }
    }

    /// A row of a list. The selected one has a pointer, and is highlighted while its pane has the focus.
    pub fn item(&mut self, area: Rect, text: Text, selected: bool, focused: bool, target: ClickTarget) {
        let text = Text::new(STRONG, if selected { "›" } else { " " }).then(text);
        if selected && focused {
            self.put(area, &text.column(self.look, area.width.into()).restyled(SELECTED));
        } else {
            self.put(area, &text);
        }
        self.click_targets.push((area, target));
    }

    /// Takes a row off `area` for a horizontal line with the pane's name. Gives the part of that row after the name.
    pub fn heading(&mut self, area: &mut Rect, name: &str, pane: Pane, focused: bool) -> Rect {
        let mut line = self.separator(area, pane, focused);
        self.append(&mut line, &Text::new(STRONG, format!(" {name} ")), None);
        line
    }

    /// Takes a row off `area` for a horizontal line. Gives the part of that row in which a name can go.
    pub fn separator(&mut self, area: &mut Rect, pane: Pane, focused: bool) -> Rect {
        self.click_targets.push((*area, ClickTarget::Pane(pane)));
        let mut line = take_top(area, 1);
        let (style, stroke) = if focused { (STRONG, "━") } else { (FAINT, "─") };
        self.put(line, &Text::new(style, stroke.repeat(line.width.into())));
        take_left(&mut line, 1);
        line
    }

    /// Says at the end of a heading how many rows are out of view.
    pub fn overflow(&mut self, heading: &mut Rect, shown: &std::ops::Range<usize>, length: usize) {
        let count = |arrow, rows: usize| if rows > 0 { format!(" {arrow}{rows}") } else { String::new() };
        let text = count("↑", shown.start) + &count("↓", length - shown.end);
        if !text.is_empty() {
            let text = Text::new(PLAIN, text + " ");
            let before = take_left(heading, usize::from(heading.width).saturating_sub(text.width(self.look) + 1));
            self.put(std::mem::replace(heading, before), &text);
        }
    }

    /// Lines that scroll below a heading.
    pub fn page(&mut self, area: Rect, heading: &mut Rect, lines: &[Text], scroll: &mut Scroll) {
        let shown = scroll.within(lines.len(), area.height);
        self.overflow(heading, &shown, lines.len());
        self.lines(area, &lines[shown]);
    }

    fn marked(&self, text: Text) -> Text {
        if self.search_text.is_empty() {
            return text;
        }
        let mut letters = text.letters(self.look);
        for start in 0..(letters.len() + 1).saturating_sub(self.search_text.len()) {
            let window = &mut letters[start..start + self.search_text.len()];
            if window
                .iter()
                .zip(&self.search_text)
                .all(|(letter, search_text)| letter.1.to_ascii_lowercase() == *search_text)
            {
                window.iter_mut().for_each(|letter| letter.0 = letter.0.patch(FOUND));
            }
        }
        Text::from_letters(&letters)
    }
}
