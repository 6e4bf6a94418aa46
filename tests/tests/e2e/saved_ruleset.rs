//! A ruleset that is saved while lasthop has its trace table in it must load again, and bring back nothing of lasthop's.

use anyhow::{Result, ensure};
use tests::lab::{Lab, Proxy};
use tests::scenario::Expect::*;
use tests::scenario::judge;

use crate::harness::Test;
use crate::{cluster, group};

pub fn all() -> Vec<Test> {
    let tests = group!("saved_ruleset": nft_loads_it_again, iptables_never_saves_the_table);
    tests.into_iter().map(Test::native_only).collect()
}

/// It has the table whatever the kernel offers, and matches no packet of any test.
const WATCH: &str = "--no-kprobes port 7";

fn rules_are_observed(lab: &Lab) -> Result<()> {
    let flow = lab.lasthop("trace --no-kprobes --json --from client 10.43.0.80:80")?.only_flow()?;
    judge(lab, &flow, &[Outcome("delivered"), Backend("10.42.2.10:8080"), LastRule("observed")])
}

fn nft_loads_it_again() -> Result<()> {
    let lab = Lab::new()?;
    lab.proxy(Proxy::Nftables)?;
    let list = || lab.run("node-a", "nft --stateless list ruleset");
    let load = |rules: &str| lab.feed("node-a", "nft -f -", &format!("flush ruleset\n{rules}"));
    let before = list()?;
    let watch = lab.attached("node-a", "watch", WATCH)?;
    let saved = list()?;
    ensure!(saved.contains("nftrace"), "the trace table is not in the ruleset:\n{saved}");

    // A reload, while the same lasthop still owns its table.
    load(&saved)?;
    assert_eq!(lab.run("node-a", "nft list tables")?.matches("lasthop").count(), 1);
    watch.interrupt()?;
    watch.finish()?.success()?;
    assert_eq!(list()?, before);

    // The next boot. The copy belongs to `nft`, and goes as that exits.
    load(&saved)?;
    assert_eq!(list()?, before);

    // An `nft` that does not know the flag leaves it out, and the copy stays.
    load(&saved.replace("flags owner", ""))?;
    let left = list()?;
    ensure!(left.contains("lasthop") && !left.contains("nftrace"), "the copy is missing, or traces:\n{left}");
    rules_are_observed(&lab)
}

fn iptables_never_saves_the_table() -> Result<()> {
    let lab = cluster()?;
    let save = |program: &str| -> Result<String> {
        let end = lab.start("node-a", &format!("{program}-save"))?.finish()?;
        ensure!(!end.stderr.contains("lasthop") && !end.stdout.contains("incompatible"), "{end:#?}");
        end.success()
    };
    // Comments hold the time, and the lines of chains their counters.
    let rules = |saved: &str| saved.lines().filter(|line| !line.starts_with(['#', ':'])).collect::<Vec<_>>().join("\n");
    let programs = ["iptables-nft", "ip6tables-nft", "iptables-legacy"];
    let before = programs.map(save);
    let _watch = lab.attached("node-a", "watch", WATCH)?;
    ensure!(lab.run("node-a", "nft list tables")?.contains("lasthop"), "there is no trace table");
    for (program, before) in programs.into_iter().zip(before) {
        let saved = save(program)?;
        assert_eq!(rules(&saved), rules(&before?));
        lab.feed("node-a", &format!("{program}-restore"), &saved)?;
    }
    rules_are_observed(&lab)
}
