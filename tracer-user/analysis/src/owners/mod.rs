//! Owners: the programs that write rules. An owner reads a rule's chain, comments and mark, and says which of the
//! user's objects the rule was written for, and how to fix what the rule does.
//!
//! An owner never changes the place or the rule in a verdict, which the kernel reported. A rule that no owner knows
//! is still blamed, by its chain and position.

pub mod kube_proxy;
pub mod portmap;

use std::fmt;

use lasthop_model::{Lack, Sighting};

use crate::decoded_rule::DecodedRule;
use crate::journey::Trail;

/// Where several claim a rule, the earlier one wins.
const OWNERS: &[Owner] = &[kube_proxy::OWNER, portmap::OWNER];

struct Owner {
    program: &'static str,
    /// None if the rule is not this program's.
    claim: fn(&Matched<'_>) -> Option<Claim>,
}

/// A rule that a packet matched, and what led to it.
pub struct Matched<'a> {
    pub decoded: DecodedRule<'a>,
    /// The rules that the packet matched before it at the same hook, the latest first. A program often names its
    /// object only on the jump to a chain.
    pub earlier: Vec<DecodedRule<'a>>,
    /// The packet's mark at the rule.
    pub mark: u32,
}

/// What an owner says about one of its rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// What the rule was written for. Empty if the rule does not say.
    pub objects: Vec<Object>,
    pub role: Role,
    /// What to do if the rule is to blame for a loss. None for a rule that is only the program's plumbing.
    pub fix: Option<Fix>,
}

/// Something that a user can look up or edit, such as the `Service` `shop/web`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub kind: &'static str,
    pub name: String,
}

/// What a rule is for, where a check depends on that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It sends a Service's connections to one of its endpoints.
    Endpoint,
    /// It refuses the connections of a Service that has no endpoint to offer.
    NoEndpoints(Lack),
    /// It refuses a packet to a Service address that no Service's own rule has translated.
    UnknownServicePort,
    #[default]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fix {
    /// In full sentences.
    pub advice: &'static str,
    /// Commands that show the objects, made with [`crate::diagnosis::commands::quoted`].
    pub commands: Vec<String>,
}

/// A rule's owner, and what it says about the rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ownership {
    pub program: &'static str,
    pub claim: Claim,
}

/// The owner of the rule that one of a trail's sightings shows.
pub fn of(trail: &Trail<'_>, sighting: &Sighting) -> Option<Ownership> {
    let before = trail.sightings.iter().rev().skip_while(|one| !std::ptr::eq(**one, sighting)).skip(1);
    let matched = Matched {
        decoded: DecodedRule::new(&sighting.rule()?.rule),
        earlier: before.map_while(|one| one.rule()).map(|found| DecodedRule::new(&found.rule)).collect(),
        mark: sighting.state.mark,
    };
    OWNERS.iter().find_map(|owner| Some(Ownership { program: owner.program, claim: (owner.claim)(&matched)? }))
}

impl fmt::Display for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind, self.name)
    }
}

/// `kube-proxy wrote the rule for Service shop/web`.
impl fmt::Display for Ownership {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} wrote the rule", self.program)?;
        let mut objects = self.claim.objects.iter();
        objects.next().map_or(Ok(()), |first| write!(out, " for {first}"))?;
        objects.try_for_each(|object| write!(out, " and {object}"))
    }
}
