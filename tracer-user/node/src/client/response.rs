//! Follows an HTTP/1 response to its end, and keeps none of its body.

use lasthop_model::PartialBody;

const MAX_HEADERS: usize = 200;
const LONGEST_HEAD: usize = 256 * 1024;

/// The part of a response that comes next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Part {
    #[default]
    Head,
    Body(u64),
    ChunkSize,
    /// This many bytes of a chunk, counting the CRLF after it.
    Chunk(u64),
    Trailer,
    UntilClose,
    /// The response is over. An answer that is not HTTP ends at once, since nothing tells how long it will be.
    End,
}

#[derive(Default)]
pub struct Response {
    next: Part,
    unread: Vec<u8>,
    /// None until the final response's status line has come.
    pub status: Option<u16>,
    body_received: u64,
}

impl Response {
    /// Takes the next bytes, and returns whether the response is over.
    pub fn ends_with(&mut self, bytes: &[u8]) -> bool {
        self.unread.extend(bytes);
        let mut rest = self.unread.as_slice();
        while let Some((used, next)) = step(self.next, rest) {
            match self.next {
                Part::Head if next != Part::Head => self.status = status(rest),
                Part::Body(_) | Part::UntilClose => self.body_received += used as u64,
                Part::Chunk(left) => self.body_received += (used as u64).min(left.saturating_sub(2)),
                _ => {}
            }
            (rest, self.next) = (&rest[used..], next);
        }
        self.unread = rest.to_vec();
        self.next == Part::End || self.unread.len() > LONGEST_HEAD
    }

    /// Whether only the close of the connection ends it.
    pub fn lasts_until_close(&self) -> bool {
        self.next == Part::UntilClose
    }

    /// How much of the body has come. None if the head has not.
    pub fn body_so_far(&self) -> Option<PartialBody> {
        let expected = if let Part::Body(left) = self.next { self.body_received.checked_add(left) } else { None };
        self.status.map(|_| PartialBody { received: self.body_received, expected })
    }
}

/// The status with which the bytes begin, even if a header after it is malformed.
fn status(bytes: &[u8]) -> Option<u16> {
    let mut response = httparse::Response::new(&mut []);
    let _ = response.parse(bytes);
    response.code
}

/// Returns how many of the bytes belong to `part`, and the part that follows. Returns None if more are needed.
fn step(part: Part, bytes: &[u8]) -> Option<(usize, Part)> {
    bytes.first()?;
    let here = bytes.len() as u64;
    Some(match part {
        Part::Head => head(bytes)?,
        Part::Body(left) if left > here => (bytes.len(), Part::Body(left - here)),
        Part::Body(left) => (left as usize, Part::End),
        Part::Chunk(left) if left > here => (bytes.len(), Part::Chunk(left - here)),
        Part::Chunk(left) => (left as usize, Part::ChunkSize),
        Part::ChunkSize => match httparse::parse_chunk_size(bytes) {
            Ok(httparse::Status::Partial) => return None,
            Ok(httparse::Status::Complete((used, 0))) => (used, Part::Trailer),
            Ok(httparse::Status::Complete((used, size))) => (used, Part::Chunk(size.saturating_add(2))),
            Err(_) => (0, Part::UntilClose),
        },
        Part::Trailer => {
            let length = bytes.iter().position(|&byte| byte == b'\n')?;
            (length + 1, if length <= 1 { Part::End } else { Part::Trailer })
        }
        Part::UntilClose => (bytes.len(), Part::UntilClose),
        Part::End => return None,
    })
}

fn head(bytes: &[u8]) -> Option<(usize, Part)> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    let used = match response.parse(bytes) {
        Ok(httparse::Status::Partial) => return None,
        Ok(httparse::Status::Complete(used)) => used,
        Err(_) => return Some((0, if bytes.starts_with(b"HTTP/") { Part::UntilClose } else { Part::End })),
    };
    let value = |name: &str| {
        let header = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(String::from_utf8_lossy(header.value).trim().to_ascii_lowercase())
    };
    let length = value("content-length").and_then(|length| length.parse().ok());
    let next = match (response.code, value("transfer-encoding"), length) {
        (Some(101 | 204 | 304), ..) | (Some(200..), None, Some(0)) => Part::End,
        (Some(100..200), ..) => Part::Head,
        (_, Some(encoding), _) if encoding.ends_with("chunked") => Part::ChunkSize,
        (_, None, Some(length)) => Part::Body(length),
        _ => Part::UntilClose,
    };
    Some((used, next))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_ends_at_its_last_byte_however_it_is_cut() {
        for text in [
            "HTTP/1.1 200 OK\r\ncontent-LENGTH: 5\r\n\r\nhello",
            "HTTP/1.1 301 Moved\r\nContent-Length: 0\r\n\r\n",
            "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
            "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nx",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, Chunked\r\n\r\n5;a=b\r\n0\r\n\r\n\r\n0\r\nSum: 1\r\n\r\n",
        ] {
            for size in 1..=text.len() {
                let mut response = Response::default();
                let ends: Vec<bool> = text.as_bytes().chunks(size).map(|piece| response.ends_with(piece)).collect();
                assert_eq!(ends.iter().position(|&ends| ends), Some(ends.len() - 1), "{text:?} by {size}");
            }
        }
    }

    #[test]
    fn only_http_without_a_length_waits_for_the_close() {
        assert!(!Response::default().ends_with(b"HTTP/1.0 200 OK\r\n\r\nhello"));
        assert!(Response::default().ends_with(b"SSH-2.0-OpenSSH\r\n"));
    }
}
