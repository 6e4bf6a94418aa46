use std::io::Write;

use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::blocks::BlockWriter;
use super::*;
use crate::Record;

fn pack(records: &[Record]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), &sample::header()).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    writer.finish().unwrap()
}

fn unpack(bytes: &[u8]) -> Result<(Vec<Record>, Ending), Error> {
    let mut reader = Reader::new(bytes)?;
    assert_eq!(reader.header(), &sample::header());
    Ok((reader.by_ref().collect::<Result<_, _>>()?, reader.ending()))
}

fn refusal(bytes: &[u8]) -> String {
    unpack(bytes).unwrap_err().to_string()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A file with a sound header and checksums around any entries at all.
fn forge(entries: &[(u8, Vec<u8>)]) -> Vec<u8> {
    let mut blocks = BlockWriter::new(Vec::new()).unwrap();
    entries::put(&mut blocks.block, entries::HEADER, &body(&[], &sample::header())).unwrap();
    entries.iter().for_each(|(kind, body)| entries::put(&mut blocks.block, *kind, body).unwrap());
    blocks.flush().unwrap();
    blocks.into_inner()
}

fn body(before: &[u8], value: &impl serde::Serialize) -> Vec<u8> {
    let mut body = before.to_vec();
    entries::put_value(&mut body, value).unwrap();
    body
}

#[test]
fn records_come_back_also_after_the_tables_have_filled() {
    let records = sample::records(45_000);
    assert_eq!(unpack(&pack(&records)).unwrap(), (records, Ending::Whole));
}

#[test]
fn a_connection_is_small() {
    let size = pack(&sample::records(1000)).len();
    assert!(size < 15_000, "{size} bytes");
}

#[test]
fn what_was_flushed_opens_without_a_finish() {
    let (records, mut bytes) = (sample::records(10), Vec::new());
    let mut writer = Writer::new(&mut bytes, &sample::header()).unwrap();
    records[..8].iter().for_each(|record| writer.write(record).unwrap());
    writer.flush().unwrap();
    writer.write(&records[8]).unwrap();
    drop(writer);
    assert_eq!(unpack(&bytes).unwrap(), (records[..8].to_vec(), Ending::CutShort));
}

#[test]
fn gzip_is_opened_to_two_layers() {
    let records = sample::records(2000);
    let once = gzip(&pack(&records));
    assert_eq!(unpack(&once).unwrap(), (records.clone(), Ending::Whole));
    assert_eq!(unpack(&gzip(&once)).unwrap().0, records);
    assert!(refusal(&gzip(&gzip(&once))).contains("layers of gzip"));
    let (half, ending) = unpack(&once[..once.len() / 2]).unwrap();
    assert!(!half.is_empty() && records.starts_with(&half) && ending == Ending::CutShort);
}

#[test]
fn strangers_are_named() {
    assert!(refusal(b"").contains("is empty"));
    assert!(refusal(b"\xd4\xc3\xb2\xa1\x02\0\x04\0").contains("packet capture"));
    assert!(refusal(b"\xef\xbb\xbf{\"schema\": 1}").contains("JSON"));
    assert!(refusal(&gzip(b"{\"schema\": 1}")).contains("JSON"));
    assert!(refusal(b"hello").contains("not a lasthop recording"));
}

#[test]
fn text_mode_copies_are_named() {
    let bytes = pack(&sample::records(10));
    let to_crlf: Vec<u8> = bytes.iter().flat_map(|&b| if b == b'\n' { vec![b'\r', b] } else { vec![b] }).collect();
    let to_lf: Vec<u8> = bytes.iter().copied().filter(|byte| *byte != b'\r').collect();
    let seven_bit: Vec<u8> = bytes.iter().map(|byte| byte & 0x7f).collect();
    let utf8 = String::from_utf8_lossy(&bytes).into_owned();
    let utf16: Vec<u8> = "\u{feff}".encode_utf16().chain(utf8.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for mangled in [to_crlf, to_lf, seven_bit, utf8.into_bytes(), utf16] {
        assert!(refusal(&mangled).contains("text-mode"));
    }
}

#[test]
fn a_newer_minor_opens_and_a_newer_major_is_refused() {
    let mut bytes = pack(&sample::records(1));
    bytes[16..20].copy_from_slice(&[1, 9, !1, !9]);
    assert_eq!(unpack(&bytes).unwrap().1, Ending::Whole);
    bytes[16..20].copy_from_slice(&[2, 3, !2, !3]);
    assert!(refusal(&bytes).contains("format 2.3"));
}

#[test]
fn newer_fields_are_skipped_and_newer_events_count_as_lost() {
    let sighting = sample::sighting(0);
    let mut state = serde_json::to_value(&sighting.state).unwrap();
    state["colour"] = json!({"red": [1, 2]});
    let question = json!({"HoldersOf": {"address": "192.0.2.9"}});
    let (records, _) = unpack(&forge(&[
        (entries::PLACE, body(&[0], &json!({"namespace": sighting.namespace, "device": null, "rack": 4}))),
        (entries::STAGE, body(&[0], &sighting.stage)),
        (entries::STAGE, body(&[1], &"teleported")),
        (entries::HEADERS, body(&[0], &sighting.headers)),
        (entries::STATE, body(&[0], &state)),
        (0x55, vec![1, 2, 3]),
        (entries::SIGHTING, vec![0, 0, 0, 0, 0, 0, 0, 0, 77]),
        (entries::SIGHTING, vec![0, 0, 0, 0, 0, 1, 0, 0]),
        (0xaa, vec![1, 2, 3]),
        (entries::EVENT, body(&[], &json!({"eclipse": 1}))),
        (entries::NOTE, body(&[], &json!({"weather": 1}))),
        (entries::NOTE, body(&[], &json!({"fact": {"question": question, "answer": {"Maybe": 1}}}))),
    ]))
    .unwrap();
    let forget = Record::Forget(serde_json::from_value(question).unwrap());
    assert_eq!(records, [Record::Sighting(sighting), Record::Lost(1), Record::Lost(1), Record::Lost(1), forget]);
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    for level in [b"\x91".as_slice(), b"\x81\xa1x"] {
        let deep = [b"\x81\xa3end\x81\xa1x".as_slice(), &level.repeat(500_000)].concat();
        assert_eq!(unpack(&forge(&[(entries::EVENT, deep)])).unwrap().0, [Record::Lost(1)]);
    }
}

#[test]
fn files_that_unpack_without_end_are_refused() {
    let start = forge(&[]);
    let one_block = [start.clone(), zstd::bulk::compress(&vec![0; 6 << 20], 1).unwrap()].concat();
    assert!(refusal(&one_block).contains("a block unpacks"));

    let mut many_blocks = start.clone();
    for number in 1..20_u32 {
        let mut block = number.to_le_bytes().to_vec();
        entries::put(&mut block, 0x55, &vec![0; 1 << 20]).unwrap();
        many_blocks.extend(zstd::bulk::compress(&block, 1).unwrap());
    }
    assert!(refusal(&many_blocks).contains("times its size"));

    let mut endless_padding = gzip(&[&start[..], b"\x50\x2a\x4d\x18\xff\xff\xff\x7f"].concat());
    endless_padding.extend(gzip(&vec![0; 1 << 20]).repeat(100));
    assert!(refusal(&endless_padding).contains("times its size"));
}

#[test]
fn the_most_repetitive_recording_stays_within_the_limits() {
    let records = vec![Record::Blind("x".repeat(1 << 20)); 20];
    assert_eq!(unpack(&pack(&records)).unwrap().0.len(), records.len());
}

#[test]
fn a_second_recording_in_the_same_file_is_noticed() {
    assert_eq!(unpack(&pack(&sample::records(1)).repeat(2)).unwrap().1, Ending::Trailing);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_cut_or_a_flipped_bit_never_changes_a_record(at: prop::sample::Index, bit in 0..9_u8) {
        let records = sample::records(600);
        let mut bytes = pack(&records);
        let at = at.index(bytes.len());
        if bit == 8 { bytes.truncate(at) } else { bytes[at] ^= 1 << bit }
        if let Ok((read, ending)) = unpack(&bytes) {
            prop_assert!(records.starts_with(&read));
            prop_assert_eq!(ending.is_whole(), read.len() == records.len());
        } else {
            prop_assert!(at < forge(&[]).len());
        }
    }

    #[test]
    fn nonsense_under_a_sound_checksum_is_never_a_whole_recording(
        entries in prop::collection::vec((prop_oneof![0..8_u8, 0x80..0x83_u8], prop::collection::vec(any::<u8>(), 0..24)), 0..12)
    ) {
        prop_assert!(!unpack(&forge(&entries)).unwrap().1.is_whole());
    }
}
