//! Two kernels, each recording its own half of a flow. `cargo xtask cable` runs one end in each of two guests.
//!
//! The ends keep in step by files in the folder that they share. While `cut` exists there, the cable loses all.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tests::lab::{Disguise, Lab, Proxy};
use tests::scenario::Expect::{self, *};
use tests::scenario::judge;
use tests::{tracer, wait};

use crate::harness::Test;

struct Case {
    name: &'static str,
    far_policy: &'static str,
    cut: bool,
    /// Of the near recording alone, and of both.
    alone: &'static str,
    joined: &'static [Expect],
}

const CASES: [Case; 3] = [
    Case {
        name: "healthy",
        far_policy: "ACCEPT",
        cut: false,
        alone: "delivered",
        joined: &[Outcome("delivered"), NoCause, Via("v-client"), Via("v-web")],
    },
    Case {
        name: "far-drop",
        far_policy: "DROP",
        cut: false,
        alone: "left-node",
        joined: &[Outcome("dropped"), Cause("policy-drop"), Via("v-client"), DecidingRule("node-b*FORWARD policy")],
    },
    Case {
        name: "cable-cut",
        far_policy: "ACCEPT",
        cut: true,
        alone: "left-node",
        joined: &[Outcome("dropped"), Says("between*node-a*node-b")],
    },
];

pub fn end(which: &str) -> Test {
    Test::new(format!("cable::{which}"), if which == "near" { near } else { far })
}

fn shared(name: &str) -> PathBuf {
    Path::new("/mnt/shared").join(name)
}

/// Fails at once if the other end has given up.
fn await_file(name: &str) -> Result<()> {
    wait::until(name, || {
        let gone = shared("ended").exists();
        let there = shared(name).exists();
        ensure!(there || !gone, "the other end stopped before {name}");
        Ok(there)
    })
}

fn node(name: &str, number: u8, peer: u8) -> Result<Lab> {
    let lab = Lab::empty(name, Disguise::default())?;
    lab.add_namespaces(&[name])?;
    lab.borrow_card(name, "eth0")?;
    lab.ip(name, &format!("link set eth0 address 02:42:00:00:ff:{number:02}"))?;
    lab.node(name, number, peer)?;
    lab.ip(name, &format!("neighbour add 192.0.2.{peer} lladdr 02:42:00:00:ff:{peer:02} dev eth0 nud permanent"))?;
    Ok(lab)
}

fn near() -> Result<()> {
    let lab = node("node-a", 1, 2)?;
    lab.pod("client", "node-a", "10.42.1.10")?;
    lab.proxy(Proxy::Iptables)?;
    for Case { name, cut, alone, .. } in CASES {
        await_file(&format!("{name}.watching"))?;
        if cut {
            fs::write(shared("cut"), "")?;
        }
        let end = lab.lasthop(&format!("trace 10.43.0.80:80 --from client --json -w {name}.hop"))?;
        fs::write(shared(&format!("{name}-near.hop")), fs::read(tracer::file(&format!("{name}.hop")))?)?;
        fs::write(shared(&format!("{name}.sent")), "")?;
        judge(&lab, &end.only_flow()?, &[Outcome(alone)])?;
    }
    await_file("all-recorded")?;
    for Case { name, cut, joined, .. } in CASES {
        let [near, far] = ["near", "far"].map(|end| shared(&format!("{name}-{end}.hop")).display().to_string());
        let show = |flags: &str| lab.lasthop(&format!("show --json {flags} {far} {near}"))?.only_flow();
        if cut {
            // No packet is in both, and the clocks disagree: only the user can know that they ran at the same time.
            judge(&lab, &show("")?, &[Outcome("left-node"), Says("--overlapping")])?;
        }
        judge(&lab, &show(if cut { "--overlapping" } else { "" })?, joined).context(name)?;
    }
    Ok(())
}

fn far() -> Result<()> {
    let lab = node("node-b", 2, 1)?;
    lab.pod("web", "node-b", "10.42.2.10")?;
    lab.serve("web", "0.0.0.0:8080")?;
    // By this clock, every packet arrives years before it was sent.
    lab.run("node-b", "date --set 2020-01-01")?;
    for Case { name, far_policy, .. } in CASES {
        lab.run("node-b", &format!("iptables-nft -P FORWARD {far_policy}"))?;
        let watch = lab.attached("node-b", "watch", "-w far.hop tcp port 8080")?;
        fs::write(shared(&format!("{name}.watching")), "")?;
        await_file(&format!("{name}.sent"))?;
        watch.interrupt()?;
        let end = watch.finish()?;
        ensure!(matches!(end.status, Some(0 | 1 | 3)), "{end:#?}");
        fs::write(shared(&format!("{name}-far.hop")), fs::read(tracer::file("far.hop"))?)?;
    }
    Ok(fs::write(shared("all-recorded"), "")?)
}
