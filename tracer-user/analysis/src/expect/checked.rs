//! The result of one test: of a recording, or of one target of a trace.

use super::{Checker, Expectation, Finding};
use crate::report::{Coverage, Flow, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Passed,
    Failed,
    /// Nothing was expected of it, and it shows nothing: a UDP port stayed silent.
    Skipped,
    /// It could not be judged.
    Error,
}

#[derive(Clone, Debug)]
pub struct Checked {
    pub name: String,
    pub mark: Mark,
    /// One for each expectation. Without any, the test is that the request succeeded.
    pub findings: Vec<Finding>,
    /// That of the leading flow.
    pub verdict: Option<Verdict>,
    /// What went wrong besides the findings.
    pub problem: Option<String>,
    pub milliseconds: Option<f64>,
}

impl Checked {
    pub fn new(name: String, checker: &Checker<'_>, coverage: &Coverage) -> Self {
        let (findings, leading) = (checker.findings(coverage), checker.leading_flow());
        let mark = match leading {
            _ if findings.iter().any(|finding| !finding.holds) => Mark::Failed,
            Some(flow) if !findings.is_empty() || flow.succeeded() => Mark::Passed,
            Some(flow) if flow.is_a_silent_port() => Mark::Skipped,
            _ => Mark::Failed,
        };
        let (verdict, milliseconds) = leading.map(|flow| (flow.verdict.clone(), flow.request.timing.total)).unzip();
        let problem = (leading.is_none() && findings.is_empty()).then(|| "no flow was seen".into());
        Self { name, mark, findings, verdict, problem, milliseconds: milliseconds.flatten() }
    }

    pub fn of_flows<'a>(
        name: String,
        flows: impl IntoIterator<Item = &'a Flow>,
        expectations: &[Expectation],
        coverage: &Coverage,
    ) -> Self {
        let mut checker = Checker::new(expectations);
        flows.into_iter().for_each(|flow| checker.add(flow));
        Self::new(name, &checker, coverage)
    }

    pub fn error(name: String, problem: String) -> Self {
        Self {
            name,
            mark: Mark::Error,
            findings: Vec::new(),
            verdict: None,
            problem: Some(problem),
            milliseconds: None,
        }
    }

    pub fn holds(&self) -> bool {
        matches!(self.mark, Mark::Passed | Mark::Skipped)
    }
}
