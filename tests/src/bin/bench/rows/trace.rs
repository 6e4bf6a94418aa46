//! A trace from start to exit on a small node.

use anyhow::Result;
use tests::lab::{Lab, Process, Proxy};

use crate::cost::Cost;
use crate::row::{MB, Row, Table, megabytes};

const RUNS: usize = 9;
const WEB: &str = "10.43.0.80:80";

pub fn run(table: &mut Table) -> Result<()> {
    let lab = Lab::new()?;
    lab.proxy(Proxy::Iptables)?;
    lab.make_certificate()?;
    lab.daemon("web", "openssl s_server -accept 8443 -www -key key -cert cert", 8443)?;
    for (what, target, (limit, milliseconds)) in [
        ("a handshake", WEB, ("0.3 s, 32 MB", 300)),
        ("an `http://` response of 300 kB", "http://10.43.0.80/big", ("0.3 s, 32 MB", 300)),
        ("an `https://` page, with the certificate judged", "https://10.42.2.10:8443/", ("0.35 s, 32 MB", 350)),
    ] {
        let traced = Cost::of_trace(&lab, target, RUNS, 0)?;
        let mut curl = Process::command("curl");
        curl.args(["--silent", "--insecure", target]);
        table.add(Row {
            measure: format!("Healthy `trace` of {what}"),
            lasthop: traced.to_string(),
            beside: format!("curl {}", Cost::within(&lab, "client", curl, RUNS, 0)?),
            target: Some((limit, traced.time.as_millis() < milliseconds && traced.peak < 32 * MB)),
        });
    }

    let waiting = lab.attached("node-a", "trace", "-- sleep 60")?;
    let locked = megabytes(waiting.bpf_memory()?);
    table.add(Row { measure: "Kernel memory for its maps and programs".into(), lasthop: locked, ..Row::default() });
    Ok(())
}
