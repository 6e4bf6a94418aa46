//! Unary gRPC calls over a Unix socket, one at a time.
//!
//! The HTTP/2 framing is written here because the `h2` crate adds 0.92 MB to a stripped release program, which
//! the static lasthop has no room for. A response's headers are never decoded, so a call that fails is recognised only
//! by its lack of a message.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use prost::Message;

// Frame types.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
// Frame flags.
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// The flow-control window of the connection and of each stream. It is so large that it never needs an update.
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

    /// Fails with [`ErrorKind::Unsupported`] if the server refuses this call, in which case it will still take others.
    pub fn call<A: Message + Default>(&mut self, path: &str, request: &impl Message) -> io::Result<A> {
        let body = self.post(path, &request.encode_to_vec())?;
        let message = message(&body).ok_or_else(|| io::Error::new(ErrorKind::Unsupported, "it refused the call"))?;
        A::decode(message).map_err(|_| io::Error::new(ErrorKind::InvalidData, "its answer cannot be decoded"))
    }

    /// Sends one message on a new stream, and gives the body of the response.
    fn post(&mut self, path: &str, request: &[u8]) -> io::Result<Vec<u8>> {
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
            let [high, middle, low, kind, flags, frame_stream @ ..] = header;
            let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
            self.receive(&mut payload)?;
            let (own, last) = (u32::from_be_bytes(frame_stream) == stream, flags & END_STREAM != 0);
            match kind {
                SETTINGS if flags & ACK == 0 => self.send(SETTINGS, ACK, 0, &[])?,
                PING if flags & ACK == 0 => self.send(PING, ACK, 0, &payload)?,
                GOAWAY => return Err(io::Error::other("it ended the connection")),
                DATA if own => answer.extend(payload),
                _ => {}
            }
            if own && (kind == RST_STREAM || last && matches!(kind, DATA | HEADERS)) {
                return Ok(answer);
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

/// The one message in a response's body, if it is whole and not compressed.
fn message(body: &[u8]) -> Option<&[u8]> {
    let (&[compressed, length @ ..], rest) = body.split_first_chunk::<5>()?;
    (compressed == 0 && rest.len() == u32::from_be_bytes(length) as usize).then_some(rest)
}
