//! nftables: its netlink messages, and the text that `nft list` prints.

mod condition_text;
mod expression;
mod fields;
mod kind;
mod message;
mod term;
mod text;

pub use expression::decode_rule;
pub use message::*;
pub use text::{render, render_element};
