use std::collections::BTreeSet;
use std::fs::File;
use std::net::IpAddr;
use std::path::Path;

use lasthop::model::{Answer, Mac, Record};
use lasthop::redact::{Secret, redact};
use lasthop::report::{Flow, Report};

use crate::support::{Recording, cli, every_recording, recording};

fn unpacked(path: &Path) -> String {
    String::from_utf8_lossy(&zstd::decode_all(File::open(path).unwrap()).unwrap()).into_owned()
}

/// The addresses and MACs in the headers, and the names of the namespaces and Services.
fn secrets(original: &Recording) -> BTreeSet<String> {
    let special = |address: &IpAddr| {
        let link_local = matches!(address, IpAddr::V4(v4) if v4.is_link_local() || v4.is_broadcast());
        address.is_loopback() || address.is_unspecified() || address.is_multicast() || link_local
    };
    let mut found = BTreeSet::new();
    for record in &original.records {
        match record {
            Record::Sighting(sighting) => {
                let ips = [&sighting.headers.ip, sighting.headers.own()];
                found.extend(
                    ips.iter()
                        .flat_map(|ip| [ip.source, ip.destination])
                        .filter(|ip| !special(ip))
                        .map(|ip| ip.to_string()),
                );
                found.extend(
                    sighting
                        .headers
                        .link
                        .map(|link| link.source)
                        .filter(|mac| *mac != Mac::default())
                        .map(|mac| mac.to_string()),
                );
                found.extend(sighting.rule().and_then(|rule| rule.rule.service.as_ref()).map(|tag| tag.name.clone()));
            }
            // A pod that is called `local` cannot be told from the kernel's own word.
            Record::Fact(fact) => match &fact.answer {
                Some(Answer::NameOf(namespace)) if namespace.name != "local" => {
                    found.insert(namespace.name.clone());
                }
                _ => {}
            },
            _ => {}
        }
    }
    found
}

fn holds_word(text: &str, word: &str) -> bool {
    let apart = |next: Option<char>| next.is_none_or(|next| !next.is_ascii_alphanumeric());
    text.match_indices(word)
        .any(|(at, _)| apart(text[..at].chars().next_back()) && apart(text[at + word.len()..].chars().next()))
}

/// All of a report that names nothing.
fn shape(report: &Report) -> Vec<String> {
    let shape = |flow: &Flow| {
        let (verdict, hops): (_, Vec<usize>) =
            (&flow.verdict, flow.packets.iter().map(|packet| packet.hops.len()).collect());
        let rules = [&verdict.deciding_rule, &verdict.shadowed_rule]
            .map(|rule| rule.as_ref().map(|rule| rule.matched.rule.position));
        format!(
            "{} {:?} {rules:?} {hops:?} {} {}",
            verdict.outcome,
            verdict.cause,
            verdict.evidence.len(),
            verdict.next.len()
        )
    };
    report.flows.iter().map(shape).collect()
}

#[test]
fn every_verdict_survives_and_no_address_or_name_does() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("public.hop");
    for path in every_recording() {
        let original = Recording::read(&path);
        let mut public = original.clone();
        redact(&mut public.header, &mut public.records, Secret::new(b"test"), true).unwrap();
        assert_eq!(shape(&public.report()), shape(&original.report()), "{}", path.display());
        public.write(&out);
        let text = unpacked(&out);
        let left: Vec<String> = secrets(&original).into_iter().filter(|secret| holds_word(&text, secret)).collect();
        assert!(left.is_empty(), "{} keeps {left:?}", path.display());
    }
}

#[test]
fn services_and_comments_that_the_flow_only_passed_go_too() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("public.hop");
    let redacted = cli!("redact", recording("added-drop"), out);
    assert_eq!((redacted.status, redacted.err.as_str()), (0, ""));
    let (before, after) = (unpacked(&recording("added-drop")), unpacked(&out));
    for word in ["shop", "pair", "10.43.0.82", "10.42.0.0", "today", "67NZLRHBNDSAWJRO"] {
        assert!(holds_word(&before, word) && !holds_word(&after, word), "{word}");
    }
}

#[test]
fn files_with_one_key_still_compare() {
    let folder = tempfile::tempdir().unwrap();
    let redacted = |name: &str, key: &str| {
        let out = folder.path().join(format!("{name}-{key}"));
        assert_eq!(cli!("redact", "--key", key, recording(name), out).status, 0);
        out
    };
    assert_eq!(cli!("diff", redacted("healthy", "one"), redacted("healthy-again", "one")).status, 0);
    assert_eq!(cli!("diff", redacted("healthy", "one"), redacted("healthy-again", "other")).status, 1);
}
