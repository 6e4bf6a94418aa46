//! Knowing a tunnel by its shape, on whatever port. Both sides must agree on where the inner packet starts.

const ETHERNET: usize = 14;
const HEADER: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Vxlan,
    Geneve,
}

/// From the first bytes of a UDP payload: the tunnel that it may be, and where its inner IP header would start.
#[inline(always)]
pub const fn shape(header: &[u8; HEADER]) -> Option<(Shape, usize)> {
    const VXLAN_VNI_VALID: u8 = 0x08;
    const VXLAN_GROUP_POLICY: u8 = 0x80;
    const GENEVE_OPTION_WORDS: u8 = 0x3f;
    if header[7] != 0 {
        None
    } else if header[0] <= GENEVE_OPTION_WORDS && header[2] == 0x65 && header[3] == 0x58 {
        Some((Shape::Geneve, HEADER + (header[0] & GENEVE_OPTION_WORDS) as usize * 4 + ETHERNET))
    } else if header[0] & !VXLAN_GROUP_POLICY == VXLAN_VNI_VALID {
        Some((Shape::Vxlan, HEADER + ETHERNET))
    } else {
        None
    }
}

/// From the first bytes of a GRE header: where its inner IP header would start, and whether that is in an Ethernet frame.
#[inline(always)]
pub const fn gre([flags, version, kind @ ..]: [u8; 4]) -> Option<(usize, bool)> {
    // A checksum, a key and a sequence number take a word each.
    let length = 4 + ((flags >> 7) + (flags >> 5 & 1) + (flags >> 4 & 1)) as usize * 4;
    match (version, u16::from_be_bytes(kind)) {
        (0, 0x0800 | 0x86dd) => Some((length, false)),
        (0, 0x6558) => Some((length + ETHERNET, true)),
        _ => None,
    }
}

/// As [`begins_ip`], or else whether they begin ARP.
#[inline(always)]
pub const fn begins_ip_or_arp(bytes: [u8; 3]) -> bool {
    begins_ip(bytes) || matches!(bytes, [8, 6, 0])
}

/// Whether an Ethernet type and the byte after it begin an IP packet.
#[inline(always)]
pub const fn begins_ip(bytes: [u8; 3]) -> bool {
    matches!(bytes, [0x08, 0x00, 0x45..=0x4f] | [0x86, 0xdd, 0x60..=0x6f])
}
