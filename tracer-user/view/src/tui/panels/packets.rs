//! A flow's packets, as tabs above the hops.

use ratatui::layout::Rect;

use crate::tui::canvas::{Canvas, ClickTarget};
use crate::tui::look::{FAINT, PLAIN, SELECTED};
use crate::tui::selection::{Selection, ending};
use crate::tui::text::Text;
use lasthop_model::Direction;

/// Kept for the count of tabs that do not fit, on each side.
const COUNTER: usize = 5;

pub fn draw(canvas: &mut Canvas<'_>, mut line: Rect, selection: &Selection) {
    let (flow, look) = (&selection.flow, canvas.look);
    let tab = |index: usize| {
        let packet = &flow.packets[index];
        let back = if packet.direction == Direction::Reply { "◄" } else { "" };
        let times = if packet.count > 1 { format!(" ×{}", packet.count) } else { String::new() };
        let label = format!("{back}{}{times} ", packet.label);
        let sign = Text::sign(ending(flow, index).1);
        if index == selection.packet {
            Text::plain(format!("[{label}")).then(sign).and(PLAIN, "]").restyled(SELECTED)
        } else {
            Text::plain(format!(" {label}")).then(sign).and(PLAIN, " ")
        }
    };
    if flow.packets.is_empty() {
        return;
    }
    let mut shown = selection.packet..selection.packet + 1;
    let mut room = usize::from(line.width).saturating_sub(2 * COUNTER + tab(selection.packet).width(look));
    let mut fits = |index| room.checked_sub(tab(index).width(look)).map(|left| room = left).is_some();
    while shown.start > 0 && fits(shown.start - 1) {
        shown.start -= 1;
    }
    while shown.end < flow.packets.len() && fits(shown.end) {
        shown.end += 1;
    }
    if shown.start > 0 {
        canvas.append(
            &mut line,
            &Text::new(FAINT, format!("‹{}", shown.start)),
            Some(ClickTarget::Packet(shown.start - 1)),
        );
    }
    for index in shown.clone() {
        canvas.append(&mut line, &tab(index), Some(ClickTarget::Packet(index)));
    }
    if shown.end < flow.packets.len() {
        let more = Text::new(FAINT, format!(" {}› ", flow.packets.len() - shown.end));
        canvas.append(&mut line, &more, Some(ClickTarget::Packet(shown.end)));
    }
}
