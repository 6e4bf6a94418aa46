//! `lasthop explain`

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::output;
use lasthop_analysis::diagnosis::{CAUSES, CHECKS};
use lasthop_model::{Discard, DropSite, Outcome};
use lasthop_view::style::{STRONG, paint};

/// The causes that most often lie behind a drop at a site.
const CAUSES_AT: [(DropSite, &[&str]); 6] = [
    (DropSite::Netfilter, &["rule-drop", "policy-drop", "no-endpoints", "conntrack-invalid", "conntrack-full"]),
    (DropSite::NoSocket, &["no-listener"]),
    (DropSite::ListenOverflow, &["accept-queue-full"]),
    (DropSite::RpFilter, &["rp-filter"]),
    (DropSite::BadChecksum, &["bad-checksum"]),
    (DropSite::NeighbourFailed, &["neighbour-unreachable", "stale-dnat"]),
];

/// Say what a cause, an outcome or a kernel's reason for a drop means, and what to do about it
#[derive(clap::Args, Debug)]
pub struct Args {
    /// As a verdict names it, such as stale-dnat, left-node or NETFILTER_DROP; without one, the causes are listed
    pub cause: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Some(typed) = args.cause else {
        let width = CAUSES.iter().map(|id| id.len()).max().unwrap_or(0);
        let mut lines: Vec<String> =
            CHECKS.iter().map(|check| format!("{:width$}  {}\n", check.id, check.meaning)).collect();
        lines.sort_unstable();
        output::print(&lines.concat())?;
        return Ok(ExitCode::SUCCESS);
    };
    // A verdict prints its cause in brackets, and people paste those too.
    let id = typed.trim().trim_matches(['[', ']']).to_lowercase().replace('_', "-").replace("neighbor", "neighbour");
    let rows = of_cause(&id).or_else(|| of_outcome(&id)).or_else(|| of_reason(&id));
    let Some((title, rows)) = rows else {
        let outcomes = Outcome::ALL.map(|outcome| outcome.to_string()).join(", ");
        bail!(
            "unknown cause `{typed}`; the causes are {}. It may also be an outcome ({outcomes}), or a kernel's reason for \
             a drop that lasthop has words for, such as NETFILTER_DROP",
            CAUSES.join(", ")
        );
    };
    let rows: String = rows.iter().map(|(label, text)| format!("{label:12}{text}\n")).collect();
    output::print(&format!("{}\n\n{rows}", paint(STRONG, &title)))?;
    Ok(ExitCode::SUCCESS)
}

/// A title, and texts with their labels.
type Entry = (String, Vec<(&'static str, String)>);

fn of_cause(id: &str) -> Option<Entry> {
    let check = CHECKS.iter().find(|check| check.id == id)?;
    let rows = [("Means", check.meaning), ("Known by", check.recognised), ("Usual fix", check.fix)];
    Some((check.id.to_owned(), rows.map(|(label, text)| (label, text.to_owned())).into()))
}

fn of_outcome(id: &str) -> Option<Entry> {
    let outcome = Outcome::ALL.into_iter().find(|outcome| outcome.to_string() == id)?;
    let (means, next) = match outcome {
        Outcome::Delivered => (
            "The packets reached the server's socket, and the answers came back.",
            "If the request fails all the same, trace its whole URL, or the command that fails.",
        ),
        Outcome::Dropped => (
            "The request, a reply or later data was discarded for good. The client sees a timeout.",
            "Run the verdict's Next command. If it names a cause in brackets, explain that.",
        ),
        Outcome::Rejected => (
            "A rule, IPVS or a closed port refused it and told the sender so. The client fails at once.",
            "Run the verdict's Next command. If it names a cause in brackets, explain that.",
        ),
        Outcome::NotSent => (
            "The client's connect or send failed before a packet existed, most often for want of a route.",
            "Look at the routes of the source, as the verdict's Next command does.",
        ),
        Outcome::LeftNode => (
            "The packet left this node, and no answer came back. The fault is on the way, or on the far node.",
            "Trace it with kubectl lasthop, or run the verdict's watch command on the far node.",
        ),
        Outcome::Unknown => (
            "The packet's trail ends with no explanation. The verdict names the last place at which it was seen.",
            "Read Not seen, and run lasthop doctor. Trace again with --probe '*' to see each kernel function.",
        ),
    };
    let status = format!("lasthop exits with {}.", outcome.exit_status());
    Some((id.to_owned(), vec![("Means", means.into()), ("Status", status), ("Next", next.into())]))
}

fn of_reason(id: &str) -> Option<Entry> {
    let name = id.to_uppercase().replace('-', "_");
    let discard = Discard { reason: Some(Discard::reason_named(&name)?.to_owned()), function: None };
    let means = format!("The kernel dropped a packet, and this is its reason: {}.", discard.words()?);
    let causes: Vec<&str> =
        CAUSES_AT.iter().filter(|row| discard.is_at(row.0)).flat_map(|row| row.1).copied().collect();
    let causes = (!causes.is_empty()).then(|| ("Causes", causes.join(", ")));
    let next = "sudo lasthop top counts this node's drops, and names the rule or the cause of each kind.";
    Some((discard.reason?, [("Means", means)].into_iter().chain(causes).chain([("Next", next.into())]).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTRODUCTION: &str = "# Causes

```text
$ lasthop explain forwarding-off
forwarding-off

Means       The node does not route packets for others.
…
```

A verdict names a cause only with the evidence below. Any other loss still gets its place, the kernel's reason in plain
words, and the decisions that sent the packet there. Where several causes fit, the one that comes first here wins.

This page is made from `tracer-user/analysis/src/diagnosis/checks/` by `BLESS=1 cargo test causes`.
";

    #[test]
    fn outcomes_and_reasons_are_explained_too() {
        assert!(Outcome::ALL.iter().all(|outcome| of_outcome(&outcome.to_string()).is_some()));
        let (title, rows) = of_reason("skb-drop-reason-netfilter-drop").unwrap();
        assert!(title == "NETFILTER_DROP" && rows[1].1.contains("policy-drop"), "{rows:?}");
        assert!(of_reason("gremlins").is_none());
        assert!(CAUSES_AT.iter().flat_map(|row| row.1).all(|cause| CAUSES.contains(cause)));
    }

    #[test]
    fn the_page_of_causes_is_current() {
        let entry = |check: &lasthop_analysis::diagnosis::Check| {
            format!(
                "\n## {}\n\n{}\n\n- **Known by:** {}\n- **Usual fix:** {}\n",
                check.id, check.meaning, check.recognised, check.fix
            )
        };
        let page = INTRODUCTION.to_owned() + &CHECKS.iter().map(entry).collect::<String>();
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/causes.md");
        if std::env::var_os("BLESS").is_some() {
            std::fs::write(path, &page).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == page, "renew it with: BLESS=1 cargo test causes");
    }
}
