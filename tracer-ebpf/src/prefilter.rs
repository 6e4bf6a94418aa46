//! A cheap test that rules out packets which are not followed. Most of a node's traffic gets no further.
//!
//! It knows only plain TCP and UDP, also inside one vxlan or geneve tunnel. All else is left to the full parser.

use tracer_common::matching::Packet;
use tracer_common::tunnel;

use crate::headers::{ACK, MAPPED, SYN, TCP, UDP, is_empty_ack};
use crate::hints::{background, may_be_known};
use crate::kernel::{Skb, Window};
use crate::paged;
use crate::select::{matches_filter, resembles_a_loss};
use crate::shared::{is_top, load, only_losses, watching};

/// What a probe is looking for.
#[derive(Clone, Copy)]
pub struct Search {
    /// Packets of the flows that are known.
    pub following: bool,
    /// Among those, the packets of quiet flows too.
    pub quiet: bool,
    /// Packets that open a flow.
    pub opening: bool,
    /// Every packet, but for those of quiet flows: the filter has taken the tunnel around it.
    pub selected: bool,
}

/// False if the packet surely is none that is looked for.
#[inline(always)]
pub fn may_matter(skb: Skb, arriving: bool, search: Search) -> bool {
    let address = skb.network_header(arriving);
    // Only a driver leaves headers in a page. If such a packet matters, it is followed from its arrival on.
    let linear = arriving.then(|| paged::linear_bytes(skb, address));
    match layer(address, linear, search) {
        Interest::Inner { at, selected } => {
            let linear = linear.map(|outer| outer - at.cast_signed());
            !matches!(
                layer(address + at, linear, Search { opening: search.opening && watching(), selected, ..search }),
                Interest::None
            )
        }
        other => matches!(other, Interest::Possible),
    }
}

enum Interest {
    None,
    /// The full parser must decide.
    Possible,
    /// This header may be a tunnel's, and the inner packet at this offset decides.
    Inner {
        at: u64,
        selected: bool,
    },
}

#[inline(always)]
fn layer(address: u64, linear: Option<i64>, search: Search) -> Interest {
    const VERSION_AND_FRAGMENT: u64 = u64::from_ne_bytes([0xff, 0, 0, 0, 0, 0, 0x3f, 0xff]);
    /// How far behind the IP header this test reads.
    const TRANSPORT: i64 = 16;
    let holds = |ip: i64| linear.is_none_or(|linear| linear >= ip + TRANSPORT);
    let bytes = Window::new(address);
    let start: u64 = bytes.get(0);
    if start & VERSION_AND_FRAGMENT == u64::from_ne_bytes([0x45, 0, 0, 0, 0, 0, 0, 0]) && holds(20) {
        Headers::<20> { protocol: bytes.get(9), bytes }.interest(search)
    } else if start.to_ne_bytes()[0] >> 4 == 6 && holds(40) {
        Headers::<40> { protocol: start.to_ne_bytes()[6], bytes }.interest(search)
    } else {
        Interest::Possible
    }
}

/// An IP header of that many bytes, and what follows it. Each field is read only if it is needed.
struct Headers<const IP: usize> {
    bytes: Window,
    protocol: u8,
}

impl<const IP: usize> Headers<IP> {
    #[inline(always)]
    fn interest(&self, search: Search) -> Interest {
        /// A UDP header, a tunnel's own, and an IP header.
        const SHORTEST_TUNNEL: u16 = 8 + 8 + 20;
        let tcp = self.protocol == TCP;
        if !(tcp || self.protocol == UDP) {
            return Interest::Possible;
        }
        let (reported, background) = if search.following { may_be_known(self.ports()) } else { (false, 0) };
        if reported {
            return Interest::Possible;
        }
        if only_losses() && tcp && is_empty_ack(self.control(), self.length()) {
            return Interest::None;
        }
        if only_losses() && background == background::QUIET && !search.quiet {
            return Interest::None;
        }
        let selected = (only_losses() && search.selected) || background != 0 || (search.opening && self.opens());
        if selected && (tcp || !only_losses()) {
            return Interest::Possible;
        }
        // Without `--losses`, the verifier knows this to be false, and leaves out what depends on it.
        let selected = only_losses() && selected;
        let by_itself = || if selected { Interest::Possible } else { Interest::None };
        if tcp || self.length() < SHORTEST_TUNNEL {
            return by_itself();
        }
        let ([a, b, c, d], [e, f, g, h]) = (self.word(IP + 8).to_ne_bytes(), self.word(IP + 12).to_ne_bytes());
        match tunnel::shape(&[a, b, c, d, e, f, g, h]) {
            Some((_, inner)) if inner < usize::from(self.length()) => {
                Interest::Inner { at: (IP + 8 + inner) as u64, selected }
            }
            _ => by_itself(),
        }
    }

    #[inline(always)]
    fn opens(&self) -> bool {
        match watching() {
            true if is_top() => {
                resembles_a_loss(self.protocol(), &self.source(), &self.destination(), self.word(IP + 4))
            }
            true => matches_filter(self),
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

impl<const IP: usize> Packet for Headers<IP> {
    #[inline(always)]
    fn is_ipv4(&self) -> bool {
        IP == 20
    }

    #[inline(always)]
    fn protocol(&self) -> u32 {
        self.protocol.into()
    }

    #[inline(always)]
    fn has_ports(&self) -> bool {
        true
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

    #[inline(always)]
    fn part<T: Copy>(part: &T) -> T {
        load(part)
    }
}
