//! Redacts names: those of hosts and pods, which always go, and those of devices and chains, which may be standard.

use super::text::is_number;
use super::{Redactor, vocabulary};
use crate::command_line;

const BASE32: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
const HEX: &[u8] = b"0123456789abcdef";
/// The digits of the largest pid.
const PID: usize = 7;
/// The digits of the largest 32-bit number.
pub const ID: usize = 10;

fn is_made_of(text: &str, alphabet: &[u8]) -> bool {
    text.bytes().all(|byte| alphabet.contains(&byte))
}

fn number_between(text: &str, prefix: &str, suffix: &str, digits: usize) -> bool {
    text.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix)).is_some_and(|rest| is_number(rest, digits))
}

/// The length of the known parts with which a word starts, including the dash or underscore after the last of them.
///
/// Only the word's last part may end in a number, and only in a small one: `eth0` is known, and `ip-10-0-0-7` is not.
fn known_length(word: &str) -> usize {
    let mut length = 0;
    for part in word.split_inclusive(['-', '_']) {
        let bare = part.trim_end_matches(['-', '_']);
        let stem = bare.trim_end_matches(|character: char| character.is_ascii_digit());
        let is_last = length + bare.len() == word.len();
        let is_numbered = is_last && is_number(&bare[stem.len()..], 2) && vocabulary::is_networking_word(stem);
        if !(bare.is_empty() || is_numbered || vocabulary::is_networking_word(bare)) {
            break;
        }
        length += part.len();
    }
    length
}

impl Redactor {
    /// A host, pod, Service or network namespace. Even a common word is replaced here.
    pub(super) fn name(&mut self, text: &str) -> String {
        if number_between(text, "net:[", "]", ID) || number_between(text, "/proc/", "/ns/net", PID) {
            return text.to_owned();
        }
        if let Some((process, pid)) = text.rsplit_once(" (pid ").filter(|(_, pid)| number_between(pid, "", ")", PID)) {
            return format!("{} (pid {pid}", self.process(process));
        }
        let folder = vocabulary::NAMESPACE_FOLDERS.into_iter().find(|folder| text.starts_with(folder)).unwrap_or("");
        folder.to_owned() + &self.scan(&text[folder.len()..], |this, word| this.secret.word(word.text))
    }

    pub(super) fn process(&self, text: &str) -> String {
        self.keep_if(command_line::is_known_program(text) || vocabulary::PROCESSES.has(text), text)
    }

    /// A device, table, chain or set. It is kept as far as it is made of networking words, like `KUBE-SVC-` or `eth0`.
    pub(super) fn identifier(&mut self, text: &str) -> String {
        // A rule matches several devices with `eth+` or `eth*`.
        let (name, wildcard) = text.split_at(text.strip_suffix(['+', '*']).unwrap_or(text).len());
        let name =
            self.service_chain(name).unwrap_or_else(|| self.scan(name, |this, word| this.networking_word(word.text)));
        name + wildcard
    }

    /// Keeps the known parts with which a word starts, and replaces the rest.
    ///
    /// A hash is replaced by another of the same form, so that `diff` still recognises a generated name.
    pub(super) fn networking_word(&self, word: &str) -> String {
        let (known, rest) = word.split_at(known_length(word));
        let hashed = |prefix: &&str| {
            rest.strip_prefix(prefix).is_some_and(|hash| (6..=64).contains(&hash.len()) && is_made_of(hash, HEX))
        };
        if rest.is_empty() {
            word.to_owned()
        } else if rest.len() == 16 && is_made_of(rest, BASE32) {
            format!("{known}{}", self.secret.rehash(rest, BASE32))
        } else if let Some(prefix) = vocabulary::BEFORE_HASHES.into_iter().find(hashed).filter(|_| !is_number(word, 64))
        {
            format!("{known}{prefix}{}", self.secret.rehash(&rest[prefix.len()..], HEX))
        } else {
            format!("{known}{}", self.secret.word(rest))
        }
    }

    /// A chain of kube-proxy's nftables mode: `KIND-HASH-namespace/name/protocol/port`, and for one endpoint
    /// `__address/port` after that.
    fn service_chain(&mut self, text: &str) -> Option<String> {
        let (kind, rest) = text.split_once('-')?;
        let (hash, path) = rest.split_once('-').filter(|(hash, _)| hash.len() == 8 && is_made_of(hash, BASE32))?;
        let (path, endpoint) = path.split_once("__").map_or((path, None), |(path, endpoint)| (path, Some(endpoint)));
        let [namespace, name, protocol, port] = path.split('/').collect::<Vec<_>>()[..] else { return None };
        let [protocol, port] =
            [protocol, port].map(|word| self.keep_if(word.is_empty() || vocabulary::PROTOCOLS.has(word), word));
        let mut out = format!(
            "{}-{}-{}/{}/{protocol}/{port}",
            self.networking_word(kind),
            self.secret.rehash(hash, BASE32),
            self.secret.word(namespace),
            self.secret.word(name),
        );
        if let Some(endpoint) = endpoint {
            let (address, port) = endpoint.split_once('/')?;
            // An IPv6 address is written with dots here.
            let address = address.parse().or_else(|_| address.replace('.', ":").parse()).ok()?;
            out += &format!("__{}/{}", self.address(address).to_string().replace(':', "."), port.parse::<u16>().ok()?);
        }
        Some(out)
    }

    /// `NAME`, `id 7`, either of them after `bpf` or `tcx`, or a tc filter such as `matchall pref 49152`.
    pub(super) fn bpf_program(&mut self, text: &str) -> String {
        let attachment = ["bpf ", "tcx "].into_iter().find(|prefix| text.starts_with(prefix)).unwrap_or("");
        match text.rsplit_once(' ') {
            Some((words, number))
                if is_number(number, ID)
                    && (words.ends_with(" pref") || text[attachment.len()..] == format!("id {number}")) =>
            {
                format!("{} {number}", self.identifier(words))
            }
            _ => attachment.to_owned() + &self.identifier(&text[attachment.len()..]),
        }
    }

    /// Keeps the version's numbers and the words of common distributions, up to the first other word. A private build
    /// may be named after its owner, or after the host that built it.
    pub(super) fn kernel_release(&self, text: &str) -> String {
        let is_separator = |character: char| ".-+_".contains(character);
        let is_known = |part: &&str| {
            let word = part.trim_end_matches(is_separator);
            let stem = word.trim_end_matches(|character: char| character.is_ascii_digit());
            word == "x86" || word.len() - stem.len() <= 4 && (stem.is_empty() || vocabulary::KERNEL_BUILDS.has(stem))
        };
        let (known, rest) = text.split_at(text.split_inclusive(is_separator).take_while(is_known).map(str::len).sum());
        known.to_owned() + &self.keep_if(rest.is_empty(), rest)
    }

    /// lasthop chooses these paths. Only one such as `net/ipv4/conf/DEVICE/rp_filter` holds a name.
    pub(super) fn sysctl_path(&mut self, path: &str) -> String {
        match path.split('/').collect::<Vec<_>>()[..] {
            [net, family, group, device, setting] => {
                format!("{net}/{family}/{group}/{}/{setting}", self.identifier(device))
            }
            _ => path.to_owned(),
        }
    }

    pub(super) fn sysctl_value(&self, text: &str) -> String {
        self.keep_if(text.split_whitespace().all(|number| is_number(number.trim_start_matches('-'), ID)), text)
    }
}
