//! How `iptables-save` writes common things.

use crate::{address_from, prefix_length};

/// Quotes a string as `iptables-save` does: only if it is not one plain word.
pub fn quoted(text: &str) -> String {
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-') {
        return text.to_owned();
    }
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\'', "\\'"))
}

/// `192.0.2.0/24`, or with the mask written out if it is no prefix.
pub fn network(address: &[u8], mask: &[u8]) -> Option<String> {
    let address = address_from(address)?;
    Some(match prefix_length(mask) {
        Some(length) => format!("{address}/{length}"),
        None => format!("{address}/{}", address_from(mask)?),
    })
}

/// As [`network`], but a single address has no length.
pub fn host_or_network(address: &[u8], mask: &[u8]) -> Option<String> {
    if mask.iter().all(|&byte| byte == 0xff) {
        Some(address_from(address)?.to_string())
    } else {
        network(address, mask)
    }
}

/// `first`, or both with a separator between them.
pub fn range<T: PartialEq + std::fmt::Display>(first: T, separator: char, last: T) -> String {
    if first == last { first.to_string() } else { format!("{first}{separator}{last}") }
}

/// The names of the bits that are set, with commas between them.
pub fn bit_names(bits: u32, names: &[(u32, &str)]) -> String {
    names.iter().filter(|name| bits & name.0 != 0).map(|name| name.1).collect::<Vec<_>>().join(",")
}

/// The name in `/etc/protocols`, for the protocols that rules name.
pub fn protocol_name(number: u8) -> String {
    let name = match number {
        1 => "icmp",
        2 => "igmp",
        4 => "ipencap",
        6 => "tcp",
        17 => "udp",
        33 => "dccp",
        41 => "ipv6",
        43 => "ipv6-route",
        44 => "ipv6-frag",
        46 => "rsvp",
        47 => "gre",
        50 => "esp",
        51 => "ah",
        58 => "ipv6-icmp",
        59 => "ipv6-nonxt",
        60 => "ipv6-opts",
        88 => "eigrp",
        89 => "ospf",
        94 => "ipip",
        103 => "pim",
        108 => "ipcomp",
        112 => "vrrp",
        115 => "l2tp",
        132 => "sctp",
        135 => "mobility-header",
        136 => "udplite",
        _ => return number.to_string(),
    };
    name.to_owned()
}
