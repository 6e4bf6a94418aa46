//! Replaces addresses and names throughout a recording, each always by the same stand-in.
//!
//! Records are rewritten by their serialised form and not field by field, so a field that is added to the model is
//! covered from the start. Questions are rewritten as their answers and the packets are, so analysis finds the same
//! facts and reaches the same verdict.
//!
//! Text is of two kinds. In *private* text (names, comments, command lines) every word goes unless it is common
//! networking vocabulary. In the rest (rule syntax, chains, devices) the words go that private names were made of.

mod addresses;
mod secret;
mod text;
mod vocabulary;

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::secret::Secret;
use self::text::Scrubber;
use crate::{Header, Record, Sighting};

/// The most records in a recording that is redacted, since all are held in memory.
pub const MAX_RECORDS: usize = 10_000_000;

/// Fields whose strings are the kernel's or lasthop's own words.
const FIXED: &[&str] = &[
    "action",
    "backend",
    "basis",
    "direction",
    "family",
    "function",
    "hook",
    "hook-passed",
    "ipvs",
    "kind",
    "lacks",
    "mode",
    "probes",
    "program",
    "qdisc",
    "reason",
    "scheduler",
    "state",
    "transport",
    "version",
];

/// Rewrites a whole recording. Names are learnt from all of it first, since a comment may precede the fact.
///
/// With `vary`, other secrets are derived until no stand-in is an address that the recording holds. Without, the
/// stand-ins depend on `secret` alone, so they agree between files.
pub fn redact(header: &mut Header, records: &mut [Record], secret: Secret, vary: bool) -> serde_json::Result<()> {
    let mut scrubber = Scrubber::new(secret);
    rewrite_all(&mut scrubber, header, records, false)?;
    scrubber.finish_learning(vary);
    rewrite_all(&mut scrubber, header, records, true)
}

fn rewrite_all(
    scrubber: &mut Scrubber,
    header: &mut Header,
    records: &mut [Record],
    keep: bool,
) -> serde_json::Result<()> {
    let mut pass = Pass { scrubber, keep };
    pass.rewrite(header)?;
    let (mut devices, mut stages, mut all_headers, mut states) = Default::default();
    for record in records {
        if let Record::Sighting(sighting) = record {
            let Sighting { time: _, flow: _, packet: _, direction: _, namespace: _, device, stage, headers, state } =
                sighting;
            pass.rewrite_shared(device, &mut devices)?;
            pass.rewrite_shared(stage, &mut stages)?;
            pass.rewrite_shared(headers, &mut all_headers)?;
            pass.rewrite_shared(state, &mut states)?;
        } else {
            pass.rewrite(record)?;
        }
    }
    Ok(())
}

struct Pass<'a> {
    scrubber: &'a mut Scrubber,
    /// False while names are only being learnt.
    keep: bool,
}

impl Pass<'_> {
    fn rewrite<T: Serialize + DeserializeOwned>(&mut self, item: &mut T) -> serde_json::Result<()> {
        let mut value = serde_json::to_value(&*item)?;
        // A bare string here is a variant's name.
        if !value.is_string() {
            self.walk(&mut value, Role::Syntax);
        }
        if self.keep {
            *item = serde_json::from_value(value)?;
        }
        Ok(())
    }

    fn rewrite_shared<T>(&mut self, item: &mut T, done: &mut FxHashMap<T, T>) -> serde_json::Result<()>
    where
        T: Serialize + DeserializeOwned + Clone + Eq + Hash,
    {
        if let Some(rewritten) = done.get(item) {
            *item = rewritten.clone();
        } else {
            let original = item.clone();
            self.rewrite(item)?;
            done.insert(original, item.clone());
        }
        Ok(())
    }

    fn walk(&mut self, value: &mut Value, role: Role) {
        match value {
            Value::String(text) => {
                *text = match role {
                    Role::Fixed => return,
                    Role::Name => self.scrubber.name(text),
                    Role::Private => self.scrubber.private(text),
                    Role::Device => self.scrubber.device(text),
                    Role::Sysctl => self.scrubber.sysctl(text),
                    Role::Syntax => self.scrubber.syntax(text),
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.walk(item, role)),
            Value::Object(fields) => {
                let (device, namespace) = (fields.contains_key("mtu"), fields.contains_key("own"));
                for (key, field) in fields {
                    let role = match key.as_str() {
                        "name" if device => Role::Device,
                        "device_name" => Role::Device,
                        "name" | "host" | "from" => Role::Name,
                        "path" if !namespace => Role::Sysctl,
                        "path" | "target" | "words" | "filter" => Role::Private,
                        key if FIXED.contains(&key) => Role::Fixed,
                        _ => Role::Syntax,
                    };
                    self.walk(field, role);
                }
            }
            _ => {}
        }
    }
}

#[derive(Clone, Copy)]
enum Role {
    Fixed,
    Name,
    Private,
    Device,
    Sysctl,
    Syntax,
}
