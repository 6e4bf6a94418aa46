//! Addresses, networks and ports, as tcpdump writes them.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, bail, ensure};

use super::expression::Network;
use lasthop_model::{Mac, Protocol};

const TCP: Option<Protocol> = Some(Protocol::TCP);
const UDP: Option<Protocol> = Some(Protocol::UDP);
/// Port names. If a name is registered for only one protocol, it matches only that protocol.
const SERVICES: [(&str, u16, Option<Protocol>); 22] = [
    ("ftp-data", 20, TCP),
    ("ftp", 21, TCP),
    ("ssh", 22, TCP),
    ("telnet", 23, TCP),
    ("smtp", 25, TCP),
    ("domain", 53, None),
    ("dns", 53, None),
    ("bootps", 67, UDP),
    ("bootpc", 68, UDP),
    ("tftp", 69, UDP),
    ("http", 80, TCP),
    ("www", 80, TCP),
    ("ntp", 123, UDP),
    ("snmp", 161, None),
    ("bgp", 179, TCP),
    ("ldap", 389, None),
    ("https", 443, None),
    ("nfs", 2049, None),
    ("mysql", 3306, TCP),
    ("postgresql", 5432, TCP),
    ("redis", 6379, TCP),
    ("http-alt", 8080, TCP),
];

/// What someone who typed a bare value probably meant.
pub fn qualified(word: &str) -> Option<String> {
    if let Ok(socket) = word.parse::<SocketAddr>() {
        return Some(format!("host {} and port {}", socket.ip(), socket.port()));
    }
    let kind = if word.parse::<IpAddr>().is_ok() { "host" } else { port(word).map(|_| "port")? };
    Some(format!("{kind} {word}"))
}

/// Whether it can only be a host's name, and no mistaken address or port.
pub fn is_host_name(word: &str) -> bool {
    let last_label = word.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
    word.is_ascii() && !word.contains(':') && last_label.contains(char::is_alphabetic) && number(word).is_none()
}

pub fn mac(word: &str) -> Option<Mac> {
    let parts: Vec<u8> = word.split([':', '-']).map(|part| u8::from_str_radix(part, 16).ok()).collect::<Option<_>>()?;
    parts.try_into().ok().map(Mac)
}

/// An IPv4 address with fewer than four parts stands for all that start with them.
pub fn address(word: &str, net: bool) -> Result<Network> {
    if let Some(network) = written(word).filter(|_| net || word.contains(['.', ':'])) {
        return Ok(network);
    }
    match qualified(word) {
        Some(remedy) => bail!("{word:?} is not an address; write \"{remedy}\""),
        None => bail!("{word:?} is not an address; write one like 192.0.2.1"),
    }
}

pub fn prefix(word: &str, length: &str) -> Result<Network> {
    let network = address(word, true)?;
    let bits = if network.version == 4 { 32 } else { 128 };
    let length = number(length)
        .filter(|&length| length <= bits)
        .with_context(|| format!("{length:?} is not a prefix length; write a number from 0 to {bits}"))?;
    under(network, u128::MAX.checked_shl(128 - length).unwrap_or(0) >> (128 - bits))
}

pub fn masked(word: &str, mask: &str) -> Result<Network> {
    let (network, mask) = (address(word, true)?, address(mask, true)?);
    ensure!(network.version == 4 && mask.version == 4, "mask is for IPv4; write it like \"net 2001:db8::/32\"");
    under(network, mask.address)
}

fn under(network: Network, mask: u128) -> Result<Network> {
    let meant = Network { address: network.address & mask, mask, ..network };
    ensure!(meant.address == network.address, "the network has bits set outside its mask; write \"{meant}\"");
    Ok(meant)
}

fn written(word: &str) -> Option<Network> {
    if let Ok(address) = word.parse::<Ipv6Addr>() {
        return Some(Network { version: 6, address: address.to_bits(), mask: u128::MAX });
    }
    let parts: Vec<u8> = word.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let missing = 8 * 4usize.checked_sub(parts.len())?;
    let address = parts.iter().fold(0u128, |address, &part| address << 8 | u128::from(part)) << missing;
    Some(Network { version: 4, address, mask: (u32::MAX << missing).into() })
}

/// The lowest port, the highest, and the protocol that a service's name implies.
pub fn ports(word: &str, range: bool) -> Result<(u16, u16, Option<Protocol>)> {
    if let Some((port, protocol)) = port(word) {
        return Ok((port, port, protocol));
    }
    let ends = word.split_once('-').and_then(|(from, to)| Some((port(from)?.0, port(to)?.0)));
    match ends {
        Some((from, to)) if range => Ok((from.min(to), from.max(to), None)),
        Some(_) => bail!("{word:?} is a range; write \"portrange {word}\""),
        None if range => bail!("{word:?} is not a range of ports; write it like \"portrange 30000-32767\""),
        None => match qualified(word) {
            Some(remedy) => bail!("{word:?} is not a port; write \"{remedy}\""),
            None => bail!("{word:?} is not a port; write a number from 0 to 65535"),
        },
    }
}

fn port(word: &str) -> Option<(u16, Option<Protocol>)> {
    let named = SERVICES.iter().find(|service| service.0.eq_ignore_ascii_case(word));
    named.map(|service| (service.1, service.2)).or_else(|| Some((number(word)?.try_into().ok()?, None)))
}

/// As in C: `0x50`, `0120` and `80` are one number.
pub fn number(word: &str) -> Option<u32> {
    match word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")) {
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => u32::from_str_radix(word, if word.starts_with('0') { 8 } else { 10 }).ok(),
    }
}
