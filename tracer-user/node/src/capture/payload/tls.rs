//! The two things that TLS says in the clear and that matter here: a ClientHello, and an early alert.

const HANDSHAKE: u8 = 22;
const ALERT: u8 = 21;
const CLIENT_HELLO: u8 = 1;
const FATAL: u8 = 2;

/// The random bytes of the ClientHello with which the data begins.
pub fn client_random(bytes: &[u8]) -> Option<&[u8]> {
    match bytes {
        [HANDSHAKE, 3, 0..=4, _, _, CLIENT_HELLO, 0, _, _, 3, 0..=4, rest @ ..] => rest.get(..32),
        _ => None,
    }
}

/// The alert's code, if the data is one fatal alert and nothing else. An encrypted alert is longer.
pub fn fatal_alert(bytes: &[u8]) -> Option<u8> {
    match bytes {
        [ALERT, 3, 0..=4, 0, 2, FATAL, code] => Some(*code),
        _ => None,
    }
}
