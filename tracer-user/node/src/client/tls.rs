//! A TLS ClientHello, and the server's first flight.
//!
//! That flight holds the certificates, so it is large enough to meet an MTU fault. The handshake is never finished:
//! no key is made and nothing is verified.

use std::time::Duration;

use super::socket::Socket;
use super::{Ending, Target, random};

const CHANGE_CIPHER_SPEC: u8 = 20;
const HANDSHAKE: u8 = 22;
const ENCRYPTED: u8 = 23;
const CLIENT_HELLO: u8 = 1;
const SERVER_HELLO: u8 = 2;
const SERVER_HELLO_DONE: u8 = 14;
const X25519: u16 = 0x001d;
/// The start of the fixed "random" that makes a ServerHello a HelloRetryRequest.
const RETRY_REQUEST: [u8; 8] = [0xcf, 0x21, 0xad, 0x74, 0xe5, 0x9a, 0x61, 0x11];
/// The three cipher suites of TLS 1.3, then ECDHE and RSA with GCM, ChaCha20 and CBC.
const CIPHERS: [u16; 13] =
    [0x1301, 0x1302, 0x1303, 0xc02b, 0xc02f, 0xc02c, 0xc030, 0xcca9, 0xcca8, 0xc013, 0xc014, 0x009c, 0x002f];
const SIGNATURES: [u16; 10] = [0x0403, 0x0503, 0x0603, 0x0807, 0x0804, 0x0805, 0x0806, 0x0401, 0x0501, 0x0601];
/// A certificate and its signature take at least this many bytes.
const MIN_CERTIFICATE: usize = 300;
const LONGEST_FLIGHT: usize = 256 * 1024;
const QUIET: Duration = Duration::from_millis(50);

pub fn hello(socket: &Socket<'_>, target: &Target) -> Result<(), Ending> {
    let name = target.address().is_none().then(|| target.host().trim_end_matches('.'));
    socket.send(&client_hello(name))?;
    let mut flight = Vec::new();
    let mut buffer = vec![0; 16 * 1024];
    loop {
        let bytes = socket.receive(&mut buffer)?;
        flight.extend(bytes);
        let ended = match progress(&flight) {
            Flight::Whole => true,
            Flight::PerhapsWhole => socket.stays_quiet(QUIET)?,
            Flight::Partial => false,
        };
        if ended || bytes.is_empty() || flight.len() > LONGEST_FLIGHT {
            return Ok(());
        }
    }
}

enum Flight {
    Partial,
    /// Enough has come to be the whole flight. TLS 1.3 encrypts its last message, so only a pause can confirm that.
    PerhapsWhole,
    /// The flight has ended. An alert, or an answer that is not TLS, counts as that too.
    Whole,
}

fn progress(mut records: &[u8]) -> Flight {
    let (mut handshake, mut encrypted) = (Vec::<u8>::new(), 0);
    while let Some(&kind) = records.first() {
        if ![CHANGE_CIPHER_SPEC, HANDSHAKE, ENCRYPTED].contains(&kind) {
            return Flight::Whole;
        }
        let Some((&[_, _, _, high, low], rest)) = records.split_first_chunk() else { return Flight::Partial };
        let Some((body, rest)) = rest.split_at_checked(u16::from_be_bytes([high, low]).into()) else {
            return Flight::Partial;
        };
        match kind {
            HANDSHAKE => handshake.extend(body),
            ENCRYPTED => encrypted += body.len(),
            _ => {}
        }
        records = rest;
    }
    let mut messages = handshake.as_slice();
    while let Some((&[kind, a, b, c], rest)) = messages.split_first_chunk() {
        if kind == SERVER_HELLO_DONE || kind == SERVER_HELLO && rest.get(2..10) == Some(&RETRY_REQUEST) {
            return Flight::Whole;
        }
        messages = rest.get(u32::from_be_bytes([0, a, b, c]) as usize..).unwrap_or_default();
    }
    if encrypted >= MIN_CERTIFICATE { Flight::PerhapsWhole } else { Flight::Partial }
}

fn client_hello(name: Option<&str>) -> Vec<u8> {
    let extension = |kind: u16, body: &[u8]| [numbers(&[kind]), sized(2, body)].concat();
    let server_name = |name: &str| extension(0, &sized(2, &[vec![0], sized(2, name.as_bytes())].concat()));
    let groups = extension(10, &sized(2, &numbers(&[X25519, 0x0017, 0x0018])));
    let point_formats = extension(11, &sized(1, &[0]));
    let signatures = extension(13, &sized(2, &numbers(&SIGNATURES)));
    let protocols = extension(16, &sized(2, &[sized(1, b"h2"), sized(1, b"http/1.1")].concat()));
    let extended_master_secret = extension(23, &[]);
    let versions = extension(43, &sized(1, &numbers(&[0x0304, 0x0303])));
    // Any 32 bytes are an X25519 public key.
    let key_share = extension(51, &sized(2, &[numbers(&[X25519]), sized(2, &random::<32>())].concat()));
    let renegotiation = extension(0xff01, &[0]);
    let extensions = [
        name.map(server_name).unwrap_or_default(),
        groups,
        point_formats,
        signatures,
        protocols,
        extended_master_secret,
        versions,
        key_share,
        renegotiation,
    ];
    let (version, session, no_compression) = (numbers(&[0x0303]), sized(1, &random::<32>()), sized(1, &[0]));
    let ciphers = sized(2, &numbers(&CIPHERS));
    let hello = [version, random::<32>().to_vec(), session, ciphers, no_compression, sized(2, &extensions.concat())];
    [vec![HANDSHAKE, 3, 1], sized(2, &[vec![CLIENT_HELLO], sized(3, &hello.concat())].concat())].concat()
}

fn numbers(values: &[u16]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

/// Prefixes `bytes` with their length, written in `width` bytes.
fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[4 - width..], bytes].concat()
}
