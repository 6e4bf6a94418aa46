use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::IpAddr;
use std::path::Path;

use lasthop::model::{Answer, Header, Mac, Mode, Record};
use lasthop::redact::{Secret, redact};
use lasthop::report::{Flow, Place, Report};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use crate::support::{Recording, cli, every_recording, fixtures, recording, run};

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
        let place = Place { namespace: String::new(), device: None, ..verdict.place.clone() };
        format!(
            "{} {:?} {place:?} {rules:?} {hops:?} {} {}",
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

/// The keys whose strings the kernel or lasthop chose. This list is kept apart from the model's own on purpose.
const PUBLIC_KEYS: [&str; 7] = ["function", "kind", "qdisc", "reason", "scheduler", "state", "version"];

/// Every string in `value` that a user may have chosen, as a JSON pointer.
fn private_strings(value: &Value, pointer: &str) -> Vec<String> {
    match value {
        // lasthop chooses a sysctl's path, except for a device's name in it, which the model's tests cover.
        Value::String(_) if !pointer.ends_with("/Sysctl/path") => vec![pointer.to_owned()],
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(at, item)| private_strings(item, &format!("{pointer}/{at}"))).collect()
        }
        Value::Object(fields) => {
            (fields.iter().filter(|(key, field)| !(field.is_string() && PUBLIC_KEYS.contains(&key.as_str()))))
                .flat_map(|(key, field)| private_strings(field, &format!("{pointer}/{key}")))
                .collect()
        }
        _ => Vec::new(),
    }
}

/// Puts one of `secrets` before, after or in place of each string that can hold any text.
fn plant<T: serde::Serialize + serde::de::DeserializeOwned>(item: &mut T, secrets: &[String], dice: &mut TestRng) {
    let mut value = serde_json::to_value(&*item).unwrap();
    for pointer in private_strings(&value, "") {
        let field = value.pointer_mut(&pointer).unwrap();
        let (original, secret) = (field.clone(), &secrets[dice.next_u32() as usize % secrets.len()]);
        let (text, glue) = (original.as_str().unwrap(), ["", " ", "-", "_", "/", "\""][dice.next_u32() as usize % 6]);
        *field = match dice.next_u32() % 3 {
            0 => format!("{secret}{glue}{text}"),
            1 => format!("{text}{glue}{secret}"),
            _ => secret.clone(),
        }
        .into();
        // The string may be an address or the name of a variant.
        match T::deserialize(&value) {
            Ok(planted) => *item = planted,
            Err(_) => *value.pointer_mut(&pointer).unwrap() = original,
        }
    }
}

#[test]
fn no_secret_that_is_planted_anywhere_survives() {
    let mut dice = TestRng::from_seed(RngAlgorithm::ChaCha, &[13; 32]);
    let folder = tempfile::tempdir().unwrap();
    let (private, public) = (folder.path().join("private.hop"), folder.path().join("public.hop"));
    // One record of each form that the real recordings have: each kind of stage, action, question and answer.
    let (mut forms, mut headers, mut records) = (BTreeSet::new(), Vec::new(), Vec::new());
    let mut is_new = |value: Value| forms.insert(private_strings(&value, "").concat().replace(char::is_numeric, ""));
    for Recording { header, records: all } in every_recording().iter().map(|path| Recording::read(path)) {
        headers.extend(is_new(serde_json::to_value(&header).unwrap()).then_some(header));
        // The first packets of a flow meet nearly all of its rules.
        let wanted =
            all.into_iter().enumerate().filter(|(at, record)| *at < 40 || !matches!(record, Record::Sighting(_)));
        records.extend(wanted.map(|(_, record)| record).filter(|record| is_new(serde_json::to_value(record).unwrap())));
    }
    records.retain(|record| !matches!(record, Record::End(_)));
    assert!(headers.len() >= 3 && records.len() > 50, "{} {}", headers.len(), records.len());

    for header in headers.iter().cycle().take(8) {
        let (card, word, octet) = (
            dice.next_u64() % 9_000_000_000_000_000 + 1_000_000_000_000_000,
            dice.next_u32(),
            dice.next_u32() % 100 + 100,
        );
        let secrets = [
            card.to_string(),
            format!("acme{word:x}"),
            format!("ip-198-51-{octet}-77"),
            format!("x198.51.{octet}.77y"),
            format!("node2001:db8:a{octet}:b{octet}::5"),
        ];
        let mut planted = Recording { header: header.clone(), records: records.clone() };
        plant(&mut planted.header, &secrets, &mut dice);
        if let Mode::Command { words, .. } = &mut planted.header.mode {
            let line = format!("curl -H X-Pin:{card} http://me:{}@{}/{card}", secrets[1], secrets[2]);
            *words = line.split(' ').map(str::to_owned).collect();
        }
        planted.records.iter_mut().for_each(|record| plant(record, &secrets, &mut dice));
        planted.write(&private);
        assert_eq!(cli!("redact", "--key", word.to_string(), private, public).status, 0);

        let (before, after) = (unpacked(&private), unpacked(&public));
        assert_eq!(Recording::read(&public).records.len(), records.len());
        for part in [
            card.to_string(),
            format!("{word:x}"),
            format!("51-{octet}"),
            format!("51.{octet}"),
            format!("a{octet}:b{octet}"),
        ] {
            let left =
                after.find(&part).map(|at| &after[after.floor_char_boundary(at.saturating_sub(80))..at + part.len()]);
            assert!(before.contains(&part) && left.is_none(), "{part} in {left:?}");
        }
    }
}

#[test]
fn a_recording_of_many_batches_streams_through_pipes() {
    let Recording { header, mut records } = Recording::read(&recording("added-drop"));
    let end = records.pop();
    let mut records: Vec<Record> =
        records.iter().cycle().take(records.len() * (20_000 / records.len())).cloned().collect();
    records.extend(end);
    let folder = tempfile::tempdir().unwrap();
    let (private, public) = (folder.path().join("private.hop"), folder.path().join("public.hop"));
    let mut expected = Recording { header, records };
    expected.write(&private);

    let redacted = run(&[&"redact", &"--key", &"test", &"-", &public], &fs::read(&private).unwrap());
    assert_eq!((redacted.status, redacted.err.as_str()), (0, ""));
    redact(&mut expected.header, &mut expected.records, Secret::new(b"test"), false).unwrap();
    assert!(Recording::read(&public).records == expected.records);
}

/// `text` as it is after redaction, if it stands in a rule.
fn redacted_rule(text: &str, header: &Header) -> String {
    let mut header = Header { mode: Mode::Watch { filter: text.into(), losses: false }, ..header.clone() };
    redact(&mut header, &mut [], Secret::new(b"test"), false).unwrap();
    let Mode::Watch { filter, .. } = header.mode else { panic!("the mode changed") };
    filter
}

#[test]
fn the_options_of_real_rules_stay_readable() {
    let header = Recording::read(&recording("healthy")).header;
    for name in ["iptables.save", "ipvs.iptables.save", "neighbours.save", "portmap-stale.save"] {
        let rules = fs::read_to_string(fixtures().with_file_name("rulesets").join(name)).unwrap();
        for rule in rules.lines().filter_map(|line| line.strip_prefix("-A ")) {
            let options =
                |text: &str| text.split(' ').filter(|word| word.starts_with('-')).collect::<Vec<_>>().join(" ");
            assert_eq!(options(&redacted_rule(rule, &header)), options(rule));
        }
    }
}
