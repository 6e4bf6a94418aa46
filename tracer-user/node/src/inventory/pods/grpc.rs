//! As much of gRPC as one call at a time over a Unix socket needs.
//!
//! A response's headers are never decoded, so a call that fails is known only by its lack of a message.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
/// The first is also the flag of an acknowledgement.
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// Both windows are opened once, by this much.
const WINDOW: u32 = 1 << 30;
const LARGEST_ANSWER: usize = 16 << 20;

pub struct Channel {
    socket: UnixStream,
    deadline: Instant,
    next_stream: u32,
}

impl Channel {
    pub fn open(path: &Path, deadline: Instant) -> io::Result<Self> {
        const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
        let mut channel = Self { socket: UnixStream::connect(path)?, deadline, next_stream: 1 };
        channel.socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")?;
        channel.send(SETTINGS, 0, 0, &[&INITIAL_WINDOW_SIZE[..], &WINDOW.to_be_bytes()].concat())?;
        channel.send(WINDOW_UPDATE, 0, 0, &WINDOW.to_be_bytes())?;
        Ok(channel)
    }

    /// Fails with [`ErrorKind::Unsupported`] if the server refuses this call, and will take others.
    pub fn call(&mut self, path: &str, request: &[u8]) -> io::Result<Vec<u8>> {
        let stream = self.next_stream;
        self.next_stream += 2;
        let headers = [
            (":method", "POST"),
            (":scheme", "http"),
            (":path", path),
            (":authority", "localhost"),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
        ];
        // HPACK's literal form, for texts shorter than 127 bytes.
        let literal = |(name, value): (&str, &str)| {
            [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
        };
        self.send(HEADERS, END_HEADERS, stream, &headers.map(literal).concat())?;
        self.send(DATA, END_STREAM, stream, &[&[0][..], &(request.len() as u32).to_be_bytes(), request].concat())?;

        let mut answer = Vec::new();
        while answer.len() <= LARGEST_ANSWER {
            let mut header = [0; 9];
            self.receive(&mut header)?;
            let [high, middle, low, kind, flags, of @ ..] = header;
            let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
            self.receive(&mut payload)?;
            let (own, last) = (u32::from_be_bytes(of) == stream, flags & END_STREAM != 0);
            match kind {
                SETTINGS if !last => self.send(SETTINGS, END_STREAM, 0, &[])?,
                PING if !last => self.send(PING, END_STREAM, 0, &payload)?,
                GOAWAY => return Err(io::Error::other("it ended the connection")),
                DATA if own => answer.extend(payload),
                _ => {}
            }
            if own && (kind == RST_STREAM || last && matches!(kind, DATA | HEADERS)) {
                return message(&answer).ok_or_else(|| io::Error::new(ErrorKind::Unsupported, "it refused the call"));
            }
        }
        Err(io::Error::other("its answer is larger than 16 MiB"))
    }

    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> io::Result<()> {
        let length = (payload.len() as u32).to_be_bytes();
        self.socket.write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let left = self.deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        self.socket.set_read_timeout(Some(left.ok_or(ErrorKind::TimedOut)?))?;
        self.socket.read_exact(buffer)
    }
}

/// The one message of an answer, if it is whole and not compressed.
fn message(answer: &[u8]) -> Option<Vec<u8>> {
    let (&[compressed, length @ ..], rest) = answer.split_first_chunk::<5>()?;
    (compressed == 0 && rest.len() == u32::from_be_bytes(length) as usize).then(|| rest.to_vec())
}

/// A protobuf field of bytes, a text or a message. `number` is below 16.
pub fn field(number: u8, value: &[u8]) -> Vec<u8> {
    let (mut encoded, mut length) = (vec![number << 3 | 2], value.len());
    while length >= 0x80 {
        encoded.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&encoded[..], &[length as u8], value].concat()
}

/// The values of such a field in a protobuf message, as far as that is well-formed.
pub fn fields(mut message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        loop {
            let key = varint(&mut message)?;
            let length = match key & 7 {
                0 => varint(&mut message).and(Some(0))?,
                1 => 8,
                2 => varint(&mut message)?.try_into().ok()?,
                5 => 4,
                _ => return None,
            };
            let value = message.split_off(..length)?;
            if key == number << 3 | 2 {
                return Some(value);
            }
        }
    })
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_read_up_to_where_a_message_is_cut() {
        let long = [7; 300];
        let whole = [&field(1, b"one")[..], &[2 << 3, 0x96, 1], &field(3, b"other"), &field(1, &long)].concat();
        assert_eq!(Vec::from_iter(fields(&whole, 1)), [&b"one"[..], &long]);
        for cut in 0..whole.len() {
            assert_eq!(fields(&whole[..cut], 1).count(), usize::from(cut >= 5), "{cut}");
        }
        assert_eq!(fields(&[0xff; 32], 1).count(), 0);
    }
}
