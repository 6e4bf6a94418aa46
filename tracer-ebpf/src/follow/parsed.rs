//! A packet's headers, read through tunnels and quotes.

use crate::headers::{Layer, Role};
use crate::kernel::hide_from_verifier;
use crate::select::matches_filter;
use crate::shared::watching;

/// What has been read of a packet, and what has been decided about it so far.
#[derive(Default)]
pub struct Parsed {
    /// The flow's own header; for an ICMP error, that of the flow it is about.
    pub own: Layer,
    /// The outermost header's [`Layer::key_by_id`], if that is a first fragment.
    pub outer_key: u64,
    pub fingerprint: u32,
    /// The outermost header is that of a first fragment.
    pub first_fragment: bool,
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
    /// Reads through tunnels and quotes: at most an error in a tunnel, about a packet in a tunnel.
    #[inline(always)]
    pub fn read(&mut self, mut address: u64) -> bool {
        for depth in 0..4 {
            if !self.own.parse(address) {
                return false;
            }
            hide_from_verifier(self);
            if depth == 0 && self.own.first_fragment {
                (self.outer_key, self.first_fragment) = (self.own.key_by_id(), true);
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
