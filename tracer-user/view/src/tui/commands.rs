//! What each command does.

use super::app::{App, Pane, Prompt, Purpose, Request};
use super::arrangement::{Arrangement, Filter, Grouping};
use super::flows::Number;
use super::keys::Command;
use super::selection::Selection;
use crate::safe;
use lasthop_model::{Backend, Rule};

const TAB_ORDER: [Pane; 6] = [Pane::Flows, Pane::Hops, Pane::Detail, Pane::Why, Pane::Output, Pane::Compare];

impl App {
    pub(super) fn run_command(&mut self, command: Command) -> Option<Request> {
        let (pane, copied) = (self.focus, std::mem::take(&mut self.copied));
        let arrangement = self.flows.arrangement;
        let page = self.scrolls[pane as usize].height.saturating_sub(1).max(1).cast_signed();
        match command {
            Command::Up => self.move_by(pane, -1),
            Command::Down => self.move_by(pane, 1),
            Command::PageUp => self.move_by(pane, -page),
            Command::PageDown => self.move_by(pane, page),
            Command::First => self.move_to(pane, 0),
            Command::Last => self.move_to(pane, usize::MAX),
            // While the help is open, `q` closes the help and not lasthop.
            Command::Help | Command::Back | Command::Quit | Command::Open if pane == Pane::Help => {
                self.focus = self.before_help
            }
            _ if pane == Pane::Help => {
                self.focus = self.before_help;
                return self.run_command(command);
            }
            Command::PreviousPacket => {
                self.move_selection(|selection| selection.go_to_packet(selection.packet.saturating_sub(1)))
            }
            Command::NextPacket => self.move_selection(|selection| selection.go_to_packet(selection.packet + 1)),
            Command::PreviousFlow => self.step_flow(-1),
            Command::NextFlow => self.step_flow(1),
            Command::NextPane => self.step_pane(1),
            Command::PreviousPane => self.step_pane(TAB_ORDER.len() - 1),
            Command::Open => self.open(),
            Command::Fold => self.move_selection(Selection::toggle_folding),
            Command::OpenAll => self.move_selection(Selection::toggle_all),
            Command::Verdict if pane == Pane::Hops && self.selection.as_ref().is_some_and(Selection::is_at_verdict) => {
                self.move_selection(Selection::go_to_blamed_rule);
            }
            Command::Verdict if pane == Pane::Compare => self.step_flow(0),
            Command::Verdict => {
                self.focus = Pane::Hops;
                self.move_selection(Selection::go_to_verdict);
            }
            Command::Explain => self.focus = if pane == Pane::Why { Pane::Hops } else { Pane::Why },
            Command::Search => {
                self.prompt = Some(Prompt { purpose: Purpose::Search, text: String::new(), proposed: false })
            }
            Command::NextMatch => self.search(true),
            Command::PreviousMatch => self.search(false),
            Command::Worst | Command::Failures | Command::Losses | Command::Group | Command::Sort
                if !self.has(Pane::Flows) =>
            {
                self.notify("There is no list of flows".into());
            }
            Command::Worst => self.flows.worst.into_iter().for_each(|worst| self.reveal(worst)),
            Command::Failures => self.toggle_filter(Filter::Failures),
            Command::Losses => self.toggle_filter(Filter::Losses),
            Command::Group if arrangement.grouping == Grouping::None => self.group(Grouping::ByVerdict),
            Command::Group => self.group(Grouping::None),
            Command::Sort => self.arrange(Arrangement { order: arrangement.order.next(), ..arrangement }),
            Command::Pause if self.running || self.flows.paused_at.is_some() => {
                self.flows.paused_at = self.flows.paused_at.xor(Some(self.flows.count));
                self.relist();
            }
            Command::Pause => self.notify("Nothing is running".into()),
            Command::Copy => return self.copy(copied),
            Command::Save => {
                let seconds = self.recordings.first().map_or(0, |header| header.started / 1_000_000_000);
                self.prompt =
                    Some(Prompt { purpose: Purpose::Save, text: format!("lasthop-{seconds}.hop"), proposed: true });
            }
            Command::Rerun if !self.can_rerun => self.notify("Only a live trace can be run again".into()),
            Command::Rerun if self.running => self.notify("The trace is still running".into()),
            Command::Rerun => {
                (self.running, self.output) = (true, Default::default());
                return Some(Request::Rerun);
            }
            Command::Compare if !self.has(Pane::Compare) => {
                self.notify(
                    "There is one run only; r makes a second, and `lasthop diff --tui` compares recordings".into(),
                );
            }
            Command::Compare => self.focus = if pane == Pane::Compare { Pane::Hops } else { Pane::Compare },
            Command::Help => (self.before_help, self.focus) = (pane, Pane::Help),
            Command::Back if !self.search_text.is_empty() => self.search_text.clear(),
            Command::Back if pane == Pane::Flows && matches!(arrangement.grouping, Grouping::Within(_)) => {
                self.group(Grouping::ByVerdict);
            }
            Command::Back => {
                self.focus = if matches!(pane, Pane::Hops | Pane::Flows) && self.has(Pane::Flows) {
                    Pane::Flows
                } else {
                    Pane::Hops
                };
            }
            Command::Quit => return Some(Request::Quit),
        }
        None
    }

    /// The selected row of a list, or the top row of a text.
    pub(super) fn row_of(&self, pane: Pane) -> usize {
        match pane {
            Pane::Flows => self.flow_row(),
            Pane::Hops => self.selection.as_ref().map_or(0, Selection::row),
            Pane::Compare => self.comparison.as_ref().map_or(0, |comparison| comparison.row),
            _ => self.scrolls[pane as usize].top,
        }
    }

    pub(super) fn move_by(&mut self, pane: Pane, rows: isize) {
        self.move_to(pane, self.row_of(pane).saturating_add_signed(rows));
    }

    /// A row past the end means the last.
    pub(super) fn move_to(&mut self, pane: Pane, row: usize) {
        match pane {
            Pane::Flows => {
                if let Some(&listing) = self.flows.listed.get(row).or(self.flows.listed.last()) {
                    self.user_moved = true;
                    self.select(listing.number);
                }
            }
            Pane::Hops => self.move_selection(|selection| selection.go_to_row(row)),
            Pane::Compare => self.comparison.iter_mut().for_each(|comparison| comparison.go_to_row(row)),
            _ => self.scrolls[pane as usize].top = row,
        }
    }

    pub(super) fn move_selection(&mut self, change: impl FnOnce(&mut Selection)) {
        if let Some(selection) = &mut self.selection {
            change(selection);
            self.user_moved = true;
            self.scrolls[Pane::Detail as usize].top = 0;
        }
    }

    fn relist(&mut self) {
        self.flows.relist();
        self.keep_selection_listed();
    }

    fn arrange(&mut self, arrangement: Arrangement) {
        (self.flows.arrangement, self.focus) = (arrangement, Pane::Flows);
        self.relist();
    }

    fn toggle_filter(&mut self, filter: Filter) {
        let filter = if self.flows.arrangement.filter == filter { Filter::All } else { filter };
        self.arrange(Arrangement { filter, ..self.flows.arrangement });
    }

    fn group(&mut self, grouping: Grouping) {
        self.arrange(Arrangement { grouping, ..self.flows.arrangement });
    }

    /// Selects a flow, and lists every flow if the list lacks it.
    fn reveal(&mut self, number: Number) {
        if self.flows.row_of(number).is_none() {
            (self.flows.arrangement, self.flows.paused_at) = Default::default();
            self.flows.relist();
        }
        self.select(number);
    }

    fn step_flow(&mut self, step: isize) {
        match &mut self.comparison {
            Some(comparison) if self.focus == Pane::Compare => comparison.step_pair(step),
            _ => self.move_by(Pane::Flows, step),
        }
    }

    fn step_pane(&mut self, step: usize) {
        let now = TAB_ORDER.iter().position(|&pane| pane == self.focus).unwrap_or(0);
        let mut panes = (1..=TAB_ORDER.len()).map(|turns| TAB_ORDER[(now + turns * step) % TAB_ORDER.len()]);
        self.focus = panes.find(|&pane| self.has(pane)).unwrap_or(Pane::Hops);
    }

    fn open(&mut self) {
        match self.focus {
            Pane::Hops => {
                let mut toggled = false;
                self.move_selection(|selection| toggled = selection.toggle());
                if !toggled {
                    self.focus = Pane::Detail;
                }
            }
            Pane::Compare => self.open_compared_hop(),
            Pane::Flows if self.flows.arrangement.grouping == Grouping::ByVerdict => {
                let selected = self.selection.as_ref().and_then(|selection| self.flows.get(selection.number));
                selected.map(|flow| Grouping::Within(flow.verdict)).into_iter().for_each(|within| self.group(within));
            }
            _ => self.focus = Pane::Hops,
        }
    }

    /// Opens the selected row's hop of the second run. The first run's flows are not on the screen.
    fn open_compared_hop(&mut self) {
        let Some((number, packet, hop)) = self.comparison.as_ref().and_then(|comparison| comparison.second_hop())
        else {
            return self.notify("Only the right side's hops can be opened".into());
        };
        self.reveal(number);
        self.move_selection(|selection| selection.unfold_at(packet, hop));
        self.focus = Pane::Hops;
    }

    /// Copies the selected rule or a next command. `copied` counts the presses just before, so each takes the next one.
    fn copy(&mut self, copied: usize) -> Option<Request> {
        let selection = self.selection.as_ref();
        let rule = match self.focus {
            Pane::Hops | Pane::Detail => selection.and_then(Selection::rule).map(|found| &found.1.rule),
            _ => None,
        };
        let rule = rule.filter(|rule| !rule.policy && rule.unread.is_none()).map(as_saved);
        let choices: Vec<&String> =
            rule.iter().chain(selection.iter().flat_map(|selection| &selection.flow.verdict.next)).collect();
        let Some(text) = copied.checked_rem(choices.len()).map(|index| safe::text(choices[index]).into_owned()) else {
            self.notify("There is no rule here, and no next command, to copy".into());
            return None;
        };
        let more = if choices.len() > 1 {
            format!(" ({} of {}; y again for the next)", copied % choices.len() + 1, choices.len())
        } else {
            String::new()
        };
        self.copied = copied + 1;
        self.notify(format!("Sent to the clipboard{more}: {text}"));
        Some(Request::Copy(text))
    }
}

/// As `iptables-save` or `nft list` prints it.
fn as_saved(rule: &Rule) -> String {
    match rule.backend {
        Backend::Nftables => rule.text.clone(),
        Backend::IptablesNft | Backend::IptablesLegacy => format!("-A {} {}", rule.chain, rule.text),
    }
}
