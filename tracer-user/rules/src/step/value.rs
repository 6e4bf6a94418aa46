//! What a rule reads from a packet, or computes.

use super::{Bytes, Condition, Operator};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    Link,
    Network,
    Transport,
    Inner,
}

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
