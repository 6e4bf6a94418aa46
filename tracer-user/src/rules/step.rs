//! What a rule is made of.
//!
//! The shapes are nftables', because iptables-nft already writes its rules in them. Values are bytes as the kernel
//! compares them: header fields in network order, marks and flags in the host's.

use std::net::IpAddr;

pub type Bytes = Vec<u8>;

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
pub enum Layer {
    Link,
    Network,
    Transport,
    Inner,
}

/// Something that a rule reads from a packet, or computes.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Constant(Bytes),
    Payload {
        layer: Layer,
        offset: usize,
        length: usize,
    },
    /// By its key in [`meta`].
    Meta(u32),
    /// By its key in [`ct`]. Direction 0 is the original one.
    Conntrack {
        key: u32,
        direction: Option<u8>,
    },
    /// A route lookup, with the flags and result in [`fib`].
    Fib {
        flags: u32,
        result: u32,
    },
    /// A property of the packet's route, by its `NFT_RT_*` key.
    Route(u32),
    /// A property of the packet's socket, by its `NFT_SOCKET_*` key.
    Socket(u32),
    /// A field of a TCP option or IPv6 extension header, or whether that is present.
    Option {
        tcp: bool,
        kind: u8,
        offset: usize,
        length: usize,
        presence: bool,
    },
    Number {
        random: bool,
        modulus: u32,
        offset: u32,
    },
    /// With no `of`, the symmetric hash of the flow.
    Hash {
        of: Option<Box<Value>>,
        modulus: u32,
        seed: Option<u32>,
        offset: u32,
    },
    /// `(of & mask) ^ xor`.
    Bitwise {
        of: Box<Value>,
        mask: Bytes,
        xor: Bytes,
    },
    Shift {
        of: Box<Value>,
        left: bool,
        bits: u32,
    },
    /// With each run of `size` bytes turned between host and network order.
    Swapped {
        of: Box<Value>,
        size: usize,
    },
    /// Each part is padded to four bytes.
    Concat(Vec<Value>),
    Mapped {
        key: Box<Value>,
        set: String,
    },
    Unknown(String),
}

impl Value {
    pub const fn network(offset: usize, length: usize) -> Self {
        Self::Payload { layer: Layer::Network, offset, length }
    }

    pub const fn transport(offset: usize, length: usize) -> Self {
        Self::Payload { layer: Layer::Transport, offset, length }
    }

    pub const fn address(ipv6: bool, source: bool) -> Self {
        match (ipv6, source) {
            (false, true) => Self::network(12, 4),
            (false, false) => Self::network(16, 4),
            (true, true) => Self::network(8, 16),
            (true, false) => Self::network(24, 16),
        }
    }

    pub const fn port(source: bool) -> Self {
        Self::transport(if source { 0 } else { 2 }, 2)
    }

    pub const fn conntrack(key: u32) -> Self {
        Self::Conntrack { key, direction: None }
    }

    #[must_use]
    pub fn masked(self, mask: &[u8]) -> Self {
        if mask.iter().all(|&byte| byte == 0xff) {
            return self;
        }
        Self::Bitwise { of: Box::new(self), mask: mask.to_vec(), xor: vec![0; mask.len()] }
    }

    /// The value under a plain mask, and that mask.
    pub fn unmasked(&self) -> (&Self, Option<&[u8]>) {
        match self {
            Self::Bitwise { of, mask, xor } if xor.iter().all(|&byte| byte == 0) => (of, Some(mask)),
            _ => (self, None),
        }
    }

    pub fn equals(self, data: &[u8], negated: bool) -> Condition {
        let operator = if negated { Operator::NotEqual } else { Operator::Equal };
        Condition::Compare { value: self, operator, data: data.to_vec() }
    }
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

pub fn address_from(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

pub fn address_bytes(address: IpAddr) -> Bytes {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

/// The number that bytes in network order hold.
pub fn big_endian(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte))
}

/// The number that bytes in the host's order hold.
pub fn host_endian(bytes: &[u8]) -> u128 {
    if cfg!(target_endian = "big") {
        return big_endian(bytes);
    }
    bytes.iter().rfold(0, |number, &byte| number << 8 | u128::from(byte))
}

/// The length of a mask that is ones and then zeros.
pub fn prefix_length(mask: &[u8]) -> Option<u32> {
    let full = mask.iter().take_while(|&&byte| byte == 0xff).count();
    let Some((edge, rest)) = mask[full..].split_first() else { return Some(full as u32 * 8) };
    let clean = edge.leading_ones() == edge.count_ones() && rest.iter().all(|&byte| byte == 0);
    clean.then(|| full as u32 * 8 + edge.leading_ones())
}

/// `NFT_META_*`.
pub mod meta {
    pub const LENGTH: u32 = 0;
    pub const PROTOCOL: u32 = 1;
    pub const MARK: u32 = 3;
    pub const IIF: u32 = 4;
    pub const OIF: u32 = 5;
    pub const IIFNAME: u32 = 6;
    pub const OIFNAME: u32 = 7;
    pub const IIFTYPE: u32 = 8;
    pub const NFTRACE: u32 = 12;
    pub const NFPROTO: u32 = 15;
    pub const L4PROTO: u32 = 16;
    pub const PKTTYPE: u32 = 19;
}

/// `NFT_CT_*`, and the bits of its state.
pub mod ct {
    pub const STATE: u32 = 0;
    pub const DIRECTION: u32 = 1;
    pub const STATUS: u32 = 2;
    pub const MARK: u32 = 3;

    pub const INVALID: u32 = 1;
    pub const ESTABLISHED: u32 = 2;
    pub const RELATED: u32 = 4;
    pub const NEW: u32 = 8;
    pub const UNTRACKED: u32 = 64;
}

/// `NFTA_FIB_F_*` and `NFT_FIB_RESULT_*`.
pub mod fib {
    pub const SOURCE: u32 = 1;
    pub const DESTINATION: u32 = 2;
    pub const MARK: u32 = 4;
    pub const IIF: u32 = 8;
    pub const OIF: u32 = 16;
    pub const PRESENT: u32 = 32;

    pub const ADDRESS_TYPE: u32 = 3;
}
