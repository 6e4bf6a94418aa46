//! DNS queries to one server: over UDP, and again over TCP if a response is truncated.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use lasthop_model::{DnsQuestion, DnsResponse};
use simple_dns::Packet;
use simple_dns::rdata::RData;

use super::ending::Ending;
use super::random::random;
use super::socket::Socket;
use crate::dns_message;

pub struct Query {
    id: u16,
    question: DnsQuestion,
    pub bytes: Vec<u8>,
    pub response: Option<DnsResponse>,
    /// Those in the response.
    pub addresses: Vec<IpAddr>,
}

impl Query {
    /// Returns None if the name, or one of its labels, is too long or empty.
    pub fn new(question: &DnsQuestion) -> Option<Self> {
        let id = u16::from_ne_bytes(random());
        Some(Self {
            id,
            question: question.clone(),
            bytes: dns_message::query(id, question)?,
            response: None,
            addresses: Vec::new(),
        })
    }

    /// Takes a message as its response, if it is that.
    fn offer(&mut self, bytes: &[u8]) {
        let is_mine = |message: &dns_message::Message| (message.id, &message.question) == (self.id, &self.question);
        let Some(response) = dns_message::parse(bytes).filter(is_mine).and_then(|message| message.response) else {
            return;
        };
        let records = Packet::parse(bytes).map(|packet| packet.answers).unwrap_or_default();
        self.response = Some(response);
        let addresses = records.iter().filter_map(|record| match &record.rdata {
            RData::A(a) => Some(Ipv4Addr::from(a.address).into()),
            RData::AAAA(aaaa) => Some(Ipv6Addr::from(aaaa.address).to_canonical()),
            _ => None,
        });
        self.addresses = addresses.collect();
    }
}

/// Sends all the queries at once, as the C libraries do, and waits for each one's response.
pub fn ask(socket: &Socket<'_>, server: SocketAddr, queries: &mut [Query]) -> Result<(), Ending> {
    queries.iter().try_for_each(|query| socket.send(&query.bytes))?;
    let mut buffer = vec![0; 1 << 16];
    while queries.iter().any(|query| query.response.is_none()) {
        let message = socket.receive(&mut buffer)?;
        queries.iter_mut().for_each(|query| query.offer(message));
    }
    for query in queries.iter_mut().filter(|query| query.response.as_ref().is_some_and(|response| response.truncated)) {
        let stream = socket.stream_to(server)?;
        stream.send(&[&(query.bytes.len() as u16).to_be_bytes(), &*query.bytes].concat())?;
        query.offer(&sized_message(&stream, &mut buffer)?);
    }
    Ok(())
}

/// The message that follows two bytes of length, or as much of it as came before the connection closed.
fn sized_message(stream: &Socket<'_>, buffer: &mut [u8]) -> Result<Vec<u8>, Ending> {
    let mut received = Vec::new();
    loop {
        let bytes = stream.receive(buffer)?;
        received.extend(bytes);
        let Some((&length, message)) = received.split_first_chunk() else {
            if bytes.is_empty() { return Ok(Vec::new()) } else { continue }
        };
        if bytes.is_empty() || message.len() >= u16::from_be_bytes(length).into() {
            return Ok(message.to_vec());
        }
    }
}

#[cfg(test)]
mod tests {
    use lasthop_model::{Private, dns};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_records_give_a_response(records in prop::collection::vec(prop_oneof![0u8..5, any::<u8>()], 0..80), count in 1u8..3) {
            let mut query = Query::new(&DnsQuestion { name: Private("web.example".into()), kind: dns::A }).unwrap();
            let mut message = [query.bytes.clone(), records].concat();
            query.offer(&message);
            prop_assert_eq!(&query.response, &None);
            (message[2], message[7]) = (0x81, count);
            query.offer(&message);
            prop_assert!(query.response.is_some_and(|response| !response.empty));
        }
    }
}
