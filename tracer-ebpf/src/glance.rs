//! A first look at a packet that is not followed, which is all that most of a node's traffic gets.
//!
//! It knows only plain TCP and UDP, also inside one vxlan or geneve tunnel. All else is left to the full parser.

use tracer_common::tunnel;

use crate::headers::{ACK, MAPPED, SYN, TCP, UDP, is_bare};
use crate::hints::may_be_known;
use crate::kernel::Window;
use crate::select::{Fields, matches_filter};
use crate::shared::{only_losses, watching};

/// False if the packet at `address` surely belongs to no flow, and opens none.
#[inline(always)]
pub fn may_matter(address: u64, following: bool, may_open: bool) -> bool {
    match layer(address, following, may_open) {
        Look::Carries(at) => !matches!(layer(address + at, following, may_open && watching()), Look::Nothing),
        look => matches!(look, Look::Closer),
    }
}

enum Look {
    Nothing,
    Closer,
    /// Nothing, unless for the packet that may be at this offset.
    Carries(u64),
}

#[inline(always)]
fn layer(address: u64, following: bool, may_open: bool) -> Look {
    const VERSION_AND_FRAGMENT: u64 = u64::from_ne_bytes([0xff, 0, 0, 0, 0, 0, 0x3f, 0xff]);
    let bytes = Window::new(address);
    let start: u64 = bytes.get(0);
    if start & VERSION_AND_FRAGMENT == u64::from_ne_bytes([0x45, 0, 0, 0, 0, 0, 0, 0]) {
        Headers::<20> { protocol: bytes.get(9), bytes }.look(following, may_open)
    } else if start.to_ne_bytes()[0] >> 4 == 6 {
        Headers::<40> { protocol: start.to_ne_bytes()[6], bytes }.look(following, may_open)
    } else {
        Look::Closer
    }
}

/// An IP header of that many bytes, and what follows it. Each field is read only if it is needed.
struct Headers<const IP: usize> {
    bytes: Window,
    protocol: u8,
}

impl<const IP: usize> Headers<IP> {
    #[inline(always)]
    fn look(&self, following: bool, may_open: bool) -> Look {
        let tcp = self.protocol == TCP;
        if !(tcp || self.protocol == UDP) {
            return Look::Closer;
        }
        let [reported, quiet] = if following { may_be_known(self.ports()) } else { [false; 2] };
        if reported {
            return Look::Closer;
        }
        if only_losses() && tcp && is_bare(self.control(), self.length()) {
            return Look::Nothing;
        }
        if quiet || (may_open && self.opens()) {
            return Look::Closer;
        }
        if tcp {
            return Look::Nothing;
        }
        let ([a, b, c, d], [e, f, g, h]) = (self.word(IP + 8).to_ne_bytes(), self.word(IP + 12).to_ne_bytes());
        match tunnel::shape(&[a, b, c, d, e, f, g, h]) {
            Some((_, inner)) if inner < usize::from(self.length()) => Look::Carries((IP + 8 + inner) as u64),
            _ => Look::Nothing,
        }
    }

    #[inline(always)]
    fn opens(&self) -> bool {
        match watching() {
            true => matches_filter(self, true),
            false => self.protocol != TCP || (self.control() >> 16) as u8 & (SYN | ACK) == SYN,
        }
    }

    #[inline(always)]
    fn word(&self, at: usize) -> u32 {
        self.bytes.get(at)
    }

    #[inline(always)]
    fn control(&self) -> u32 {
        u32::from_be(self.word(IP + 12))
    }

    /// The bytes after the IP header.
    #[inline(always)]
    fn length(&self) -> u16 {
        if IP == 20 { u16::from_be(self.bytes.get(2)).wrapping_sub(20) } else { u16::from_be(self.bytes.get(4)) }
    }

    #[inline(always)]
    fn address(&self, ipv4: usize, ipv6: usize) -> [u32; 4] {
        match IP {
            20 => [0, 0, MAPPED, self.word(ipv4)],
            _ => [self.word(ipv6), self.word(ipv6 + 4), self.word(ipv6 + 8), self.word(ipv6 + 12)],
        }
    }
}

impl<const IP: usize> Fields for Headers<IP> {
    #[inline(always)]
    fn is_ipv4(&self) -> bool {
        IP == 20
    }

    #[inline(always)]
    fn protocol(&self) -> u32 {
        self.protocol.into()
    }

    #[inline(always)]
    fn ports(&self) -> [u32; 2] {
        let ports = u32::from_be(self.word(IP));
        [ports >> 16, ports & 0xffff]
    }

    #[inline(always)]
    fn source(&self) -> [u32; 4] {
        self.address(12, 8)
    }

    #[inline(always)]
    fn destination(&self) -> [u32; 4] {
        self.address(16, 24)
    }
}
