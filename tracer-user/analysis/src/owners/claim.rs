//! What an owner says about one of its rules.

use std::fmt;

use lasthop_model::Lack;

use super::Way;
use crate::diagnosis::commands;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    /// What the rule was written for. Empty if the rule does not say.
    pub objects: Vec<Object>,
    pub role: Role,
    /// Why the rule stopped the packet, in the owner's terms: a clause that can follow `Dropped in NAMESPACE:`.
    pub reason: Option<String>,
    /// What bears the reason out.
    pub evidence: Vec<String>,
    /// What to do if the rule is to blame for a loss. None for a rule that is only the program's plumbing.
    pub fix: Option<Fix>,
    /// A chain's policy bears no sign of who set it: this program is known to, and its rules are in the chain. Nor does
    /// a route: its device or table is one that this program uses. Nor is it seen which of a socket's filters dropped.
    pub presumed: bool,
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
    /// It shows that a network policy has let the packet pass.
    Allows(Way),
    /// It redirects a pod's connections to a mesh's proxy.
    Intercepts,
    /// It is no rule, but a BPF program.
    Program,
    /// It is a route.
    Route,
    /// It is a route or a routing rule that should be there, and is not.
    MissingRoute,
    #[default]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fix {
    /// In full sentences.
    pub advice: &'static str,
    /// Commands that only show the objects, made with [`commands::quoted`].
    pub commands: Vec<String>,
    pub change: Option<Change>,
}

/// A command that would let the packet pass. It alters the node, so it is never among a verdict's next commands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// All that it does, to follow "To": `open that port to every source`.
    pub effect: &'static str,
    pub command: String,
}

/// A rule's owner, and what it says about the rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ownership {
    pub program: &'static str,
    pub claim: Claim,
}

impl Claim {
    /// The claim to a route.
    pub(super) fn route(fix: Fix) -> Self {
        Self { role: Role::Route, fix: Some(fix), presumed: true, ..Self::default() }
    }
}

impl Fix {
    /// Advice, and one command that shows more.
    pub fn showing(advice: &'static str, command: &[&str]) -> Self {
        Self { advice, commands: vec![commands::quoted(command)], change: None }
    }

    #[must_use]
    pub fn with(self, change: Option<Change>) -> Self {
        Self { change, ..self }
    }
}

impl Change {
    pub fn new(effect: &'static str, command: &[&str]) -> Self {
        Self { effect, command: commands::quoted(command) }
    }
}

impl Ownership {
    /// Who wrote the rule and what to do, as lines of evidence. `place` is the rule's namespace.
    pub fn advice(&self, place: &str) -> Vec<String> {
        let Some(fix) = &self.claim.fix else { return Vec::new() };
        let change =
            fix.change.iter().map(|change| format!("to {}, run in {place}: {}", change.effect, change.command));
        [format!("{self}. {}", fix.advice)].into_iter().chain(change).collect()
    }
}

impl fmt::Display for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind, self.name)
    }
}

/// `kube-proxy wrote the rule for Service shop/web`.
impl fmt::Display for Ownership {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let did = match self.claim.role {
            Role::Route => "probably wrote the route",
            Role::MissingRoute => "should have written that",
            Role::Program => "attached the program",
            _ if self.claim.presumed => "has rules in this chain, and probably set its policy",
            _ => "wrote the rule",
        };
        write!(out, "{} {did}", self.program)?;
        let mut objects = self.claim.objects.iter();
        objects.next().map_or(Ok(()), |first| write!(out, " for {first}"))?;
        objects.try_for_each(|object| write!(out, " and {object}"))
    }
}
