//! Spares a port scan the diagnosis of each port, which would use up the time that other losses need.

use rustc_hash::{FxHashMap, FxHashSet};

use super::kinds::KindId;
use crate::session::clock::SECOND;

/// If so many ports in a row lose their packets in one way, the next is assumed to do so too.
const PORTS_OF_A_SCAN: u32 = 16;
/// One port of a scan is diagnosed this often all the same.
const RECHECK: u64 = SECOND;
const MAX_ENTRIES: usize = 4096;

/// The port as the client addressed it, and as the lost packet did.
pub type Ports = [Option<u16>; 2];

struct Run {
    kind: KindId,
    length: u32,
    diagnosed: u64,
}

/// Each `setting` is a digest of all that a loss shows but for its ports.
#[derive(Default)]
pub struct Scans {
    runs: FxHashMap<u64, Run>,
    passed_over: FxHashSet<(u64, Ports)>,
}

impl Scans {
    pub fn note_diagnosis(&mut self, setting: u64, kind: KindId, now: u64) {
        if self.runs.len() >= MAX_ENTRIES {
            self.runs.clear();
        }
        let before = self.runs.get(&setting).filter(|run| run.kind == kind).map_or(0, |run| run.length);
        self.runs.insert(setting, Run { kind, length: before.saturating_add(1), diagnosed: now });
    }

    /// The kind of the scan that a new port seems to be a part of. A port that comes again has a real client, and
    /// gets none.
    pub fn assume(&mut self, setting: u64, ports: Ports, now: u64) -> Option<KindId> {
        let run =
            self.runs.get(&setting).filter(|run| run.length >= PORTS_OF_A_SCAN && now < run.diagnosed + RECHECK)?;
        if self.passed_over.len() >= MAX_ENTRIES {
            self.passed_over.clear();
        }
        self.passed_over.insert((setting, ports)).then_some(run.kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTING: u64 = 7;
    const KIND: KindId = 3;

    fn after(ports: u32) -> Scans {
        let mut scans = Scans::default();
        (0..ports).for_each(|_| scans.note_diagnosis(SETTING, KIND, 0));
        scans
    }

    #[test]
    fn a_port_is_passed_over_once_and_only_amid_a_scan() {
        let port = [Some(80); 2];
        assert_eq!(after(PORTS_OF_A_SCAN - 1).assume(SETTING, port, 0), None);
        assert_eq!(after(PORTS_OF_A_SCAN).assume(SETTING + 1, port, 0), None);
        assert_eq!(after(PORTS_OF_A_SCAN).assume(SETTING, port, RECHECK), None);
        let mut scans = after(PORTS_OF_A_SCAN);
        assert_eq!([(); 2].map(|()| scans.assume(SETTING, port, 0)), [Some(KIND), None]);
    }

    #[test]
    fn a_port_that_fails_otherwise_ends_the_scan() {
        let mut scans = after(PORTS_OF_A_SCAN);
        scans.note_diagnosis(SETTING, KIND + 1, 0);
        assert_eq!(scans.assume(SETTING, [Some(80); 2], 0), None);
    }
}
