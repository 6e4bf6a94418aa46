//! Keeps a watch cheap for the node's other traffic while it has nothing to follow.

use std::collections::BTreeMap;

use lasthop_model::{FlowId, Outcome};

use super::clock::{MILLISECOND, SECOND};
use super::state::Session;
use super::status::Status;

/// The probes stay on for this long after the last flow, so that a run of flows does not switch them for each.
const AFTER_A_FLOW: u64 = 300 * MILLISECOND;
/// As long as conntrack keeps a datagram's flow.
const AFTER_A_DATAGRAM: u64 = 30 * SECOND;
/// So many living connections are enough to keep the probes from resting.
const MAX_LIVING: usize = 16_384;

#[derive(Default)]
pub struct Idle {
    /// When a flow was last open.
    busy: u64,
    rested: u64,
    /// The connections that have had their verdict and may go on, each with when it is given up. Their next packet
    /// need not match the filter where it sets out.
    living: BTreeMap<FlowId, u64>,
}

impl Idle {
    /// Notes that a part of the connection that began with the flow `first` has ended so.
    pub fn note_end(&mut self, first: FlowId, status: &Status, now: u64) {
        let is_open = !status.closed && (status.midstream || status.outcome == Outcome::Delivered);
        if !is_open {
            self.living.remove(&first);
        } else if self.living.len() < MAX_LIVING {
            self.living.insert(first, if status.tcp { u64::MAX } else { now + AFTER_A_DATAGRAM });
        }
    }

    /// With `losses`, most flows are known only to the probes, which therefore cannot rest.
    pub fn update(&mut self, session: &mut Session<'_>, losses: bool) {
        let (now, is_busy) = (session.read_until, !session.flows.open.is_empty());
        if is_busy {
            self.busy = now;
        } else if now < self.busy.max(self.rested) + AFTER_A_FLOW {
            return;
        }
        if session.capture.probes_rules() == Some(!is_busy) {
            session.capture.probe_rules(is_busy);
        }
        if !is_busy {
            self.rested = now;
            self.living.retain(|_, until| now < *until);
            if self.living.is_empty() && !losses {
                session.capture.rest(now - AFTER_A_FLOW);
            }
        }
    }
}
