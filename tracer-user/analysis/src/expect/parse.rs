//! Expectations as people type them, on a command line or in a file.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use super::Expectation;
use crate::diagnosis::CAUSES;
use crate::report::Outcome;
use lasthop_model::Endpoint;

/// The most bytes in a file of expectations.
pub const MAX_FILE: usize = 64 << 10;

const KEYS: &str = "outcome, cause, via, backend";

/// Without the spaces and quotes that editors and word processors put around a word.
fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\"'“”‘’\u{feff}\u{200b}\u{1a}".contains(c))
}

impl FromStr for Expectation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((key, value)) = text.split_once('=').or_else(|| text.split_once(": ")) else {
            let text = text.escape_debug();
            return Err(format!("`{text}` is not KEY=VALUE, such as outcome=delivered; the keys are {KEYS}"));
        };
        let (key, value) = (bare(key).to_lowercase(), bare(value));
        let (id, shown) = (value.to_lowercase().replace(['_', ' ', '‐', '‑', '–'], "-"), value.escape_debug());
        match key.as_str() {
            "outcome" => {
                Outcome::ALL.into_iter().find(|known| known.to_string() == id).map(Self::Outcome).ok_or_else(|| {
                    format!(
                        "unknown outcome `{shown}`; the outcomes are {}",
                        Outcome::ALL.map(|o| o.to_string()).join(", ")
                    )
                })
            }
            "cause" if id == "none" || id == "null" => Ok(Self::Cause(None)),
            "cause" => match CAUSES.iter().find(|known| **known == id) {
                Some(cause) => Ok(Self::Cause(Some(cause))),
                None => Err(format!("unknown cause `{shown}`; the causes are none, {}", CAUSES.join(", "))),
            },
            "via" if value.is_empty() => Err("via needs the name of a device, chain or namespace".into()),
            "via" => Ok(Self::Via(value.into())),
            "backend" => {
                let address = value.trim_matches(['[', ']']).parse::<IpAddr>();
                let address = address.map(|address| Endpoint { address, port: None });
                let backend = value.parse::<SocketAddr>().map(Endpoint::from).or(address).map(Self::Backend);
                backend.map_err(|_| format!("backend `{shown}` is not an address, such as 192.0.2.7 or 192.0.2.7:8080"))
            }
            _ => Err(format!("unknown key `{}`; the keys are {KEYS}", key.escape_debug())),
        }
    }
}

/// One expectation a line; `#` begins a comment. An error names its line.
pub fn parse_file(bytes: &[u8]) -> Result<Vec<Expectation>, String> {
    if bytes.len() > MAX_FILE {
        return Err(format!("is larger than {} KiB, so it is no file of expectations", MAX_FILE >> 10));
    }
    let text = decode(bytes).replace("\r\n", "\n");
    let mut expectations = Vec::new();
    for (index, line) in text.split(['\n', '\r']).enumerate() {
        let line = line.split('#').next().unwrap_or_default();
        if !bare(line).is_empty() {
            expectations.push(line.parse().map_err(|error| format!("line {}: {error}", index + 1))?);
        }
    }
    if expectations.is_empty() {
        return Err("holds no expectation; add a line such as outcome=delivered".into());
    }
    Ok(expectations)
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
        assert_eq!(error("\nresult=ok"), "line 2: unknown key `result`; the keys are outcome, cause, via, backend");
        assert!(error("cause=gremlins").contains("policy-drop"));
        assert!(error("outcome=ok").contains("delivered, dropped"));
        assert!(error("backend=web").contains("not an address"));
        assert!(error("# nothing\n").contains("no expectation"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_parses_prints_as_it_parses(text in "(outcome|cause|via|backend|.{0,3}) ?[=:] ?(dropped|none|192.0.2.7|.{0,9})") {
            match text.parse::<Expectation>() {
                Ok(expectation) => prop_assert_eq!(expectation.to_string().parse(), Ok(expectation)),
                Err(message) => prop_assert!(!message.contains(char::is_control)),
            }
        }
    }
}
