//! A first look at a packet that is not followed, which is all that most of a node's traffic gets.
//!
//! It knows only plain TCP and UDP, also inside one vxlan or geneve tunnel. All else is left to the full parser.

use tracer_common::tunnel;

use crate::headers::{ACK, MAPPED, SYN, TCP, Tuple, UDP, is_bare};
use crate::hints::may_be_known;
use crate::kernel::read;
use crate::select::matches_filter;
use crate::shared::{only_losses, watching};

/// False if the packet at `address` surely belongs to no flow, and opens none.
#[inline(always)]
pub fn may_matter(address: u64, following: bool, may_open: bool) -> bool {
    match layer(address, following, may_open) {
        Look::Carries(inner) => !matches!(layer(inner, following, may_open && watching()), Look::Nothing),
        look => matches!(look, Look::Closer),
    }
}

enum Look {
    Nothing,
    Closer,
    /// Nothing, unless for the packet that may be at this address.
    Carries(u64),
}

#[inline(always)]
fn layer(address: u64, following: bool, may_open: bool) -> Look {
    let words: [u32; 10] = read(address);
    let ([version, _, high, low], mut tuple) = (words[0].to_ne_bytes(), Tuple::default());
    let (transport, after_ip, length): ([u32; 4], u64, u16);
    if version == 0x45 && u32::from_be(words[1]) & 0x3fff == 0 {
        (tuple.source, tuple.destination) = ([0, 0, MAPPED, words[3]], [0, 0, MAPPED, words[4]]);
        tuple.protocol = words[2].to_ne_bytes()[1].into();
        (transport, after_ip) = ([words[5], words[6], words[7], words[8]], address + 20);
        length = u16::from_be_bytes([high, low]).wrapping_sub(20);
    } else if version >> 4 == 6 {
        tuple.source = [words[2], words[3], words[4], words[5]];
        tuple.destination = [words[6], words[7], words[8], words[9]];
        let [high, low, protocol, _] = words[1].to_ne_bytes();
        tuple.protocol = protocol.into();
        (transport, after_ip, length) = (read(address + 40), address + 40, u16::from_be_bytes([high, low]));
    } else {
        return Look::Closer;
    }
    let (ports, control) = (u32::from_be(transport[0]), u32::from_be(transport[3]));
    (tuple.source_port, tuple.destination_port) = (ports >> 16, ports & 0xffff);
    let tcp = tuple.protocol == u32::from(TCP);
    if !(tcp || tuple.protocol == u32::from(UDP)) || (following && may_be_known(&tuple, false)) {
        return Look::Closer;
    }
    if only_losses() && tcp && is_bare(control, length) {
        return Look::Nothing;
    }
    let opens = || match watching() {
        true => matches_filter(&tuple, true),
        false => !tcp || (control >> 16) as u8 & (SYN | ACK) == SYN,
    };
    if (following && may_be_known(&tuple, true)) || (may_open && opens()) {
        return Look::Closer;
    }
    let ([a, b, c, d], [e, f, g, h]) = (transport[2].to_ne_bytes(), transport[3].to_ne_bytes());
    match tunnel::shape(&[a, b, c, d, e, f, g, h]) {
        Some((_, inner)) if !tcp && inner < usize::from(length) => Look::Carries(after_ip + 8 + inner as u64),
        _ => Look::Nothing,
    }
}
