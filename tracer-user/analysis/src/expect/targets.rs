//! A file of targets: on each line a target, and then its source and its expectations.
//!
//! ```text
//! svc/shop/web   from=shop/client   outcome=delivered time<500ms   # a comment
//! ```

use lasthop_model::target::Target;

use super::Expectation;
use super::parse::{bare, lines, split};

/// The most bytes in such a file, and the most connections of one trace.
pub const MAX_TARGETS_FILE: usize = 4 << 20;
pub const MAX_TARGETS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub target: Target,
    pub from: Option<String>,
    pub expect: Vec<Expectation>,
}

/// An error names the first bad line.
pub fn parse_targets(bytes: &[u8]) -> Result<Vec<Listed>, String> {
    if bytes.len() > MAX_TARGETS_FILE {
        return Err(format!("is larger than {} MiB, so it is no file of targets", MAX_TARGETS_FILE >> 20));
    }
    let mut listed = Vec::new();
    for (line, number) in lines(bytes).iter().zip(1..) {
        listed.extend(parse_line(line).map_err(|error| format!("line {number}: {error}"))?);
        if listed.len() > MAX_TARGETS {
            return Err(format!("has more than {MAX_TARGETS} targets; split it"));
        }
    }
    if listed.is_empty() {
        return Err("holds no target; add a line such as: 192.0.2.80:80 outcome=delivered".into());
    }
    Ok(listed)
}

fn parse_line(line: &str) -> Result<Option<Listed>, String> {
    // A URL may have a `#` of its own.
    let mut words =
        line.split_whitespace().map(bare).filter(|word| !word.is_empty()).take_while(|word| !word.starts_with('#'));
    let Some(target) = words.next() else { return Ok(None) };
    let target = target.trim_end_matches(',').parse::<Target>().map_err(|error| error.to_string())?;
    let mut listed = Listed { target, from: None, expect: Vec::new() };
    for pair in pairs(words) {
        match split(&pair).map(|(key, operator, value)| (key.to_lowercase(), operator, bare(value))) {
            Some((key, "=", source)) if key == "from" || key == "source" => {
                if source.is_empty() || listed.from.replace(source.to_owned()).is_some() {
                    return Err("give from= one source, such as from=shop/client".into());
                }
            }
            _ => listed.expect.push(pair.parse()?),
        }
    }
    Ok(Some(listed))
}

/// Joins the words of each `KEY=VALUE`, which may have spaces around its operator, or be written as a flag.
fn pairs<'a>(words: impl Iterator<Item = &'a str>) -> Vec<String> {
    const OPERATORS: [char; 4] = ['=', '!', '<', '>'];
    let mut pairs: Vec<String> = Vec::new();
    for word in words.flat_map(|word| word.split(',')).filter(|word| !word.is_empty()) {
        let word = match word.strip_prefix("--") {
            Some("expect") => continue,
            Some("from") => "from=",
            Some(flag) => flag.strip_prefix("expect=").unwrap_or(flag),
            None => word,
        };
        match pairs.last_mut() {
            Some(last) if last.ends_with(OPERATORS) || word.starts_with(OPERATORS) => last.push_str(word),
            _ => pairs.push(word.to_owned()),
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn files_from_any_editor_read_alike() {
        let clean = "svc/shop/web from=shop/client outcome=delivered time<500ms\nhttp://web/a?b=c#d answer!=503\n";
        let clean = parse_targets(clean.as_bytes()).unwrap();
        assert_eq!(
            clean.iter().map(|one| (one.from.as_deref(), one.expect.len())).collect::<Vec<_>>(),
            [(Some("shop/client"), 2), (None, 1)]
        );
        let typed = "\u{feff}# why\r\n\r\n svc/shop/web\t--from shop/client Outcome = Delivered, TIME < 0.5s # fast\r\
                     http://web/a?b=c#d\u{a0}--expect “answer!=503”";
        assert_eq!(parse_targets(typed.as_bytes()).unwrap(), clean);
        assert_eq!(parse_targets(&typed.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap(), clean);
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = |text: &str| parse_targets(text.as_bytes()).unwrap_err();
        assert!(error("web:80\n\n# c\nweb").starts_with("line 4: the target has no port"));
        assert!(error("web:80 outcom=delivered").starts_with("line 1: unknown key `outcom`"));
        assert!(error("web:80 db:5432").starts_with("line 1: `db:5432` is not KEY=VALUE"));
        assert!(error("web:80 from=a from=b").contains("one source") && error("web:80 from=").contains("one source"));
        assert!(error("# nothing\n").contains("no target"));
        assert!(error(&"web:80\n".repeat(MAX_TARGETS + 1)).contains("split it"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_line_is_read_or_refused_in_plain_text(text in "(web:80|.{0,4})( ?(from|time|--|#|=|!|<|,|\x1b|.{0,2})){0,6}") {
            match parse_targets(text.as_bytes()) {
                Ok(listed) => prop_assert!(!listed.is_empty()),
                Err(message) => prop_assert!(!message.contains(char::is_control)),
            }
        }
    }
}
