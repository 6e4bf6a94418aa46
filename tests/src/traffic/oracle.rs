//! Compares each flow's verdicts with its client's result.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use anyhow::Result;

use super::results::{self, ClientResult, Original};
use super::verdicts::{self, Reported};
use super::{Folder, excerpt};

/// So many flows of each grade are printed, and get a recording of their own.
const EXAMPLES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    Delivered,
    NotReported,
    Retried,
    DropNamed,
    Unknown,
    Blamed,
    CalledDelivered,
    DropNotNamed,
    Missing,
    Stray,
    Unplanned,
}

impl Grade {
    fn is_wrong(self) -> bool {
        self > Self::Unknown
    }

    fn text(self) -> &'static str {
        match self {
            Self::Delivered => "right: the client succeeded, and the flow is delivered",
            Self::NotReported => "right: the client succeeded, and --losses left the flow out",
            Self::Retried => "right: a datagram's drop is named, and the client's retry succeeded",
            Self::DropNamed => "right: the client failed, and the rule is named",
            Self::Unknown => "unknown: the client succeeded, and the verdict is unknown",
            Self::Blamed => "WRONG: the client succeeded, and the flow is blamed",
            Self::CalledDelivered => "WRONG: the client failed, and the flow is delivered",
            Self::DropNotNamed => "WRONG: the client failed, and the rule is not named",
            Self::Missing => "WRONG: the flow is not in the report",
            Self::Stray => "WRONG: the report has a flow that no client opened",
            Self::Unplanned => "WRONG: the client failed, though no rule was to drop its packets for good",
        }
    }
}

pub struct Judgement {
    /// How many flows got each grade.
    pub counts: Vec<(&'static str, usize)>,
    /// Examples of the wrong and the unknown verdicts, and how to get them again.
    pub details: String,
    pub passed: bool,
}

/// `verdicts` are in the order in which their parts of the flow began.
fn grade(client: &ClientResult, verdicts: &[&Reported], losses: bool) -> Grade {
    let is = |reported: &Reported, outcome: &str| reported.verdict.outcome == outcome;
    let names_the_drop = |reported: &Reported| {
        let rules = reported.verdict.deciding_rule.as_ref().zip(client.drop.as_ref());
        is(reported, "dropped")
            && rules
                .is_some_and(|(named, drop)| named.namespace == drop.namespace && named.text.contains(&drop.comment))
    };
    let succeeded = client.error.is_none();
    if !succeeded && !client.drop.as_ref().is_some_and(|drop| drop.for_good) {
        return Grade::Unplanned;
    }
    let Some(last) = verdicts.last() else {
        return if succeeded && losses { Grade::NotReported } else { Grade::Missing };
    };
    let blames: Vec<_> = verdicts.iter().filter(|one| !is(one, "delivered") && !is(one, "unknown")).collect();
    let only_the_drop = blames.iter().all(|blame| names_the_drop(blame));
    match succeeded {
        false if is(last, "delivered") => Grade::CalledDelivered,
        false if names_the_drop(last) && only_the_drop => Grade::DropNamed,
        false => Grade::DropNotNamed,
        true if blames.is_empty() && verdicts.iter().any(|one| is(one, "unknown")) => Grade::Unknown,
        true if blames.is_empty() => Grade::Delivered,
        // UDP repairs nothing: this client's first request did fail, and `watch` cannot know that another will come.
        // `--losses` leaves out the retry, which lost nothing.
        true if client.original.protocol == "udp" && only_the_drop && (losses || is(last, "delivered")) => {
            Grade::Retried
        }
        true => Grade::Blamed,
    }
}

/// A generated flow, or else a reported one that matches none.
struct Graded<'a> {
    client: Option<&'a ClientResult>,
    original: &'a Original,
    verdicts: Vec<&'a Reported>,
}

/// Judges what [`super::record`] left in `folder`. The examples' recordings are written there too.
pub fn judge(folder: &Folder) -> Result<Judgement> {
    let (about, clients) = results::read(folder)?;
    let (reported, coverage) = verdicts::read(&folder.recording())?;
    let mut unclaimed: HashMap<&Original, Vec<&Reported>> = HashMap::new();
    reported.iter().for_each(|one| unclaimed.entry(&one.original).or_default().push(one));

    let mut graded: BTreeMap<Grade, Vec<Graded<'_>>> = BTreeMap::new();
    for (index, client) in clients.iter().enumerate() {
        let mut verdicts = unclaimed.remove(&client.original).unwrap_or_default();
        // Of two connections with the same ports, the first is a plain request, which has one verdict at most.
        if clients.get(index + 1).is_some_and(|next| next.original == client.original) {
            let own = if about.losses { 0 } else { verdicts.len().min(1) };
            unclaimed.insert(&client.original, verdicts.split_off(own));
        }
        let grade = grade(client, &verdicts, about.losses);
        graded.entry(grade).or_default().push(Graded { client: Some(client), original: &client.original, verdicts });
    }
    // The sockets of an earlier test's lab may still be sending, in namespaces that have no name here.
    for Reported { original, .. } in reported.iter().filter(|one| !one.verdict.place.namespace.starts_with("net:[")) {
        if let Some(verdicts) = unclaimed.remove(original) {
            graded.entry(Grade::Stray).or_default().push(Graded { client: None, original, verdicts });
        }
    }

    let mut details = examples(folder, &graded)?;
    let whole = coverage.lost_events == 0 && !coverage.incomplete;
    let passed = whole && !graded.keys().any(|grade| grade.is_wrong());
    if !passed || !details.is_empty() {
        let (lost, incomplete, blind) = (coverage.lost_events, coverage.incomplete, coverage.blind);
        writeln!(details, "Lost events: {lost}. Cut short: {incomplete}. Not seen: {blind:?}")?;
        writeln!(details, "The recordings are in {}. The same flows again: {}", folder.0.display(), about.command)?;
    }
    Ok(Judgement { counts: graded.iter().map(|(grade, flows)| (grade.text(), flows.len())).collect(), details, passed })
}

/// Lists every flow that is not right in `not-right.txt`, and returns the first few of each grade.
fn examples(folder: &Folder, graded: &BTreeMap<Grade, Vec<Graded<'_>>>) -> Result<String> {
    let (mut all, mut first, mut excerpts) = (String::new(), String::new(), Vec::new());
    for (grade, flows) in graded.range(Grade::Unknown..) {
        for (index, Graded { client, original, verdicts }) in flows.iter().enumerate() {
            let Original { protocol, source, destination } = original;
            let mut text = format!("{}\n  {protocol} {source} -> {destination}\n", grade.text());
            if let Some(ClientResult { number, shape, error, .. }) = client {
                writeln!(text, "  flow {number}: {shape}\n  client: {}", error.as_deref().unwrap_or("succeeded"))?;
            }
            for Reported { verdict, .. } in verdicts {
                writeln!(text, "  {}: {}", verdict.outcome, verdict.summary)?;
            }
            all += &text;
            if index < EXAMPLES {
                first += &text;
                let name = client.map_or(format!("stray-{index}.hop"), |client| format!("flow-{}.hop", client.number));
                excerpts.extend(verdicts.iter().map(|reported| (reported.began, folder.0.join(&name))));
            }
        }
    }
    std::fs::write(folder.0.join("not-right.txt"), all)?;
    excerpt::write(&folder.recording(), &excerpts.into_iter().collect())?;
    Ok(first)
}

#[cfg(test)]
mod tests {
    use super::super::results::PlannedDrop;
    use super::super::verdicts::{PlacedRule, Verdict};
    use super::*;

    /// A verdict is an outcome, and may go on with the namespace and the text of its rule. `drop-01` in `web` is planned.
    fn grade_of(protocol: &str, succeeded: bool, verdicts: &[&str]) -> Grade {
        let original = Original { protocol: protocol.into(), source: String::new(), destination: String::new() };
        let reported = |text: &&str| {
            let words: Vec<String> = text.split(' ').map(Into::into).collect();
            let deciding_rule = words.get(2).map(|text| PlacedRule { namespace: words[1].clone(), text: text.clone() });
            let verdict = Verdict {
                place: verdicts::Place { namespace: "web".into() },
                outcome: words[0].clone(),
                summary: String::new(),
                deciding_rule,
            };
            Reported { original: original.clone(), began: 0, verdict }
        };
        let verdicts: Vec<Reported> = verdicts.iter().map(reported).collect();
        let drop = Some(PlannedDrop { namespace: "web".into(), comment: "drop-01".into(), for_good: !succeeded });
        let error = (!succeeded).then(|| "timed out".into());
        let client = ClientResult { number: 0, original, shape: String::new(), error, drop };
        grade(&client, &verdicts.iter().collect::<Vec<_>>(), false)
    }

    #[test]
    fn a_client_that_succeeded_is_never_blamed() {
        assert_eq!(grade_of("tcp", true, &["delivered"]), Grade::Delivered);
        assert_eq!(grade_of("tcp", true, &["unknown"]), Grade::Unknown);
        assert_eq!(grade_of("tcp", true, &[]), Grade::Missing);
        assert_eq!(grade_of("tcp", true, &["delivered", "rejected"]), Grade::Blamed);
        assert_eq!(grade_of("tcp", true, &["dropped web drop-01", "delivered"]), Grade::Blamed);
        assert_eq!(grade_of("udp", true, &["dropped web drop-01", "delivered"]), Grade::Retried);
        assert_eq!(grade_of("udp", true, &["dropped web drop-01"]), Grade::Blamed);
        assert_eq!(grade_of("udp", true, &["dropped web drop-02", "delivered"]), Grade::Blamed);
    }

    #[test]
    fn a_client_that_failed_needs_its_own_rule() {
        assert_eq!(grade_of("tcp", false, &["delivered", "dropped web drop-01"]), Grade::DropNamed);
        assert_eq!(grade_of("tcp", false, &["dropped web drop-01", "delivered"]), Grade::CalledDelivered);
        assert_eq!(grade_of("tcp", false, &["dropped", "dropped web drop-01"]), Grade::DropNotNamed);
        for verdict in ["unknown", "dropped", "dropped web drop-02", "dropped local drop-01"] {
            assert_eq!(grade_of("tcp", false, &[verdict]), Grade::DropNotNamed);
        }
    }
}
