//! Bounds the memory of many tries, by keeping the hops of only some flows. A recording has them all.

use lasthop_model::Mode;
use rustc_hash::FxHashSet;

use super::fault::Fault;
use crate::report::Flow;

/// So many flows that the user named, or that failed, keep their hops. So does the first of each further fault, up to as
/// many again.
const MOST_WHOLE: usize = 100;

/// Takes each flow as it ends. The same flows in the same order are thinned alike, so a replay equals the live run.
#[derive(Debug, Default)]
pub struct Thinning {
    is_sweep: bool,
    whole: usize,
    faults: FxHashSet<Fault>,
}

impl Thinning {
    /// None for a run that has no tries.
    pub fn of(mode: &Mode) -> Option<Self> {
        let Mode::Tries { sweep, .. } = mode else { return None };
        Some(Self { is_sweep: *sweep, ..Self::default() })
    }

    pub fn apply(&mut self, mut flow: Flow) -> Flow {
        let has_failed = !flow.succeeded() && !flow.is_a_silent_port();
        let is_new = has_failed && self.faults.len() < MOST_WHOLE && self.faults.insert(Fault::of(&flow));
        let is_wanted = (has_failed || !self.is_sweep) && self.whole < MOST_WHOLE;
        self.whole += usize::from(is_wanted);
        // A story is told from its flows' first hops.
        if !is_new && !is_wanted && !flow.has_onward_flows() {
            flow.forget_hops();
        }
        flow
    }
}
