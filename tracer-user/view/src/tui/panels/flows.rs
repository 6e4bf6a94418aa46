//! The list of flows, with their outcomes.

use ratatui::layout::Rect;

use crate::tui::app::{App, Pane};
use crate::tui::arrangement::Grouping;
use crate::tui::canvas::{Canvas, ClickTarget, row};
use crate::tui::flows::ListedFlow;
use crate::tui::look::{FAINT, Look, PLAIN, STRONG};
use crate::tui::text::{Text, duration};

/// If `area` is one row high, only the heading is drawn, which counts the flows.
pub fn draw(canvas: &mut Canvas<'_>, mut area: Rect, app: &mut App) {
    let (flows, look, focused) = (&app.flows, canvas.look, app.focus == Pane::Flows);
    let selected = flows.position(app.selection.as_ref().map(|selection| selection.number));
    let mut heading = canvas.heading(&mut area, "Flows", Pane::Flows, focused);
    let shown = app.scrolls[Pane::Flows as usize].follow(selected, flows.listed.len(), area.height);
    if !area.is_empty() {
        canvas.overflow(&mut heading, &shown, flows.listed.len());
    }
    let remarks = [
        Some(format!("{} of {}", (selected + 1).min(flows.listed.len()), flows.listed.len())),
        (area.is_empty() && flows.listed.len() > 1).then(|| "[ ] turn".into()),
        (flows.forgotten > 0).then(|| format!("{} not kept", flows.forgotten)),
    ];
    let remarks = remarks.into_iter().flatten().chain(flows.arrangement.remarks().map(str::to_owned));
    canvas.put(heading, &Text::plain(remarks.collect::<Vec<_>>().join(" · ") + " "));

    let rows: Vec<(usize, &ListedFlow)> =
        shown.filter_map(|index| Some((index, flows.get(flows.listed[index].number)?))).collect();
    let widest =
        |text: fn(&ListedFlow) -> &str| rows.iter().map(|row| Text::plain(text(row.1)).width(look)).max().unwrap_or(0);
    let most = usize::from(area.width) * 3 / 10;
    let (source, destination) = (widest(|flow| &flow.original.source), widest(|flow| &flow.original.destination));
    for (offset, &(index, flow)) in rows.iter().enumerate() {
        let text = match flows.arrangement.grouping {
            Grouping::ByVerdict => group(flow, flows.listed[index].flows),
            _ => single(flow, look, [source.min(most), destination.min(most)]),
        };
        canvas.item(row(area, offset), text, index == selected, focused, ClickTarget::Row(Pane::Flows, index));
    }
}

fn place(flow: &ListedFlow) -> String {
    if flow.namespace.is_empty() { String::new() } else { format!(" in {}", flow.namespace) }
}

/// `widths` are those of the source's column and of the destination's.
fn single(flow: &ListedFlow, look: Look, widths: [usize; 2]) -> Text {
    let original = &flow.original;
    let began = if flow.is_onward { "└".into() } else { duration(flow.began) };
    let lost = (flow.repaired_losses > 0).then(|| format!(", {} lost", flow.repaired_losses));
    let time = flow.nanoseconds.map(|time| format!("  {}", duration(time)));
    let service = flow.service.as_ref().map(|service| format!("  Service {service}"));
    Text::new(FAINT, format!("{began:>7} "))
        .then(Text::badge(flow.badge))
        .and(PLAIN, format!(" {:4} ", original.protocol))
        .then(Text::plain(&original.source).column(look, widths[0]))
        .and(PLAIN, " → ")
        .then(Text::plain(&original.destination).column(look, widths[1]))
        .and(STRONG, format!("  {}", flow.result))
        .and(PLAIN, place(flow))
        .and(STRONG, lost.unwrap_or_default())
        .and(FAINT, time.unwrap_or_default() + &service.unwrap_or_default())
}

fn group(example: &ListedFlow, count: usize) -> Text {
    let to = example.service.as_ref().unwrap_or(&example.original.destination);
    Text::new(STRONG, format!("{count:>6}× "))
        .then(Text::badge(example.badge))
        .and(STRONG, format!(" {}", example.result))
        .and(PLAIN, if example.has_failed { place(example) } else { String::new() })
        .and(FAINT, format!("  {}to {to}", if count > 1 { "the first " } else { "" }))
}
