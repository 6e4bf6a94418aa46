//! What is kept of a packet between two of its events.

use std::sync::Arc;

use lasthop_model::{HookVisit, Sighting};

use crate::capture::walk::Walker;

pub struct Followed {
    pub last: Sighting,
    /// Its arrival at the hook that it is in.
    pub visit: Option<(Sighting, Arc<HookVisit>)>,
    pub walker: Walker,
    /// The legacy tables of this visit whose counters showed no walk.
    pub uncounted: Vec<String>,
    /// It has no trace flag, and no legacy counters were sampled for it.
    pub untraced: bool,
}
