//! What a rule is made of.
//!
//! The steps are nftables expressions, because iptables-nft already writes its rules as those. Values are bytes as the
//! kernel compares them: header fields in network order, marks and flags in the host's.

mod bytes;
mod value;

pub use self::bytes::{Bytes, address_bytes, address_from, big_endian, host_endian, prefix_length};
pub use self::value::{Layer, Value, ct, fib, meta};

/// A rule's steps, in the order in which the kernel takes them. The first test that fails ends the rule.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    pub steps: Vec<Step>,
    /// nftables' own comment. iptables' is a [`Step::Match`].
    pub comment: Option<String>,
}

impl Program {
    pub fn comments(&self) -> impl Iterator<Item = &str> {
        let matches = self.steps.iter().filter_map(|step| match step {
            Step::Match(extension) => extension.comment.as_deref(),
            _ => None,
        });
        self.comment.as_deref().into_iter().chain(matches)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Test(Condition),
    /// An iptables match.
    Match(Extension),
    /// An iptables target.
    Target(Extension, Effect),
    Verdict(Verdict),
    VerdictMap {
        key: Value,
        set: String,
    },
    Assign {
        place: Value,
        value: Value,
    },
    Nat(Box<Nat>),
    Reject {
        kind: u32,
        code: u8,
    },
    Counter,
    Limit(Limit),
    Log(Log),
    Queue {
        first: u16,
        count: u16,
        flags: u16,
    },
    Notrack,
    Tproxy {
        family: u8,
        address: Option<Value>,
        port: Option<Value>,
    },
    /// Adds a key to a set, or renews or deletes it. With `limited`, the step can fail like a test.
    Update {
        operation: u32,
        set: String,
        key: Value,
        timeout: Option<u64>,
        inner: Vec<Step>,
        limited: bool,
    },
    /// Uses a named counter, quota, helper or other object, by its `NFT_OBJECT_*` type.
    Object {
        kind: u32,
        name: String,
    },
    Offload(String),
    Unknown(String),
}

impl Step {
    /// What must hold for the rule to go on.
    pub fn conditions(&self) -> &[Condition] {
        match self {
            Self::Test(condition) => std::slice::from_ref(condition),
            Self::Match(extension) => &extension.conditions,
            _ => &[],
        }
    }

    /// The key and the set, if the step goes on only with an element of a set.
    pub fn lookup(&self) -> Option<(&Value, &str)> {
        match self {
            Self::VerdictMap { key, set } | Self::Test(Condition::Member { value: key, set, negated: false }) => {
                Some((key, set))
            }
            Self::Assign { value: Value::Mapped { key, set }, .. } => Some((key, set)),
            Self::Nat(nat) => match &nat.address.as_ref()?.first {
                Value::Mapped { key, set } => Some((key, set)),
                _ => None,
            },
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    Accept,
    Drop,
    Queue,
    Stolen,
    Continue,
    Return,
    Jump(String),
    Goto(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// Compares as many bytes as `data` has.
    Compare {
        value: Value,
        operator: Operator,
        data: Bytes,
    },
    /// In any of these inclusive ranges.
    Within {
        value: Value,
        ranges: Vec<(Bytes, Bytes)>,
        negated: bool,
    },
    Member {
        value: Value,
        set: String,
        negated: bool,
    },
    /// `sources` says, for each of the set's dimensions, whether it takes the packet's source or destination.
    IpSet {
        name: String,
        sources: Vec<bool>,
        negated: bool,
    },
    Any {
        of: Vec<Condition>,
        negated: bool,
    },
    /// Depends on chance, or on state that lasthop does not read.
    Unknown,
}

/// An iptables match or target.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extension {
    pub name: String,
    /// Each option as `iptables-save` words it.
    pub options: Vec<String>,
    /// All must hold.
    pub conditions: Vec<Condition>,
    pub comment: Option<String>,
    /// Some or all of its options could not be decoded.
    pub partial: bool,
}

/// What an iptables target does.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Changes nothing that a later rule could be known to test.
    Continue,
    /// Sets the mark to this value, and goes on.
    Mark(Value),
    /// Changes this value in some way, and goes on.
    Alter(Value),
    /// Hands the packet to a local socket, and drops it if there is none.
    Divert,
    Reject,
    Queue,
    Nat(Box<Nat>),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NatKind {
    Source,
    Destination,
    Masquerade,
    Redirect,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Nat {
    pub kind: NatKind,
    /// The `NFPROTO_*` number of the addresses, or 0.
    pub family: u8,
    pub address: Option<Span>,
    pub port: Option<Span>,
    /// `NF_NAT_RANGE_*` bits.
    pub flags: u32,
}

/// One value, or a range.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub first: Value,
    pub last: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub rate: u64,
    pub seconds: u64,
    pub burst: u32,
    pub bytes: bool,
    pub over: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Log {
    pub prefix: Option<String>,
    pub group: Option<u16>,
    pub snap_length: u32,
    pub threshold: u16,
    pub level: Option<u32>,
    pub flags: u32,
}
