//! A packet's headers, read through tunnels and quotes.

use super::filtered::Filtered;
use crate::headers::{Layer, Role};
use crate::kernel::{Skb, hide_from_verifier, read};
use crate::paged;
use crate::select::{matches_filter, resembles_a_loss};
use crate::shared::{is_top, setting, watching};

const IPV4: u16 = 0x0800;
const ARP: u16 = 0x0806;
const IPV6: u16 = 0x86dd;
const VLAN: u16 = 0x8100;
const OUTER_VLAN: u16 = 0x88a8;

/// What has been read of a packet, and what has been decided about it so far.
#[derive(Default)]
pub struct Parsed {
    /// The flow's own header; for an ICMP error, that of the flow it is about.
    pub own: Layer,
    /// The outermost header's [`Layer::key_by_id`], if that is a first fragment.
    pub outer_key: u64,
    /// What turns an address in `own` into one in the buffer. It is 0 unless a copy was read; see [`paged`].
    pub shift: u64,
    pub fingerprint: u32,
    /// The outermost header is that of a first fragment.
    pub first_fragment: bool,
    /// It is ARP, perhaps in a tunnel.
    pub arp: bool,
    /// See [`Place::tags`](crate::place::Place::tags).
    pub tags: u8,
    pub tunnelled: bool,
    /// It is an ICMP error, and `own` is the header that it quotes.
    pub error: bool,
    /// It may open a flow.
    pub selected: bool,
    /// It is the first of a run of packets that are not reported, and user space must hear of that.
    pub begins_gap: bool,
    /// Under `--losses`, it shows that its flow may have lost a packet, so the flow is reported from here on.
    pub suspects_loss: bool,
}

impl Parsed {
    /// Reads the buffer. False if it is neither IP nor ARP.
    #[inline(always)]
    pub fn read(&mut self, skb: Skb, arriving: bool) -> bool {
        let known = self.read_and_filter(skb, arriving, watching() && !is_top());
        if is_top() {
            let tuple = &self.own.tuple;
            self.selected = resembles_a_loss(tuple.protocol, &tuple.source, &tuple.destination, self.own.sequence);
        }
        known
    }

    /// As [`Self::read`]. It is selected if it is to be `filtered`, and the filter takes any of its layers.
    #[inline(always)]
    pub fn read_and_filter(&mut self, skb: Skb, arriving: bool, filtered: bool) -> bool {
        let (mut protocol, header) = (skb.protocol(), skb.network_header(arriving));
        let start = paged::start(skb, header).address;
        self.shift = header.wrapping_sub(start);
        if matches!(protocol, VLAN | OUTER_VLAN) {
            (self.tags, protocol) = behind_tags(start, header);
        }
        let known = matches!(protocol, IPV4 | IPV6 | ARP);
        hide_from_verifier(self);
        known && self.read_layers(skb, start + u64::from(self.tags), filtered)
    }

    /// Reads through tunnels and quotes: at most an error in a tunnel, about a packet in a tunnel.
    #[inline(always)]
    fn read_layers(&mut self, skb: Skb, mut address: u64, filtered: bool) -> bool {
        for depth in 0..4 {
            if !self.own.parse(address) {
                self.arp = self.own.parse_arp(address);
                self.fingerprint = self.own.fingerprint;
                if !self.arp || setting!(arp) == 0 {
                    return self.arp;
                }
            }
            hide_from_verifier(self);
            if depth == 0 && self.own.first_fragment {
                (self.outer_key, self.first_fragment) = (self.own.key_by_id(), true);
            }
            if !self.error {
                self.fingerprint = self.own.fingerprint;
                let layer = Filtered { layer: &self.own, skb, address, shift: self.shift, tags: self.tags };
                self.selected = self.selected || (filtered && matches_filter(&layer));
            }
            match self.own.role {
                Role::Tunnel => self.tunnelled = true,
                Role::Error => self.error = true,
                _ => return true,
            }
            address = self.own.next;
        }
        false
    }
}

/// For a frame whose VLAN tags are in its data: the bytes that they take at its network header, and its own type.
///
/// A frame that has arrived has its header at the tags. One that was tagged as it was sent has it behind them.
#[inline(always)]
fn behind_tags(start: u64, header: u64) -> (u8, u16) {
    let [_, _, a, b, first, _, c, d]: [u8; 8] = read(start);
    match (u16::from_be_bytes([a, b]), first >> 4) {
        (VLAN, _) => (8, u16::from_be_bytes([c, d])),
        (protocol @ IPV4, 4) | (protocol @ IPV6, 6) | (protocol @ ARP, 0) => (4, protocol),
        _ => (0, u16::from_be(read(header - 2))),
    }
}
