//! A rule's conditions, as `nft list` prints them.

use super::fields::Header;
use super::kind::{Kind, Style};
use super::term::{Term, Writer};
use crate::{Condition, Layer, Operator, Value, big_endian, host_endian, meta, prefix_length};
use lasthop_model::Family;

fn symbol(operator: Operator) -> &'static str {
    match operator {
        Operator::Equal => "==",
        Operator::NotEqual => "!=",
        Operator::Less => "<",
        Operator::LessOrEqual => "<=",
        Operator::Greater => ">",
        Operator::GreaterOrEqual => ">=",
    }
}

/// nft prints no operator for equality.
fn relation(left: &str, operator: Operator, right: &str) -> String {
    if operator == Operator::Equal { format!("{left} {right}") } else { format!("{left} {} {right}", symbol(operator)) }
}

fn equality(negated: bool) -> Operator {
    if negated { Operator::NotEqual } else { Operator::Equal }
}

fn widened(bytes: &[u8], length: usize) -> Vec<u8> {
    bytes.iter().copied().chain(std::iter::repeat(0)).take(length).collect()
}

impl Writer<'_> {
    pub fn test(&mut self, condition: &Condition) -> String {
        match condition {
            Condition::Compare { value, operator, data } => {
                let text = self.compare(value, *operator, data);
                if *operator == Operator::Equal {
                    self.learn(value, data);
                }
                text
            }
            Condition::Within { value, ranges, negated } if ranges.len() == 1 => {
                self.range(value, (&ranges[0].0, &ranges[0].1), *negated)
            }
            Condition::Member { value, set, negated } => {
                let key = self.term(value);
                let set = self.set(set, &key.kinds);
                let computed = matches!(value, Value::Bitwise { .. }) && key.masked && !negated;
                if computed { format!("{} == {set}", key.text) } else { relation(&key.text, equality(*negated), &set) }
            }
            _ => self.unknown("test"),
        }
    }

    pub fn range(&mut self, value: &Value, (first, last): (&[u8], &[u8]), negated: bool) -> String {
        let term = self.term(value);
        let range = format!("{}-{}", term.kind().write(first, self.source), term.kind().write(last, self.source));
        relation(&term.text, equality(negated), &range)
    }

    /// Notes which protocol a condition has established, so that later fields can be named after its header.
    fn learn(&mut self, value: &Value, data: &[u8]) {
        let phrase = Some(self.phrases.len());
        let next_header = Value::network(if self.network == Some(Header::Ip6) { 6 } else { 9 }, 1);
        let ether_type = [12, 16].map(|offset| Value::Payload { layer: Layer::Link, offset, length: 2 });
        if *value == Value::Meta(meta::L4PROTO) || *value == next_header {
            self.transport = data.first().copied();
            // In a table for both families, `ip protocol` also says which.
            let says_more = *value == next_header && !matches!(self.table.family, Family::Ip | Family::Ip6);
            self.implied[Layer::Transport as usize] = phrase.filter(|_| !says_more);
        } else if *value == Value::Meta(meta::IIFTYPE) && host_endian(data) == 1 {
            self.implied[Layer::Link as usize] = phrase;
        } else if matches!(value, Value::Meta(meta::NFPROTO | meta::PROTOCOL)) || ether_type.contains(value) {
            self.vlan |= matches!(big_endian(data), 0x8100);
            self.network = match (data.len(), big_endian(data)) {
                (1, 2) | (2, 0x0800) => Some(Header::Ip),
                (1, 10) | (2, 0x86dd) => Some(Header::Ip6),
                (2, 0x0806) => Some(Header::Arp),
                _ => None,
            };
            self.implied[Layer::Network as usize] = phrase;
        }
    }

    fn compare(&mut self, value: &Value, operator: Operator, data: &[u8]) -> String {
        if let Some(term) = self.bit_field(value) {
            return self.plain(&term, operator, data);
        }
        let (inner, mask) = value.unmasked();
        if let Value::Payload { layer, offset, length } = *inner
            && let Some(field) = self.field(layer, offset, None)
        {
            let whole = field.kind.length;
            if length < whole && matches!(field.kind.style, Style::Address | Style::Mac) {
                // For a prefix of whole bytes, nft loads fewer bytes and uses no mask.
                let term = self.named(layer, field);
                let mask = widened(mask.unwrap_or(&vec![0xff; length]), whole);
                return self.masked(&term, &mask, operator, &widened(data, whole));
            }
            if length > whole && length == data.len() && mask.is_none() && operator == Operator::Equal {
                // nft merges the tests of adjacent fields into one load.
                let part = |offset, length| Value::Payload { layer, offset, length };
                let first = self.compare(&part(offset, whole), operator, &data[..whole]);
                return format!(
                    "{first} {}",
                    self.compare(&part(offset + whole, length - whole), operator, &data[whole..])
                );
            }
        }
        let term = self.term(inner);
        let kind = term.kind();
        match mask {
            Some(mask) => self.masked(&term, mask, operator, data),
            None if kind.style == Style::Address && data.len() < kind.length => self.masked(
                &term,
                &widened(&vec![0xff; data.len()], kind.length),
                operator,
                &widened(data, kind.length),
            ),
            None if matches!(value, Value::Bitwise { .. } | Value::Shift { .. })
                || matches!(kind.style, Style::Flags(_)) =>
            {
                let value = kind.flags(data).map_or_else(|| kind.write(data, self.source), |flags| flags.join(" | "));
                format!("{} {} {value}", term.text, symbol(operator))
            }
            None => self.plain(&term, operator, data),
        }
    }

    fn plain(&mut self, term: &Term, operator: Operator, data: &[u8]) -> String {
        let kind = if term.kinds.len() == 1 { term.kind() } else { super::fields::raw(16) };
        relation(&term.text, operator, &kind.write(data, self.source))
    }

    fn masked(&mut self, term: &Term, mask: &[u8], operator: Operator, data: &[u8]) -> String {
        let (left, kind): (&str, Kind) = (&term.text, term.kind());
        let (bits, value) = (kind.write(mask, self.source), kind.write(data, self.source));
        let zero = data.iter().all(|&byte| byte == 0);
        match (kind.style, operator, prefix_length(&kind.ordered(mask))) {
            (Style::Flags(_), Operator::NotEqual, _) if zero => format!("{left} {bits}"),
            (Style::Flags(_), Operator::Equal, _) if zero => format!("{left} ! {bits}"),
            (Style::Flags(_), _, _) => relation(left, operator, &format!("{value} / {bits}")),
            (Style::Address | Style::Mac | Style::Mark, _, Some(length)) => {
                relation(left, operator, &format!("{value}/{length}"))
            }
            _ => format!("{left} & {bits} {} {value}", symbol(operator)),
        }
    }
}
