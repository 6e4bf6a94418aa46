//! Splits text into addresses, separators and words, and redacts comments and messages.
//!
//! An address is recognised only where it stands alone. One that is written with dashes, or that touches a letter, is
//! part of a word, and is replaced like any other word that is not in the vocabulary.

use std::net::IpAddr;

use ipnet::IpNet;

use super::names::ID;
use super::{Redactor, vocabulary};
use crate::Mac;

/// The characters that end a word, and are kept. All others, such as `-`, `_` and `$`, are part of a word.
const SEPARATORS: &str = " .,:;/()[]\"'\\";
/// The length of the longest IPv6 address.
const MAX_ADDRESS: usize = 45;

/// A word, and the text on each side of it.
#[derive(Clone, Copy)]
pub struct Word<'a> {
    pub before: &'a str,
    pub text: &'a str,
    pub after: &'a str,
}

impl Word<'_> {
    /// Whether it is a part of a path, or of `namespace/name:port`. Even a common word is a name there.
    fn is_in_name(self) -> bool {
        let is_port = self.before.strip_suffix(':').is_some_and(|service| {
            service.trim_end_matches(|character| !SEPARATORS.contains(character)).ends_with('/')
        });
        // Calico writes a Kubernetes policy as `namespace/knp.default.name`.
        let is_calico_prefix = self.text == "knp" && self.after.starts_with(".default.");
        !is_calico_prefix && (is_port || self.before.ends_with('/') || self.after.starts_with('/'))
    }
}

/// Whether `text` is a decimal number of at most `digits` digits.
pub fn is_number(text: &str, digits: usize) -> bool {
    (1..=digits).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The length of the word at the start of `text`. A dot before a digit does not end it, as in `flannel.1`.
fn word_length(text: &str) -> usize {
    let mut separators = text.match_indices(|character| SEPARATORS.contains(character));
    separators.find(|(at, _)| *at == 0 || !starts_with_dotted_digit(&text[*at..])).map_or(text.len(), |(at, _)| at)
}

fn starts_with_dotted_digit(text: &str) -> bool {
    matches!(text.as_bytes(), [b'.', b'0'..=b'9', ..])
}

/// The IP or MAC address at the start of `text`, and the text after it.
fn leading<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<(T, &str)> {
    let possible = text.bytes().take(MAX_ADDRESS).take_while(|byte| byte.is_ascii_hexdigit() || b".:".contains(byte));
    let stands_alone = |after: &str| !after.starts_with(char::is_alphanumeric) && !starts_with_dotted_digit(after);
    let splits = (2..=possible.count()).rev().map(|length| text.split_at(length));
    splits.filter(|(_, after)| stands_alone(after)).find_map(|(literal, after)| Some((parse(literal)?, after)))
}

fn leading_address(text: &str) -> Option<(IpAddr, &str)> {
    leading(text, |literal| literal.parse().ok())
}

/// The number that follows `sign` at the start of `text`, and the text after it.
fn number_after<'a, T: std::str::FromStr>(sign: &str, text: &'a str) -> Option<(T, &'a str)> {
    let text = text.strip_prefix(sign)?;
    let (number, after) = text.split_at(word_length(text));
    Some((number.parse().ok()?, after))
}

fn parse_mac(text: &str) -> Option<Mac> {
    let bytes = text.split(':').map(|byte| u8::from_str_radix(byte, 16).ok().filter(|_| byte.len() == 2));
    bytes.collect::<Option<Vec<u8>>>()?.try_into().ok().map(Mac)
}

impl Redactor {
    /// Replaces each address in `text`, keeps the separators, and lets `replace` decide on each word.
    pub(super) fn scan(&mut self, text: &str, mut replace: impl FnMut(&mut Self, Word<'_>) -> String) -> String {
        let (mut out, mut rest) = (String::new(), text);
        while !rest.is_empty() {
            let before = &text[..text.len() - rest.len()];
            let (replacement, after) = self.literal(rest).unwrap_or_else(|| match rest.split_at(word_length(rest)) {
                ("", _) => (rest[..1].to_owned(), &rest[1..]),
                (text, after) => (replace(self, Word { before, text, after }), after),
            });
            out += &replacement;
            rest = after;
        }
        out
    }

    /// Replaces the MAC, address, network, range or address and port at the start of `text`, and gives the rest.
    fn literal<'a>(&mut self, text: &'a str) -> Option<(String, &'a str)> {
        let Some((address, after)) = leading_address(text) else {
            return leading(text, parse_mac).map(|(mac, after)| (self.mac(mac).to_string(), after));
        };
        if let Some((length, after)) = number_after("/", after)
            && let Ok(network) = IpNet::new(address, length)
        {
            return Some((self.network(network).to_string(), after));
        }
        let is_ipv6_netmask = matches!(address, IpAddr::V6(mask)
            if mask.is_multicast() && mask.to_bits().leading_ones() == mask.to_bits().count_ones());
        let (mut out, mut rest) = (if is_ipv6_netmask { address } else { self.address(address) }.to_string(), after);
        if let Some((last, after)) = rest.strip_prefix('-').and_then(leading_address) {
            (out, rest) = (format!("{out}-{}", self.address(last)), after);
        }
        let sign = if address.is_ipv4() { ":" } else { "]:" };
        if let Some((port, after)) = number_after::<u16>(sign, rest) {
            (out, rest) = (format!("{out}{sign}{port}"), after);
        }
        Some((out, rest))
    }

    /// The word itself if it is `safe`, and otherwise its replacement.
    pub(super) fn keep_if(&self, safe: bool, word: &str) -> String {
        if safe { word.to_owned() } else { self.secret.word(word) }
    }

    /// A rule's comment or log prefix. It keeps common words, and no number but an address's port.
    pub(super) fn comment(&mut self, text: &str) -> String {
        self.scan(text, |this, word| this.keep_if(vocabulary::COMMENTS.has(word.text) && !word.is_in_name(), word.text))
    }

    /// One of lasthop's messages. It keeps the words that those are made of, and the numbers that they count with.
    pub(super) fn message(&mut self, text: &str) -> String {
        self.scan(text, |this, word| {
            let next = word.after.strip_prefix(' ').map_or("", |after| &after[..word_length(after)]);
            let previous = word.before.strip_suffix(' ').and_then(|before| before.rsplit([' ', '(']).next());
            let is_count = word.text.split('.').all(|part| is_number(part, ID))
                && (vocabulary::AFTER_NUMBERS.has(next)
                    || vocabulary::BEFORE_NUMBERS.has(previous.unwrap_or_default()));
            let is_known = vocabulary::MESSAGES.has(word.text) || vocabulary::COMMENTS.has(word.text);
            this.keep_if((is_known || is_count) && !word.is_in_name(), word.text)
        })
    }
}
