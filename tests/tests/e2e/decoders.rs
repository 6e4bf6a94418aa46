//! The matches and targets whose modules only a guest is sure to have, with `iptables -S` as the oracle.

use anyhow::{Context, Result};
use lasthop::inventory::netns::Netns;
use lasthop::inventory::rules::RuleBook;
use lasthop::model::Family;
use lasthop::rules::Table;
use tests::lab::{Disguise, Lab};

use crate::group;
use crate::harness::Test;

const RULES: &str = "*filter
-A INPUT -m ipvs --ipvs
-A INPUT -m ipvs ! --ipvs
-A INPUT -m ipvs --vdir ORIGINAL --vmethod MASQ
-A INPUT -m ipvs --vproto tcp --vaddr SERVICE --vport 80 --vdir REPLY --vmethod GATE --vportctl 21
-A INPUT -m ipvs ! --vproto udp ! --vaddr NETWORK ! --vport 53 ! --vmethod IPIP ! --vportctl 21
-A INPUT -m conntrack --ctstate INVALID -m nfacct --nfacct-name ct_state_invalid_dropped_pkts -j DROP
-A INPUT -j NFQUEUE
-A INPUT -j NFQUEUE --queue-num 7 --queue-bypass
-A INPUT -j NFQUEUE --queue-balance 2:5 --queue-bypass --queue-cpu-fanout
COMMIT
";

pub fn all() -> Vec<Test> {
    group!("decoders": ipvs_nfacct_and_nfqueue_read_as_iptables_lists_them).map(Test::guest_only).into()
}

fn ipvs_nfacct_and_nfqueue_read_as_iptables_lists_them() -> Result<()> {
    let lab = Lab::empty("lab", Disguise::default())?;
    lab.add_namespaces(&["node-a"])?;
    lab.run("node-a", "nfacct add ct_state_invalid_dropped_pkts")?;
    let netns = lab.within("node-a", Netns::current)?;
    let families = [(Family::Ip, "10.43.0.80", "10.43.0.0/16"), (Family::Ip6, "2001:db8::80", "2001:db8::/112")];
    for (family, service, network) in families {
        for engine in ["nft", "legacy"] {
            let tool = format!("{family}tables-{engine}");
            lab.feed(
                "node-a",
                &format!("{tool}-restore"),
                &RULES.replace("SERVICE", service).replace("NETWORK", network),
            )?;
            let listed = lab.run("node-a", &format!("{tool} -S INPUT"))?;
            let theirs: Vec<&str> = listed.lines().filter_map(|line| line.strip_prefix("-A INPUT ")).collect();
            assert_eq!(theirs.len(), RULES.matches("-A ").count());

            let table = Table { family, name: "filter".into(), legacy: engine == "legacy" };
            let ours = RuleBook::default().list(&netns, &table, "INPUT").context("the chain cannot be read")?;
            assert_eq!(Vec::from_iter(ours.iter().map(|rule| rule.text.as_str())), theirs, "{tool}");
        }
    }
    Ok(())
}
