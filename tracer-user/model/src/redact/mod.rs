//! Replaces the addresses and names in a recording, each always by the same replacement.
//!
//! Questions are rewritten in the same way as their answers and the packets, so the analysis finds the same facts and
//! reaches the same verdict. `fields.rs` says what each stored field holds.

mod addresses;
mod fields;
mod secret;
mod text;
mod vocabulary;
pub(crate) mod walk;

use std::any::Any;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use rustc_hash::FxHashMap;

pub use self::secret::Secret;
use self::text::Scrubber;
use self::walk::{Redact, Text};
use crate::{Header, Mac, Record};

/// The most records in a recording that is redacted, since all are held in memory.
pub const MAX_RECORDS: usize = 10_000_000;

/// Rewrites a whole recording. Names are learnt from all of it first, since a comment may precede the fact.
///
/// With `vary`, other secrets are derived until no replacement is an address that the recording holds. Without, the
/// replacements depend on `secret` alone, so they agree between files.
pub fn redact(header: &mut Header, records: &mut [Record], secret: Secret, vary: bool) -> serde_json::Result<()> {
    let mut redactor = Redactor { scrubber: Scrubber::new(secret), shared: FxHashMap::default() };
    header.clone().redact(&mut redactor);
    records.iter().for_each(|record| record.clone().redact(&mut redactor));
    redactor.scrubber.finish_learning(vary);
    redactor.shared.clear();
    header.redact(&mut redactor);
    records.iter_mut().for_each(|record| record.redact(&mut redactor));
    Ok(())
}

type Shared = Arc<dyn Any + Send + Sync>;

pub(crate) struct Redactor {
    scrubber: Scrubber,
    /// Shared values and their replacements, by the original's pointer.
    shared: FxHashMap<usize, (Shared, Shared)>,
}

impl Redactor {
    fn text(&mut self, kind: Text, text: &str) -> String {
        match kind {
            Text::Public => text.to_owned(),
            Text::Name => self.scrubber.name(text),
            Text::Device => self.scrubber.device(text),
            Text::Target => self.scrubber.private(text),
            Text::SysctlPath => self.scrubber.sysctl(text),
            _ => self.scrubber.syntax(text),
        }
    }

    fn command(&mut self, words: &[String]) -> Vec<String> {
        words.iter().map(|word| self.scrubber.private(word)).collect()
    }

    fn address(&mut self, address: IpAddr) -> IpAddr {
        self.scrubber.address(address, "")
    }

    fn network(&mut self, network: IpNet) -> IpNet {
        let address = self.scrubber.address(network.addr(), &format!("/{}", network.prefix_len()));
        IpNet::new_assert(address, network.prefix_len())
    }

    fn mac(&self, mac: Mac) -> Mac {
        self.scrubber.secret.mac(mac)
    }

    fn shared<T: Redact + Clone + Send + Sync + 'static>(&mut self, original: &Arc<T>) -> Arc<T> {
        let pointer = Arc::as_ptr(original).addr();
        if let Some(Ok(replacement)) = self.shared.get(&pointer).map(|pair| pair.1.clone().downcast()) {
            return replacement;
        }
        let mut replacement = T::clone(original);
        replacement.redact(self);
        let replacement = Arc::new(replacement);
        self.shared.insert(pointer, (original.clone(), replacement.clone()));
        replacement
    }
}
