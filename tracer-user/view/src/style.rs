//! The few colours and signs that the terminal views share.

use anstyle::{AnsiColor, Style};

use super::safe;
use lasthop_analysis::report::{Fate, Outcome, Standing, Verdict};

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const NAME: Style = AnsiColor::Cyan.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const UNSURE: Style = AnsiColor::Yellow.on_default().bold();

/// `text` made safe, in `style`.
pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", safe::text(text))
}

/// The symbol and colour that show how a flow or a packet ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Arrived,
    Lost,
    Unsure,
}

impl Sign {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Arrived => "✓",
            Self::Lost => "✗",
            Self::Unsure => "?",
        }
    }

    pub fn style(self) -> Style {
        match self {
            Self::Arrived => GOOD,
            Self::Lost => BAD,
            Self::Unsure => UNSURE,
        }
    }

    pub fn painted(self) -> String {
        paint(self.style(), self.symbol())
    }
}

/// The symbol that begins a flow's verdict, and the sign whose colour it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Badge {
    pub symbol: &'static str,
    pub colour: Sign,
}

impl Badge {
    /// The network delivered the flow and the request failed all the same, or the client got by without the flow.
    pub const TROUBLED: Self = Self { symbol: "!", colour: Sign::Unsure };

    pub fn of(verdict: &Verdict) -> Self {
        verdict.standing().into()
    }

    pub fn painted(self) -> String {
        paint(self.colour.style(), self.symbol)
    }
}

impl From<Standing> for Badge {
    fn from(standing: Standing) -> Self {
        match standing {
            Standing::Succeeded => Sign::Arrived.into(),
            Standing::Troubled => Self::TROUBLED,
            Standing::Lost => Sign::Lost.into(),
            Standing::Unknown => Sign::Unsure.into(),
        }
    }
}

impl From<Sign> for Badge {
    fn from(sign: Sign) -> Self {
        Self { symbol: sign.symbol(), colour: sign }
    }
}

impl From<Outcome> for Sign {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Delivered => Self::Arrived,
            Outcome::Dropped | Outcome::Rejected | Outcome::NotSent => Self::Lost,
            Outcome::LeftNode | Outcome::Unknown => Self::Unsure,
        }
    }
}

impl From<Fate> for Sign {
    fn from(fate: Fate) -> Self {
        match fate {
            Fate::Arrived => Self::Arrived,
            Fate::Dropped => Self::Lost,
            Fate::Left | Fate::Unknown => Self::Unsure,
        }
    }
}
