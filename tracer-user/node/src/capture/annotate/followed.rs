//! What is kept of a packet between two of its events.

use std::sync::Arc;

use lasthop_model::{HookVisit, Sighting};

use crate::capture::walk::Walker;

pub struct Followed {
    pub last: Sighting,
    /// Its arrival at the hook that it is in.
    pub visit: Option<(Sighting, Arc<HookVisit>)>,
    /// Its last event reported that arrival for a whole list of packets.
    pub came_in_a_list: bool,
    pub walker: Walker,
    /// The legacy tables of this visit whose counters showed no walk. None stands for one whose name was not found.
    pub uncounted: Vec<Option<&'static str>>,
    /// It has no trace flag, and no legacy counters were sampled for it.
    pub untraced: bool,
    /// The nftables probe was off as it set out.
    pub unprobed: bool,
}
