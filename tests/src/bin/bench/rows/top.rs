//! `top` on a node that loses flows: a few among many, a steady hundred a second, and a flood.

use std::net::{Ipv4Addr, UdpSocket};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;
use tests::lab::{Lab, Load, Proxy, Talk};

use crate::cost::{peak_of, processor_time_of};
use crate::round_trips::{RoundTrips, extra};
use crate::row::{MB, Row, Table, is_flat, megabytes, percent, time};

const PER_SECOND: u32 = 5000;
const SECONDS: u32 = 5;
const MINUTE: Duration = Duration::from_secs(60);
/// The start of a network for benchmarks, which has 131,072 addresses.
const NOWHERE: u32 = Ipv4Addr::new(198, 18, 0, 0).to_bits();

/// What a `top --json` has counted and cost.
struct Counted {
    rows: Vec<Value>,
    /// Those in no row too.
    flows: u64,
    /// In percent of a core.
    busy: f64,
    peak: u64,
    stop: Duration,
}

fn under_top<T>(lab: &Lab, work: impl FnOnce() -> Result<T>) -> Result<(Counted, T)> {
    let top = lab.attached("node-a", "top", "--json")?;
    let (start, spent) = (Instant::now(), processor_time_of(top.id())?);
    let result = work()?;
    let busy = 100.0 * (processor_time_of(top.id())? - spent).div_duration_f64(start.elapsed());
    let (peak, interrupted) = (peak_of(top.id())?, Instant::now());
    top.interrupt()?;
    let printed = top.finish()?.stdout;
    let (stop, table) = (interrupted.elapsed(), serde_json::from_str::<Value>(&printed)?);
    let rows = table["losses"].as_array().context("a table without losses")?.clone();
    let flows = rows.iter().map(|row| &row["flows"]).chain([&table["other_flows"]]).filter_map(Value::as_u64).sum();
    Ok((Counted { rows, flows, busy, peak, stop }, result))
}

pub fn run(table: &mut Table) -> Result<()> {
    let lab = Lab::new()?;
    lab.proxy(Proxy::Iptables)?;
    lab.doom_some_ports()?;
    let mut short = None;
    for seconds in [SECONDS, 10 * SECONDS] {
        let load = Load { per_second: PER_SECOND, seconds, talk: Talk::Byte, across_nodes: false, doomed_one_in: 1000 };
        let (Counted { rows, flows, busy, peak, .. }, loaded) = under_top(&lab, || lab.load(load))?;
        let is_right =
            |row: &&Value| row["example"]["verdict"]["deciding_rule"]["text"].to_string().contains("--sport");
        let right: u64 = rows.iter().filter(is_right).filter_map(|row| row["flows"].as_u64()).sum();
        let (failed, rate) = (loaded.failed.len() as u64, f64::from(loaded.opened) / loaded.took.as_secs_f64());
        let is_small = busy < 5.0 && peak < 32 * MB && is_flat(*short.get_or_insert(peak), peak);
        table.add(Row {
            measure: format!("`top` for {seconds} s"),
            lasthop: format!(
                "{right} counted, {} blamed; {} of a core, {}",
                flows - right,
                percent(busy),
                megabytes(peak)
            ),
            beside: format!("{failed} of {} failed, at {rate:.0} a second", loaded.opened),
            target: Some(("all, 0; 5 %, 32 MB, flat", (right, flows) == (failed, failed) && is_small)),
        });
    }
    Ok(())
}

/// Loses one new flow at each call.
fn loser(lab: &Lab, addresses: u32) -> Result<impl FnMut() -> Result<()> + use<>> {
    lab.run("node-a", "iptables-nft -I FORWARD -d 198.18.0.0/15 -j DROP")?;
    let (socket, mut flow) = (lab.within("client", || UdpSocket::bind("0.0.0.0:0"))?, 0);
    Ok(move || {
        flow += 1;
        let to = (Ipv4Addr::from_bits(NOWHERE + flow % addresses), 1 + (flow / addresses) as u16);
        Ok(socket.send_to(b"?", to).map(drop)?)
    })
}

pub fn flood(table: &mut Table) -> Result<()> {
    const FLOWS_A_SECOND: f64 = 100_000.0;
    let lab = Lab::new()?;
    lab.proxy(Proxy::Iptables)?;
    let mut lose = loser(&lab, 1 << 17)?;
    let (Counted { rows, flows, busy, peak, stop }, sent) = under_top(&lab, || {
        let (start, mut sent) = (Instant::now(), 0_u32);
        while start.elapsed() < MINUTE / 3 {
            (0..100).try_for_each(|_| lose())?;
            sent += 100;
            sleep(Duration::from_secs_f64(f64::from(sent) / FLOWS_A_SECOND).saturating_sub(start.elapsed()));
        }
        Ok(sent)
    })?;
    let (cost, rate) = (format!("{} of a core, {}", percent(busy), megabytes(peak)), sent / 20);
    table.add(Row {
        measure: "`top` for 20 s of drops to 131,072 addresses".into(),
        lasthop: format!("{flows} counted in {} rows; {cost}; Ctrl-C {}", rows.len(), time(stop)),
        beside: format!("{sent} dropped, at {rate} a second"),
        target: Some(("32 MB, Ctrl-C 1 s", peak < 32 * MB && stop.as_secs() < 1)),
    });
    Ok(())
}

/// The mean time of a round trip, while a flow is lost every 10 ms.
fn mean_while_losing(trips: &RoundTrips, lose: &mut impl FnMut() -> Result<()>, span: Duration) -> Result<Duration> {
    let (start, mut lost, mut made) = (Instant::now(), 0, 0);
    while start.elapsed() < span {
        if start.elapsed().as_millis() / 10 >= lost {
            lose()?;
            lost += 1;
        }
        trips.one()?;
        made += 1;
    }
    Ok(start.elapsed() / made)
}

pub fn while_losing(table: &mut Table) -> Result<()> {
    let trips = RoundTrips::new()?;
    let mut lose = loser(&trips.lab, 1)?;
    sleep(crate::rows::instructions::SETTLING);
    let bare = mean_while_losing(&trips, &mut lose, MINUTE / 30)?;
    let (counted, traced) = under_top(&trips.lab, || mean_while_losing(&trips, &mut lose, MINUTE))?;
    table.add(Row {
        measure: "Guest: extra instructions for a round trip under `top`, over a minute of 100 lost flows a second"
            .into(),
        lasthop: percent(extra(bare, traced)),
        beside: format!("{} counted", counted.flows),
        target: Some(("5 %", extra(bare, traced) <= 5.0)),
    });
    Ok(())
}
