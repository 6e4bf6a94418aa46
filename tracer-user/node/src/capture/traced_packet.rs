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

    /// As [`Self::may_be`], and no rule has changed it yet.
    pub fn is_exactly(&self, ip: &Ip) -> bool {
        let same_ends = self.shown == Shown::LaterFragment || (self.ip.from(), self.ip.to()) == (ip.from(), ip.to());
        same_ends && self.ip.tos == ip.tos && self.may_be(ip)
    }
}
