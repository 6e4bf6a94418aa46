//! Real recordings with bytes changed under sound checksums, through all that reads them.
//!
//! For a long run: `FUZZ_ROUNDS=100000 FUZZ_SEED=7 cargo test --test offline fuzz`

use std::{env, fs, io, panic};

use lasthop::join::{self, Node, Witness};
use lasthop::recording::Reader;
use lasthop::redact::{Secret, redact};
use lasthop::view::{self, safe, text};
use lasthop::{diff, expect};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::{Recording, every_recording};

const PREAMBLE: usize = 20;

fn blocks(mut file: &[u8]) -> Vec<Vec<u8>> {
    let mut blocks = Vec::new();
    while let Ok(size @ 1..) = zstd::zstd_safe::find_frame_compressed_size(file) {
        blocks.push(zstd::decode_all(file.split_off(..size).unwrap()).unwrap());
    }
    blocks.retain(|block| !block.is_empty());
    blocks
}

fn mutant(file: &[u8], dice: &mut TestRng) -> Vec<u8> {
    let mut below = |limit: usize| dice.next_u64() as usize % limit;
    let mut blocks = blocks(file);
    for _ in 0..1 << below(4) {
        // The header's block is small, and most changes there only get the file refused.
        let block = if below(32) == 0 { 0 } else { 1 + below(blocks.len() - 1) };
        let block = &mut blocks[block];
        let at = below(block.len());
        block[at] = match below(4) {
            0 => block[at] ^ 1 << below(8),
            1 => block[at].wrapping_sub(1),
            2 => [0, 1, 0x1b, 0x7f, 0xc0, 0xff][below(6)],
            _ => block[below(block.len())],
        };
    }
    let packed = blocks.iter().flat_map(|block| zstd::bulk::compress(block, 1).unwrap());
    let mut mutant: Vec<u8> = file[..PREAMBLE].iter().copied().chain(packed).collect();
    if below(8) == 0 {
        let at = below(mutant.len());
        mutant[at] = below(256) as u8;
    }
    mutant
}

/// False if the file was refused.
fn exercise(mutant: &[u8], original: &[u8]) -> bool {
    let read = |bytes: &[u8]| {
        let reader = Reader::new(bytes).ok()?;
        Some(Recording { header: reader.header().clone(), records: reader.collect::<Result<_, _>>().ok()? })
    };
    let (Some(mut mutant), Some(original)) = (read(mutant), read(original)) else { return false };
    let node = |recording: &Recording| {
        let mut witness = Witness::default();
        recording.records.iter().for_each(|record| witness.see(record));
        Node::new("file".into(), recording.header.clone(), recording.report(), witness)
    };
    let (report, good) = (mutant.report(), original.report());
    let joined = join::join(vec![node(&mutant), node(&original)], join::Options::default());
    let expected = ["via=eth0".parse().unwrap(), "backend=192.0.2.1".parse().unwrap()];
    for shown in [
        text::report(&report, text::Options { verbose: true }),
        text::report(&report, text::Options::default()),
        text::report(&joined, text::Options::default()),
        view::diff::comparison(&diff::compare(&good, &report, diff::Options::default()), false),
        view::findings::findings(&expect::judge(&report, &expected), ""),
        view::html::page(&report),
    ] {
        // lasthop's own styles are the only escape codes.
        let own = |part: &str| {
            part.strip_prefix('[').is_some_and(|code| code.trim_start_matches(char::is_numeric).starts_with('m'))
        };
        assert!(shown.split('\x1b').skip(1).all(own));
        assert!(!shown.contains(|character| safe::is_unsafe(character) && !"\n\x1b".contains(character)));
    }
    view::pcapng::write(io::sink(), &report).unwrap();
    redact(&mut mutant.header, &mut mutant.records, Secret::new(b"test"), false).unwrap();
    true
}

#[test]
fn no_mutant_panics_or_reaches_the_terminal_raw() {
    let setting = |name, default: u64| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (rounds, seed) = (setting("FUZZ_ROUNDS", 40), setting("FUZZ_SEED", 1));
    let mut dice = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let files: Vec<Vec<u8>> = every_recording().iter().map(|path| fs::read(path).unwrap()).collect();
    let mut opened = 0;
    for round in 0..rounds {
        let file = &files[dice.next_u64() as usize % files.len()];
        let mutant = mutant(file, &mut dice);
        let Ok(was_read) = panic::catch_unwind(|| exercise(&mutant, file)) else {
            let kept = format!("{}/mutant-{seed}-{round}.hop", env!("CARGO_TARGET_TMPDIR"));
            fs::write(&kept, mutant).unwrap();
            panic!("see {kept}");
        };
        opened += u64::from(was_read);
    }
    assert!(opened > rounds / 2, "only {opened} of {rounds} mutants opened");
}
