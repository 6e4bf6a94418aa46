//! The memory that tracing a bulk transfer takes, which must not grow with its packets.

use std::net::TcpListener;
use std::{io, thread};

use anyhow::{Result, anyhow};
use tests::lab::{Lab, Proxy};

use crate::cost::Cost;
use crate::row::{Row, Table, is_flat, megabytes};

const SECONDS: u32 = 2;

pub fn run(table: &mut Table) -> Result<()> {
    let lab = Lab::new()?;
    lab.proxy(Proxy::Iptables)?;
    lab.stop_servers("web");
    let listener = lab.within("web", || TcpListener::bind("0.0.0.0:8080"))?;
    let transfer = |seconds: u32| -> Result<(u64, String)> {
        let listener = listener.try_clone()?;
        let sink = thread::spawn(move || io::copy(&mut listener.accept()?.0, &mut io::sink()));
        let send = format!("-- sh -c 'timeout {seconds} cat /dev/zero | socat -b 65536 -u - TCP:10.43.0.80:80'");
        let peak = Cost::of_trace(&lab, &send, 1, 0)?.peak;
        let bytes = sink.join().map_err(|_| anyhow!("the server panicked"))??;
        Ok((peak, format!("{} for {:.1} GB", megabytes(peak), bytes as f64 / 1e9)))
    };
    let (short, long) = (transfer(SECONDS)?, transfer(10 * SECONDS)?);
    table.add(Row {
        measure: format!("`trace` of a bulk transfer: peak memory in {} s", 10 * SECONDS),
        lasthop: long.1,
        beside: format!("in {SECONDS} s, {}", short.1),
        target: Some(("10 % more", is_flat(short.0, long.0))),
    });
    Ok(())
}
