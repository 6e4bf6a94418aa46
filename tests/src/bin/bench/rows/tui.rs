//! The time from a key to its frame, with 10,000 flows loaded.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossterm::event::{Event, KeyCode};
use lasthop::cli::replay::Replay;
use lasthop::report::Flow;
use lasthop::tui::{App, Look};
use ratatui::backend::CrosstermBackend;
use ratatui::layout::Rect;
use ratatui::{Terminal, TerminalOptions, Viewport};

use crate::row::{Row, Table, time};

const FLOWS: usize = 10_000;
const ROUNDS: usize = 50;
/// Through the hops, then through the flows in each order and in groups, with a search that reads every flow in vain.
const KEYS: &str = "kkzzajjlhv]]e\t\x1bjjjGgxxffsjsjsjsbj\rj\x1bbW/nowhere\rn\x1b\r\x1b\r";

pub fn run(table: &mut Table) -> Result<()> {
    // Unlike the others, this measures the library that is linked in here.
    if cfg!(debug_assertions) {
        let lasthop = "not measured under `--lasthop`".into();
        table.add(Row { measure: "`--tui`: key to frame".into(), lasthop, ..Row::default() });
        return Ok(());
    }
    let recordings = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tracer-user/tests/tui/recordings");
    let mut report = Replay::open(&recordings.join("healthy.hop"))?.report()?;
    report.flows.extend(Replay::open(&recordings.join("stale-hostport.hop"))?.report()?.flows);
    let flows = report.flows.iter().cycle().take(FLOWS).zip(0..);
    report.flows = flows.map(|(flow, index)| Flow { began: index * 1_000_000, ..flow.clone() }).collect();
    let mut app = App::showing(Look::FULL, report);

    for (width, height) in [(80, 24), (160, 48)] {
        let options = TerminalOptions { viewport: Viewport::Fixed(Rect::new(0, 0, width, height)) };
        let mut terminal = Terminal::with_options(CrosstermBackend::new(io::sink()), options)?;
        let mut times: Vec<Duration> = Vec::new();
        for letter in KEYS.repeat(ROUNDS).chars() {
            let key = match letter {
                '\t' => KeyCode::Tab,
                '\r' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                letter => KeyCode::Char(letter),
            };
            let start = Instant::now();
            app.handle(&Event::Key(key.into()));
            terminal.draw(|frame| app.draw(frame.buffer_mut()))?;
            times.push(start.elapsed());
        }
        times.sort();
        let (median, slow, slowest) =
            (times[times.len() / 2], times[times.len() * 99 / 100], times.last().context("no keys")?);
        table.add(Row {
            measure: format!("`--tui` at {width}×{height} with 10,000 flows: key to frame"),
            lasthop: format!("median {}, 99 % {}, slowest {}", time(median), time(slow), time(*slowest)),
            target: Some(("99 % in 16 ms", slow.as_millis() < 16)),
            ..Row::default()
        });
    }
    Ok(())
}
