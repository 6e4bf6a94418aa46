//! Rewrites a recording so that it can be published.
//!
//! Only what is known to be safe is kept: numbers in typed fields, the kernel's own words, and the words in
//! `vocabulary.rs`. Every other word, and every address, is replaced by one that is derived from a [`Secret`].
//!
//! A replacement depends on nothing but the secret and the original. So records can be rewritten one at a time, and a
//! question is rewritten in the same way as the packet that led to it: the analysis finds the same facts, and reaches
//! the same verdict.
//!
//! Start reading at `fields.rs`, which says what each stored field holds.

mod addresses;
mod fields;
mod names;
mod rule_text;
mod secret;
#[cfg(test)]
mod tests;
mod text;
mod vocabulary;
pub(crate) mod walk;

use std::any::Any;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::secret::Secret;
use self::walk::{Redact, Text};
use crate::{Header, Mac, Record, command_line};

/// A sensible limit on the records that are given to [`redact`], which needs them all in memory.
pub const MAX_RECORDS: usize = 10_000_000;

/// How many secrets [`Redactor::avoiding`] tries.
const MAX_SECRETS: usize = 64;
/// The caches are emptied when they hold about this many bytes.
const MAX_CACHED: usize = 8 << 20;
/// The bytes that are counted for a cache entry, besides its text.
const ENTRY_SIZE: usize = 512;

/// Rewrites a whole recording in memory. It never fails.
///
/// With `vary`, it works as [`Redactor::avoiding`] does, and otherwise as [`Redactor::new`].
pub fn redact(header: &mut Header, records: &mut [Record], secret: Secret, vary: bool) -> serde_json::Result<()> {
    let mut redactor = if vary { Redactor::avoiding(secret, header, records) } else { Redactor::new(secret) };
    *header = redactor.header(header);
    records.iter_mut().for_each(|record| record.redact(&mut redactor));
    Ok(())
}

/// Rewrites records one at a time, in bounded memory.
pub struct Redactor {
    secret: Secret,
    cache: Cache,
    /// Every address and network that was met, while [`Self::avoiding`] collects them.
    collected: Option<FxHashSet<IpNet>>,
}

/// Replacements that have been worked out. Emptying it changes no result.
#[derive(Default)]
struct Cache {
    addresses: FxHashMap<IpAddr, IpAddr>,
    macs: FxHashMap<Mac, Mac>,
    texts: FxHashMap<Text, FxHashMap<String, String>>,
    /// Values that sightings share, by their pointer.
    shared: FxHashMap<usize, SharedValue>,
    bytes: usize,
}

struct SharedValue {
    /// Held so that no other value is allocated at the same pointer.
    _original: Arc<dyn Any + Send + Sync>,
    replacement: Arc<dyn Any + Send + Sync>,
}

impl Redactor {
    /// The replacements depend on `secret` alone, so they agree between files.
    pub fn new(secret: Secret) -> Self {
        Self { secret, cache: Cache::default(), collected: None }
    }

    /// Derives secrets from `secret` until no address in these records is replaced by one that they also hold.
    ///
    /// Such a coincidence reveals nothing, but it looks like a leak to a user who searches the result. People also
    /// search for all but an address's last byte, so a secret that avoids those too is preferred.
    pub fn avoiding(secret: Secret, header: &Header, records: &[Record]) -> Self {
        let mut collector = Self { collected: Some(FxHashSet::default()), ..Self::new(secret) };
        collector.header(header);
        records.iter().for_each(|record| _ = collector.record(record));
        let secrets = || std::iter::successors(Some(secret), |secret| Some(secret.next()));
        let mut held = collector.collected.unwrap_or_default();
        // Some are never changed, such as 127.0.0.1 and 192.168.0.0/16. A few secrets show which.
        held.retain(|network| secrets().take(4).any(|secret| Self::new(secret).network(*network) != *network));
        let avoiding = |ignored_bits: u8| {
            let start =
                |network: IpNet| IpNet::new_assert(network.addr(), network.max_prefix_len() - ignored_bits).trunc();
            let starts: FxHashSet<IpNet> = held.iter().copied().map(start).collect();
            secrets().take(MAX_SECRETS).find(|secret| {
                let mut redactor = Self::new(*secret);
                !held.iter().any(|network| starts.contains(&start(redactor.network(*network))))
            })
        };
        Self::new(avoiding(8).or_else(|| avoiding(0)).unwrap_or(secret))
    }

    pub fn header(&mut self, header: &Header) -> Header {
        self.copy_of(header)
    }

    pub fn record(&mut self, record: &Record) -> Record {
        self.copy_of(record)
    }

    fn copy_of<T: Redact + Clone>(&mut self, original: &T) -> T {
        let mut copy = original.clone();
        copy.redact(self);
        copy
    }

    fn text(&mut self, kind: Text, text: &str) -> String {
        let cached = self.cache.texts.get(&kind).and_then(|texts| texts.get(text)).cloned();
        let replacement = cached.unwrap_or_else(|| {
            let replacement = self.uncached_text(kind, text);
            self.cache.texts.entry(kind).or_default().insert(text.to_owned(), replacement.clone());
            self.count_cached(ENTRY_SIZE);
            replacement
        });
        // Also counted if it was found, because a shared value that is about to be cached may hold a copy.
        self.count_cached(text.len() + replacement.len());
        replacement
    }

    fn uncached_text(&mut self, kind: Text, text: &str) -> String {
        match kind {
            Text::Public => text.to_owned(),
            Text::Name => self.name(text),
            Text::Device | Text::Identifier => self.identifier(text),
            Text::Process => self.process(text),
            Text::BpfProgram => self.bpf_program(text),
            Text::Rule => self.rule(text),
            Text::RoutingRule => self.routing_rule(text),
            Text::FailedCondition => self.failed_condition(text),
            Text::Message => self.message(text),
            Text::Target => command_line::mask_target_with(text, &mut |name| self.name(name)),
            Text::KernelRelease => self.kernel_release(text),
            Text::SysctlPath => self.sysctl_path(text),
            Text::SysctlValue => self.sysctl_value(text),
        }
    }

    /// The command is masked again, because earlier releases recorded more of it.
    fn command(&mut self, words: &[String]) -> Vec<String> {
        command_line::mask_with(words, &mut |name| self.name(name))
    }

    fn address(&mut self, address: IpAddr) -> IpAddr {
        if let Some(replacement) = self.cache.addresses.get(&address) {
            return *replacement;
        }
        if let Some(collected) = &mut self.collected {
            collected.insert(address.into());
        }
        let replacement = addresses::replacement(&self.secret, address);
        self.cache.addresses.insert(address, replacement);
        self.count_cached(ENTRY_SIZE);
        replacement
    }

    /// If the address has no host bits set, neither has its replacement.
    fn network(&mut self, network: IpNet) -> IpNet {
        // A wider network has so few possible replacements that there may be no secret to avoid them all.
        if let Some(collected) = self.collected.as_mut().filter(|_| network.prefix_len() >= 16) {
            collected.insert(network);
        }
        let replacement = IpNet::new_assert(self.address(network.addr()), network.prefix_len());
        if network == network.trunc() { replacement.trunc() } else { replacement }
    }

    fn mac(&mut self, mac: Mac) -> Mac {
        if let Some(replacement) = self.cache.macs.get(&mac) {
            return *replacement;
        }
        let replacement = self.secret.mac(mac);
        self.cache.macs.insert(mac, replacement);
        self.count_cached(ENTRY_SIZE);
        replacement
    }

    fn shared<T: Redact + Clone + Send + Sync + 'static>(&mut self, original: &Arc<T>) -> Arc<T> {
        let pointer = Arc::as_ptr(original).addr();
        if let Some(Ok(replacement)) = self.cache.shared.get(&pointer).map(|value| value.replacement.clone().downcast())
        {
            return replacement;
        }
        let replacement = Arc::new(self.copy_of::<T>(original));
        self.cache
            .shared
            .insert(pointer, SharedValue { _original: original.clone(), replacement: replacement.clone() });
        self.count_cached(ENTRY_SIZE);
        replacement
    }

    fn count_cached(&mut self, bytes: usize) {
        self.cache.bytes += bytes;
        if self.cache.bytes > MAX_CACHED {
            self.cache = Cache::default();
        }
    }
}
