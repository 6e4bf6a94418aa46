//! The list of flows, with their outcomes.

use ratatui::layout::Rect;

use crate::tui::app::{App, Pane};
use crate::tui::canvas::{Canvas, ClickTarget, row};
use crate::tui::flows::ListedFlow;
use crate::tui::look::{FAINT, PLAIN, STRONG};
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
        (flows.failures > 0).then(|| format!("{} not delivered", flows.failures)),
        (area.is_empty() && flows.listed.len() > 1).then(|| "[ ] turn".into()),
        flows.losses_only.then(|| "losses only".into()),
        (flows.forgotten > 0).then(|| format!("{} not kept", flows.forgotten)),
    ];
    canvas.put(heading, &Text::plain(remarks.into_iter().flatten().collect::<Vec<_>>().join(" · ") + " "));

    let rows: Vec<(usize, &ListedFlow)> =
        shown.filter_map(|index| Some((index, flows.get(flows.listed[index])?))).collect();
    let widest =
        |text: fn(&ListedFlow) -> &str| rows.iter().map(|row| Text::plain(text(row.1)).width(look)).max().unwrap_or(0);
    let most = usize::from(area.width) * 3 / 10;
    let (source, destination) = (widest(|flow| &flow.original.source), widest(|flow| &flow.original.destination));
    for (offset, &(index, flow)) in rows.iter().enumerate() {
        let original = &flow.original;
        let text = Text::new(FAINT, format!("{:>7} ", duration(flow.began)))
            .then(Text::badge(flow.badge))
            .and(PLAIN, format!(" {:4} ", original.protocol))
            .then(Text::plain(&original.source).column(look, source.min(most)))
            .and(PLAIN, " → ")
            .then(Text::plain(&original.destination).column(look, destination.min(most)))
            .and(STRONG, format!("  {}", flow.result))
            .and(PLAIN, if flow.namespace.is_empty() { "" } else { " in " })
            .and(PLAIN, &flow.namespace)
            .and(
                STRONG,
                if flow.repaired_losses > 0 { format!(", {} lost", flow.repaired_losses) } else { String::new() },
            )
            .and(FAINT, flow.service.as_ref().map(|service| format!("  Service {service}")).unwrap_or_default());
        canvas.item(row(area, offset), text, index == selected, focused, ClickTarget::Row(Pane::Flows, index));
    }
}
