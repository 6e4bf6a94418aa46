//! Expectations as people type them, on a command line or in a file.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use super::{Expectation, Relation};
use crate::diagnosis::CAUSES;
use crate::report::Outcome;
use lasthop_model::Endpoint;

/// The most bytes in a file of expectations.
pub const MAX_FILE: usize = 64 << 10;

const KEYS: &str = "outcome, cause, place, rule, owner, answer, via, backend, losses, time";

/// Without the spaces and quotes that editors and word processors put around a word.
pub(super) fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\"'“”‘’\u{feff}\u{200b}\u{1a}".contains(c))
}

impl FromStr for Expectation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((key, operator, value)) = split(text) else {
            let text = text.escape_debug();
            return Err(format!("`{text}` is not KEY=VALUE, such as outcome=delivered; the keys are {KEYS}"));
        };
        let relation = match operator {
            "<" => Relation::Less,
            "<=" => Relation::AtMost,
            ">=" => Relation::AtLeast,
            ">" => Relation::More,
            _ => Relation::Equal,
        };
        let (key, value) = (bare(key).to_lowercase(), bare(value));
        let affirmed = match key.as_str() {
            "losses" => Self::Losses(relation, value.parse().map_err(|_| "losses needs a number, as in losses=0")?),
            "time" => {
                let limit = microseconds(value).filter(|_| relation != Relation::Equal);
                Self::Time(
                    relation,
                    limit.ok_or("time needs < or > and a unit, as in time<500ms; quote it for a shell")?,
                )
            }
            _ if relation == Relation::Equal => named(&key, value)?,
            _ => return Err(format!("only time and losses take {operator}; the others take = and !=")),
        };
        if operator == "!=" && matches!(&affirmed, Self::Answer(name) if !is_an_answer(name)) {
            return Err(format!("unknown answer `{}`; give {ANSWERS}", value.escape_debug()));
        }
        Ok(if operator == "!=" { Self::Not(affirmed.into()) } else { affirmed })
    }
}

const ANSWERS: &str = "ok, failed, none, or a code such as 200, 2xx or NXDOMAIN";

/// Whether an answer can have this name. The denial of a misspelt one would always hold.
fn is_an_answer(name: &str) -> bool {
    const WORDS: [&str; 10] = ["ok", "failed", "none", "http", "dns", "tls", "reset", "closed", "silent", "stalled"];
    let name = name.to_lowercase();
    matches!(name.as_bytes(), [b'1'..=b'5', b'x', b'x'] | [b'1'..=b'9', b'0'..=b'9', b'0'..=b'9'])
        || WORDS.contains(&&*name)
        || (0..16).any(|code| lasthop_model::dns::code_name(code).eq_ignore_ascii_case(&name))
}

/// The key, the operator and the value.
pub(super) fn split(text: &str) -> Option<(&str, &str, &str)> {
    let Some(at) = text.find(['=', '<', '>']) else {
        return text.split_once(": ").map(|(key, value)| (key, "=", value));
    };
    let (key, rest) = text.split_at(text[..at].strip_suffix('!').map_or(at, str::len));
    let operator = ["!=", "<=", ">=", "==", "=", "<", ">"].into_iter().find(|operator| rest.starts_with(operator))?;
    Some((key, operator, &rest[operator.len()..]))
}

fn microseconds(text: &str) -> Option<u64> {
    let text = text.to_lowercase();
    let units = [("ms", 1e3), ("us", 1.0), ("µs", 1.0), ("s", 1e6)];
    let (number, unit) = units.into_iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    let micros = number.trim().parse::<f64>().ok()? * unit;
    (0.0..1e12).contains(&micros).then_some(micros.round() as u64)
}

/// An expectation whose value is a name.
fn named(key: &str, value: &str) -> Result<Expectation, String> {
    let (id, shown) = (value.to_lowercase().replace(['_', ' ', '‐', '‑', '–'], "-"), value.escape_debug());
    let name = |needs: &str| match id.as_str() {
        "" => Err(format!("{key} needs {needs}")),
        "none" | "null" if key != "via" => Ok("none".to_owned()),
        _ => Ok(value.to_owned()),
    };
    match key {
        "outcome" => {
            let known = Outcome::ALL.map(|outcome| outcome.to_string());
            let found = known.iter().position(|known| *known == id).map(|at| Expectation::Outcome(Outcome::ALL[at]));
            found.ok_or_else(|| format!("unknown outcome `{shown}`; the outcomes are {}", known.join(", ")))
        }
        "cause" if id == "none" || id == "null" => Ok(Expectation::Cause(None)),
        "cause" => match CAUSES.iter().find(|known| **known == id) {
            Some(cause) => Ok(Expectation::Cause(Some(cause))),
            None => Err(format!("unknown cause `{shown}`; the causes are none, {}", CAUSES.join(", "))),
        },
        "via" => name("the name of a device, chain or namespace").map(Expectation::Via),
        "backend" => {
            let address = value.trim_matches(['[', ']']).parse::<IpAddr>();
            let address = address.map(|address| Endpoint { address, port: None });
            let backend = value.parse::<SocketAddr>().map(Endpoint::from).or(address).map(Expectation::Backend);
            backend.map_err(|_| format!("backend `{shown}` is not an address, such as 192.0.2.7 or 192.0.2.7:8080"))
        }
        "rule" => match name("TABLE/CHAIN")? {
            rule if rule == "none" || rule.contains('/') => Ok(Expectation::Rule(rule)),
            _ => Err(format!("rule `{shown}` is not TABLE/CHAIN, such as filter/FORWARD")),
        },
        "place" => name("the name of a pod, node, namespace or device").map(Expectation::Place),
        "owner" => name("a program or an object, such as calico or shop/deny-all").map(Expectation::Owner),
        "answer" => name(ANSWERS).map(Expectation::Answer),
        _ => Err(format!("unknown key `{}`; the keys are {KEYS}", key.escape_debug())),
    }
}

/// One expectation a line; `#` begins a comment. An error names its line.
pub fn parse_file(bytes: &[u8]) -> Result<Vec<Expectation>, String> {
    let expectations: Vec<Expectation> = parse_lines(bytes)?.into_iter().filter_map(|line| line.1).collect();
    if expectations.is_empty() {
        return Err("holds no expectation; add a line such as outcome=delivered".into());
    }
    Ok(expectations)
}

/// Each line of a file of expectations, with the expectation that it holds.
pub(super) fn parse_lines(bytes: &[u8]) -> Result<Vec<(String, Option<Expectation>)>, String> {
    if bytes.len() > MAX_FILE {
        return Err(format!("is larger than {} KiB, so it is no file of expectations", MAX_FILE >> 10));
    }
    let parse = |(line, number): (String, usize)| {
        let text = Some(line.split('#').next().unwrap_or_default()).filter(|text| !bare(text).is_empty());
        let expectation = text.map(str::parse).transpose().map_err(|error| format!("line {number}: {error}"))?;
        Ok((line, expectation))
    };
    lines(bytes).into_iter().zip(1..).map(parse).collect()
}

/// A file's lines, however they end.
pub(super) fn lines(bytes: &[u8]) -> Vec<String> {
    decode(bytes).replace("\r\n", "\n").split_terminator(['\n', '\r']).map(str::to_owned).collect()
}

/// UTF-8, or the UTF-16 that Windows tools write.
fn decode(bytes: &[u8]) -> String {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] | [_, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, _, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn files_from_any_editor_read_alike() {
        let clean = parse_file(b"outcome=left-node\ncause=rule-drop\nvia=eth0\nbackend=[2001:db8::7]:80\n").unwrap();
        assert_eq!(clean.len(), 4);
        let typed = "\u{feff}# why\r\n\r\n Outcome = LEFT_NODE \r\nCAUSE: “Rule-Drop”\rvia=eth0 # card\nbackend=[2001:DB8::7]:80";
        assert_eq!(parse_file(typed.as_bytes()).unwrap(), clean);
        assert_eq!(parse_file(&typed.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap(), clean);
    }

    #[test]
    fn mistakes_list_what_is_valid() {
        let error = |text: &str| parse_file(text.as_bytes()).unwrap_err();
        assert_eq!(error("\nresult=ok"), format!("line 2: unknown key `result`; the keys are {KEYS}"));
        assert!(error("time=5ms").contains("time<500ms") && error("time<500").contains("a unit"));
        assert!(error("rule=FORWARD").contains("TABLE/CHAIN") && error("via<eth0").contains("only time and losses"));
        assert!(error("cause=gremlins").contains("policy-drop"));
        assert!(error("outcome=ok").contains("delivered, dropped"));
        assert!(error("backend=web").contains("not an address"));
        assert!(error("# nothing\n").contains("no expectation"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_parses_prints_as_it_parses(text in "(outcome|cause|via|backend|rule|owner|time|losses|.{0,3}) ?(=|:|!=|<|>=) ?(dropped|none|192.0.2.7|a/b|[0-9.]{1,4}(ms)?|[^=]{0,9})") {
            match text.parse::<Expectation>() {
                Ok(expectation) => prop_assert_eq!(expectation.to_string().parse(), Ok(expectation)),
                Err(message) => prop_assert!(!message.contains(char::is_control)),
            }
        }
    }
}
