//! nftables: its netlink messages, and the text that `nft list` prints.

mod expression;
mod fields;
mod kind;
mod message;
mod term;
mod test_text;
mod text;

pub use expression::decode_rule;
pub use message::*;
pub use text::{render, render_element};
