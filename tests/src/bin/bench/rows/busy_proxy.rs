//! Traces through an nginx that serves 2,000 other requests a second.

use std::time::Instant;

use anyhow::Result;
use tests::lab::{Daemon, Lab, OTHERS_BACKEND};

use crate::cost::Cost;
use crate::row::{Row, Table, is_flat, megabytes};

const PER_SECOND: u32 = 2000;
const TRIES: usize = 100;
const URL: &str = "http://10.42.1.11/";

pub fn run(table: &mut Table) -> Result<()> {
    let lab = Lab::new()?;
    lab.serve("web", OTHERS_BACKEND)?;
    lab.start_daemon(Daemon::Nginx { pooled: true })?;
    let (others, began) = (lab.keep_requesting("/others", PER_SECOND)?, Instant::now());
    let rate = || format!("{:.0} other requests a second", others.answered() as f64 / began.elapsed().as_secs_f64());

    for (who, client) in [("lasthop's own client", URL.to_owned()), ("curl", format!("-- curl -fsS {URL}"))] {
        let (mut right, mut wrong) = (0, 0);
        for _ in 0..TRIES {
            let flows = lab.lasthop(&format!("trace --json --from client {client}"))?.flows()?;
            let is_wrong =
                flows.len() > 2 || flows.iter().any(|flow| flow["original"]["destination"] == OTHERS_BACKEND);
            (right, wrong) = (right + usize::from(flows.len() == 2 && !is_wrong), wrong + usize::from(is_wrong));
        }
        table.add(Row {
            measure: format!("{TRIES} traces of {who} through a busy nginx"),
            lasthop: format!(
                "{right} linked to the right flow, {} to none, {wrong} to a wrong one",
                TRIES - right - wrong
            ),
            beside: rate(),
            target: Some(("none wrong", wrong == 0)),
        });
    }

    let peak = |seconds: u32| {
        Ok::<u64, anyhow::Error>(
            Cost::of_trace(&lab, &format!("-- sh -c 'curl -s {URL}; sleep {seconds}'"), 1, 0)?.peak,
        )
    };
    let (short, long) = (peak(3)?, peak(30)?);
    table.add(Row {
        measure: "Peak memory of such a trace that lasts 30 s".into(),
        lasthop: megabytes(long),
        beside: format!("{} in 3 s", megabytes(short)),
        target: Some(("flat", is_flat(short, long))),
    });
    Ok(())
}
