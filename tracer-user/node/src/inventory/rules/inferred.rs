//! Inferred rules are read after their packet has passed, so a change in between must cost them their names.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::changes::Part;
use super::{CHANGED, Engines, Rulesets};
use crate::inventory::netns::Netns;
use lasthop_model::{Action, Backend, Candidate, Family, Ip, Rule, RuleMatch};
use lasthop_rules::Table;

/// [`Rulesets::note_legacy`] on another thread, since a large table takes as long to read as the probes to load.
pub struct LegacyPrefetch(JoinHandle<Rulesets>);

impl LegacyPrefetch {
    pub fn start(namespaces: Vec<Netns>) -> io::Result<Self> {
        let read = move || {
            let mut book = Rulesets::default();
            namespaces.into_iter().for_each(|netns| book.note_legacy(&netns));
            book
        };
        thread::Builder::new().spawn(read).map(Self)
    }

    pub fn finish(self, book: &mut Rulesets) {
        let read = self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        read.shelves.into_iter().for_each(|(id, shelf)| book.shelves.entry(id).or_default().legacy = shelf.legacy);
    }
}

impl Rulesets {
    /// Reads the legacy tables, which have no generation, so that a later change of them can be told.
    pub fn note_legacy(&mut self, netns: &Netns) {
        let legacy = &mut self.shelves.entry(netns.id()).or_default().legacy;
        for family in [Family::Ip, Family::Ip6] {
            for name in legacy.names(netns, family) {
                legacy.table(netns, &Table { family, name, legacy: true });
            }
        }
    }

    /// As [`Self::infer`], for a packet that came at `time`. If the rules may have changed since, none is named.
    pub fn infer_at(
        &mut self,
        time: u64,
        netns: &Netns,
        engines: Engines,
        packet: &Candidate,
        after: Option<&Ip>,
    ) -> Vec<Arc<RuleMatch>> {
        if engines.legacy && after.is_none() {
            self.shelves.entry(netns.id()).or_default().legacy.doubt_since(time);
        }
        let matches = self.infer(netns, engines, packet, after);
        let shelf = self.shelves.entry(netns.id()).or_default();
        let mut stood = |Rule { backend, family, table, chain, action, .. }: &Rule| {
            let table = Table { family: *family, name: table.clone(), legacy: *backend == Backend::IptablesLegacy };
            let entered = if let Action::Jump(to) | Action::Goto(to) = action { to } else { chain };
            match table.legacy {
                true => shelf.legacy.stood_at(time, &table),
                false => [chain, entered].iter().all(|name| shelf.stood_at(time, Part::Chain, &table, name)),
            }
        };
        let Some(changed) = matches.iter().position(|found| !stood(&found.rule)) else { return matches };
        let base = matches[..=changed].iter().rposition(|found| found.depth == 0).unwrap_or(changed);
        let drops =
            after.is_none() && matches.iter().any(|one| matches!(one.rule.action, Action::Drop | Action::Reject));
        let rule = Rule {
            position: None,
            text: format!("a rule in or under this chain ({CHANGED})"),
            action: if drops { Action::Drop } else { Action::Other },
            policy: false,
            partial: false,
            unread: Some(CHANGED.to_owned()),
            service: None,
            neighbours: Vec::new(),
            ..matches[base].rule.clone()
        };
        let unread = Arc::new(RuleMatch { rule, element: None, ..(*matches[base]).clone() });
        matches[..base].iter().cloned().chain([unread]).collect()
    }
}
