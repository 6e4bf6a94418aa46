//! What to tell the user while a session waits.

use std::time::Duration;

use lasthop_analysis::report::Coverage;

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub elapsed: Duration,
    /// How many flows have no verdict yet.
    pub open: usize,
    /// What the oldest of them is waiting for.
    pub waiting: Option<&'static str>,
    pub coverage: Coverage,
}
