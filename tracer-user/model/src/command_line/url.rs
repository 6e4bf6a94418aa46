//! Keeps the scheme, host and port of a destination, and masks its login, path, query and fragment.

use std::net::{IpAddr, Ipv6Addr};

use super::{MASK, Rename};

#[rustfmt::skip]
const SCHEMES: [&str; 18] = [
    "dns", "ftp", "grpc", "http", "https", "icmp", "mysql", "postgres", "postgresql", "redis", "rediss", "socks5",
    "socks5h", "tcp", "telnet", "udp", "ws", "wss",
];

/// None unless `word` is a URL, an address or a host's name. A name without a scheme counts only with `bare_names`.
pub fn destination(word: &str, bare_names: bool, rename: Rename<'_>) -> Option<String> {
    let (scheme, rest) = match word.split_once("://") {
        Some((scheme, rest)) => (Some(SCHEMES.into_iter().find(|known| known.eq_ignore_ascii_case(scheme))?), rest),
        None => (None, word),
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let prefix = scheme.map(|scheme| format!("{scheme}://")).unwrap_or_default();
    // A password may hold a slash. What looks like the host is then a part of the login.
    if path.contains('@') {
        return Some(prefix + MASK);
    }
    let (login, host) =
        authority.rsplit_once('@').map_or((String::new(), authority), |(_, host)| (format!("{MASK}@"), host));
    let host = host_and_port(host, bare_names || scheme.is_some(), rename)?;
    let path = if matches!(path, "" | "/") { path.to_owned() } else { format!("/{MASK}") };
    Some(format!("{prefix}{login}{host}{path}"))
}

/// `svc/NAMESPACE/NAME:PORT`, where the namespace and the port are optional, and the port may be a name.
pub fn service(target: &str, rename: Rename<'_>) -> Option<String> {
    let (kind, rest) = target.split_once('/').filter(|(kind, _)| matches!(*kind, "svc" | "service" | "services"))?;
    if !rest.split(['/', ':']).all(is_host_name) {
        return None;
    }
    Some(match rest.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
        Some((name, port)) => format!("{kind}/{}:{port}", rename(name)),
        None => format!("{kind}/{}", rename(rest)),
    })
}

fn host_and_port(text: &str, names: bool, rename: Rename<'_>) -> Option<String> {
    if text.parse::<IpAddr>().is_ok() {
        return Some(rename(text));
    }
    let host = text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(text, |(host, _)| host);
    let in_brackets = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let is_address = in_brackets.map_or(host.parse::<IpAddr>().is_ok(), |inner| inner.parse::<Ipv6Addr>().is_ok());
    let is_name = names && is_host_name(host) && host.contains(|character: char| character.is_ascii_alphabetic());
    (is_address || is_name).then(|| rename(host) + &text[host.len()..])
}

fn is_host_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}
