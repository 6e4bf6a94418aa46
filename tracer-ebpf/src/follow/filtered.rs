//! One layer of a packet as the filter sees it: all of its bytes, and what the kernel keeps beside them.

use tracer_common::filter::{ARP, property};
use tracer_common::matching::{ETHERNET_HEADER, IPV6_HEADER, Packet};

use crate::headers::{Layer, Role};
use crate::kernel::{Device, Skb, fetch, field};
use crate::payload::first_page;
use crate::shared::{load, offset};

/// With two VLAN tags.
const LONGEST_LINK_HEADER: u64 = 22;
const ARP_MESSAGE: u32 = 28;
/// So much of a packet is in the copy that [`crate::paged`] makes.
const COPIED: u32 = 255;

pub struct Filtered<'a> {
    pub layer: &'a Layer,
    pub skb: Skb,
    /// The address of the layer's network header, and what turns that into one in the buffer.
    pub address: u64,
    pub shift: u64,
    /// The bytes of VLAN tags before the outermost network header.
    pub tags: u8,
}

impl Filtered<'_> {
    /// The address of its Ethernet header, if the buffer shows one here.
    #[inline(always)]
    fn link_header(&self) -> Option<u64> {
        let (network, data) = (self.address.wrapping_add(self.shift), self.skb.data());
        let stored = self.skb.head() + u64::from(field::<u16>(self.skb.0, offset!(skb_mac_header)));
        let link = if data < network { data } else { stored };
        (u64::from(ETHERNET_HEADER)..=LONGEST_LINK_HEADER).contains(&network.wrapping_sub(link)).then_some(link)
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        let [_, _, a, b, c, d]: [u8; 6] = fetch(self.address);
        match self.layer.tuple.protocol {
            protocol if protocol == ARP.into() => ARP_MESSAGE,
            _ if self.layer.tuple.is_ipv4() => u16::from_be_bytes([a, b]).into(),
            _ => u32::from(u16::from_be_bytes([c, d])) + IPV6_HEADER,
        }
    }
}

impl Packet for Filtered<'_> {
    const IS_WHOLE: bool = true;

    #[inline(always)]
    fn is_ipv4(&self) -> bool {
        self.layer.tuple.is_ipv4()
    }

    #[inline(always)]
    fn protocol(&self) -> u32 {
        self.layer.tuple.protocol
    }

    #[inline(always)]
    fn has_ports(&self) -> bool {
        self.layer.has_ports()
    }

    #[inline(always)]
    fn ports(&self) -> [u32; 2] {
        self.layer.tuple.ports()
    }

    #[inline(always)]
    fn source(&self) -> [u32; 4] {
        self.layer.tuple.source
    }

    #[inline(always)]
    fn destination(&self) -> [u32; 4] {
        self.layer.tuple.destination
    }

    #[inline(always)]
    fn property(&self, which: u16) -> u32 {
        let skb = self.skb;
        match which {
            property::LENGTH => ETHERNET_HEADER + self.length(),
            property::LATER_FRAGMENT => (self.layer.role == Role::LaterFragment).into(),
            property::VLAN if self.tags == 0 => skb.vlan(),
            property::VLAN => u32::from(u16::from_be(fetch(self.address - u64::from(self.tags)))) % property::UNTAGGED,
            property::MARK => field(skb.0, offset!(skb_mark)),
            property::NAMESPACE => match skb.device() {
                Device(0) => skb.route_device().net().inode(),
                device => device.net().inode(),
            },
            property::DEVICE => skb.device().index(),
            property::INPUT_DEVICE => skb.input_index(),
            _ => skb.route_device().index(),
        }
    }

    #[inline(always)]
    fn bytes(&self, offset: u32, size: u32) -> Option<[u8; 4]> {
        let Some(within) = offset.checked_sub(ETHERNET_HEADER) else {
            return Some(fetch(self.link_header()? + u64::from(offset)));
        };
        let (mut address, tail) = (self.address + u64::from(within), self.skb.tail());
        if self.shift != 0 {
            (within + size <= COPIED).then_some(())?;
        } else if address + u64::from(size) > tail {
            let ((page, bytes), beyond) = (first_page(self.skb), address.checked_sub(tail)?);
            address = (beyond + u64::from(size) <= bytes).then_some(page + beyond)?;
        }
        Some(fetch(address))
    }

    #[inline(always)]
    fn part<T: Copy>(part: &T) -> T {
        load(part)
    }
}
