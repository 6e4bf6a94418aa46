//! Redacts the text of rules, as `iptables-save`, `nft list` and `ip rule` print them.
//!
//! A word is kept only if it is in the vocabulary, so a name goes wherever it stands. The position of a word matters
//! for numbers: a port or a mark is kept, but a name or a comment may be a number too, and so may the bytes that a
//! raw match looks for.

use super::Redactor;
use super::names::ID;
use super::text::is_number;

const OPERATORS: [&str; 17] =
    ["", "!", "!=", "&", "*", ".", ":", "<", "<<", "<=", "==", ">", ">=", ">>", "^", "|", "/"];
const SHORT_OPTIONS: [&str; 9] = ["-d", "-f", "-g", "-i", "-j", "-m", "-o", "-p", "-s"];
/// The options whose argument is free text. iptables quotes it only if it must.
const COMMENT_OPTIONS: [&str; 3] = ["--comment", "--log-prefix", "--nflog-prefix"];
/// The options whose argument describes a packet's payload, or is a path. It is replaced by a single word.
const OPAQUE_OPTIONS: [&str; 6] = ["--bytecode", "--hex-string", "--object-pinned", "--path", "--string", "--u32"];
/// The options whose argument is a name. It may hold spaces without being quoted.
#[rustfmt::skip]
const NAME_OPTIONS: [&str; 15] = [
    "-g", "-i", "-j", "-o", "--add-set", "--algo", "--del-set", "--hashlimit-name", "--helper", "--match-set", "--name",
    "--nfacct-name", "--physdev-in", "--physdev-out", "--timeout",
];
/// The words after which a hexadecimal number is a mark or a header's bits.
#[rustfmt::skip]
const BEFORE_BITS: [&str; 16] = [
    "flags", "mark", "seed", "state", "status", "--ctmask", "--dscp", "--dst-group", "--mark", "--nfmask", "--set-dscp",
    "--set-tos", "--set-xmark", "--src-group", "--tos", "--tproxy-mark",
];
/// The words after which a hexadecimal number may be an address.
const BEFORE_ADDRESSES: [&str; 4] = ["daddr", "nexthop", "saddr", "to"];

/// How far a name that is not quoted may reach. No number is kept within it.
#[derive(Clone, Copy, PartialEq)]
enum NameEnd {
    NextOption,
    /// The end of the rule, or of a map's element.
    Element,
    NextKeyword,
}

/// What the earlier words of a rule say about the next one.
#[derive(Default)]
struct Context<'a> {
    previous: &'a str,
    name: Option<NameEnd>,
    /// The rule has named a mark or some flags, and no address since.
    expects_bits: bool,
    /// The rule has a raw or undecoded expression, whose value may be any bytes of a packet.
    has_raw_bytes: bool,
    open_braces: usize,
    /// The target is `SET`, whose `--timeout` is a number. That of `CT` is a name.
    sets_timeout: bool,
}

/// A port, a range of them, a count, or a duration such as `1m30s`.
fn is_quantity(word: &str) -> bool {
    let is_duration = word.len() <= 16
        && word.ends_with(['d', 'h', 'm', 's'])
        && word.replace("ms", "s").split_terminator(['d', 'h', 'm', 's']).all(|count| is_number(count, 3));
    is_duration || word.splitn(2, '-').all(|number| is_number(number, 5))
}

fn is_hex(word: &str) -> bool {
    word.strip_prefix("0x").is_some_and(|digits| u32::from_str_radix(digits, 16).is_ok())
}

/// `@nh,96,32`: a header, an offset and a length.
fn is_raw_payload(word: &str) -> bool {
    matches!(word.split(',').collect::<Vec<_>>()[..],
        ["@ll" | "@nh" | "@th" | "@ih", offset, length] if is_number(offset, 6) && is_number(length, 4))
}

/// The length of the quoted string at the start of `text`, without its closing quote.
///
/// nft does not escape a quote within a string, so only one that ends a word closes it.
fn quoted_length(text: &str) -> usize {
    let mut escaped = false;
    let closing = text.char_indices().skip(1).find(|&(at, character)| {
        let closes =
            character == '"' && !escaped && matches!(text.as_bytes().get(at + 1), None | Some(b' ' | b',' | b'-'));
        escaped = character == '\\' && !escaped;
        closes
    });
    closing.map_or(text.len(), |(at, _)| at)
}

impl Redactor {
    pub(super) fn rule(&mut self, text: &str) -> String {
        let (mut out, mut rest, mut context) = (String::new(), text, Context::default());
        while !rest.is_empty() {
            let length = if rest.starts_with(' ') {
                out.push(' ');
                1
            } else if let Some(string) = rest.strip_prefix('"') {
                // An nftables rule's own comment comes last, whatever quotes it holds.
                let is_last = context.previous == "comment" && context.open_braces == 0 && string.ends_with('"');
                let length = if is_last { rest.len() - 1 } else { quoted_length(rest) };
                out += &format!("\"{}\"", self.quoted(&rest[1..length], context.previous));
                (context.previous, context.name) = ("", context.name.or(Some(NameEnd::NextKeyword)));
                rest.len().min(length + 1)
            } else {
                let word = rest.split(' ').next().unwrap_or(rest);
                let bare = word.strip_suffix(',').unwrap_or(word);
                out += &(self.unquoted(bare, &mut context) + &word[bare.len()..]);
                context.previous = bare;
                if bare != word && context.open_braces > 0 {
                    context.name = None;
                }
                word.len()
            };
            rest = &rest[length..];
        }
        out
    }

    fn quoted(&mut self, text: &str, previous: &str) -> String {
        if matches!(previous, "comment" | "prefix") || COMMENT_OPTIONS.contains(&previous) {
            self.comment(text)
        } else if OPAQUE_OPTIONS.contains(&previous) {
            self.secret.word(text)
        } else {
            self.identifier(text)
        }
    }

    /// Redacts a word that is not quoted, and notes what it says about the next ones.
    fn unquoted(&mut self, word: &str, context: &mut Context<'_>) -> String {
        let previous = context.previous;
        if COMMENT_OPTIONS.contains(&previous) || OPAQUE_OPTIONS.contains(&previous) {
            context.name = Some(NameEnd::NextOption);
            return self.quoted(word, previous);
        }
        if NAME_OPTIONS.contains(&previous) && !(previous == "--timeout" && context.sets_timeout) {
            context.name = Some(NameEnd::NextOption);
            context.sets_timeout |= word == "SET";
            return self.identifier(word);
        }
        if matches!(previous, "jump" | "goto" | "[set" | "[object") {
            context.name = Some(if previous.starts_with('[') { NameEnd::NextKeyword } else { NameEnd::Element });
            return self.identifier(word);
        }
        context.has_raw_bytes |= word.starts_with('[') && !word.contains(':');
        if is_raw_payload(word) {
            (context.has_raw_bytes, context.name) = (true, None);
            return word.to_owned();
        }
        if let Some(set) = word.strip_prefix('@') {
            context.name = context.name.or(Some(NameEnd::NextKeyword));
            return format!("@{}", self.identifier(set));
        }
        if let "{" | "}" = word {
            context.open_braces = context.open_braces.saturating_add_signed(if word == "{" { 1 } else { -1 });
            context.name = None;
            return word.to_owned();
        }
        let is_probability = previous == "--probability"
            && word.len() <= 13
            && word.parse().is_ok_and(|p: f64| (0.0..=1.0).contains(&p));
        let is_fixed = is_probability || OPERATORS.contains(&word) || SHORT_OPTIONS.contains(&word);
        let replacement = if is_fixed { word.to_owned() } else { self.syntax(word, context) };

        let ends_name = match context.name {
            Some(NameEnd::NextOption) => word.starts_with('-'),
            Some(NameEnd::NextKeyword) => true,
            Some(NameEnd::Element) | None => false,
        };
        if ends_name && replacement == word {
            context.name = None;
        }
        context.expects_bits =
            (context.expects_bits || BEFORE_BITS.contains(&word)) && !BEFORE_ADDRESSES.contains(&word);
        replacement
    }

    /// A keyword or a value, or a list of them such as `RELATED,ESTABLISHED`.
    fn syntax(&mut self, text: &str, context: &Context<'_>) -> String {
        let keeps_bits = context.expects_bits && !context.has_raw_bytes;
        self.scan(text, |this, word| {
            let is_value = is_quantity(word.text) || keeps_bits && is_hex(word.text);
            if is_value && context.name.is_none() { word.text.to_owned() } else { this.networking_word(word.text) }
        })
    }

    /// As `ip rule` prints it. Its only names are those of devices, which cannot hold a space.
    pub(super) fn routing_rule(&mut self, text: &str) -> String {
        let mut previous = "";
        let words = text.split(' ').map(|word| match std::mem::replace(&mut previous, word) {
            "iif" | "oif" => self.identifier(word),
            _ => self.scan(word, |this, word| {
                let is_value = is_hex(word.text) || word.text.splitn(2, '-').all(|number| is_number(number, ID));
                if is_value { word.text.to_owned() } else { this.networking_word(word.text) }
            }),
        });
        words.collect::<Vec<_>>().join(" ")
    }

    /// Such as `source 192.0.2.7 is not in set friends`, or `input device eth0 is not eth1`.
    pub(super) fn failed_condition(&mut self, text: &str) -> String {
        if let Some((condition, set)) = text.split_once(" in set ") {
            return format!("{} in set {}", self.failed_condition(condition), self.identifier(set));
        }
        let (mut previous, mut about_devices) = ("", false);
        let words = text.split(' ').map(|word| {
            about_devices |= previous == "device";
            let is_name = about_devices && !matches!(previous, "port" | "protocol");
            previous = word;
            match word {
                "rule's" => word.to_owned(),
                _ if is_name => self.identifier(word),
                _ => self.syntax(word, &Context::default()),
            }
        });
        words.collect::<Vec<_>>().join(" ")
    }
}
