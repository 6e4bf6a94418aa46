//! The header and question of a DNS message. lasthop's own resolver and the reader of payloads share it.

use lasthop_model::{DnsQuestion, DnsResponse, Private};
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QCLASS};

const HEADER: usize = 12;
/// A name, its type and its class.
const LONGEST_QUESTION: usize = 255 + 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub id: u16,
    pub question: DnsQuestion,
    /// None for a query.
    pub response: Option<DnsResponse>,
}

/// Reads a standard query with one question, or the response to one. The records need not be there.
pub fn parse(bytes: &[u8]) -> Option<Message> {
    let &[_, _, _, code, 0, 1, answers @ .., _, _, _, _] = bytes.first_chunk::<HEADER>()? else { return None };
    let mut start = bytes[..bytes.len().min(HEADER + LONGEST_QUESTION)].to_vec();
    // With no records announced, the parser stops after the question.
    start[6..HEADER].fill(0);
    let packet = Packet::parse(&start).ok().filter(|packet| packet.opcode() == OPCODE::StandardQuery)?;
    let asked = packet.questions.first().filter(|asked| asked.qclass == QCLASS::CLASS(CLASS::IN))?;
    let is_text = asked.qname.as_bytes().flatten().all(|byte| byte.is_ascii_graphic() && *byte != b'.');
    let name = is_text.then(|| asked.qname.to_string().to_ascii_lowercase())?;
    let question = DnsQuestion { name: Private(name), kind: asked.qtype.into() };
    let empty = answers == [0, 0];
    let response = packet.has_flags(PacketFlag::RESPONSE).then(|| DnsResponse {
        question: question.clone(),
        code: code & 0xf,
        empty,
        truncated: packet.has_flags(PacketFlag::TRUNCATION),
    });
    (response.is_some() || empty).then_some(Message { id: packet.id(), question, response })
}

/// A query that asks for recursion. None if the name cannot be put in one.
pub fn query(id: u16, question: &DnsQuestion) -> Option<Vec<u8>> {
    let name = &question.name.0;
    (name.len() <= 253 && name.split('.').all(|label| (1..=63).contains(&label.len()))).then_some(())?;
    let (name, kind) = (simple_dns::Name::new_unchecked(name), question.kind.try_into().ok()?);
    let mut packet = Packet::new_query(id);
    packet.set_flags(PacketFlag::RECURSION_DESIRED);
    packet.questions.push(simple_dns::Question::new(name, kind, CLASS::IN.into(), false));
    packet.build_bytes_vec().ok()
}
