//! Looks for a request and its answer in the start of each packet's data, and keeps none of the bytes.
//!
//! These are other people's bytes, in any protocol. So nothing is reassembled or searched for: a request counts only at
//! the start of a segment, and a response only where one is due. Whatever is split, malformed or unknown gives nothing.

mod http;
#[cfg(test)]
mod tests;
mod tls;

use std::hash::{BuildHasher, Hash};

use lasthop_model::{Body, Direction, DnsQuestion, Observed};
use rustc_hash::FxBuildHasher;

use crate::dns_message;

/// How many unanswered DNS queries are remembered for one flow.
const MAX_QUERIES: usize = 32;

/// Whether the start of each packet's data is read, to find an HTTP status, a DNS code or a TLS alert.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Payloads {
    #[default]
    Read,
    Skip,
}

/// The start of one packet's data.
#[derive(Clone, Copy, Debug)]
pub struct Data<'a> {
    pub sender: Direction,
    /// The sequence and acknowledgement numbers. None for UDP.
    pub tcp: Option<(u32, u32)>,
    /// How many bytes the packet has in all.
    pub length: u32,
    pub bytes: &'a [u8],
}

/// A digest of something in a request that a proxy or a resolver passes on unchanged. It is never recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mark {
    Token(u64),
    Question(u64),
}

fn digest(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub what: Observed,
    /// Only a request has any.
    pub marks: Vec<Mark>,
}

impl From<Observed> for Reading {
    fn from(what: Observed) -> Self {
        Self { what, marks: Vec::new() }
    }
}

/// What is expected next on one flow.
#[derive(Debug, Default)]
pub struct Conversation {
    /// The sequence number after the client's latest data. Anything before it is a copy or a retransmission.
    client_next: Option<u32>,
    /// The HTTP request that awaits its response, and the sequence number at which that will begin.
    http: Option<(http::Method, u32)>,
    /// A ClientHello has been seen, and no alert since.
    tls: bool,
    /// The server has switched protocols, or opened a tunnel.
    upgraded: bool,
    queries: Vec<(u16, DnsQuestion)>,
    /// The sequence numbers at which each end's next DNS message begins, if its length came in a segment of its own.
    dns_bodies: [Option<u32>; 2],
}

impl Conversation {
    pub fn read(&mut self, data: Data<'_>) -> Vec<Reading> {
        let Some((seq, ack)) = data.tcp else { return self.dns(data.sender, data.bytes).into_iter().collect() };
        if data.sender == Direction::Request {
            if self.client_next.is_some_and(|next| next.wrapping_sub(seq).cast_signed() > 0) {
                return Vec::new();
            }
            self.client_next = Some(seq.wrapping_add(data.length));
        }
        let reading = match data.sender {
            _ if self.tls => self.tls_alert(data),
            Direction::Request => self.tls_hello(data.bytes).or_else(|| self.http_request(data.bytes, ack)),
            Direction::Reply => self.http_response(data.bytes, seq),
        };
        match reading {
            None if !self.tls && !self.upgraded && self.http.is_none() => self.dns_over_tcp(data, seq),
            reading => reading.into_iter().collect(),
        }
    }

    fn tls_hello(&mut self, bytes: &[u8]) -> Option<Reading> {
        let random = tls::client_random(bytes)?;
        self.tls = true;
        Some(Reading { what: Observed::TlsHello, marks: vec![Mark::Token(digest(random))] })
    }

    fn tls_alert(&mut self, data: Data<'_>) -> Option<Reading> {
        let code = tls::fatal_alert(data.bytes).filter(|_| data.length as usize == data.bytes.len())?;
        (self.tls, self.upgraded) = (false, true);
        Some(Observed::TlsAlert { sender: data.sender, code }.into())
    }

    fn http_request(&mut self, bytes: &[u8], ack: u32) -> Option<Reading> {
        // Until the server has said something, more data belongs to the last request, whatever it looks like.
        (!self.upgraded && self.http.is_none_or(|(_, due)| due != ack)).then_some(())?;
        let request = http::request(bytes)?;
        self.http = Some((request.method, ack));
        let marks = request.ids.into_iter().map(|id| Mark::Token(digest(id))).collect();
        Some(Reading { what: Observed::HttpRequest, marks })
    }

    fn http_response(&mut self, bytes: &[u8], seq: u32) -> Option<Reading> {
        let (method, due) = self.http?;
        let mut rest = bytes.get(due.wrapping_sub(seq) as usize..)?;
        let mut start = due;
        let head = loop {
            let head = http::response(rest, method)?;
            if !head.is_interim() {
                break head;
            }
            rest = &rest[head.size?..];
            start = start.wrapping_add(head.size? as u32);
            self.http = Some((method, start));
        };
        (self.http, self.upgraded) = (None, head.upgrades);
        let body = head.size.zip(head.body_length.filter(|&length| length > 0));
        let body = body.map(|(size, length)| Body { start: start.wrapping_add(size as u32), length });
        Some(Observed::HttpResponse { status: head.status, body }.into())
    }

    /// Over TCP, each message follows two bytes that give its length.
    fn dns_over_tcp(&mut self, data: Data<'_>, seq: u32) -> Vec<Reading> {
        let awaited_body = &mut self.dns_bodies[usize::from(data.sender.is_reply())];
        if *awaited_body == Some(seq) {
            return self.dns(data.sender, data.bytes).into_iter().collect();
        }
        if data.length == 2 {
            *awaited_body = Some(seq.wrapping_add(2));
        }
        let (mut rest, mut readings) = (data.bytes, Vec::new());
        while let Some((&length, after)) = rest.split_first_chunk() {
            let (message, next) = after.split_at(after.len().min(u16::from_be_bytes(length).into()));
            let Some(reading) = self.dns(data.sender, message) else { break };
            readings.push(reading);
            rest = next;
        }
        readings
    }

    fn dns(&mut self, sender: Direction, bytes: &[u8]) -> Option<Reading> {
        (sender == Direction::Request || !self.queries.is_empty()).then_some(())?;
        let message = dns_message::parse(bytes)?;
        let known = self.queries.iter().position(|(id, asked)| (*id, asked) == (message.id, &message.question));
        match (sender, message.response, known) {
            (Direction::Request, None, None) => {
                if self.queries.len() == MAX_QUERIES {
                    self.queries.remove(0);
                }
                self.queries.push((message.id, message.question.clone()));
                let marks = vec![Mark::Question(digest(&message.question))];
                Some(Reading { what: Observed::DnsQuery(message.question), marks })
            }
            (Direction::Reply, Some(response), Some(index)) => {
                self.queries.remove(index);
                Some(Observed::DnsResponse(response).into())
            }
            _ => None,
        }
    }
}
