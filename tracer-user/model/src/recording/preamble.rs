//! The first bytes of a recording, and the recognition of other kinds of file by theirs.

use super::{Ending, Error, MAJOR, MINOR};

/// A zstd skippable frame of 12 bytes, so that `zstd -d` unpacks a recording. As in PNG, the high bit and both kinds of
/// line end show up any copy that treats the file as text.
const MAGIC: &[u8; 16] = b"\x5c\x2a\x4d\x18\x0c\0\0\0\x89HOP\r\n\x1a\n";
pub const LENGTH: usize = 20;
/// How many bytes `check` needs to recognise any kind of file.
pub const SNIFF: usize = 64;

pub const GZIP: &[u8] = b"\x1f\x8b";

/// The version is followed by its complement, so that damage is not taken for a newer format.
pub fn bytes() -> Vec<u8> {
    [MAGIC.as_slice(), &[MAJOR, MINOR, !MAJOR, !MINOR]].concat()
}

pub fn check(start: &[u8]) -> Result<(), Error> {
    match start.strip_prefix(MAGIC) {
        Some(&[major, minor, not_major, not_minor, ..]) => {
            if (major, minor) != (!not_major, !not_minor) || major == 0 {
                Err(Error::NoHeader(Ending::Damaged { offset: 0 }))
            } else if major > MAJOR {
                Err(Error::Newer { major, minor })
            } else {
                Ok(())
            }
        }
        _ if start.is_empty() => Err(Error::Empty),
        _ if start.iter().zip(MAGIC).all(|(seen, due)| seen == due) => Err(Error::NoHeader(Ending::CutShort)),
        _ => Err(name_stranger(start)),
    }
}

fn name_stranger(start: &[u8]) -> Error {
    const PCAP: &str = "it is a packet capture, which holds no kernel path; open it in Wireshark, or record with \
                        `lasthop watch -w FILE.hop`";
    const ARCHIVE: &str = "it is an archive; unpack it first (only gzip is opened as it is)";
    const KNOWN: &[(&[u8], &str)] = &[
        (b"\xd4\xc3\xb2\xa1", PCAP),
        (b"\xa1\xb2\xc3\xd4", PCAP),
        (b"\x4d\x3c\xb2\xa1", PCAP),
        (b"\xa1\xb2\x3c\x4d", PCAP),
        (b"\x0a\x0d\x0d\x0a", PCAP),
        (b"PK\x03\x04", ARCHIVE),
        (b"\xfd7zXZ", ARCHIVE),
        (b"BZh", ARCHIVE),
        (b"\x28\xb5\x2f\xfd", ARCHIVE),
        (b"XCpNGAwAAA", "it is a recording in base64; decode it with `base64 -d`"),
        (b"version https://git-lfs", "it is a Git LFS pointer; run `git lfs pull`"),
        (b"{", "it is JSON, perhaps a report from --json; a recording is made with -w FILE.hop"),
        (b"<", "it is HTML or XML, perhaps an export or a download page; get the .hop file itself"),
    ];
    if let Some((_, what)) = KNOWN.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Error::Foreign(what);
    }
    // UTF-16, as PowerShell's `>` writes it, puts a zero beside each letter.
    let letters: Vec<u8> = start.iter().copied().filter(|byte| *byte != 0).collect();
    let holds = |part: &[u8]| letters.windows(part.len()).any(|window| window == part);
    if holds(b"*M\x18") && holds(b"HOP") {
        return Error::Mangled;
    }
    let text = letters.trim_ascii_start();
    let text = [b"\xef\xbb\xbf".as_slice(), b"\xff\xfe"].iter().find_map(|bom| text.strip_prefix(*bom)).unwrap_or(text);
    let known = KNOWN.iter().find(|(magic, _)| text.starts_with(magic));
    Error::Foreign(known.map_or("a recording is made with `lasthop trace TARGET -w FILE.hop`", |known| known.1))
}
