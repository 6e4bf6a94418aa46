//! Compiles a filter to the list of tests that the probes run.

use lasthop_model::Protocol;
use tracer_common::filter::{
    ACCEPT, ARP, COMPARE, CONSTANT, DESTINATION, DESTINATION_PORT, LOAD, OPERATE, PROPERTY, PROTOCOL, REJECT, SOURCE,
    SOURCE_PORT, Test, VERSION, layer, property, relation,
};

use super::arithmetic::{Comparison, Header, Value};
use super::expression::{Connective, Expression, Network, Primitive, Side, version_of};

/// An expression whose leaves are single tests.
enum Tree {
    /// The steps of a calculation, and last the test whose result counts.
    Tests(Vec<Test>),
    Not(Box<Self>),
    Join(Connective, Box<Self>, Box<Self>),
}

/// Where a part of the program goes on.
#[derive(Clone, Copy)]
struct Exits {
    on_true: u8,
    on_false: u8,
    /// Whether being true brings the whole filter nearer to a match. A part that cannot be told counts against it.
    wanted: bool,
}

pub fn length(expression: &Expression) -> usize {
    Tree::from(expression).length()
}

/// The expression's [`length`] must be within the limit.
pub fn compile(expression: &Expression) -> Vec<Test> {
    let (mut conditions, mut program) = (Vec::new(), Vec::new());
    Tree::from(expression).split_into(&mut conditions);
    // A probe parses the whole packet only when it comes to a calculation.
    conditions.sort_by_key(Tree::calculates);
    if let Some(all) = conditions.into_iter().reduce(Tree::and) {
        all.emit(Exits { on_true: ACCEPT, on_false: REJECT, wanted: true }, &mut program);
    }
    program
}

impl Tree {
    fn length(&self) -> usize {
        match self {
            Self::Tests(tests) => tests.len(),
            Self::Not(inner) => inner.length(),
            Self::Join(_, left, right) => left.length() + right.length(),
        }
    }

    fn calculates(&self) -> bool {
        match self {
            Self::Tests(tests) => tests.len() > 1,
            Self::Not(inner) => inner.calculates(),
            Self::Join(_, left, right) => left.calculates() || right.calculates(),
        }
    }

    /// Adds the conditions that must all hold.
    fn split_into(self, conditions: &mut Vec<Self>) {
        match self {
            Self::Join(Connective::And, left, right) => {
                [left, right].into_iter().for_each(|side| side.split_into(conditions))
            }
            other => conditions.push(other),
        }
    }

    fn emit(&self, exits: Exits, program: &mut Vec<Test>) {
        let Exits { on_true, on_false, wanted } = exits;
        match self {
            Self::Tests(tests) => {
                let (on_unknown, end) = (if wanted { on_false } else { on_true }, program.len() + tests.len());
                for test in tests {
                    // As with tcpdump, a read past the packet's end or a division by zero rejects it outright.
                    let next = program.len() + 1;
                    let (on_true, on_false) = if next == end { (on_true, on_false) } else { (next as u8, REJECT) };
                    program.push(Test { on_true, on_false, on_unknown, ..*test });
                }
            }
            Self::Not(inner) => inner.emit(Exits { on_true: on_false, on_false: on_true, wanted: !wanted }, program),
            Self::Join(connective, left, right) => {
                let start_of_right = (program.len() + left.length()) as u8;
                match connective {
                    Connective::And => left.emit(Exits { on_true: start_of_right, ..exits }, program),
                    Connective::Or => left.emit(Exits { on_false: start_of_right, ..exits }, program),
                }
                right.emit(exits, program);
            }
        }
    }

    fn and(self, other: Self) -> Self {
        Self::Join(Connective::And, self.into(), other.into())
    }

    /// Adds the condition that the IP version or protocol, as `kind` says, is `value`.
    fn only_if(self, kind: u8, value: Option<u8>) -> Self {
        match value {
            Some(value) => Self::equals(kind, value.into()).and(self),
            None => self,
        }
    }

    fn equals(kind: u8, low: u16) -> Self {
        Self::Tests(vec![Test { kind, low, ..Test::NONE }])
    }

    fn at(side: Side, kinds: [u8; 2], test: Test) -> Self {
        let [source, destination] = kinds.map(|kind| Self::Tests(vec![Test { kind, ..test }]));
        match side {
            Side::Source => source,
            Side::Destination => destination,
            Side::Either => Self::Join(Connective::Or, source.into(), destination.into()),
            Side::Both => source.and(destination),
        }
    }

    /// The test that a packet has this header. As with tcpdump, `tcp[…]` and `udp[…]` are for IPv4 alone.
    fn having(header: Header) -> Option<Self> {
        let behind_ipv4 = |protocol: Protocol| {
            let first = Self::from(&Value::Property(property::LATER_FRAGMENT).is(relation::EQUAL, 0));
            first.only_if(PROTOCOL, Some(protocol.0)).only_if(VERSION, Some(4))
        };
        Some(match header {
            Header::Ethernet => return None,
            Header::Arp => Primitive::Arp.into(),
            Header::Ip => Primitive::Version(4).into(),
            Header::Ip6 => Primitive::Version(6).into(),
            Header::Tcp => behind_ipv4(Protocol::TCP),
            Header::Udp => behind_ipv4(Protocol::UDP),
            Header::Icmp => behind_ipv4(Protocol::ICMP),
            Header::Icmp6 => Primitive::Protocol(Protocol::ICMPV6).into(),
        })
    }
}

impl From<&Expression> for Tree {
    fn from(expression: &Expression) -> Self {
        match expression {
            Expression::Primitive(primitive) => Self::from(*primitive),
            Expression::Comparison(comparison) => comparison.into(),
            Expression::Phrase { meaning, .. } => meaning.as_ref().into(),
            Expression::Not(inner) => Self::Not(Box::new(inner.as_ref().into())),
            Expression::Join(connective, left, right) => {
                Self::Join(*connective, Box::new(left.as_ref().into()), Box::new(right.as_ref().into()))
            }
        }
    }
}

impl From<Primitive> for Tree {
    fn from(primitive: Primitive) -> Self {
        match primitive {
            // ARP has IPv4's addresses too.
            Primitive::Version(4) => Self::equals(VERSION, 4).and(Self::Not(Box::new(Primitive::Arp.into()))),
            Primitive::Version(version) => Self::equals(VERSION, version.into()),
            Primitive::Arp => Self::equals(PROTOCOL, ARP),
            Primitive::Number(protocol) => Self::equals(PROTOCOL, protocol.0.into()),
            Primitive::Protocol(protocol) => {
                Self::from(Primitive::Number(protocol)).only_if(VERSION, version_of(protocol))
            }
            // The probes compare IPv4 as IPv4-mapped IPv6 addresses, so the version needs a test of its own.
            Primitive::Address(side, network) => {
                Self::at(side, [SOURCE, DESTINATION], address_test(network)).only_if(VERSION, Some(network.version))
            }
            Primitive::Ports { protocol, side, low, high } => {
                let ports = Self::at(side, [SOURCE_PORT, DESTINATION_PORT], Test { low, high, ..Test::NONE });
                ports.only_if(PROTOCOL, protocol.map(|protocol| protocol.0))
            }
        }
    }
}

impl From<&Comparison> for Tree {
    fn from(Comparison { left, relation, right }: &Comparison) -> Self {
        let (mut headers, mut tests) = (Vec::new(), Vec::new());
        for side in [left, right] {
            side.add_headers(&mut headers);
            calculate(side, &mut tests);
        }
        tests.push(Test { kind: COMPARE, low: *relation, ..Test::NONE });
        headers.into_iter().filter_map(Self::having).rfold(Self::Tests(tests), |rest, condition| condition.and(rest))
    }
}

/// Adds the steps that leave `value` on top of the stack.
fn calculate(value: &Value, steps: &mut Vec<Test>) {
    let step = match value {
        Value::Number(number) => Test { kind: CONSTANT, address: [*number, 0, 0, 0], ..Test::NONE },
        Value::Property(which) => Test { kind: PROPERTY, low: *which, ..Test::NONE },
        Value::Bytes { header, offset, size } => {
            calculate(offset, steps);
            let low = match header {
                Header::Ethernet => layer::LINK,
                Header::Arp | Header::Ip | Header::Ip6 => layer::NETWORK,
                Header::Tcp | Header::Udp | Header::Icmp => layer::TRANSPORT,
                Header::Icmp6 => layer::AFTER_IPV6,
            };
            Test { kind: LOAD, low, high: *size, ..Test::NONE }
        }
        Value::Operation(left, which, right) => {
            calculate(left, steps);
            calculate(right, steps);
            Test { kind: OPERATE, low: *which, ..Test::NONE }
        }
    };
    steps.push(step);
}

fn address_test(network: Network) -> Test {
    let words = |bits: u128| [96, 64, 32, 0].map(|shift| ((bits >> shift) as u32).to_be());
    let (mapped, mapped_mask) = if network.version == 4 { (0xffff << 32, u128::MAX << 32) } else { (0, 0) };
    Test { address: words(network.address | mapped), mask: words(network.mask | mapped_mask), ..Test::NONE }
}
