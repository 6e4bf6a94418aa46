//! The key table. Input, the help and the hints all come from it.

use crossterm::event::KeyCode::{
    self, BackTab, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Tab, Up,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Up,
    Down,
    PageUp,
    PageDown,
    First,
    Last,
    PreviousPacket,
    NextPacket,
    PreviousFlow,
    NextFlow,
    NextPane,
    PreviousPane,
    Open,
    Fold,
    OpenAll,
    Verdict,
    Explain,
    Search,
    NextMatch,
    PreviousMatch,
    Worst,
    Failures,
    Losses,
    Group,
    Sort,
    Pause,
    Copy,
    Save,
    Rerun,
    Compare,
    Help,
    Back,
    Quit,
}

pub struct Binding {
    pub command: Command,
    pub keys: &'static [KeyCode],
    /// One word, for the line of hints.
    pub hint: &'static str,
    pub help: &'static str,
}

const fn bind(command: Command, keys: &'static [KeyCode], hint: &'static str, help: &'static str) -> Binding {
    Binding { command, keys, hint, help }
}

pub const BINDINGS: [Binding; 33] = [
    bind(Command::Up, &[Up, Char('k')], "up", "up a row"),
    bind(Command::Down, &[Down, Char('j')], "down", "down a row"),
    bind(Command::PageUp, &[PageUp], "page", "up a page"),
    bind(Command::PageDown, &[PageDown], "page", "down a page"),
    bind(Command::First, &[Home, Char('g')], "first", "first row"),
    bind(Command::Last, &[End, Char('G')], "newest", "last row"),
    bind(Command::PreviousPacket, &[Left, Char('h')], "packet", "previous packet"),
    bind(Command::NextPacket, &[Right, Char('l')], "packet", "next packet"),
    bind(Command::PreviousFlow, &[Char('[')], "flow", "previous flow"),
    bind(Command::NextFlow, &[Char(']')], "flow", "next flow"),
    bind(Command::NextPane, &[Tab], "pane", "next pane"),
    bind(Command::PreviousPane, &[BackTab], "pane", "previous pane"),
    bind(Command::Open, &[Enter, Char(' ')], "open", "unfold, fold or open"),
    bind(Command::Fold, &[Char('z')], "hops", "every hop, or the few"),
    bind(Command::OpenAll, &[Char('a')], "all", "unfold or fold all rules"),
    bind(Command::Verdict, &[Char('v')], "verdict", "verdict's hop, then rule"),
    bind(Command::Explain, &[Char('e')], "why", "evidence and blind spots"),
    bind(Command::Search, &[Char('/')], "search", "search the pane's list"),
    bind(Command::NextMatch, &[Char('n')], "next", "next match"),
    bind(Command::PreviousMatch, &[Char('N')], "previous", "previous match"),
    bind(Command::Worst, &[Char('W')], "worst", "the worst flow"),
    bind(Command::Failures, &[Char('f')], "failed", "only flows that failed"),
    bind(Command::Losses, &[Char('x')], "losses", "only flows with a loss"),
    bind(Command::Group, &[Char('b')], "group", "group flows by verdict"),
    bind(Command::Sort, &[Char('s')], "sort", "next order of the flows"),
    bind(Command::Pause, &[Char('p')], "pause", "pause the live list"),
    bind(Command::Copy, &[Char('y')], "copy", "copy rule or next command"),
    bind(Command::Save, &[Char('w')], "save", "save the recording"),
    bind(Command::Rerun, &[Char('r')], "rerun", "trace again, and compare"),
    bind(Command::Compare, &[Char('d')], "diff", "both paths, side by side"),
    bind(Command::Help, &[Char('?')], "help", "this help"),
    bind(Command::Back, &[Esc], "back", "back, or clear the search"),
    bind(Command::Quit, &[Char('q')], "quit", "leave; so does Ctrl-C"),
];

pub fn command(key: KeyCode) -> Option<Command> {
    BINDINGS.iter().find(|binding| binding.keys.contains(&key)).map(|binding| binding.command)
}

pub fn name(key: KeyCode) -> String {
    match key {
        Up => "↑".into(),
        Down => "↓".into(),
        Left => "←".into(),
        Right => "→".into(),
        PageUp => "PgUp".into(),
        PageDown => "PgDn".into(),
        BackTab => "Shift-Tab".into(),
        key => key.to_string(),
    }
}
