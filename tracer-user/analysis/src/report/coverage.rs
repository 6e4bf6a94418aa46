//! Whether a run missed flows or events, and what that does to its exit status.

use lasthop_model::Basis;

use super::{Coverage, Flow, Outcome};

/// A recording has no field for the number of shed flows. It holds that number as a note which ends in these words, so
/// they are part of the recording format and must never be reworded.
const SHED_NOTE: &str = " flows were shed whole, for want of room or events";

/// Parts of the notes on what a kind of kernel never shows. They matter only to a verdict that lacks something.
const ROUTINE_NOTES: [&str; 6] = [
    "no kprobes: ",
    "not loaded at the start, so not probed",
    "after a pause, the first packets",
    "this kernel gives no reason for a drop",
    "one processor: ",
    "some receiving sockets: ",
];

impl Flow {
    /// Whether its verdict lacks nothing that better probes could have given: it was delivered, or has a cause whose rule,
    /// if any, was observed.
    pub fn is_settled(&self) -> bool {
        let verdict = &self.verdict;
        let is_inferred = verdict.deciding_rule.as_ref().is_some_and(|rule| rule.matched.basis == Basis::Inferred);
        let needs_no_cause =
            matches!(verdict.outcome, Outcome::Delivered | Outcome::NotSent) || self.is_a_silent_port();
        needs_no_cause || (verdict.cause.is_some() && !is_inferred)
    }
}

impl Coverage {
    /// The entries of [`Self::blind`] that a reader should know even if every verdict [is settled](Flow::is_settled).
    pub fn unusual_blind_spots(&self) -> impl Iterator<Item = &String> {
        self.blind.iter().filter(|note| !ROUTINE_NOTES.iter().any(|routine| note.contains(routine)))
    }

    /// Adds that of another run. A note that both have is kept once.
    pub fn merge(&mut self, other: Self) {
        self.lost_events = self.lost_events.saturating_add(other.lost_events);
        self.incomplete |= other.incomplete;
        for (own, more) in [(&mut self.blind, other.blind), (&mut self.added, other.added)] {
            let new: Vec<String> = more.into_iter().filter(|note| !own.contains(note)).collect();
            own.extend(new);
        }
    }

    /// The entry of [`Self::blind`] that records how many flows were shed.
    pub fn shed_note(flows: u64) -> String {
        format!("{flows}{SHED_NOTE}")
    }

    /// How many flows were not followed at all, because lasthop could not keep up.
    pub fn shed_flows(&self) -> u64 {
        let starts = self.blind.iter().filter_map(|note| note.strip_suffix(SHED_NOTE));
        // A joined report puts the node's name before the number.
        let counts = starts.map(|start| start.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(1));
        counts.fold(0, u64::saturating_add)
    }

    /// Whether flows were shed or events lost, so that a failed flow may be missing from the report.
    pub fn has_gaps(&self) -> bool {
        self.lost_events > 0 || self.shed_flows() > 0
    }

    /// The gaps in words, such as `shed 7 flows and lost 1 event`. None if there are none.
    pub(crate) fn describe_gaps(&self) -> Option<String> {
        let gaps = [("shed", self.shed_flows(), "flow"), ("lost", self.lost_events, "event")].into_iter();
        let describe = |(verb, count, noun)| format!("{verb} {count} {noun}{}", if count == 1 { "" } else { "s" });
        self.has_gaps().then(|| gaps.filter(|gap| gap.1 > 0).map(describe).collect::<Vec<_>>().join(" and "))
    }

    /// The exit status of a run whose flows had these outcomes. A gap counts as a flow whose outcome is unknown.
    pub fn exit_status(&self, outcomes: impl IntoIterator<Item = Outcome>) -> Option<u8> {
        let outcomes = outcomes.into_iter().chain(self.has_gaps().then_some(Outcome::Unknown));
        outcomes.max_by_key(|outcome| outcome.severity()).map(Outcome::exit_status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_note_of_a_released_recording_is_understood() {
        let blind = ["no kprobes", "7 flows were shed whole, for want of room or events"].map(String::from);
        let mut coverage = Coverage { blind: blind.into(), ..Coverage::default() };
        assert_eq!(coverage.shed_flows(), 7);
        coverage.blind.push(format!("node-b: {}", Coverage::shed_note(5)));
        assert_eq!(coverage.shed_flows(), 12);
    }

    #[test]
    fn a_gap_turns_success_into_3_and_leaves_a_failure_at_1() {
        let shed = Coverage { blind: vec![Coverage::shed_note(1)], ..Coverage::default() };
        for gap in [shed, Coverage { lost_events: 1, ..Coverage::default() }] {
            let outcomes: [&[Outcome]; 3] = [&[], &[Outcome::Delivered], &[Outcome::Delivered, Outcome::Dropped]];
            assert_eq!(outcomes.map(|seen| gap.exit_status(seen.iter().copied())), [Some(3), Some(3), Some(1)]);
        }
        assert_eq!(Coverage::default().exit_status([Outcome::Delivered]), Some(0));
    }
}
