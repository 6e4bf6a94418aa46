//! A packet's hops as lines: all of them, or folded to the few that decide its path.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::style::Sign;
use super::words;
use lasthop_analysis::report::{Flow, Hop, ProgramVerdict, Step};
use lasthop_model::{Action, Basis, RuleMatch};

/// One line of a path. Its strings are not yet safe to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub namespace: Arc<str>,
    pub text: String,
    pub kind: Kind,
    /// Set on the line at which the packet's path ends.
    pub sign: Option<Sign>,
    /// The index of the last hop that it stands for.
    pub hop: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Devices,
    Rules,
    Translation,
    Tunnel,
    /// Between two nodes, so in no namespace.
    Wire,
    Other,
}

fn kind(step: &Step) -> Kind {
    match step {
        Step::Rule { .. } => Kind::Rules,
        Step::Translate { .. } | Step::Ipvs { .. } => Kind::Translation,
        Step::Encapsulate { .. } | Step::Decapsulate { .. } => Kind::Tunnel,
        Step::Transmit { .. } | Step::Receive { .. } | Step::Bridge { .. } => Kind::Devices,
        Step::Wire { .. } => Kind::Wire,
        _ => Kind::Other,
    }
}

/// The hop at which a packet's path ends, and how.
fn ending(flow: &Flow, packet: usize) -> (usize, Sign) {
    let (place, last) = (&flow.verdict.place, flow.packets[packet].hops.len().saturating_sub(1));
    if place.packet == Some(packet) {
        (place.hop.map_or(last, |hop| hop.min(last)), flow.verdict.outcome.into())
    } else {
        (last, flow.packets[packet].fate.into())
    }
}

/// A line for each hop of `flow.packets[packet]`.
pub fn every_hop(flow: &Flow, packet: usize) -> Vec<Line> {
    let (end, sign) = ending(flow, packet);
    let line = |(index, hop): (usize, &Hop)| {
        let depth = if let Step::Rule { rule } = &hop.step { usize::from(rule.depth).min(16) } else { 0 };
        let text = format!("{}{}", "  ".repeat(depth), words::hop(hop));
        let sign = (index == end).then_some(sign);
        Line { namespace: hop.namespace.clone(), text, kind: kind(&hop.step), sign, hop: index }
    };
    flow.packets[packet].hops.iter().enumerate().map(line).collect()
}

/// As [`every_hop`], each after the time since the hop before it, and with its `sk_buff` wherever that has changed.
pub(crate) fn timed_hops(flow: &Flow, packet: usize) -> Vec<Line> {
    let hops = &flow.packets[packet].hops;
    let timed = |line: Line| {
        let gap = line.hop.checked_sub(1).map(|before| hops[line.hop].time.saturating_sub(hops[before].time));
        let gap = gap.map(|gap| format!("+{}", words::duration(gap))).unwrap_or_default();
        Line { text: format!("{gap:>8}  {}", line.text), ..line }
    };
    let with_buffer = |line: Line| {
        let fields = |hop: usize| words::buffer(&hops[hop]);
        let changed = fields(line.hop).filter(|now| line.hop == 0 || fields(line.hop - 1).as_ref() != Some(now));
        let below = changed.map(|text| Line {
            text: format!("{:12}{text}", ""),
            kind: Kind::Other,
            sign: None,
            ..line.clone()
        });
        std::iter::once(line).chain(below)
    };
    every_hop(flow, packet).into_iter().map(timed).flat_map(with_buffer).collect()
}

/// The path of `flow.packets[packet]` in a few lines; or whole, if `--probe` has added to it.
pub fn folded(flow: &Flow, packet: usize) -> Vec<Line> {
    let hops = &flow.packets[packet].hops;
    if hops.iter().any(|hop| matches!(hop.step, Step::Function { .. })) {
        return every_hop(flow, packet);
    }
    let (mut end, sign) = ending(flow, packet);
    // The rule that drops a packet says more than the kernel's note that it was freed.
    if matches!(hops.get(end).map(|hop| &hop.step), Some(Step::Drop { .. }))
        && let Some(Step::Rule { rule }) = end.checked_sub(1).map(|before| &hops[before].step)
        && matches!(rule.rule.action, Action::Drop | Action::Reject)
    {
        end -= 1;
    }
    let blamed = flow.verdict.deciding_rule.as_ref().map(|rule| &*rule.matched);
    let by_mark = hops.iter().any(|hop| matches!(hop.step, Step::Route { policy_rule: Some(_), .. }));
    let mut builder = LineBuilder {
        hops,
        end,
        blamed,
        by_mark,
        lines: Vec::new(),
        walk: Vec::new(),
        devices: Vec::new(),
        lone_arrivals: FxHashSet::default(),
    };
    let (laps, repeats) = repeated_loop(hops).filter(|(laps, _)| laps.end <= end).unwrap_or_default();
    for index in 0..hops.len() {
        if !laps.contains(&index) {
            builder.add_hop(index);
        } else if index == laps.start {
            builder.flush_devices();
            builder.push(index, Kind::Other, format!("… round again, {}", words::count(repeats as u64, "time")));
        }
    }
    builder.flush_devices();
    let mut lines = builder.lines;
    if let Some(line) = lines.iter_mut().find(|line| line.hop >= end) {
        line.sign = Some(sign);
    }
    lines
}

/// For a packet in a routing loop: the hops between its first round and its last, and how many rounds they make.
fn repeated_loop(hops: &[Hop]) -> Option<(Range<usize>, usize)> {
    let mut arrivals = FxHashMap::<_, Vec<usize>>::default();
    for (index, hop) in hops.iter().enumerate() {
        if let Step::Receive { by } = &hop.step {
            arrivals.entry((&hop.namespace, by)).or_default().push(index);
        }
    }
    let laps = arrivals.into_values().max_by_key(|indices| (indices.len(), Reverse(indices[0])))?;
    let [_, second, _, .., last] = laps[..] else { return None };
    Some((second..last, laps.len() - 2))
}

struct LineBuilder<'a> {
    hops: &'a [Hop],
    end: usize,
    blamed: Option<&'a RuleMatch>,
    /// A routing rule chose a table, so marks may matter.
    by_mark: bool,
    lines: Vec<Line>,
    /// The rules from a base chain to the last one met.
    walk: Vec<&'a RuleMatch>,
    /// Devices passed since the last line, each with its hop.
    devices: Vec<(&'a str, usize)>,
    /// The indices of the lines that say only by which device the packet came in.
    lone_arrivals: FxHashSet<usize>,
}

impl<'a> LineBuilder<'a> {
    fn add_hop(&mut self, index: usize) {
        let hop = &self.hops[index];
        if self.devices.last().is_some_and(|(_, last)| self.hops[*last].namespace != hop.namespace) {
            self.flush_devices();
        }
        match &hop.step {
            Step::Transmit { by } | Step::Receive { by } => self.add_device(by, index),
            Step::Decapsulate { tunnel, .. } => self.add_device(tunnel, index),
            Step::Bridge { from, to } => {
                self.add_device(from, index);
                self.add_device(to, index);
            }
            Step::Rule { rule } => self.add_rule(rule, index),
            _ if index == self.end || self.matters(index) => self.add_line(index, words::hop(hop)),
            _ => {}
        }
        if index == self.end {
            self.flush_devices();
        }
    }

    fn matters(&self, index: usize) -> bool {
        let (hop, last) = (&self.hops[index], &self.hops[self.end]);
        let next = self.hops.get(index + 1).map(|next| &next.step);
        let before_drop = matches!(next, Some(Step::Drop { .. }));
        match &hop.step {
            Step::Hook { .. } | Step::Conntrack { .. } => {
                matches!(next, Some(Step::Drop { discard, .. }) if discard.reason.is_some() && discard.is_by_netfilter())
            }
            Step::Tc { .. } => before_drop,
            Step::Programs { verdict, .. } => before_drop || *verdict == Some(ProgramVerdict::Redirect),
            Step::Neighbour { mac, .. } => {
                mac.is_none() && (before_drop || index + 1 == self.end && last.namespace == hop.namespace)
            }
            Step::Mark { .. } => self.by_mark,
            Step::Deliver { socket: false, .. } => next.is_none(),
            Step::Route { local: true, .. } => before_drop,
            Step::Route { .. } if self.is_routed_again(index) => false,
            Step::Route { policy_rule: Some(_), .. } => true,
            // A pod has one way out, and a tunnel's line names the far node: such routes matter only near the end.
            Step::Route { .. } if hop.headers.tunnelled() => {
                last.headers.tunnelled() && last.namespace == hop.namespace && kind(&last.step) != Kind::Wire
            }
            Step::Route { .. } => last.namespace == hop.namespace || !self.leaves_a_pod(index),
            Step::Drop { .. } => index != self.end + 1,
            _ => true,
        }
    }

    /// NAT or a mark made the kernel choose another route before the packet went anywhere.
    fn is_routed_again(&self, index: usize) -> bool {
        let mut later = self.hops[index + 1..].iter().map(|hop| &hop.step);
        let next =
            later.find(|step| matches!(step, Step::Route { .. }) || matches!(kind(step), Kind::Devices | Kind::Tunnel));
        matches!(next, Some(Step::Route { .. }))
    }

    /// Whether this hop directly follows the packet's sending, and the packet then leaves by a veth.
    fn leaves_a_pod(&self, index: usize) -> bool {
        let sent = matches!(self.lines.as_slice(), [line] if matches!(self.hops[line.hop].step, Step::Send { .. }));
        let out = || self.hops[index..].iter().find(|hop| matches!(hop.step, Step::Transmit { .. }));
        sent && self.devices.is_empty() && out().and_then(|hop| hop.device.as_ref()).is_some_and(|out| out.is("veth"))
    }

    fn add_rule(&mut self, matched: &'a RuleMatch, index: usize) {
        self.walk.truncate(usize::from(matched.depth));
        self.walk.retain(|earlier| earlier.rule.table == matched.rule.table);
        self.walk.push(matched);
        let decides = match matched.rule.action {
            Action::Accept => !matched.rule.policy,
            Action::Drop | Action::Reject | Action::Queue => true,
            Action::Dnat(_) | Action::Redirect | Action::Snat | Action::Masquerade => true,
            _ => false,
        };
        if decides || index == self.end || self.blamed == Some(matched) {
            self.add_line(index, words::walk(&self.walk));
        }
    }

    fn add_device(&mut self, device: &'a str, index: usize) {
        // A bridge that sends a frame back out of its port names that port twice, in one hop.
        match self.devices.last_mut() {
            Some(last) if last.0 == device && last.1 != index => last.1 = index,
            _ => self.devices.push((device, index)),
        }
    }

    fn flush_devices(&mut self) {
        let devices = std::mem::take(&mut self.devices);
        let Some(&(_, index)) = devices.last() else { return };
        let hop = &self.hops[index];
        let names: Vec<&str> = devices.iter().map(|device| device.0).collect();
        let (hops, end) = (self.hops, self.end);
        let here = self.lines.iter().rev().take_while(|line| line.namespace == hop.namespace && line.hop != end);
        let mut earlier = here.map(|line| &hops[line.hop].step);
        let before = earlier.clone().next();
        let is_turn =
            |step: &&Step| matches!(step, Step::Route { .. }) || matches!(kind(step), Kind::Devices | Kind::Tunnel);
        let (back, turn) = earlier.by_ref().enumerate().find(|(_, step)| is_turn(step)).unzip();
        match (&hop.step, turn, back) {
            // A bridge runs PREROUTING at its port. One line for the way in reads better than two around the rules.
            (Step::Receive { .. }, Some(Step::Receive { by }), Some(back))
                if names.len() > 1 && names[0] == by && index != end =>
            {
                let at = self.lines.len() - 1 - back;
                let line = &mut self.lines[at];
                // The line has either that one device, as `in by DEVICE`, or a list that ends with it.
                let start = if self.lone_arrivals.remove(&at) { by } else { &line.text };
                line.text = format!("{start} → {}", names[1..].join(" → "));
            }
            _ if names.len() > 1 => self.push(index, Kind::Devices, names.join(" → ")),
            (Step::Transmit { by }, Some(Step::Route { output, .. }), _) if by == output && index != end => {}
            (Step::Transmit { .. }, ..) if matches!(before, Some(Step::Send { .. } | Step::Encapsulate { .. })) => {
                self.append(index);
            }
            (step, ..) => {
                if matches!(step, Step::Receive { .. }) {
                    self.lone_arrivals.insert(self.lines.len());
                }
                self.push(index, Kind::Devices, step.to_string());
            }
        }
    }

    fn add_line(&mut self, index: usize, text: String) {
        self.flush_devices();
        let hop = &self.hops[index];
        let came_in = self
            .lines
            .last()
            .is_some_and(|line| line.kind == Kind::Devices && line.namespace == hop.namespace && line.hop != self.end);
        if came_in && matches!(hop.step, Step::Deliver { .. }) && hop.basis == Basis::Observed {
            self.append(index);
        } else {
            self.push(index, kind(&hop.step), text);
        }
    }

    fn append(&mut self, index: usize) {
        if let Some(line) = self.lines.last_mut() {
            line.text = format!("{}, {}", line.text, self.hops[index].step);
            line.hop = index;
        }
    }

    fn push(&mut self, hop: usize, kind: Kind, text: String) {
        self.lines.push(Line { namespace: self.hops[hop].namespace.clone(), text, kind, sign: None, hop });
    }
}
