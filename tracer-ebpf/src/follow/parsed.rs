//! A packet's headers, read through tunnels and quotes.

use crate::headers::{Layer, Role, Tuple};
use crate::kernel::blur;
use crate::select::matches_filter;
use crate::shared::watching;

/// What a gate has read of a packet.
#[derive(Default)]
pub struct Parsed {
    /// The flow's own header; for an ICMP error, that of the flow it is about.
    pub own: Layer,
    /// The outermost header's, in case it is fragmented.
    pub outer: Tuple,
    pub outer_id: u32,
    pub fingerprint: u32,
    pub fragmented: bool,
    pub tunnelled: bool,
    pub error: bool,
    pub selected: bool,
    pub first_unreported: bool,
    /// A remembered flow is to be reported from here on.
    pub alarm: bool,
}

impl Parsed {
    /// Reads through tunnels and quotes: at most an error in a tunnel, about a packet in a tunnel.
    #[inline(always)]
    pub fn read(&mut self, mut address: u64) -> bool {
        for depth in 0..4 {
            if !self.own.parse(address) {
                return false;
            }
            blur(self);
            if depth == 0 && (self.own.first_fragment || self.own.role == Role::LaterFragment) {
                (self.outer, self.outer_id, self.fragmented) = (self.own.tuple, self.own.id, true);
            }
            if !self.error {
                self.fingerprint = self.own.fingerprint;
                self.selected = self.selected || (watching() && matches_filter(&self.own.tuple, self.own.has_ports()));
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
