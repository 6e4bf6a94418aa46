//! The keys and the signs.

use ratatui::layout::Rect;

use crate::tui::app::{App, Pane};
use crate::tui::canvas::Canvas;
use crate::tui::keys::{self, BINDINGS};
use crate::tui::look::{BAD, CHANGED, FAINT, GOOD, PLAIN, STRONG, UNSURE};
use crate::tui::text::Text;

const KEYS: usize = 12;
const COLUMN: usize = 39;

pub fn draw(canvas: &mut Canvas<'_>, mut area: Rect, app: &mut App) {
    let look = canvas.look;
    let mut heading = canvas.heading(&mut area, "Help", Pane::Help, true);
    let entry = |key: Text, meaning: &str| Text::plain(" ").then(key.column(look, KEYS)).and(PLAIN, meaning);
    let keys = BINDINGS.iter().map(|binding| {
        let names: Vec<String> = binding.keys.iter().map(|&key| keys::name(key)).collect();
        entry(Text::new(STRONG, names.join(" ")), binding.help)
    });
    let signs = [
        (GOOD, "✓", "arrived"),
        (BAD, "✗", "dropped or refused"),
        (UNSURE, "?", "left the node, or unknown"),
        (BAD, "!", "the rule to blame"),
        (CHANGED, "*", "a header changes"),
        (STRONG, "▸", "folded rules"),
        (PLAIN, "═", "a tunnel, or a network"),
        (PLAIN, "◄", "a reply"),
    ];
    let signs = signs.map(|(style, sign, meaning)| entry(Text::new(style, sign), meaning));

    let columns = (usize::from(area.width) / COLUMN).clamp(1, 2);
    let mut lines = Vec::new();
    for section in [keys.collect(), signs.to_vec()] {
        let height = section.len().div_ceil(columns);
        let across = |top| section.iter().skip(top).step_by(height).map(|entry| entry.column(look, COLUMN));
        lines.extend((0..height).map(|top| across(top).fold(Text::default(), Text::then)));
        lines.push(Text::default());
    }
    lines.push(Text::new(FAINT, " Click or scroll anywhere. Hold Shift to select text with the mouse."));
    canvas.page(area, &mut heading, &lines, &mut app.scrolls[Pane::Help as usize]);
}
