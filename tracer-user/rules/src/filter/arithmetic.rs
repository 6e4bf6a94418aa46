//! Byte tests, such as `tcp[tcpflags] & tcp-syn != 0`: a comparison of two sums.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use tracer_common::filter::relation::{EQUAL, GREATER, LESS};
use tracer_common::filter::{STACK, operator, property};
use tracer_common::matching::operate;

use super::tokens::Tokens;
use super::values;

const EXAMPLE: &str = "write it like \"tcp[tcpflags] & tcp-syn != 0\"";
const MAX_DEPTH: usize = 32;

const RELATIONS: [(&str, u16); 6] =
    [("=", EQUAL), ("!=", LESS | GREATER), ("<", LESS), ("<=", LESS | EQUAL), (">", GREATER), (">=", GREATER | EQUAL)];

/// Each operator, and how tightly it binds on its left and on its right. tcpdump gives `%` and `^` no precedence, so
/// they take only the value before them, and all that follows.
const OPERATORS: [(&str, (u16, u8, u8)); 10] = [
    ("|", (operator::OR, 1, 2)),
    ("&", (operator::AND, 2, 3)),
    ("<<", (operator::SHIFT_LEFT, 3, 4)),
    (">>", (operator::SHIFT_RIGHT, 3, 4)),
    ("+", (operator::ADD, 4, 5)),
    ("-", (operator::SUBTRACT, 4, 5)),
    ("*", (operator::MULTIPLY, 5, 6)),
    ("/", (operator::DIVIDE, 5, 6)),
    ("%", (operator::REMAINDER, TIGHTEST, 0)),
    ("^", (operator::XOR, TIGHTEST, 0)),
];
const TIGHTEST: u8 = 6;

const HEADERS: [(&str, Header); 9] = [
    ("ether", Header::Ethernet),
    ("link", Header::Ethernet),
    ("arp", Header::Arp),
    ("ip", Header::Ip),
    ("ip6", Header::Ip6),
    ("tcp", Header::Tcp),
    ("udp", Header::Udp),
    ("icmp", Header::Icmp),
    ("icmp6", Header::Icmp6),
];

const NAMED_NUMBERS: [(&str, u32); 33] = [
    ("tcpflags", 13),
    ("tcp-fin", 0x01),
    ("tcp-syn", 0x02),
    ("tcp-rst", 0x04),
    ("tcp-push", 0x08),
    ("tcp-ack", 0x10),
    ("tcp-urg", 0x20),
    ("tcp-ece", 0x40),
    ("tcp-cwr", 0x80),
    ("icmptype", 0),
    ("icmpcode", 1),
    ("icmp-echoreply", 0),
    ("icmp-unreach", 3),
    ("icmp-sourcequench", 4),
    ("icmp-redirect", 5),
    ("icmp-echo", 8),
    ("icmp-routeradvert", 9),
    ("icmp-routersolicit", 10),
    ("icmp-timxceed", 11),
    ("icmp-paramprob", 12),
    ("icmp6type", 0),
    ("icmp6code", 1),
    ("icmp6-destinationunreach", 1),
    ("icmp6-packettoobig", 2),
    ("icmp6-timeexceeded", 3),
    ("icmp6-parameterproblem", 4),
    ("icmp6-echo", 128),
    ("icmp6-echoreply", 129),
    ("icmp6-routersolicit", 133),
    ("icmp6-routeradvert", 134),
    ("icmp6-neighborsolicit", 135),
    ("icmp6-neighboradvert", 136),
    ("icmp6-redirect", 137),
];

/// The header that an offset counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Ethernet,
    Arp,
    Ip,
    Ip6,
    Tcp,
    Udp,
    Icmp,
    Icmp6,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Number(u32),
    /// One of [`property`]. Only the length can be written in a sum.
    Property(u16),
    Bytes {
        header: Header,
        offset: Box<Self>,
        size: u16,
    },
    /// With one of [`operator`].
    Operation(Box<Self>, u16, Box<Self>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison {
    pub left: Value,
    /// A sum of [`tracer_common::filter::relation`].
    pub relation: u16,
    pub right: Value,
}

/// Whether the term that begins here is a comparison.
pub fn is_next(tokens: &Tokens<'_>) -> bool {
    let mut depth = 0;
    for token in tokens.0.iter().map(|token| token.to_ascii_lowercase()) {
        match token.as_str() {
            "(" => depth += 1,
            ")" if depth > 0 => depth -= 1,
            ")" | "and" | "or" | "not" if depth == 0 => break,
            sign if depth == 0 && (sign == "[" || RELATIONS.iter().any(|row| row.0 == sign)) => return true,
            _ => {}
        }
    }
    false
}

pub fn comparison(tokens: &mut Tokens<'_>) -> Result<Comparison> {
    let left = sum(tokens, 0, 0)?;
    let (_, relation) =
        tokens.take_one(&RELATIONS).with_context(|| format!("a byte test lacks its =, < or >; {EXAMPLE}"))?;
    let right = sum(tokens, 0, 0)?;
    let needed = left.numbers_at_once().max(1 + right.numbers_at_once());
    ensure!(needed <= STACK, "a byte test holds more than {STACK} numbers at once; put its longest part first");
    Ok(Comparison { left, relation, right })
}

/// Takes the operators that bind at least so tightly.
fn sum(tokens: &mut Tokens<'_>, tightness: u8, mut depth: usize) -> Result<Value> {
    let mut left = operand(tokens, depth)?;
    while let Some(&(_, (which, _, right))) =
        OPERATORS.iter().find(|(sign, (_, left, _))| tokens.peek() == Some(sign) && *left >= tightness)
    {
        tokens.advance();
        depth += 1;
        left = Value::operation(left, which, sum(tokens, right, depth)?)?;
    }
    Ok(left)
}

fn operand(tokens: &mut Tokens<'_>, depth: usize) -> Result<Value> {
    ensure!(depth <= MAX_DEPTH, "a byte test has more than {MAX_DEPTH} steps; make it simpler");
    let close = |tokens: &mut Tokens<'_>, sign: &str| {
        ensure!(tokens.skip(sign), "a byte test lacks a '{sign}'; {EXAMPLE}, and quote the filter for the shell");
        Ok(())
    };
    if tokens.skip("(") {
        let inner = sum(tokens, 0, depth + 1)?;
        return close(tokens, ")").map(|()| inner);
    } else if tokens.skip("-") {
        return Value::operation(Value::Number(0), operator::SUBTRACT, sum(tokens, TIGHTEST, depth + 1)?);
    } else if tokens.skip("len") || tokens.skip("length") {
        return Ok(Value::Property(property::LENGTH));
    } else if let Some((_, number)) = tokens.take_one(&NAMED_NUMBERS) {
        return Ok(Value::Number(number));
    } else if let Some((_, header)) = tokens.take_one(&HEADERS) {
        close(tokens, "[")?;
        let offset = sum(tokens, 0, depth + 1)?.into();
        let size = if tokens.skip(":") { tokens.take_one(&[("1", 1), ("2", 2), ("4", 4)]) } else { Some(("", 1)) };
        let (_, size) = size.context("a byte test can read 1, 2 or 4 bytes; write it like \"ip[2:2]\"")?;
        return close(tokens, "]").map(|()| Value::Bytes { header, offset, size });
    }
    let word = tokens.advance().with_context(|| format!("the filter ends too soon; {EXAMPLE}"))?;
    values::number(word)
        .map(Value::Number)
        .with_context(|| format!("a byte test cannot have {word:?} there; {EXAMPLE}"))
}

impl Value {
    fn operation(left: Self, which: u16, right: Self) -> Result<Self> {
        Ok(match (left, which, right) {
            (_, operator::DIVIDE | operator::REMAINDER, Self::Number(0)) => bail!("a byte test divides by zero"),
            (_, operator::SHIFT_LEFT | operator::SHIFT_RIGHT, Self::Number(32..)) => {
                bail!("a byte test shifts by more than 31 bits")
            }
            (Self::Number(left), _, Self::Number(right)) => Self::Number(operate(which, left, right).unwrap_or(0)),
            (left, _, right) => Self::Operation(left.into(), which, right.into()),
        })
    }

    pub fn masked(self, mask: u32) -> Self {
        Self::Operation(self.into(), operator::AND, Self::Number(mask).into())
    }

    pub fn is(self, relation: u16, number: u32) -> Comparison {
        Comparison { left: self, relation, right: Self::Number(number) }
    }

    fn numbers_at_once(&self) -> usize {
        match self {
            Self::Number(_) | Self::Property(_) => 1,
            Self::Bytes { offset, .. } => offset.numbers_at_once(),
            Self::Operation(left, _, right) => left.numbers_at_once().max(1 + right.numbers_at_once()),
        }
    }

    /// Adds the headers that it reads.
    pub fn add_headers(&self, headers: &mut Vec<Header>) {
        match self {
            Self::Number(_) | Self::Property(_) => {}
            Self::Bytes { header, offset, .. } => {
                headers.extend(Some(header).filter(|header| !headers.contains(header)));
                offset.add_headers(headers);
            }
            Self::Operation(left, _, right) => [left, right].iter().for_each(|side| side.add_headers(headers)),
        }
    }
}

fn name_of<T>(rows: &[(&'static str, T)], wanted: impl Fn(&T) -> bool) -> &'static str {
    rows.iter().find(|row| wanted(&row.1)).map_or("?", |row| row.0)
}

impl fmt::Display for Value {
    /// Every operation within another gets brackets.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand =
            |value: &Self| if let Self::Operation(..) = value { format!("({value})") } else { value.to_string() };
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Property(_) => out.write_str("len"),
            Self::Bytes { header, offset, size: 1 } => {
                write!(out, "{}[{offset}]", name_of(&HEADERS, |one| one == header))
            }
            Self::Bytes { header, offset, size } => {
                write!(out, "{}[{}:{size}]", name_of(&HEADERS, |one| one == header), operand(offset))
            }
            Self::Operation(left, which, right) => {
                write!(out, "{} {} {}", operand(left), name_of(&OPERATORS, |one| one.0 == *which), operand(right))
            }
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {} {}", self.left, name_of(&RELATIONS, |one| *one == self.relation), self.right)
    }
}
