//! What lasthop can see on this node, found by trying.

use std::collections::BTreeMap;
use std::fs;

use serde::Serialize;

use super::live::Capture;
use super::options::Options;
use super::privileges::check_privileges;
use crate::inventory::Inventory;
use crate::inventory::namespaces::Namespaces;
use crate::inventory::netns::Netns;
use crate::inventory::rules::Rulesets;
use crate::kernel::layout::Layout;
use lasthop_model::{Backend, Family, ProbeSet, Record};
use lasthop_rules::Table;

#[derive(Debug, Serialize)]
pub struct Survey {
    pub kernel: String,
    /// Whether `trace` and `watch` work here, with these privileges.
    pub can_trace: bool,
    pub btf: bool,
    pub drop_reasons: bool,
    pub privileged: bool,
    /// `none`, `integrity` or `confidentiality`. None if the kernel does not say.
    pub lockdown: Option<String>,
    /// Whether the kernel is built with kprobes.
    pub kprobes: bool,
    pub probe_set: Option<ProbeSet>,
    /// The probes that attached.
    pub probes: Vec<String>,
    /// The network namespaces that can be opened.
    pub namespaces: usize,
    /// Each rule engine in use, and in how many of them. None without the privileges to look.
    pub engines: Option<BTreeMap<String, usize>>,
    /// What cannot be seen, and how to get it.
    pub blind: Vec<String>,
    pub remedies: Vec<String>,
}

pub fn survey(options: &Options) -> Survey {
    let (layout, privileges) = (Layout::read(options.kernel_btf.as_deref()), check_privileges());
    let namespaces = Namespaces::scan();
    let lockdown = fs::read_to_string("/sys/kernel/security/lockdown").ok();
    let mut survey = Survey {
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        can_trace: false,
        btf: layout.is_ok(),
        drop_reasons: layout.as_ref().is_ok_and(Layout::has_drop_reasons),
        privileged: privileges.is_ok(),
        lockdown: lockdown.and_then(|modes| Some(modes.split_once('[')?.1.split_once(']')?.0.to_owned())),
        kprobes: super::attach::kernel_has_kprobes(),
        probe_set: None,
        probes: Vec::new(),
        namespaces: namespaces.as_ref().map_or(0, |namespaces| namespaces.each().count()),
        engines: namespaces.as_ref().ok().filter(|_| privileges.is_ok()).map(engines),
        blind: Vec::new(),
        remedies: Vec::new(),
    };
    let obstacles = [privileges.err(), layout.err()].into_iter().flatten();
    survey.remedies.extend(obstacles.map(|error| format!("{error:#}")));
    if survey.remedies.is_empty() {
        let tried = namespaces.map_err(anyhow::Error::from).and_then(|found| survey.try_probes(options, found));
        survey.remedies.extend(tried.err().map(|error| format!("{error:#}")));
    }
    if !survey.can_trace {
        survey
            .blind
            .push("everything: no probe can be attached; show, check, diff, redact and export still work".into());
    }
    survey.advise();
    survey
}

impl Survey {
    /// Attaches the probes for a moment, and notes which of them the kernel took.
    fn try_probes(&mut self, options: &Options, namespaces: Namespaces) -> anyhow::Result<()> {
        let mut inventory = Inventory::new(namespaces, &Default::default());
        let mut capture = Capture::start(options, &mut inventory)?;
        (self.can_trace, self.probe_set) = (true, Some(capture.probe_set()));
        self.probes = capture.probe_names().to_vec();
        let mut records = Vec::new();
        capture.read(&mut inventory, &mut records);
        self.blind.extend(
            records.into_iter().filter_map(|record| if let Record::Blind(what) = record { Some(what) } else { None }),
        );
        Ok(())
    }

    fn advise(&mut self) {
        let advice = [
            (
                self.lockdown.as_deref() == Some("confidentiality"),
                "lockdown forbids reading kernel memory; boot with lockdown=integrity",
            ),
            (
                !self.kprobes,
                "for observed legacy rules and IPVS steps, use a kernel built with CONFIG_KPROBE_EVENTS, and mount /sys",
            ),
            (self.btf && !self.drop_reasons, "for the kernel's own drop reasons, use Linux 5.17 or newer"),
        ];
        self.remedies.extend(advice.into_iter().filter(|row| row.0).map(|row| row.1.to_owned()));
    }
}

fn engines(namespaces: &Namespaces) -> BTreeMap<String, usize> {
    let (mut rulesets, mut engines) = (Rulesets::default(), BTreeMap::new());
    for netns in namespaces.each() {
        let chains = rulesets.base_chains(&netns);
        let nft = |iptables: bool| {
            chains.iter().any(|chain| Table::nft(chain.family, &chain.table).suits_iptables() == iptables)
        };
        let legacy =
            [Family::Ip, Family::Ip6].into_iter().any(|family| !rulesets.legacy_tables(&netns, family).is_empty());
        let found = [
            (Backend::IptablesNft.to_string(), nft(true)),
            (Backend::Nftables.to_string(), nft(false)),
            (Backend::IptablesLegacy.to_string(), legacy),
            ("ipvs".to_owned(), has_virtual_servers(&netns)),
        ];
        for (engine, _) in found.into_iter().filter(|row| row.1) {
            *engines.entry(engine).or_default() += 1;
        }
        rulesets.forget(netns.id());
    }
    engines
}

fn has_virtual_servers(netns: &Netns) -> bool {
    const HEADING_LINES: usize = 3;
    let table = netns.enter(|| fs::read_to_string("/proc/thread-self/net/ip_vs"));
    table.is_ok_and(|table| table.lines().nth(HEADING_LINES).is_some())
}
