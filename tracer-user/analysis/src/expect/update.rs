//! Writes a recording's file of expectations, or brings one up to date without losing what a person wrote in it.

use std::mem::discriminant;

use super::parse::{bare, parse_lines};
use super::{Checker, Expectation, Finding, shown};
use crate::report::{AnswerKind, Coverage, Flow};

/// The expectations of an existing file, which may have none. Their findings are for [`updated`].
pub fn lines_to_check(old: &[u8]) -> Result<Vec<Expectation>, String> {
    Ok(parse_lines(old)?.into_iter().filter_map(|line| line.1).collect())
}

/// What a flow's verdict says that would be the same in another run.
fn pinned(flow: &Flow) -> Vec<Expectation> {
    let verdict = &flow.verdict;
    let answer = verdict.answer.as_ref().map(|answer| match answer.kind {
        AnswerKind::Http | AnswerKind::Dns if !answer.ok => shown::code(answer).to_owned(),
        _ if answer.ok => "ok".into(),
        kind => kind.to_string().to_lowercase(),
    });
    let owner = verdict.owner.as_ref().map(|owner| owner.objects.first().map_or(&owner.program, |object| &object.name));
    let lines = [
        format!("outcome={}", verdict.outcome),
        format!("cause={}", verdict.cause.as_deref().unwrap_or("none")),
        format!("place={}", verdict.place.namespace),
        format!("rule={}", shown::rule(verdict)),
        format!("owner={}", owner.map_or("none", String::as_str)),
        format!("answer={}", answer.as_deref().unwrap_or("none")),
    ];
    // Names come from the recording, and must not begin a comment or another line.
    let is_plain =
        |line: &&String| !line.contains(|letter: char| letter == '#' || letter.is_control()) && bare(line) == *line;
    // `outcome=delivered` does not hold of a look-up that failed, and other tries may have had other answers.
    let holds = |new: &Expectation| {
        let mut checker = Checker::new(std::slice::from_ref(new));
        checker.add(flow);
        let is_for_all = flow.request.tried.is_some() && matches!(new, Expectation::Answer(_));
        !is_for_all && checker.findings(&Coverage::default()).iter().all(|finding| finding.holds)
    };
    lines.iter().filter(is_plain).filter_map(|line| line.parse().ok()).filter(holds).collect()
}

/// The new text of the file `old`, whose expectations gave `findings`. Comments stay, and so does each line that holds.
/// One that does not gets the value that was seen, or else becomes a comment.
pub fn updated(old: &[u8], findings: &[Finding], leading: &Flow) -> Result<String, String> {
    let (pinned, mut findings, mut text) = (pinned(leading), findings.iter(), String::new());
    let lines = parse_lines(old)?;
    for (line, expected) in &lines {
        let line = line.trim_start_matches('\u{feff}');
        let failed = expected.as_ref().and_then(|_| findings.next()).filter(|finding| !finding.holds);
        let same_key =
            |failed: &Finding| pinned.iter().find(|new| discriminant(*new) == discriminant(&failed.expected));
        text += &match failed.map(same_key) {
            None => format!("{line}\n"),
            Some(Some(new)) => {
                format!("{new}{}\n", line.find('#').map_or(String::new(), |at| format!(" {}", &line[at..])))
            }
            Some(None) => format!("# does not hold: {line}\n"),
        };
    }
    if parse_lines(text.as_bytes())?.iter().all(|line| line.1.is_none()) {
        let says_something =
            |new: &&Expectation| matches!(new, Expectation::Cause(_)) || !new.to_string().ends_with("=none");
        text.extend(pinned.iter().filter(says_something).map(|new| format!("{new}\n")));
    }
    Ok(text)
}
