//! The rows of `cargo xtask bench`, which runs each benchmark in a process of its own, under one heading.
//!
//! `bench NAME [PEER=PATH]…` prints one benchmark's rows. With `--list` for NAME, it gives each one's name and place.

mod cost;
mod idle_clock;
mod policies;
mod round_trips;
mod row;
mod rows;
mod tracers;

use std::{env, thread};

use anyhow::{Context, Result, anyhow};

use self::row::Table;
use self::tracers::Tracer;

fn main() -> Result<()> {
    let name = env::args().nth(1).context("run `cargo xtask bench`")?;
    let mut table = Table { peers: env::args().skip(2).map(|peer| Tracer::peer(&peer)).collect::<Result<_>>()? };
    if name == "--list" {
        rows::ALL.iter().for_each(|bench| println!("{} {}", bench.name, if bench.in_guest { "guest" } else { "host" }));
        return Ok(());
    }
    let bench = rows::ALL.iter().find(|bench| bench.name == name).with_context(|| format!("no benchmark {name}"))?;
    // On a thread, so that the process stays outside the lab.
    thread::spawn(move || (bench.run)(&mut table)).join().map_err(|_| anyhow!("{name} panicked"))?
}
