//! The sign of a verdict, and its whole first line.

use std::fmt;

use super::{Answer, AnswerKind, Effect, Flow, Outcome, Report, Standing, Verdict};

/// The exit status under `--fail` of a request that failed though its packets arrived.
pub const REQUEST_FAILED: u8 = 4;

impl Verdict {
    pub(crate) fn effect(&self) -> Effect {
        self.context.as_ref().map_or(Effect::None, |context| context.effect)
    }

    /// The answer, if it says that the request failed.
    pub fn failed_answer(&self) -> Option<&Answer> {
        self.answer.as_ref().filter(|answer| !answer.ok)
    }

    pub fn standing(&self) -> Standing {
        match (self.outcome, self.effect()) {
            (_, Effect::GotBy | Effect::Expected) => Standing::Troubled,
            (Outcome::Dropped | Outcome::Rejected | Outcome::NotSent, _) => Standing::Lost,
            (Outcome::LeftNode | Outcome::Unknown, _) => Standing::Unknown,
            (Outcome::Delivered, Effect::None) if self.failed_answer().is_none() && !self.closed_early() => {
                Standing::Succeeded
            }
            (Outcome::Delivered, _) => Standing::Troubled,
        }
    }

    /// The summary, and what the other flows and the client's result add to it.
    pub fn headline(&self) -> String {
        match &self.context {
            Some(context) => format!("{}; {}", self.summary, context.text),
            None => self.summary.clone(),
        }
    }

    /// How a request failed that the network delivered, in a form that is equal for two runs that failed alike.
    pub(crate) fn failure(&self) -> Option<String> {
        let by_answer = self.failed_answer().map(|answer| match answer.kind {
            AnswerKind::Http | AnswerKind::Tls | AnswerKind::Dns => answer.to_string(),
            kind => kind.to_string(),
        });
        let by_client =
            matches!(self.effect(), Effect::ClientFailed | Effect::Unresolved).then(|| "the client failed".into());
        let closed = self.closed_early().then(|| "closed early".into());
        by_answer
            .or(closed)
            .or(by_client)
            .filter(|_| self.outcome == Outcome::Delivered && self.effect() != Effect::Expected)
    }

    /// The outcome, with the way in which a delivered request failed: `dropped`, or `delivered (HTTP 503)`.
    pub fn result(&self) -> String {
        self.failure().map_or_else(|| self.outcome.to_string(), |failure| format!("{} ({failure})", self.outcome))
    }
}

impl Flow {
    /// Whether its sign is ✓.
    pub fn succeeded(&self) -> bool {
        self.verdict.standing() == Standing::Succeeded
    }
}

impl Report {
    /// Whether its first line has a flow's verdict, and not with ✓.
    pub fn request_failed(&self) -> bool {
        self.leading_flow().is_some_and(|flow| !flow.succeeded())
    }
}

impl fmt::Display for AnswerKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Http => "HTTP",
            Self::Dns => "DNS",
            Self::Tls => "TLS",
            Self::Reset => "reset",
            Self::Closed => "closed",
            Self::Silent => "silent",
            Self::Stalled => "stalled",
        })
    }
}

/// `HTTP 503`, `NXDOMAIN for web.shop`, `stalled: 3 of 3000 bytes`.
impl fmt::Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            AnswerKind::Dns | AnswerKind::Silent => out.write_str(&self.detail),
            AnswerKind::Http => write!(out, "HTTP {}", self.detail),
            kind => write!(out, "{kind}: {}", self.detail),
        }
    }
}
