//! A DNS query for an address, and what its response says.

use std::net::IpAddr;

use super::random;

pub const A: u16 = 1;
pub const AAAA: u16 = 28;
const HEADER: usize = 12;
const LONGEST_NAME: usize = 253;
const NO_SUCH_NAME: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Address(IpAddr),
    /// The name has no address of that kind.
    Empty,
    NoSuchName,
    /// The server failed or refused, or truncated its response before the first address.
    Failure,
}

pub struct Query {
    bytes: Vec<u8>,
    kind: u16,
}

impl Query {
    /// Returns None if the name, or one of its labels, is too long or empty.
    pub fn new(name: &str, kind: u16) -> Option<Self> {
        // Recursion is desired, and one question follows.
        let mut bytes = [&random::<2>()[..], &[1, 0, 0, 1, 0, 0, 0, 0, 0, 0]].concat();
        for label in name.split('.') {
            bytes.push(u8::try_from(label.len()).ok().filter(|length| (1..=63).contains(length))?);
            bytes.extend(label.bytes());
        }
        bytes.extend([&[0][..], &kind.to_be_bytes(), &[0, 1]].concat());
        (name.len() <= LONGEST_NAME).then_some(Self { bytes, kind })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What `message` says. Returns None if it is not the response to this query.
    pub fn reply(&self, message: &[u8]) -> Option<Reply> {
        let &[_, _, flags, code, _, _, high, low] = message.first_chunk()?;
        if message[..2] != self.bytes[..2] || flags & 0x80 == 0 {
            return None;
        }
        match code & 0xf {
            0 => {}
            NO_SUCH_NAME => return Some(Reply::NoSuchName),
            _ => return Some(Reply::Failure),
        }
        let (question, answers) = message.split_at_checked(self.bytes.len())?;
        if !question[HEADER..].eq_ignore_ascii_case(&self.bytes[HEADER..]) {
            return None;
        }
        let truncated = flags & 0x02 != 0;
        let none = if truncated { Reply::Failure } else { Reply::Empty };
        Some(self.first_address(answers, u16::from_be_bytes([high, low])).map_or(none, Reply::Address))
    }

    /// The first address among the answer records. CNAME records before it are skipped.
    fn first_address(&self, mut records: &[u8], count: u16) -> Option<IpAddr> {
        for _ in 0..count {
            let (&[k0, k1, .., l0, l1], rest) = after_name(records)?.split_first_chunk::<10>()?;
            let (data, rest) = rest.split_at_checked(u16::from_be_bytes([l0, l1]).into())?;
            match u16::from_be_bytes([k0, k1]) {
                kind if kind != self.kind => records = rest,
                A => return <[u8; 4]>::try_from(data).ok().map(IpAddr::from),
                _ => return <[u8; 16]>::try_from(data).ok().map(IpAddr::from),
            }
        }
        None
    }
}

fn after_name(mut bytes: &[u8]) -> Option<&[u8]> {
    loop {
        match *bytes.first()? {
            0 => return bytes.get(1..),
            // A compression pointer ends the name.
            0xc0.. => return bytes.get(2..),
            length => bytes = bytes.get(1 + usize::from(length)..)?,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_records_give_a_reply(records in prop::collection::vec(prop_oneof![0u8..5, any::<u8>()], 0..80)) {
            let query = Query::new("web.example", A).unwrap();
            let mut message = [query.bytes(), &records].concat();
            prop_assert_eq!(query.reply(&message), None);
            (message[2], message[7]) = (0x81, 200);
            prop_assert!(matches!(query.reply(&message), Some(Reply::Empty | Reply::Address(IpAddr::V4(_)))));
        }
    }
}
