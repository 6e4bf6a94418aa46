//! Names the cause of a loss. Each check needs evidence for its cause; resemblance is not enough.

mod case;
mod checks;
pub mod clues;
pub mod commands;
pub(crate) mod ipvs;
pub mod kubernetes;
mod resolution;
pub(crate) mod route_owner;
pub mod service;
pub mod words;

pub use case::Case;
pub(crate) use checks::shows_near_miss;
pub use checks::{CHECKS, dead_end};

use lasthop_model::{RuleMatch, Sighting};

use crate::owners::Ownership;

/// One known cause.
#[derive(Clone, Copy)]
pub struct Check {
    pub id: &'static str,
    /// What the cause is, how lasthop recognises it, and the usual fix. `lasthop explain` prints these three.
    pub meaning: &'static str,
    pub recognised: &'static str,
    pub fix: &'static str,
    run: for<'a> fn(&Case<'a>) -> Option<Diagnosis<'a>>,
}

#[derive(Debug, Default)]
pub struct Diagnosis<'a> {
    pub summary: String,
    /// The sighting of the rule or policy to blame.
    pub deciding: Option<&'a Sighting>,
    /// The owner of the program or the route to blame, or of a rule that another packet matched.
    pub ownership: Option<Ownership>,
    /// The rule that the deciding rule kept from matching, in the same namespace.
    pub shadowed: Option<&'a RuleMatch>,
    pub evidence: Vec<String>,
    pub next: Vec<String>,
    /// The packet was dropped in a way that the kernel does not report, so its trail alone says "unknown".
    pub drops_silently: bool,
    /// The packet may have been sent to the wrong place, so the earlier decisions on its path are evidence too.
    pub may_be_astray: bool,
}

impl Diagnosis<'_> {
    /// Names the owner of the program or the route to blame, with its advice and commands. `place` is where that is.
    pub(crate) fn add_owner(&mut self, ownership: Ownership, place: &str) {
        self.evidence.extend(ownership.advice(place));
        self.next.splice(..0, ownership.claim.fix.iter().flat_map(|fix| fix.commands.iter().cloned()));
        self.ownership = Some(ownership);
    }
}

/// The id of every cause.
pub static CAUSES: std::sync::LazyLock<Vec<&str>> =
    std::sync::LazyLock::new(|| CHECKS.iter().map(|check| check.id).collect());

/// The id and the diagnosis of the first check that fits.
pub fn diagnose<'a>(case: &Case<'a>) -> Option<(&'static str, Diagnosis<'a>)> {
    let applies = |check: &&Check| !case.trail.is_reconstructed() || !checks::needs_the_whole_way(check.id);
    let found = CHECKS.iter().filter(applies).find_map(|check| Some((check.id, (check.run)(case)?)));
    // If an earlier namespace misrouted the packet, that is the cause, and not whatever then stopped it here.
    found.filter(|(_, diagnosis)| !(diagnosis.may_be_astray && clues::went_astray_earlier(case)))
}
