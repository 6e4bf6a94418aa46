//! The head of an HTTP/1 request or response, of which only the start may be at hand.

use httparse::{EMPTY_HEADER, Status};

const MAX_HEADERS: usize = 128;
/// The headers whose value is one request's own, and which proxies pass on.
const ID_HEADERS: [&str; 2] = [crate::client::TOKEN_HEADER, "X-Request-Id"];
/// A shorter id may be a counter, which another client has too.
const SHORTEST_ID: usize = 16;

/// The methods whose responses are read in another way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Head,
    Connect,
    Other,
}

pub struct Request<'a> {
    pub method: Method,
    pub ids: Vec<&'a [u8]>,
}

/// None unless the bytes begin with a whole request line.
pub fn request(bytes: &[u8]) -> Option<Request<'_>> {
    bytes.first().filter(|first| first.is_ascii_uppercase())?;
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(bytes).ok().and(request.version)?;
    let method = match request.method? {
        "HEAD" => Method::Head,
        "CONNECT" => Method::Connect,
        _ => Method::Other,
    };
    let is_id = |header: &&httparse::Header<'_>| ID_HEADERS.iter().any(|name| header.name.eq_ignore_ascii_case(name));
    let ids = request.headers.iter().filter(is_id).map(|header| header.value).filter(|id| id.len() >= SHORTEST_ID);
    Some(Request { method, ids: ids.collect() })
}

pub struct Head {
    pub status: u16,
    /// The bytes that it takes. None if its end is not at hand.
    pub size: Option<usize>,
    pub body_length: Option<u64>,
    /// What follows is no longer HTTP.
    pub upgrades: bool,
}

impl Head {
    pub fn is_interim(&self) -> bool {
        self.status < 200 && !self.upgrades
    }
}

/// None unless the bytes begin with a version and a status.
pub fn response(bytes: &[u8], method: Method) -> Option<Head> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    let size = match response.parse(bytes).ok()? {
        Status::Complete(size) => Some(size),
        Status::Partial => None,
    };
    let status = response.code.filter(|status| (100..600).contains(status))?;
    let upgrades = status == 101 || (method == Method::Connect && (200..300).contains(&status));
    let value = |name: &str| response.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    let has_length = !upgrades && method != Method::Head && !matches!(status, 204 | 304);
    let length = value("Content-Length").filter(|_| has_length && value("Transfer-Encoding").is_none());
    let body_length = length.and_then(|header| str::from_utf8(header.value).ok()?.trim().parse().ok());
    Some(Head { status, size, body_length, upgrades })
}
