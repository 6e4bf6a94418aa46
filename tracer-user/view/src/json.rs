//! The report as JSON, and its schema.

use std::io::{self, Write};

use serde::Serialize;

use super::safe;
use lasthop_analysis::report::Report;

/// Writes one document and a line end, on one line unless `pretty`.
pub fn write(out: &mut impl Write, document: &impl Serialize, pretty: bool) -> io::Result<()> {
    let json = if pretty { serde_json::to_string_pretty(document) } else { serde_json::to_string(document) }?;
    // JSON lets a string hold C1 controls and bidi marks as they are, and a terminal would obey them.
    let mut done = 0;
    for (at, found) in json.match_indices(|character| character > '~' && safe::is_unsafe(character)) {
        out.write_all(&json.as_bytes()[done..at])?;
        found.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
        done = at + found.len();
    }
    out.write_all(&json.as_bytes()[done..])?;
    out.write_all(b"\n")
}

/// The JSON schema of a report.
pub fn schema() -> schemars::Schema {
    schemars::generate::SchemaSettings::draft2020_12().for_serialize().into_generator().into_root_schema_for::<Report>()
}

#[cfg(test)]
mod tests {
    #[test]
    fn unsafe_characters_are_escaped_and_read_back() {
        let (text, mut out) = ("a\x1b\x7f\u{9b}\u{202e}\u{e0041}→", Vec::new());
        super::write(&mut out, &text, false).unwrap();
        assert_eq!(String::from_utf8_lossy(&out), "\"a\\u001b\\u007f\\u009b\\u202e\\udb40\\udc41→\"\n");
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
    }
}
