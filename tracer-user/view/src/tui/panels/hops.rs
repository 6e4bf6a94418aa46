//! The selected packet's hops, grouped by namespace.

use ratatui::layout::Rect;

use super::packets;
use crate::fold::{Kind, Line};
use crate::style::Sign;
use crate::tui::app::{App, Pane};
use crate::tui::canvas::{Canvas, ClickTarget, row};
use crate::tui::look::{BAD, CHANGED, FAINT, NAME, PLAIN, STRONG};
use crate::tui::selection::{Selection, ending, is_rule};
use crate::tui::text::{Text, duration};
use crate::tui::tree::{self, Row};
use crate::words;
use lasthop_analysis::report::{Hop, Step};
use lasthop_model::{Action, IpvsStep, Rule};

const DEEPEST_INDENT: usize = 8;

pub fn draw(canvas: &mut Canvas<'_>, mut area: Rect, app: &mut App) {
    let (look, focused) = (canvas.look, app.focus == Pane::Hops);
    let mut heading = canvas.heading(&mut area, "Hops", Pane::Hops, focused);
    let Some(selection) = &app.selection else { return };
    let (hops, rows, selected) = (selection.hops(), selection.rows(), selection.row());
    let shown = app.scrolls[Pane::Hops as usize].follow(selected, rows.len(), area.height);
    canvas.overflow(&mut heading, &shown, rows.len());
    packets::draw(canvas, heading, selection);
    if hops.is_empty() {
        canvas.put(area, &Text::new(FAINT, " No packet of this flow was seen."));
    }

    let stays = hops.chunk_by(|hop, next| hop.namespace == next.namespace);
    let widest = stays.map(|stay| Text::plain(&*stay[0].namespace).width(look)).max().unwrap_or(0);
    let mut above = None;
    for (offset, index) in shown.enumerate() {
        let hop = &hops[rows[index].hop];
        let name = if above.replace(&hop.namespace) == Some(&hop.namespace) { "" } else { &hop.namespace };
        let gap = index
            .checked_sub(1)
            .map(|before| format!("+{}", duration(hop.time.saturating_sub(hops[rows[before].hop].time))));
        let line = selection.folded.as_ref().map(|lines| &lines[index]);
        let text = Text::new(NAME, name)
            .column(look, widest.min(usize::from(area.width) / 6))
            .and(FAINT, format!(" {:>8} ", gap.unwrap_or_else(|| duration(hop.time))))
            .then(sign(selection, &rows[index]))
            .and(PLAIN, " ")
            .then(line.map_or_else(|| step(hops, &rows[index]), folded_line));
        canvas.item(row(area, offset), text, index == selected, focused, ClickTarget::Row(Pane::Hops, index));
    }
}

fn folded_line(line: &Line) -> Text {
    let style = match (line.sign, line.kind) {
        (Some(Sign::Lost), _) => BAD,
        (_, Kind::Translation | Kind::Tunnel) => CHANGED,
        _ => PLAIN,
    };
    Text::new(style, &line.text)
}

fn changes_address(step: &Step) -> bool {
    match step {
        Step::Translate { .. } | Step::Encapsulate { .. } | Step::Decapsulate { .. } => true,
        Step::Ipvs { step, .. } => *step != IpvsStep::NoBackend,
        _ => false,
    }
}

fn sign(selection: &Selection, row: &Row) -> Text {
    let (end, sign) = ending(&selection.flow, selection.packet);
    let hops = selection.hops();
    let blamed = |hop| row.shows(hop) && is_rule(&hops[hop], selection.flow.verdict.deciding_rule.as_ref());
    if row.shows(end) {
        Text::sign(sign)
    } else if (row.hop..row.end).any(blamed) {
        Text::new(BAD, "!")
    } else if changes_address(&hops[row.hop].step) {
        Text::new(CHANGED, "*")
    } else {
        Text::plain(" ")
    }
}

fn step(hops: &[Hop], row: &Row) -> Text {
    let hop = &hops[row.hop];
    let indent = Text::plain("  ".repeat(row.depth.min(DEEPEST_INDENT)));
    if row.is_folded() {
        let rules = hops[row.hop..row.end].iter().filter_map(tree::rule).count();
        return indent
            .and(STRONG, "▸ ")
            .and(PLAIN, words::walk(&tree::walk(hops, row)))
            .and(FAINT, format!("  {rules} rules"));
    }
    let indent = indent.and(
        STRONG,
        if row.is_branch() {
            "▾ "
        } else if row.depth > 0 {
            "  "
        } else {
            ""
        },
    );
    indent.then(line(hop))
}

/// A hop in one line, in a style that shows how important it is.
pub fn line(hop: &Hop) -> Text {
    let style = match &hop.step {
        Step::Drop { .. } => BAD,
        Step::Rule { rule } if matches!(rule.rule.action, Action::Drop | Action::Reject) => BAD,
        Step::Rule { rule } if rule.rule.policy => FAINT,
        Step::Hook { .. } | Step::Tc { .. } | Step::Conntrack { .. } => FAINT,
        step if changes_address(step) => CHANGED,
        _ => PLAIN,
    };
    // A rule's target is at its end, where a list would cut it off.
    match tree::rule(hop).and_then(|matched| Some((matched, target(&matched.rule)?))) {
        Some((matched, target)) => {
            let rest = format!("  {}{}", matched.rule.text, words::rule_notes(matched));
            Text::new(style, matched.rule.place() + &target).and(FAINT, rest)
        }
        None => Text::new(style, words::hop(hop)),
    }
}

fn target(rule: &Rule) -> Option<String> {
    let word = match &rule.action {
        _ if rule.policy => return None,
        Action::Jump(chain) | Action::Goto(chain) => return Some(format!(" → {chain}")),
        Action::Accept => "ACCEPT",
        Action::Drop => "DROP",
        Action::Reject => "REJECT",
        Action::Return => "RETURN",
        Action::Dnat(_) => "DNAT",
        Action::Redirect => "REDIRECT",
        Action::Snat => "SNAT",
        Action::Masquerade => "MASQUERADE",
        Action::Queue => "QUEUE",
        Action::Mark => "MARK",
        Action::Continue | Action::Other => return None,
    };
    Some(format!(", {word}"))
}
