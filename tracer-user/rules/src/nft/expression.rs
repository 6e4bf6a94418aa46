//! Turns a rule's register machine back into steps. Attribute numbers are those of `nf_tables.h`.

use super::message::{comment, data, verdict};
use crate::nla::Attributes;
use crate::xt::{self, IpsetNames};
use crate::{Condition, Layer, Limit, Log, Nat, NatKind, Operator, Program, Span, Step, Value};
use lasthop_model::Family;

/// The most expressions in one value. Without a limit, a crafted rule could double a value's size again and again.
const MAX_VALUE_SIZE: usize = 64;

/// Decodes the attributes of a rule message. What is not understood becomes an `Unknown` with its name.
pub fn decode_rule(rule: &[u8], family: Family, ipsets: IpsetNames<'_>) -> Program {
    let rule = Attributes(rule);
    let mut machine =
        Machine { registers: Default::default(), steps: Vec::new(), size: 0, ipv6: family == Family::Ip6, ipsets };
    for (_, expression) in rule.nested(4).unwrap_or_default().iter() {
        machine.expression(Attributes(expression));
    }
    Program { steps: machine.steps, comment: rule.bytes(7).and_then(comment) }
}

#[derive(Clone)]
struct Register {
    value: Value,
    /// No expression has read the register since it was loaded.
    unread: bool,
    /// How many expressions its value is made of.
    size: usize,
}

struct Machine<'a> {
    /// One entry for each 32-bit word of the register file.
    registers: [Option<Register>; 16],
    steps: Vec<Step>,
    /// The total size of the values that the current expression has read.
    size: usize,
    ipv6: bool,
    ipsets: IpsetNames<'a>,
}

/// Registers 1 to 4 hold 16 bytes each, and those from 8 on are the same memory in words.
fn word(register: u32) -> Option<usize> {
    match register {
        1..=4 => Some((register as usize - 1) * 4),
        8..=23 => Some(register as usize - 8),
        _ => None,
    }
}

impl Machine<'_> {
    fn expression(&mut self, expression: Attributes<'_>) {
        let name = expression.text(1).unwrap_or_default();
        let fields = expression.nested(2).unwrap_or_default();
        self.size = 1;
        if let Some((register, value)) = self.load(&name, fields)
            && let Some(word) = word(register)
        {
            let (value, size) = if self.size > MAX_VALUE_SIZE { (Value::Unknown(name), 1) } else { (value, self.size) };
            self.registers[word] = Some(Register { value, unread: true, size });
        } else if let Some(step) = self.step(&name, fields) {
            self.steps.push(step);
        } else {
            // An unknown expression may have written any register.
            self.registers = Default::default();
            self.steps.push(Step::Unknown(name));
        }
    }

    fn read(&mut self, register: Option<u32>) -> Option<Value> {
        let register = self.registers[word(register?)?].as_mut()?;
        register.unread = false;
        self.size += register.size;
        Some(register.value.clone())
    }

    fn operand(&mut self, register: Option<u32>) -> Value {
        self.read(register).unwrap_or_else(|| Value::Unknown("value".to_owned()))
    }

    /// A key is its register's value, and the values that were loaded after it and not yet used.
    fn key(&mut self, register: Option<u32>) -> Value {
        let mut parts = vec![self.operand(register)];
        let after = register.and_then(word).map_or(self.registers.len(), |word| word + 1);
        for register in self.registers[after..].iter_mut().filter_map(|word| word.take_if(|register| register.unread)) {
            self.size += register.size;
            parts.push(register.value);
        }
        if parts.len() == 1 { parts.remove(0) } else { Value::Concat(parts) }
    }

    /// An expression that fills a register.
    fn load(&mut self, name: &str, fields: Attributes<'_>) -> Option<(u32, Value)> {
        let number = |kind| fields.be32(kind);
        Some(match name {
            "immediate" => (number(1)?, Value::Constant(data(fields, 2)?)),
            "payload" => (number(1)?, payload(fields)?),
            "meta" => (number(1)?, Value::Meta(number(2)?)),
            "ct" => (number(1)?, Value::Conntrack { key: number(2)?, direction: fields.u8(3) }),
            "fib" => (number(1)?, Value::Fib { result: number(2)?, flags: number(3)? }),
            "rt" => (number(1)?, Value::Route(number(2)?)),
            "socket" => (number(2)?, Value::Socket(number(1)?)),
            "exthdr" => (number(1)?, option(fields)?),
            "numgen" => {
                let (random, offset) = (number(3)? == 1, number(4).unwrap_or(0));
                (number(1)?, Value::Number { random, modulus: number(2)?, offset })
            }
            "hash" => {
                let of = (number(7) != Some(1)).then(|| Box::new(self.key(number(1))));
                (number(2)?, Value::Hash { of, modulus: number(4)?, seed: number(5), offset: number(6).unwrap_or(0) })
            }
            "bitwise" => (number(2)?, self.bitwise(fields).unwrap_or_else(|| Value::Unknown(name.to_owned()))),
            "byteorder" => {
                (number(2)?, Value::Swapped { of: self.computed(number(1))?, size: number(5)?.max(1) as usize })
            }
            "lookup" => {
                let register = number(3).filter(|&register| register != 0)?;
                (register, Value::Mapped { key: Box::new(self.key(number(2))), set: fields.text(1)? })
            }
            _ => return None,
        })
    }

    fn computed(&mut self, register: Option<u32>) -> Option<Box<Value>> {
        self.read(register).map(Box::new)
    }

    fn bitwise(&mut self, fields: Attributes<'_>) -> Option<Value> {
        let of = self.computed(fields.be32(1))?;
        match fields.be32(6).unwrap_or(0) {
            0 => Some(Value::Bitwise { of, mask: data(fields, 4)?, xor: data(fields, 5)? }),
            operation @ (1 | 2) => {
                let bits = u32::from_ne_bytes(*data(fields, 7)?.first_chunk()?);
                Some(Value::Shift { of, left: operation == 1, bits })
            }
            _ => None,
        }
    }

    fn step(&mut self, name: &str, fields: Attributes<'_>) -> Option<Step> {
        let number = |kind| fields.be32(kind);
        let flag = |kind| number(kind).unwrap_or(0) & 1 != 0;
        Some(match name {
            "immediate" => Step::Verdict(verdict(fields, 2)?),
            "cmp" => {
                use Operator::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
                let operators = [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual];
                let operator = *operators.get(number(2)? as usize)?;
                Step::Test(Condition::Compare { value: self.key(number(1)), operator, data: data(fields, 3)? })
            }
            "range" => {
                let ranges = vec![(data(fields, 3)?, data(fields, 4)?)];
                Step::Test(Condition::Within { value: self.operand(number(1)), ranges, negated: flag(2) })
            }
            "lookup" if number(3).is_some() => Step::VerdictMap { key: self.key(number(2)), set: fields.text(1)? },
            "lookup" => {
                Step::Test(Condition::Member { value: self.key(number(2)), set: fields.text(1)?, negated: flag(5) })
            }
            "payload" => Step::Assign { place: payload(fields)?, value: self.operand(number(5)) },
            "meta" => Step::Assign { place: Value::Meta(number(2)?), value: self.operand(number(3)) },
            "exthdr" => Step::Assign { place: option(fields)?, value: self.read(number(7))? },
            "ct" => {
                let place = Value::Conntrack { key: number(2)?, direction: fields.u8(3) };
                Step::Assign { place, value: self.operand(number(4)) }
            }
            "nat" => Step::Nat(Box::new(Nat {
                kind: if number(1)? == 0 { NatKind::Source } else { NatKind::Destination },
                family: number(2)? as u8,
                address: self.span(number(3), number(4)),
                port: self.span(number(5), number(6)),
                flags: number(7).unwrap_or(0),
            })),
            "masq" => self.port_nat(NatKind::Masquerade, number(2), number(3), number(1)),
            "redir" => self.port_nat(NatKind::Redirect, number(1), number(2), number(3)),
            "reject" => Step::Reject { kind: number(1)?, code: fields.u8(2).unwrap_or(0) },
            "counter" => Step::Counter,
            "notrack" => Step::Notrack,
            "limit" => Step::Limit(Limit {
                rate: fields.be64(1)?,
                seconds: fields.be64(2)?,
                burst: number(3).unwrap_or(0),
                bytes: flag(4),
                over: flag(5),
            }),
            "log" => Step::Log(Log {
                group: fields.be16(1),
                prefix: fields.text(2),
                snap_length: number(3).unwrap_or(0),
                threshold: fields.be16(4).unwrap_or(0),
                level: number(5),
                flags: number(6).unwrap_or(0),
            }),
            "queue" => Step::Queue {
                first: fields.be16(1)?,
                count: fields.be16(2).unwrap_or(1),
                flags: fields.be16(3).unwrap_or(0),
            },
            "tproxy" => {
                Step::Tproxy { family: number(1)? as u8, address: self.read(number(2)), port: self.read(number(3)) }
            }
            "dynset" if number(5).is_none() => self.update(fields)?,
            "objref" => Step::Object { kind: number(1)?, name: fields.text(2)? },
            "flow_offload" => Step::Offload(fields.text(1)?),
            "match" => {
                Step::Match(xt::decode_match(&fields.text(1)?, number(2)?, fields.bytes(3)?, self.ipv6, self.ipsets))
            }
            "target" => xt::decode_target(&fields.text(1)?, number(2)?, fields.bytes(3)?, self.ipv6, self.ipsets),
            _ => return None,
        })
    }

    /// A NAT range. None also if the register was filled as part of a wider value, such as a map's address and port.
    fn span(&mut self, first: Option<u32>, last: Option<u32>) -> Option<Span> {
        let last = self.read(last.filter(|_| last != first));
        let first = self.read(first)?;
        Some(Span { last: last.filter(|last| *last != first), first })
    }

    fn port_nat(&mut self, kind: NatKind, first: Option<u32>, last: Option<u32>, flags: Option<u32>) -> Step {
        let (port, flags) = (self.span(first, last), flags.unwrap_or(0));
        Step::Nat(Box::new(Nat { kind, family: 0, address: None, port, flags }))
    }

    fn update(&mut self, fields: Attributes<'_>) -> Option<Step> {
        let key = self.key(fields.be32(4));
        let listed = fields.nested(10).unwrap_or_default().iter().map(|expression| Attributes(expression.1));
        let mut inner = Vec::new();
        for expression in fields.nested(7).into_iter().chain(listed) {
            let name = expression.text(1)?;
            let known = matches!(name.as_str(), "counter" | "limit");
            let step = if known { self.step(&name, expression.nested(2)?) } else { None };
            inner.push(step.unwrap_or(Step::Unknown(name)));
        }
        Some(Step::Update {
            operation: fields.be32(3)?,
            set: fields.text(1)?,
            key,
            timeout: fields.be64(6).filter(|&milliseconds| milliseconds != 0),
            limited: inner.iter().any(|step| *step != Step::Counter),
            inner,
        })
    }
}

fn payload(fields: Attributes<'_>) -> Option<Value> {
    let layer = *[Layer::Link, Layer::Network, Layer::Transport, Layer::Inner].get(fields.be32(2)? as usize)?;
    let (offset, length) = (u16::try_from(fields.be32(3)?).ok()?, u8::try_from(fields.be32(4)?).ok()?);
    Some(Value::Payload { layer, offset: offset.into(), length: length.into() })
}

fn option(fields: Attributes<'_>) -> Option<Value> {
    Some(Value::Option {
        tcp: fields.be32(6).map_or(Some(false), |operation| (operation < 2).then_some(operation == 1))?,
        kind: fields.u8(2)?,
        offset: fields.be32(3)? as usize,
        length: fields.be32(4)? as usize,
        presence: fields.be32(5).unwrap_or(0) & 1 != 0,
    })
}
