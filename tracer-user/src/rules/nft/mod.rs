//! nftables: its netlink messages, and the text that `nft list` prints.

mod expression;
mod message;

pub use expression::decode_rule;
pub use message::*;
