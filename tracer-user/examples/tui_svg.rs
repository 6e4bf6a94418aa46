//! Prints the screen that `lasthop show --tui FILE` opens on, as an SVG picture.
//!
//! `cargo run --example tui_svg -- FILE > docs/tui.svg`

use std::fmt::Write;

use anyhow::{Context, Result};
use lasthop::cli::{output, replay::Replay};
use lasthop::tui::{App, Look};
use lasthop::view::safe;
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier};

const COLUMNS: u16 = 124;
const ROWS: u16 = 36;
const CELL_WIDTH: usize = 9;
const CELL_HEIGHT: usize = 19;
const BASELINE: usize = 14;
const MARGIN: usize = 12;
const PAPER: &str = "#16181d";
const INK: &str = "#d9dde5";

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).context("name a recording")?;
    let mut buffer = Buffer::empty(Rect::new(0, 0, COLUMNS, ROWS));
    App::showing(Look::FULL, Replay::open(path.as_ref())?.report()?).draw(&mut buffer);

    let width = usize::from(COLUMNS) * CELL_WIDTH + 2 * MARGIN;
    let height = usize::from(ROWS) * CELL_HEIGHT + 2 * MARGIN;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' font-size='15' \
         font-family='DejaVu Sans Mono, Menlo, Consolas, monospace'>\n\
         <style>text {{ white-space: pre }}</style>\n\
         <rect width='{width}' height='{height}' rx='8' fill='{PAPER}'/>\n"
    );
    for (row, cells) in buffer.content.chunks(COLUMNS.into()).enumerate() {
        let mut x = MARGIN;
        for run in cells.chunk_by(|cell, next| cell.style() == next.style()) {
            draw(&mut svg, x, MARGIN + row * CELL_HEIGHT, run)?;
            x += run.len() * CELL_WIDTH;
        }
    }
    output::print(&(svg + "</svg>\n"))
}

/// Cells of one style. Their length is fixed, so that columns line up in any font.
fn draw(svg: &mut String, x: usize, y: usize, run: &[Cell]) -> std::fmt::Result {
    let has = |modifier| run[0].modifier.contains(modifier);
    let (mut ink, mut paper) = (colour(run[0].fg).unwrap_or(INK), colour(run[0].bg).unwrap_or(PAPER));
    if has(Modifier::REVERSED) {
        (ink, paper) = (paper, ink);
    }
    if paper != PAPER {
        let width = run.len() * CELL_WIDTH;
        writeln!(svg, "<rect x='{x}' y='{y}' width='{width}' height='{CELL_HEIGHT}' fill='{paper}'/>")?;
    }
    let blank = |cell: &Cell| cell.symbol() == " ";
    let (Some(first), Some(last)) =
        (run.iter().position(|cell| !blank(cell)), run.iter().rposition(|cell| !blank(cell)))
    else {
        return Ok(());
    };
    let text = safe::html(&run[first..=last].iter().map(Cell::symbol).collect::<String>());
    let weight = if has(Modifier::BOLD) { " font-weight='bold'" } else { "" };
    let opacity = if has(Modifier::DIM) { " opacity='.6'" } else { "" };
    let (x, y, length) = (x + first * CELL_WIDTH, y + BASELINE, (last + 1 - first) * CELL_WIDTH);
    writeln!(svg, "<text x='{x}' y='{y}' textLength='{length}' fill='{ink}'{weight}{opacity}>{text}</text>")
}

fn colour(colour: Color) -> Option<&'static str> {
    Some(match colour {
        Color::Black => PAPER,
        Color::Red => "#f4707a",
        Color::Green => "#8ccf7e",
        Color::Yellow => "#e5c76b",
        Color::Magenta => "#d48ae8",
        Color::Cyan => "#63c5d1",
        _ => return None,
    })
}
