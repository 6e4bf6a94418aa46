//! The path as a map: the request from left to right, and the reply below it, from right to left.

use ratatui::layout::Rect;

use crate::style::Sign;
use crate::tui::canvas::{Canvas, ClickTarget, row};
use crate::tui::look::{FAINT, Look, NAME, PLAIN, SELECTED};
use crate::tui::selection::{Selection, ending};
use crate::tui::text::Text;
use lasthop_analysis::report::{Fate, Flow, Hop, Step};
use lasthop_model::Direction;

pub const HEIGHT: u16 = 2;
const LABEL: usize = 11;
const LONGEST_NAME: usize = 32;
const SHORTEST_NAME: usize = 6;
/// A routing loop has far more stops than fit, so only this many on each side of the selection are laid out.
const NEARBY_STOPS: usize = 24;

/// A packet's stay in one namespace.
struct Stop<'a> {
    name: &'a str,
    hops: std::ops::Range<usize>,
    /// The tunnel or network by which it came from the stop before. None for a plain link.
    transport: Option<String>,
}

struct PacketPath<'a> {
    packet: usize,
    stops: Vec<Stop<'a>>,
    /// None if it goes on past the last stop.
    sign: Option<Sign>,
    fate: Fate,
}

/// The indexes of the request's and the reply's stops that are drawn above one another.
type Column = [Option<usize>; 2];

fn transport(before: &Hop, hop: &Hop) -> Option<String> {
    let wire = [before, hop].iter().any(|hop| matches!(hop.step, Step::Wire { .. }));
    before.headers.tunnel_name().or(wire.then_some("network")).map(str::to_owned)
}

/// The selected packet if it goes in `direction`, else the verdict's, else the one nearest to the selected.
fn path(selection: &Selection, direction: Direction) -> Option<PacketPath<'_>> {
    let flow: &Flow = &selection.flow;
    let going = (0..flow.packets.len()).filter(|&index| flow.packets[index].direction == direction);
    let packet = going.min_by_key(|&index| {
        (index != selection.packet, Some(index) != flow.verdict.place.packet, index.abs_diff(selection.packet))
    })?;
    let hops = &flow.packets[packet].hops;
    let mut stops: Vec<Stop<'_>> = Vec::new();
    for (index, hop) in hops.iter().enumerate() {
        match stops.last_mut() {
            Some(stop) if stop.name == &*hop.namespace || matches!(hop.step, Step::Wire { .. }) => {
                stop.hops.end = index + 1
            }
            _ => {
                let transport = index.checked_sub(1).and_then(|before| transport(&hops[before], hop));
                stops.push(Stop { name: &hop.namespace, hops: index..index + 1, transport });
            }
        }
    }
    let selected = stops.iter().position(|stop| packet == selection.packet && stop.hops.contains(&selection.hop));
    let middle = selected.unwrap_or(stops.len());
    let sign = (stops.len() <= middle + NEARBY_STOPS).then(|| ending(flow, packet).1);
    stops.truncate(middle + NEARBY_STOPS);
    stops.drain(..middle.saturating_sub(NEARBY_STOPS));
    Some(PacketPath { packet, stops, sign, fate: flow.packets[packet].fate })
}

/// Lines the reply's stops up with the request's, from the far end back.
fn columns(request: &[Stop<'_>], reply: &[Stop<'_>]) -> Vec<Column> {
    let (mut columns, mut unplaced) = (Vec::new(), request.len());
    for (index, stop) in reply.iter().enumerate() {
        let same = request[..unplaced].iter().rposition(|other| other.name == stop.name);
        if let Some(same) = same {
            columns.extend((same + 1..unplaced).rev().map(|passed| [Some(passed), None]));
            unplaced = same;
        }
        columns.push([same, Some(index)]);
    }
    columns.extend((0..unplaced).rev().map(|passed| [Some(passed), None]));
    columns.reverse();
    columns
}

struct Map<'a> {
    look: Look,
    paths: [Option<PacketPath<'a>>; 2],
    columns: Vec<Column>,
    longest_name: usize,
}

impl Map<'_> {
    fn stop(&self, side: usize, column: usize) -> Option<&Stop<'_>> {
        self.paths[side].as_ref()?.stops.get(self.columns.get(column)?[side]?)
    }

    fn name(&self, column: usize) -> Text {
        let stop = self.stop(0, column).or(self.stop(1, column));
        Text::new(NAME, stop.map_or("", |stop| stop.name)).clipped(self.look, self.longest_name)
    }

    /// The stop that one side comes to through the gap before `column`.
    fn entered(&self, side: usize, column: usize) -> Option<&Stop<'_>> {
        self.stop(side, column.checked_sub(side)?)
    }

    /// The first and last columns in which a side has a stop.
    fn span(&self, side: usize) -> Option<(usize, usize)> {
        let mut present = (0..self.columns.len()).filter(|&column| self.stop(side, column).is_some());
        let first = present.next()?;
        Some((first, present.next_back().unwrap_or(first)))
    }

    /// What one side draws in the gap before `column`.
    fn gap(&self, side: usize, column: usize) -> Text {
        let label = |side| self.entered(side, column).and_then(|stop| stop.transport.as_deref());
        let longest = label(0).map(str::len).max(label(1).map(str::len)).unwrap_or(0);
        let width = if column == 0 || column == self.columns.len() { 2 } else { 5 + longest };
        let blank = |width| Text::plain(" ".repeat(width));
        let (Some(path), Some((first, last))) = (&self.paths[side], self.span(side)) else { return blank(width) };
        let sign = path.sign.map_or_else(|| Text::new(FAINT, "…"), Text::sign);
        if side == 0 && column == last + 1 {
            let fate = match path.fate {
                Fate::Left if path.sign.is_some() => " left",
                Fate::Dropped if path.sign == Some(Sign::Lost) => " here",
                _ => "",
            };
            return blank(1)
                .then(sign)
                .and(FAINT, if column == self.columns.len() { fate } else { "" })
                .and(PLAIN, " ".repeat(width - 2));
        }
        if side == 1 && column == first {
            return blank(width - 2).then(sign).then(blank(1));
        }
        if column <= first || column > last {
            return blank(width);
        }
        let (text, rule) = label(side).map_or(("", "─"), |label| (label, "═"));
        let fill = rule.repeat(width - 4 - text.len());
        let head = |arrow| if self.entered(side, column).is_some() { arrow } else { rule };
        Text::plain(if side == 0 {
            format!(" {rule}{text}{fill}{} ", head("►"))
        } else {
            format!(" {}{fill}{text}{rule} ", head("◄"))
        })
    }

    fn width(&self, columns: std::ops::Range<usize>) -> usize {
        columns
            .map(|column| self.name(column).width(self.look) + self.gap(0, column + 1).width(self.look))
            .sum::<usize>()
            + 2
    }
}

pub fn draw(canvas: &mut Canvas<'_>, area: Rect, selection: &Selection) {
    let paths = [Direction::Request, Direction::Reply].map(|direction| path(selection, direction));
    let stops = |side: usize| paths[side].as_ref().map_or(&[][..], |path| &path.stops);
    let columns = columns(stops(0), stops(1));
    let count = columns.len();
    let mut map = Map { look: canvas.look, paths, columns, longest_name: LONGEST_NAME };
    let room = usize::from(area.width).saturating_sub(LABEL);
    while map.longest_name > SHORTEST_NAME && map.width(0..count) > room {
        map.longest_name -= 2;
    }
    let is_selected = |side: usize, column| {
        map.paths[side].as_ref().is_some_and(|path| path.packet == selection.packet)
            && map.stop(side, column).is_some_and(|stop| stop.hops.contains(&selection.hop))
    };
    let selected = (0..count).find(|&column| is_selected(0, column) || is_selected(1, column)).unwrap_or(0);
    let start = (0..selected).find(|&start| map.width(start..selected + 1) <= room).unwrap_or(selected);

    for (side, label) in ["   request", "   reply  "].into_iter().enumerate() {
        let mut line = row(area, side);
        canvas.append(&mut line, &Text::new(FAINT, label), None);
        let (Some(path), Some((first, last))) = (&map.paths[side], map.span(side)) else {
            canvas.put(line, &Text::new(FAINT, "   none seen"));
            continue;
        };
        let lead = if start == 0 { map.gap(side, 0) } else { Text::new(FAINT, "… ") };
        canvas.append(&mut line, &Text::plain(" ").then(lead), None);
        for column in start..count {
            let name = map.name(column);
            let filler = if (first..last).contains(&column) { "─" } else { " " };
            let (text, target) = match map.stop(side, column) {
                Some(stop) => (name, Some(ClickTarget::Hop { packet: path.packet, hop: stop.hops.start })),
                None => (Text::plain(filler.repeat(name.width(map.look))), None),
            };
            canvas.append(&mut line, &if is_selected(side, column) { text.restyled(SELECTED) } else { text }, target);
            canvas.append(&mut line, &map.gap(side, column + 1), None);
        }
        // A reset that arrives must not be taken for a healthy answer.
        if side == 1 {
            let label = Text::new(FAINT, format!(" {}", selection.flow.packets[path.packet].label));
            canvas.append(&mut line, &label, Some(ClickTarget::Packet(path.packet)));
        }
    }
}
