//! Finds addresses, MACs, hashes and names in text, and replaces them.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Secret, addresses, vocabulary};
use crate::Mac;

const MAX_SECRETS: usize = 64;
/// The longest text that is tried as an address or as a name.
const MAX_ADDRESS: usize = 45;
const MAX_NAME: usize = 253;
/// Options whose argument iptables quotes only if it must.
const FREE_TEXT: [&str; 4] = ["--comment ", "--log-prefix ", "--nflog-prefix ", "--string "];
const BASE32: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const HEX: &[u8] = b"0123456789abcdef";

pub struct Scrubber {
    pub secret: Secret,
    learning: bool,
    addresses: FxHashMap<IpAddr, IpAddr>,
    /// Parts of host, pod and Service names, in lower case.
    names: FxHashSet<String>,
    devices: FxHashSet<String>,
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '-' || character == '_'
}

/// The length of the start of `text` whose characters pass `test`.
fn run(text: &str, test: impl Fn(char) -> bool) -> usize {
    text.find(|character| !test(character)).unwrap_or(text.len())
}

impl Scrubber {
    pub fn new(secret: Secret) -> Self {
        Self {
            secret,
            learning: true,
            addresses: Default::default(),
            names: Default::default(),
            devices: Default::default(),
        }
    }

    pub fn finish_learning(&mut self, vary: bool) {
        self.learning = false;
        let clashes = |secret: &Secret| {
            let moved = self.addresses.keys().map(|address| (address, addresses::stand_in(secret, *address)));
            moved.filter(|(address, stand_in)| *address != stand_in).any(|moved| self.addresses.contains_key(&moved.1))
        };
        let mut secrets = std::iter::successors(Some(self.secret), |secret| Some(secret.next())).take(MAX_SECRETS);
        self.secret = secrets.find(|secret| !vary || !clashes(secret)).unwrap_or(self.secret);
        for (address, stand_in) in &mut self.addresses {
            *stand_in = addresses::stand_in(&self.secret, *address);
        }
    }

    /// A host, pod or Service name. Its words are then known wherever they appear.
    pub fn name(&mut self, text: &str) -> String {
        let (name, pid) = text.split_at(text.find(" (pid ").unwrap_or(text.len()));
        if name.starts_with('/') || !pid.is_empty() {
            return self.private(text);
        }
        self.scan(name, |this, rest, _| this.name_part(rest))
    }

    /// Free text, of which only common words stay.
    pub fn private(&mut self, text: &str) -> String {
        self.scan(text, |this, rest, before| {
            let word = &rest[..run(rest, is_word)];
            let path = before.ends_with('/') || rest[word.len()..].starts_with("//");
            if let Some(found) = this.service(rest).filter(|_| !path) {
                return found;
            }
            let option = before.trim_end_matches('-').is_empty() && !before.is_empty() || before.ends_with(" -");
            let common = vocabulary::is_common(word) && !this.names.contains(&word.to_lowercase());
            let harmless = common || word.bytes().all(|byte| byte.is_ascii_digit());
            let kept = harmless || (option && word.len() <= 3);
            (word.len(), if kept { word.into() } else { this.secret.word(word) })
        })
    }

    pub fn device(&mut self, text: &str) -> String {
        if self.learning {
            self.devices.insert(text.into());
        }
        self.scan(text, |this, rest, _| this.known_word(rest, true))
    }

    /// A path such as `net/ipv4/conf/DEVICE/rp_filter`, which must go on naming the same device.
    pub fn sysctl(&mut self, path: &str) -> String {
        let mut parts: Vec<String> = path.split('/').map(str::to_owned).collect();
        if let [_, _, _, device, _] = &mut parts[..] {
            *device = self.device(device);
        }
        parts.join("/")
    }

    /// Rule syntax, a chain's name or lasthop's own prose. Comments and quotations in it are private.
    pub fn syntax(&mut self, mut text: &str) -> String {
        let mut out = String::new();
        loop {
            let opens = |(at, found): (usize, &str)| {
                let after = at + found.len();
                let option = FREE_TEXT.iter().any(|option| text[..after].ends_with(option));
                (found == "\"" || (option && !text[after..].starts_with('"'))).then_some(after)
            };
            let start = text.match_indices(['"', ' ']).find_map(opens);
            let (plain, rest) = text.split_at(start.unwrap_or(text.len()));
            out += &self.scan(plain, |this, rest, before| {
                this.chain_hash(rest, before)
                    .or_else(|| this.known_whole(rest))
                    .unwrap_or_else(|| this.known_word(rest, false))
            });
            if start.is_none() {
                return out;
            }
            let (closer, mut escaped) = (if plain.ends_with('"') { '"' } else { ' ' }, false);
            let end = rest.find(|character| {
                let closes = character == closer && !escaped;
                escaped = character == '\\' && !escaped;
                closes
            });
            let quoted = &rest[..end.unwrap_or(rest.len())];
            out += &if self.devices.contains(quoted) { self.device(quoted) } else { self.private(quoted) };
            out.extend(end.map(|_| closer));
            text = end.map_or("", |end| &rest[end + 1..]);
        }
    }

    /// Replaces each address and MAC, and gives every other word to `word` with the rest of the text and all before it.
    fn scan(&mut self, text: &str, word: impl Fn(&mut Self, &str, &str) -> (usize, String)) -> String {
        let (mut out, mut at) = (String::new(), 0);
        while let Some(first) = text[at..].chars().next() {
            let (before, rest) = text.split_at(at);
            let (length, replacement) = match self.literal(rest, before) {
                Some(found) => found,
                None if first.is_alphanumeric() => word(self, rest, before),
                None => (first.len_utf8(), first.into()),
            };
            out += &replacement;
            at += length;
        }
        out
    }

    fn literal(&mut self, rest: &str, before: &str) -> Option<(usize, String)> {
        let head = &rest[..rest.floor_char_boundary(MAX_ADDRESS)];
        let head = &head[..run(head, |character| character.is_ascii_hexdigit() || ".:".contains(character))];
        let ends = (2..=head.len()).rev().filter(|end| !rest[*end..].starts_with(char::is_alphanumeric));
        for candidate in ends.map(|end| &head[..end]) {
            let length = candidate.len();
            if let Ok(address) = candidate.parse() {
                return Some((length, self.address(address, &rest[length..]).to_string()));
            }
            if let Some(mac) = parse_mac(candidate) {
                return Some((length, self.secret.mac(mac).to_string()));
            }
            // kube-proxy's nftables chains spell an IPv6 address with dots.
            if let Some(address) = before.ends_with("__").then(|| candidate.replace('.', ":").parse().ok()).flatten() {
                return Some((length, self.address(address, "").to_string().replace(':', ".")));
            }
            // tcpdump's `net 10.42`.
            let octets = candidate.split('.').count();
            if before.ends_with("net ")
                && let Ok(address) = format!("{candidate}{}", ".0".repeat(4 - octets.min(4))).parse()
            {
                let stand_in = self.address(address, "").to_string();
                return Some((length, stand_in.split('.').take(octets).collect::<Vec<_>>().join(".")));
            }
        }
        // A raw match may spell a known address in hex.
        let digits = rest.strip_prefix("0x").map(|digits| &digits[..run(digits, char::is_alphanumeric)])?;
        let address = Ipv4Addr::from_bits(u32::from_str_radix(digits, 16).ok()?);
        let Some(IpAddr::V4(stand_in)) = self.addresses.get(&address.into()).filter(|to| **to != address) else {
            return None;
        };
        Some((2 + digits.len(), format!("{:#x}", stand_in.to_bits())))
    }

    /// The stand-in. If a prefix length follows and the address is that network's own, so is the stand-in.
    pub fn address(&mut self, address: IpAddr, after: &str) -> IpAddr {
        let stand_in = *self.addresses.entry(address).or_insert_with(|| addresses::stand_in(&self.secret, address));
        let network = |address| {
            let digits = after.strip_prefix('/')?;
            Some(IpNet::new(address, digits[..run(digits, |c| c.is_ascii_digit())].parse().ok()?).ok()?.network())
        };
        network(stand_in).filter(|_| network(address) == Some(address)).unwrap_or(stand_in)
    }

    /// One part of a name, which goes even if it is a common word.
    fn name_part(&mut self, rest: &str) -> (usize, String) {
        let word = &rest[..run(rest, is_word)];
        if word.bytes().all(|byte| byte.is_ascii_digit()) {
            return (word.len(), word.into());
        }
        if self.learning {
            self.names.insert(word.to_lowercase());
        }
        (word.len(), self.secret.word(word))
    }

    /// `namespace/name`, at the start of `rest`.
    fn service(&mut self, rest: &str) -> Option<(usize, String)> {
        let name = rest[run(rest, is_word)..].strip_prefix('/').filter(|name| name.starts_with(char::is_alphabetic))?;
        if rest.starts_with("svc/") || self.literal(name, "").is_some() {
            return None;
        }
        let (namespace, name) = (self.name_part(rest), self.name_part(name));
        Some((namespace.0 + 1 + name.0, format!("{}/{}", namespace.1, name.1)))
    }

    /// `HASH-namespace/name/tcp/port`, as in kube-proxy's nftables chains.
    fn chain_hash(&mut self, rest: &str, before: &str) -> Option<(usize, String)> {
        let hash =
            rest.get(..8).filter(|hash| before.ends_with('-') && hash.bytes().all(|byte| BASE32.contains(&byte)))?;
        let (length, service) = self.service(rest[8..].strip_prefix('-')?)?;
        let (mut length, mut out) = (9 + length, format!("{}-{service}", self.secret.rehash(hash, BASE32)));
        while let Some(part) = rest[length..].strip_prefix('/') {
            let part = &part[..run(part, |character| character.is_alphanumeric() || character == '-')];
            out += "/";
            out += &if part.is_empty() || vocabulary::is_protocol(part) { part.into() } else { self.name_part(part).1 };
            length += 1 + part.len();
        }
        Some((length, out))
    }

    /// A known device, or a known `namespace/name`, at the start of `rest`.
    fn known_whole(&mut self, rest: &str) -> Option<(usize, String)> {
        let head = &rest[..rest.floor_char_boundary(MAX_NAME)];
        let word = &head[..run(head, is_word)];
        if self.devices.contains(word) {
            return Some((word.len(), self.device(word)));
        }
        self.names.contains(word).then(|| self.service(rest)).flatten()
    }

    /// Replaces the longest known name that `rest` begins with, or a hash that may be of a name or a MAC.
    ///
    /// A name that is also a keyword, such as `local`, is replaced only `even_if_common`.
    fn known_word(&mut self, rest: &str, even_if_common: bool) -> (usize, String) {
        let span = &rest[..rest.floor_char_boundary(MAX_NAME)];
        let span = &span[..run(span, is_word)];
        let ends = std::iter::once(span.len()).chain(span.rmatch_indices(['-', '_']).map(|(at, _)| at));
        let distinct = |name: &str| name.len() > 1 && (even_if_common || !vocabulary::is_common(name));
        if let Some(name) =
            ends.map(|end| &span[..end]).find(|name| self.names.contains(&name.to_lowercase()) && distinct(name))
        {
            return (name.len(), self.secret.word(name));
        }
        let word = &rest[..run(rest, char::is_alphanumeric)];
        let (prefix, hex) = word.split_at(word.trim_end_matches(|c: char| c.is_ascii_hexdigit()).len());
        let replacement = if word.len() == 16 && word.bytes().all(|byte| BASE32.contains(&byte)) {
            self.secret.rehash(word, BASE32)
        } else if hex.len() >= 11
            && prefix != "0x"
            && !hex.bytes().all(|byte| byte.is_ascii_digit() && prefix.is_empty())
        {
            format!("{prefix}{}", self.secret.rehash(hex, HEX))
        } else {
            word.into()
        };
        (word.len(), replacement)
    }
}

fn parse_mac(text: &str) -> Option<Mac> {
    let bytes = text.split(':').map(|byte| u8::from_str_radix(byte, 16).ok().filter(|_| byte.len() == 2));
    bytes.collect::<Option<Vec<u8>>>()?.try_into().ok().map(Mac)
}

#[cfg(test)]
#[path = "text_tests.rs"]
mod tests;
