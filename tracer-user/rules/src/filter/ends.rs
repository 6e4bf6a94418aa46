//! A decoded header as a compiled filter sees it.

use std::net::IpAddr;

use lasthop_model::Ip;
use tracer_common::filter::ARP;
use tracer_common::matching::Packet;

pub struct Ends<'a>(pub &'a Ip);

fn words(address: IpAddr) -> [u32; 4] {
    let mapped = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    [96, 64, 32, 0].map(|shift| ((mapped.to_bits() >> shift) as u32).to_be())
}

impl Packet for Ends<'_> {
    fn is_ipv4(&self) -> bool {
        self.0.source.is_ipv4()
    }

    fn protocol(&self) -> u32 {
        if self.0.is_arp() { ARP.into() } else { self.0.protocol.0.into() }
    }

    fn has_ports(&self) -> bool {
        self.0.ports().is_some()
    }

    fn ports(&self) -> [u32; 2] {
        <[u16; 2]>::from(self.0.ports().unwrap_or_default()).map(u32::from)
    }

    fn source(&self) -> [u32; 4] {
        words(self.0.source)
    }

    fn destination(&self) -> [u32; 4] {
        words(self.0.destination)
    }
}
