//! Finds, for each group of bad flows, the group of good flows that is most like it.

use std::cmp::Reverse;
use std::net::IpAddr;

use lasthop_model::Endpoint;
use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::{Catalog, Profile};
use super::{Pair, Summary};
use crate::report::{Coverage, Flow};

/// How many groups are tried for a flow whose address the other recording has only with other ports. Without a limit,
/// comparing two port scans would take quadratic time.
const MAX_ON_OTHER_PORTS: usize = 64;

/// A group of each recording, by its number in its [`Catalog`]. One is None if only the other has that destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    pub good: Option<usize>,
    pub bad: Option<usize>,
    /// How many bad flows it stands for. A destination that only the good recording has counts as one.
    pub flows: u64,
    pub equal: bool,
    /// They met different backends of one Service, so their paths were compared only up to that choice.
    pub other_backend: bool,
}

/// Two catalogs, compared.
pub struct Matching<'a> {
    good: &'a Catalog,
    bad: &'a Catalog,
    /// One for each bad group, in the order in which they began. Then one for each destination that only the good
    /// recording has.
    pub matches: Vec<Match>,
}

impl<'a> Matching<'a> {
    pub fn new(good: &'a Catalog, bad: &'a Catalog) -> Self {
        let mut matching = Self { good, bad, matches: Vec::new() };
        let (in_good, in_bad) = (Destinations::of(good), Destinations::of(bad));
        // Two recordings of one flow each are compared wherever those flows went.
        let single = good.flows == 1 && bad.flows == 1;
        for number in by_start(bad) {
            let group = &bad.groups[number];
            let nearest = match good.group_of.get(&group.profile) {
                Some(&same) => Some((same, Distance::NONE)),
                None if single => matching.nearest(&[0], &group.profile),
                None => matching.nearest(in_good.candidates(&group.profile), &group.profile),
            };
            matching.matches.push(Match {
                good: nearest.map(|(good, _)| good),
                bad: Some(number),
                flows: group.flows,
                equal: nearest.is_some_and(|(_, distance)| !distance.differs),
                other_backend: nearest.is_some_and(|(_, distance)| distance.other_backend),
            });
        }
        let mut missing = FxHashSet::default();
        for number in by_start(good).into_iter().filter(|_| !single) {
            let profile = &good.groups[number].profile;
            if in_bad.candidates(profile).is_empty() && missing.insert((&profile.protocol, profile.destination)) {
                matching.matches.push(Match {
                    good: Some(number),
                    bad: None,
                    flows: 1,
                    equal: false,
                    other_backend: false,
                });
            }
        }
        matching
    }

    /// Lines up a flow of each of a match's groups.
    pub fn pair<'f>(&self, found: &Match, good: Option<&'f Flow>, bad: Option<&'f Flow>) -> Pair<'f> {
        let normalizers = [&self.good.normalizer, &self.bad.normalizer];
        let both = good.zip(bad);
        let parting = both.and_then(|(good, bad)| super::divergence::find(good, bad, normalizers, found.other_backend));
        Pair { good, bad, parting, other_backend: found.other_backend }
    }

    /// The result in sum, given what each recording could not see.
    pub fn summary(&self, good: &Coverage, bad: &Coverage) -> Summary {
        let mut summary = Summary::default();
        for found in &self.matches {
            summary.flows += found.flows;
            summary.differing += if found.equal { 0 } else { found.flows };
        }
        for (side, catalog, coverage) in [("good", self.good, good), ("bad", self.bad, bad)] {
            let gap = if coverage.incomplete {
                Some("is incomplete".to_owned())
            } else if let Some(gaps) = coverage.describe_gaps() {
                Some(format!("{gaps}, and what was not seen cannot be compared"))
            } else {
                (catalog.flows == 0).then(|| "holds no flow".to_owned())
            };
            summary.gaps.extend(gap.map(|gap| format!("the {side} recording {gap}")));
        }
        if self.bad.normalizer.coarse {
            let note = "the two were recorded with different probes, so only what both can see was compared";
            summary.notes.push(note.into());
        }
        if self.good.has_outlines || self.bad.has_outlines {
            let note =
                "a busy watch outlined some connections, so of those only the SYN's path and the verdict were compared";
            summary.notes.push(note.into());
        }
        summary
    }

    fn nearest(&self, candidates: &[usize], bad: &Profile) -> Option<(usize, Distance)> {
        let mut nearest: Option<(usize, Distance)> = None;
        for &candidate in candidates {
            let distance = self.distance(&self.good.groups[candidate].profile, bad);
            if nearest.is_none_or(|(_, least)| distance < least) {
                nearest = Some((candidate, distance));
            }
            if distance == Distance::NONE {
                break;
            }
        }
        nearest
    }

    fn distance(&self, good: &Profile, bad: &Profile) -> Distance {
        let balanced = good.service.is_some() && good.service == bad.service && good.backend.is_some();
        let other_backend =
            !self.bad.normalizer.strict && balanced && bad.backend.is_some() && good.backend != bad.backend;
        let both = good.paths.iter().zip(&bad.paths).filter_map(|(good, bad)| good.zip(*bad));
        let divergence = both.take(if other_backend { 1 } else { usize::MAX }).enumerate().find_map(|(packet, ids)| {
            Some((packet, self.good.paths[&ids.0].divergence(&self.bad.paths[&ids.1], other_backend)?))
        });
        let differs = divergence.is_some()
            || (good.outcome, &good.cause, &good.failure) != (bad.outcome, &bad.cause, &bad.failure);
        Distance { other_backend, differs, divergence: divergence.map(Reverse) }
    }
}

/// How unlike two groups are. The fields are compared in order, so the same backend's group is preferred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    other_backend: bool,
    differs: bool,
    /// The packet and the key at which their paths diverge. The later, the nearer.
    divergence: Option<Reverse<(usize, usize)>>,
}

impl Distance {
    const NONE: Self = Self { other_backend: false, differs: false, divergence: None };
}

/// The numbers of a catalog's groups, in the order in which they began.
fn by_start(catalog: &Catalog) -> Vec<usize> {
    let mut numbers: Vec<usize> = (0..catalog.groups.len()).collect();
    numbers.sort_by_key(|&number| catalog.groups[number].began);
    numbers
}

/// A catalog's groups, by their protocol and where they were sent.
#[derive(Default)]
struct Destinations<'a> {
    by_endpoint: FxHashMap<(&'a str, Option<Endpoint>), Vec<usize>>,
    by_address: FxHashMap<(&'a str, Option<IpAddr>), Vec<usize>>,
}

impl<'a> Destinations<'a> {
    fn of(catalog: &'a Catalog) -> Self {
        let mut index = Self::default();
        for (number, group) in catalog.groups.iter().enumerate() {
            let (protocol, to) = (&*group.profile.protocol, group.profile.destination);
            index.by_endpoint.entry((protocol, to)).or_default().push(number);
            let same_address = index.by_address.entry((protocol, to.map(|to| to.address))).or_default();
            same_address.extend((same_address.len() < MAX_ON_OTHER_PORTS).then_some(number));
        }
        index
    }

    /// The groups with the same destination or, if there is none, with the same address.
    fn candidates(&self, profile: &'a Profile) -> &[usize] {
        let (protocol, to) = (&*profile.protocol, profile.destination);
        let same_address = || self.by_address.get(&(protocol, to.map(|to| to.address)));
        self.by_endpoint.get(&(protocol, to)).or_else(same_address).map_or(&[], Vec::as_slice)
    }
}
