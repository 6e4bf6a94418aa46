//! Evaluates one rule against one packet.

use std::net::IpAddr;

use super::packet::{Missing, Packet, Reading, resized};
use crate::{Condition, Effect, Element, IpsetKey, Nat, NatKind, Operator, Program, Source, Span, Step, Table};
use crate::{Value, Verdict, address_from, big_endian, meta};
use lasthop_model::Candidate;

/// Where a NAT rule sends a packet. A field is None if it is not known.
#[derive(Clone, Debug, PartialEq)]
pub struct Translation {
    pub kind: NatKind,
    pub addresses: Option<(IpAddr, IpAddr)>,
    pub ports: Option<(u16, u16)>,
}

/// How a rule that matched ends.
#[derive(Clone, Debug, PartialEq)]
pub enum Exit {
    Verdict(Verdict),
    Nat(Translation),
    Unknown,
}

/// A set's name, and the element of it that a packet selected.
pub type MatchedElement = (String, Element);

#[derive(Default)]
pub struct Evaluation {
    /// Each way in which the rule may match. Empty if it cannot match.
    pub exits: Vec<(Exit, Option<MatchedElement>)>,
    /// The rule may also fail to match.
    pub uncertain: bool,
}

pub struct Evaluator<'a> {
    pub table: &'a Table,
    pub source: &'a mut dyn Source,
}

impl Evaluator<'_> {
    /// Whether the condition holds for the packet, or None if that cannot be decided.
    pub fn holds(&mut self, condition: &Condition, packet: &Packet) -> Option<bool> {
        match self.test(condition, packet) {
            Ok(holds) => Some(holds),
            Err(Missing::Absent) => Some(false),
            Err(Missing::Unknown) => None,
        }
    }

    fn test(&mut self, condition: &Condition, packet: &Packet) -> Reading<bool> {
        match condition {
            Condition::Compare { value, operator, data } => {
                let order = resized(packet.read(value, self.table, self.source)?, data.len()).cmp(data);
                Ok(match operator {
                    Operator::Equal => order.is_eq(),
                    Operator::NotEqual => order.is_ne(),
                    Operator::Less => order.is_lt(),
                    Operator::LessOrEqual => order.is_le(),
                    Operator::Greater => order.is_gt(),
                    Operator::GreaterOrEqual => order.is_ge(),
                })
            }
            Condition::Within { value, ranges, negated } => {
                let length = ranges.first().map_or(0, |range| range.0.len());
                let value = resized(packet.read(value, self.table, self.source)?, length);
                Ok(ranges.iter().any(|range| range.0 <= value && value <= range.1) != *negated)
            }
            Condition::Member { value, set, negated } => {
                Ok(packet.find(value, set, self.table, self.source)?.is_some() != *negated)
            }
            Condition::IpSet { name, sources, negated } => {
                let key = |&source: &bool| IpsetKey { address: packet.address(source), port: packet.port(source) };
                let keys: Vec<IpsetKey> = sources.iter().map(key).collect();
                Ok(self.source.ipset_holds(name, packet.ip.protocol, &keys).ok_or(Missing::Unknown)? != *negated)
            }
            Condition::Any { of, negated } => {
                let each: Vec<Option<bool>> = of.iter().map(|condition| self.holds(condition, packet)).collect();
                let any = each.contains(&Some(true));
                if any || !each.contains(&None) { Ok(any != *negated) } else { Err(Missing::Unknown) }
            }
            Condition::Unknown => Err(Missing::Unknown),
        }
    }

    /// Runs a rule's steps, and applies their changes to the packet. With `forced`, every test holds.
    pub fn run(&mut self, program: &Program, packet: &mut Packet, forced: bool) -> Evaluation {
        let mut uncertain = false;
        for step in &program.steps {
            for condition in step.conditions().iter().filter(|_| !forced) {
                match self.holds(condition, packet) {
                    Some(true) => {}
                    Some(false) => return Evaluation::default(),
                    None => uncertain = true,
                }
            }
            let exit = match step {
                Step::Verdict(Verdict::Continue) => continue,
                Step::Verdict(verdict) => Exit::Verdict(verdict.clone()),
                Step::VerdictMap { key, set } => return self.verdict_map(key, set, packet, uncertain),
                Step::Reject { .. } | Step::Target(_, Effect::Reject) => Exit::Verdict(Verdict::Drop),
                Step::Queue { .. } | Step::Target(_, Effect::Queue) => Exit::Verdict(Verdict::Queue),
                Step::Target(_, Effect::Divert | Effect::Unknown) => Exit::Unknown,
                Step::Nat(nat) | Step::Target(_, Effect::Nat(nat)) => match self.translation(nat, packet) {
                    Some(translation) => Exit::Nat(translation),
                    None => return Evaluation::default(),
                },
                Step::Unknown(_) => return Evaluation { exits: vec![(Exit::Unknown, None)], uncertain: true },
                _ => {
                    if self.change(step, packet, &mut uncertain).is_none() {
                        return Evaluation::default();
                    }
                    continue;
                }
            };
            return Evaluation { exits: vec![(exit, None)], uncertain };
        }
        Evaluation { exits: vec![(Exit::Verdict(Verdict::Continue), None)], uncertain }
    }

    /// Applies a step that is not a verdict. None if the step ends the rule without a match.
    fn change(&mut self, step: &Step, packet: &mut Packet, uncertain: &mut bool) -> Option<()> {
        let (place, value) = match step {
            Step::Assign { place, value } => (place, value),
            Step::Target(_, Effect::Mark(value)) => (&Value::Meta(meta::MARK), value),
            Step::Target(_, Effect::Alter(place)) => {
                packet.write(place, None);
                return Some(());
            }
            // These can end a rule: a quota, a limit or a missing socket.
            Step::Limit(_)
            | Step::Tproxy { .. }
            | Step::Update { limited: true, .. }
            | Step::Object { kind: 2 | 4.., .. } => {
                *uncertain = true;
                return Some(());
            }
            _ => return Some(()),
        };
        let bytes = packet.read(value, self.table, self.source);
        if bytes == Err(Missing::Absent) {
            return None;
        }
        *uncertain |= bytes.is_err() && matches!(value, Value::Mapped { .. });
        packet.write(place, bytes.ok().filter(|_| !*uncertain).as_deref());
        Some(())
    }

    fn verdict_map(&mut self, key: &Value, set: &str, packet: &Packet, uncertain: bool) -> Evaluation {
        let exit = |element: Element| {
            (element.verdict.clone().map_or(Exit::Unknown, Exit::Verdict), Some((set.to_owned(), element)))
        };
        match packet.find(key, set, self.table, self.source) {
            Ok(found) => Evaluation { exits: found.map(exit).into_iter().collect(), uncertain },
            Err(Missing::Absent) => Evaluation::default(),
            Err(Missing::Unknown) => match self.source.elements(self.table, set) {
                Some(elements) => {
                    let total = matches!(key, Value::Number { modulus, .. } if *modulus as usize == elements.len());
                    Evaluation { exits: elements.iter().cloned().map(exit).collect(), uncertain: uncertain || !total }
                }
                None => Evaluation { exits: vec![(Exit::Unknown, None)], uncertain: true },
            },
        }
    }

    fn span(&mut self, span: &Span, packet: &Packet) -> Reading<(Vec<u8>, Vec<u8>)> {
        let first = packet.read(&span.first, self.table, self.source)?;
        let last = span.last.as_ref().map(|last| packet.read(last, self.table, self.source)).transpose()?;
        Ok((first.clone(), last.unwrap_or(first)))
    }

    /// None if the rule's map has nothing for this packet, or the rule is for the other family.
    fn translation(&mut self, nat: &Nat, packet: &Packet) -> Option<Translation> {
        if nat.family > 1 && nat.family != packet.visit.family.to_kernel() {
            return None;
        }
        let addresses = nat.address.as_ref().map(|span| self.span(span, packet));
        let ports = nat.port.as_ref().map(|span| self.span(span, packet));
        if addresses == Some(Err(Missing::Absent)) || ports == Some(Err(Missing::Absent)) {
            return None;
        }
        let length = if packet.ipv6() { 16 } else { 4 };
        let number = |bytes: &[u8]| Some(big_endian(bytes.get(..2)?) as u16);
        let addresses = addresses.and_then(Result::ok);
        let ports = match (ports, &addresses) {
            (Some(ports), _) => ports.ok().and_then(|ports| number(&ports.0).zip(number(&ports.1))),
            // A map may give a port after the address.
            (None, Some((both, _))) if both.len() > length => number(&both[length..]).map(|port| (port, port)),
            (None, Some(_)) if nat.kind == NatKind::Destination => packet.port(false).map(|port| (port, port)),
            (None, _) => None,
        };
        let address = |bytes: &[u8]| address_from(bytes.get(..length)?);
        const NETMAP: u32 = 0x40;
        let addresses = addresses.filter(|_| nat.flags & NETMAP == 0);
        let addresses = addresses.and_then(|(first, last)| address(&first).zip(address(&last)));
        Some(Translation { kind: nat.kind, addresses, ports })
    }
}

/// The element by which a packet matched a rule: that of its last map, or else of its last set.
pub fn matched_element(
    program: &Program,
    packet: &Packet,
    verdict: &Verdict,
    evaluator: &mut Evaluator<'_>,
) -> Option<MatchedElement> {
    let (key, set) = program.steps.iter().rev().find_map(Step::lookup)?;
    let element = match packet.find(key, set, evaluator.table, evaluator.source) {
        Ok(element) => element.filter(|element| element.verdict.as_ref().is_none_or(|given| given == verdict))?,
        Err(_) => {
            let elements = evaluator.source.elements(evaluator.table, set)?;
            let mut fitting = elements.iter().filter(|element| element.verdict.as_ref() == Some(verdict));
            fitting.next().filter(|_| fitting.next().is_none())?.clone()
        }
    };
    Some((set.to_owned(), element))
}

/// As [`matched_element`], for a match that the kernel reported. The kernel does not say which element it was.
pub fn observed_element(
    table: &Table,
    program: &Program,
    packet: &Candidate,
    verdict: &Verdict,
    source: &mut dyn Source,
) -> Option<MatchedElement> {
    matched_element(program, &Packet::new(packet), verdict, &mut Evaluator { table, source })
}
