//! The type for a name that must not appear in a redacted recording.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A name that belongs to the user, such as that of a host, a pod, a domain or a policy.
///
/// It is stored as a plain string, and `lasthop redact` replaces all of it. Give this type to any new field that holds
/// such a name. The released fields are `String`s, and `redact/fields.rs` says what each of them holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Private(pub String);

impl fmt::Display for Private {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}
