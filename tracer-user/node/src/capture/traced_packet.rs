//! The packet that an nftables trace message shows, and whether it is one that the probes reported.
//!
//! A message has at most 40 bytes of network header and 20 of transport header. IPv6 has no id, so among many datagrams
//! to one server, little tells one from the next.

use lasthop_model::{Ip, Protocol, Transport};

use super::headers;

const IPV6_HEADER: usize = 40;
const NEXT_HEADER: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    Whole,
    /// IPv6 extension headers are left out, so the protocol is unknown. The ports are read as if it were UDP.
    WithoutExtensions,
    /// Of an IPv6 fragment after the first, the kernel sends only the start of the IPv6 header, as the transport
    /// header. It ends within the source address.
    LaterFragment,
}

#[derive(Debug)]
pub struct TracedPacket {
    pub ip: Ip,
    pub shown: Shown,
}

impl TracedPacket {
    /// None for a message without headers, which continues a walk.
    pub fn decode(network: Option<&[u8]>, transport: Option<&[u8]>) -> Option<Self> {
        let mut bytes = [network.unwrap_or_default(), transport.unwrap_or_default()].concat();
        let shown = match (network, bytes.first()? >> 4, bytes.get(NEXT_HEADER)?) {
            (None, 6, _) => Shown::LaterFragment,
            (None, ..) => return None,
            (_, 6, 0 | 43 | 44 | 60) => Shown::WithoutExtensions,
            _ => Shown::Whole,
        };
        if shown != Shown::Whole {
            bytes[NEXT_HEADER] = Protocol::UDP.0;
            bytes.resize(bytes.len().max(IPV6_HEADER), 0);
        }
        Some(Self { ip: headers::decode(&bytes, 0)?.ip, shown })
    }

    /// Whether it can be the packet that came to a hook as `ip`. NAT in that hook may have changed one end.
    pub fn may_be(&self, ip: &Ip) -> bool {
        let (own, later_fragment) = (&self.ip, ip.fragment.is_some_and(|fragment| fragment.offset != 0));
        match self.shown {
            Shown::LaterFragment => later_fragment && own.length == ip.length,
            Shown::WithoutExtensions => {
                let same_end = own.source == ip.source || own.destination == ip.destination;
                !later_fragment && own.length == ip.length && same_end
            }
            Shown::Whole => {
                let same_transport = match (own.transport, ip.transport) {
                    (Transport::Tcp(one), Transport::Tcp(other)) => (one.seq, one.ack) == (other.seq, other.ack),
                    (Transport::Udp(one), Transport::Udp(other)) => one.payload == other.payload,
                    _ => true,
                };
                let same_end = own.from() == ip.from() || own.to() == ip.to() || own.ports().is_none();
                same_transport && same_end && (own.protocol, own.id) == (ip.protocol, ip.id)
            }
        }
    }

    /// Whether it can be a packet that came to a hook as `before`, and was next seen as `after`. Only an IPv6 datagram
    /// needs this test: a fragment of another client's has the same length, and the same server.
    pub fn may_be_between(&self, before: &Ip, after: &Ip) -> bool {
        let (own, both) = (&self.ip, [before, after]);
        match self.shown {
            Shown::LaterFragment => both.iter().any(|ip| ip.tos == own.tos),
            _ if own.source.is_ipv4() || !matches!(before.transport, Transport::Udp(_)) => true,
            _ => both.iter().any(|ip| ip.from() == own.from()) && both.iter().any(|ip| ip.to() == own.to()),
        }
    }

    /// As [`Self::may_be`], and no rule has changed it yet.
    pub fn is_exactly(&self, ip: &Ip) -> bool {
        let same_ends = self.shown == Shown::LaterFragment || (self.ip.from(), self.ip.to()) == (ip.from(), ip.to());
        same_ends && self.ip.tos == ip.tos && self.may_be(ip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The IPv6 and UDP headers of a reply to that port.
    fn reply(port: u8) -> (Vec<u8>, [u8; 8]) {
        ([&[0x60, 0, 0, 0, 5, 0, 17, 64][..], &[1; 16], &[2; 16]].concat(), [0, 53, 0, port, 5, 0, 0, 0])
    }

    #[test]
    fn a_reply_to_another_client_is_not_taken_for_a_translated_one() {
        let seen = |port| headers::decode(&[&reply(port).0[..], &reply(port).1].concat(), 0).unwrap().ip;
        let traced = TracedPacket::decode(Some(&reply(2).0), Some(&reply(2).1)).unwrap();
        assert!(traced.may_be(&seen(1)));
        assert!(!traced.may_be_between(&seen(1), &seen(1)));
        assert!(traced.may_be_between(&seen(1), &seen(2)) && traced.may_be_between(&seen(2), &seen(3)));
    }
}
