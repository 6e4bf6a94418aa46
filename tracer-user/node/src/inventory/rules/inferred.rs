//! Infers the rules that a packet matched, where the kernel does not report them.
//!
//! The rules are read after the packet has passed. If they may have changed in between, they are not named.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::cache::now;
use super::changes::Part;
use super::reader::Reader;
use super::{CHANGED, Engines, Rulesets};
use crate::inventory::netns::Netns;
use lasthop_model::{Action, Backend, Candidate, Family, Ip, Rule, RuleMatch};
use lasthop_rules::Table;

/// Runs [`Rulesets::note_legacy`] on another thread, since a large table takes as long to read as the probes to load.
pub struct LegacyPrefetch(JoinHandle<Rulesets>);

impl LegacyPrefetch {
    pub fn start(namespaces: Vec<Netns>) -> io::Result<Self> {
        let read = move || {
            let mut rulesets = Rulesets::default();
            namespaces.into_iter().for_each(|netns| rulesets.note_legacy(&netns));
            rulesets
        };
        thread::Builder::new().spawn(read).map(Self)
    }

    pub fn finish(self, rulesets: &mut Rulesets) {
        let read = self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        read.caches.into_iter().for_each(|(id, cache)| rulesets.caches.entry(id).or_default().legacy = cache.legacy);
    }
}

impl Rulesets {
    /// Takes a first snapshot of the legacy tables. They have no generation, so a change shows only by comparison.
    pub fn note_legacy(&mut self, netns: &Netns) {
        let legacy = &mut self.caches.entry(netns.id()).or_default().legacy;
        for family in [Family::Ip, Family::Ip6] {
            for name in legacy.names(netns, family) {
                legacy.table(netns, &Table { family, name, legacy: true });
            }
        }
        legacy.close();
    }

    /// The rules that the packet must have matched at its hook, for when the kernel reports none. `after` is its
    /// header after the hook, or None if it was dropped there. A rule whose match stays unknown is left out, and so
    /// is all that depends on it.
    pub fn infer(
        &mut self,
        netns: &Netns,
        engines: Engines,
        packet: &Candidate,
        after: Option<&Ip>,
    ) -> Vec<Arc<RuleMatch>> {
        self.infer_from_cache(now(), netns, engines, packet, after)
    }

    /// As [`Self::infer`], but content with cached rules that are no older than `time`.
    ///
    /// This runs at every hook of every packet. Most namespaces have nothing to infer, and it finds that out without
    /// a system call.
    pub(crate) fn infer_from_cache(
        &mut self,
        time: u64,
        netns: &Netns,
        engines: Engines,
        packet: &Candidate,
        after: Option<&Ip>,
    ) -> Vec<Arc<RuleMatch>> {
        let infer = |reader: &mut Reader<'_>, complete: bool| match reader.has_tables(packet.visit.family, engines) {
            true => lasthop_rules::infer(engines, complete, packet, after, reader),
            false => Vec::new(),
        };
        let matches = if engines.nft {
            self.consistently(netns, time, |reader| infer(reader, engines.legacy)).unwrap_or_default()
        } else {
            let cache = self.cache(netns.id());
            cache.legacy.revalidate_if_old();
            let complete = cache.is_without_nftables();
            infer(&mut Reader { cache, netns }, complete)
        };
        matches.into_iter().map(Arc::new).collect()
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
            self.cache(netns.id()).legacy.expire_if_read_before(time);
        }
        let matches = self.infer_from_cache(time, netns, engines, packet, after);
        let cache = self.cache(netns.id());
        let mut unchanged = |Rule { backend, family, table, chain, action, .. }: &Rule| {
            let table = Table { family: *family, name: table.clone(), legacy: *backend == Backend::IptablesLegacy };
            let entered = if let Action::Jump(to) | Action::Goto(to) = action { to } else { chain };
            match table.legacy {
                true => cache.legacy.unchanged_since(time, &table),
                false => [chain, entered].iter().all(|name| cache.unchanged_since(time, Part::Chain, &table, name)),
            }
        };
        let Some(changed) = matches.iter().position(|found| !unchanged(&found.rule)) else { return matches };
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
