//! The report as one page that needs no script and no other file.

use std::borrow::Borrow;
use std::io::{self, Write};

use super::fold::{self, Kind, Line};
use super::safe::html;
use super::shortlist::{MAX_OTHERS, Shortlist};
use super::style::{Badge, Sign};
use super::{request, words};
use lasthop_analysis::report::{Flow, Leg, Report};
use lasthop_model::{Header, Mode};

const STYLE: &str = include_str!("page.css");

pub fn page(report: &Report) -> String {
    let (mut shortlist, mut page) = (Shortlist::default(), Vec::new());
    let listed = report.flows.iter().try_for_each(|flow| shortlist.add(flow, || io::Result::Ok(flow)));
    // Neither step can fail, as the flows and the page are in memory.
    let _ = listed.and_then(|()| write(&mut page, report, shortlist, Ok));
    String::from_utf8_lossy(&page).into_owned()
}

/// Writes the page of the flows in `shortlist`, each of which it gets from `fetch`. The flows of `report` are ignored.
pub fn write<T, F: Borrow<Flow>, E: From<io::Error>>(
    out: &mut impl Write,
    report: &Report,
    shortlist: Shortlist<T>,
    fetch: impl FnMut(T) -> Result<F, E>,
) -> Result<(), E> {
    let (total, mut flows) = (shortlist.added(), shortlist.into_flows().map(fetch));
    let leading = flows.next().transpose()?;
    let leading: Option<&Flow> = leading.as_ref().map(F::borrow);
    let title = html(&leading.map_or("No flow was seen".into(), |flow| flow.verdict.headline()));
    let first =
        leading.map_or_else(|| format!("<h1 class=\"verdict unsure\">{title}</h1>"), |flow| section(flow, "h1"));
    write!(
        out,
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>lasthop: {title}</title>\n<style>\n{STYLE}</style></head>\n\
         <body><main>\n{first}"
    )?;

    if total > 1 {
        write!(out, "<h2>{}</h2>", words::count(total as u64 - 1, "other flow"))?;
    }
    for flow in flows {
        let flow = flow?;
        let flow: &Flow = flow.borrow();
        let (sign, addresses) = (sign(Badge::of(&flow.verdict)), html(&words::addresses(flow)));
        let (outcome, section) = (html(&flow.verdict.result()), section(flow, "h3"));
        writeln!(out, "<details><summary>{sign} <code>{addresses}</code> {outcome}</summary>{section}</details>")?;
    }
    if total > MAX_OTHERS + 1 {
        write!(out, "<p>The worst {MAX_OTHERS} are shown. <code>lasthop show --json</code> gives them all.</p>")?;
    }

    let recordings: Vec<String> = report.recordings.iter().map(origin).collect();
    let about = row("Warning", &words::warnings(&report.coverage), "p")
        + &row("Note", &report.notes, "p")
        + &row("Not seen", &report.coverage.blind, "p")
        + &row("Added", &report.coverage.added, "p")
        + &row("Recorded", &recordings, "p");
    Ok(writeln!(out, "</main>\n<footer><dl>{about}</dl></footer></body></html>")?)
}

fn class(sign: Sign) -> &'static str {
    match sign {
        Sign::Arrived => "arrived",
        Sign::Lost => "lost",
        Sign::Unsure => "unsure",
    }
}

fn sign(sign: impl Into<Badge>) -> String {
    let Badge { symbol, colour } = sign.into();
    format!("<span class=\"sign {}\">{symbol}</span>", class(colour))
}

fn section(flow: &Flow, heading: &str) -> String {
    let (verdict, end) = (&flow.verdict, Badge::of(&flow.verdict));
    let cause = verdict.cause.as_ref().map(|cause| format!(" <span class=\"cause\">{}</span>", html(cause)));
    let mut out = format!(
        "<{heading} class=\"verdict {}\">{} {}{}</{heading}>\n{}<p class=\"flow\"><code>{}</code>",
        class(end.colour),
        sign(end),
        html(&verdict.headline()),
        cause.unwrap_or_default(),
        legs(flow),
        html(&words::addresses(flow)),
    );
    out += &match flow.shown_packet() {
        Some(index) => {
            format!(" {}</p>\n{}", html(&words::packet(&flow.packets[index])), picture(&fold::folded(flow, index)))
        }
        None => "</p>\n".into(),
    };
    out += "<dl>";
    for (label, rule) in words::verdict_rules(flow) {
        let (place, text) = words::rule(rule);
        let text = text.map(|text| format!("<pre>{}</pre>", html(&text))).unwrap_or_default();
        out += &format!("<dt>{label}</dt><dd><p>{}</p>{text}</dd>\n", html(&place));
    }
    request::rows(flow).iter().for_each(|(label, lines)| out += &row(label, lines, "p"));
    out += &(row("Evidence", &verdict.evidence, "p")
        + &row("Not tested", &verdict.untested, "p")
        + &row("Next", &verdict.next, "pre"));
    out += "</dl>\n";
    for (index, packet) in flow.packets.iter().enumerate() {
        let (name, hops) = (html(&words::packet(packet)), words::count(packet.hops.len() as u64, "hop"));
        let (sign, picture) = (sign(Sign::from(packet.fate)), picture(&fold::timed_hops(flow, index)));
        out += &format!("<details><summary>{sign} {name} <small>{hops}</small></summary>{picture}</details>\n");
    }
    out
}

/// The flows of its story, each indented under the one that led to it.
fn legs(flow: &Flow) -> String {
    let line = |leg: &Leg| {
        format!("<p style=\"margin-left:{}em\">{} {}</p>\n", 2 * leg.depth, sign(leg.standing), html(&leg.text))
    };
    flow.request.story.iter().map(line).collect()
}

fn row(label: &str, items: &[String], tag: &str) -> String {
    let items: String = items.iter().map(|item| format!("<{tag}>{}</{tag}>", html(item))).collect();
    if items.is_empty() { items } else { format!("<dt>{label}</dt><dd>{items}</dd>\n") }
}

/// The path as a line that runs down through a box for each namespace.
fn picture(lines: &[Line]) -> String {
    let mut out = String::from("<div class=\"path\">\n");
    for group in lines.chunk_by(|a, b| a.namespace == b.namespace && (a.kind == Kind::Wire) == (b.kind == Kind::Wire)) {
        let (wire, name) = if group[0].kind == Kind::Wire { (" wire", "") } else { ("", &*group[0].namespace) };
        out += &format!("<div class=\"namespace{wire}\"><b>{}</b><ol>\n", html(name));
        for line in group {
            let kind = match line.kind {
                Kind::Rules => "rules",
                Kind::Translation | Kind::Tunnel => "change",
                Kind::Devices | Kind::Wire | Kind::Other => "plain",
            };
            let end = line.sign.map(|end| format!(" end {}", class(end))).unwrap_or_default();
            out += &format!(
                "<li class=\"{kind}{end}\">{}{}</li>\n",
                line.sign.map(sign).unwrap_or_default(),
                html(&line.text)
            );
        }
        out += "</ol></div>\n";
    }
    out + "</div>\n"
}

fn origin(header: &Header) -> String {
    let asked = match &header.mode {
        Mode::Target { target, .. } => format!("trace {target}"),
        Mode::Command { words, .. } => format!("trace -- {}", words.join(" ")),
        Mode::Watch { filter, .. } => format!("watch {filter}"),
        Mode::Tries { sweep: true, .. } => "sweep".into(),
        Mode::Tries { planned, .. } => format!("trace of {planned} targets"),
    };
    let time = jiff::Timestamp::from_second((header.started / 1_000_000_000) as i64).unwrap_or_default();
    format!("{time} on {} (Linux {}) by lasthop {}: {asked}", header.host, header.kernel, header.version)
}
