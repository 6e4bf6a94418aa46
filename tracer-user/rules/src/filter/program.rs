//! Compiles a filter to the list of tests that the probes run.

use tracer_common::filter::{
    ACCEPT, DESTINATION, DESTINATION_PORT, PROTOCOL, REJECT, SOURCE, SOURCE_PORT, Test, VERSION,
};

use super::expression::{Connective, Expression, Network, Primitive, Side, version_of};

/// An expression whose leaves are single tests.
enum Tree {
    Test(Test),
    Not(Box<Self>),
    Join(Connective, Box<Self>, Box<Self>),
}

pub fn length(expression: &Expression) -> usize {
    Tree::from(expression).length()
}

/// The expression's [`length`] must be within the limit.
pub fn compile(expression: &Expression) -> Vec<Test> {
    let mut program = Vec::new();
    Tree::from(expression).emit(ACCEPT, REJECT, &mut program);
    program
}

impl Tree {
    fn length(&self) -> usize {
        match self {
            Self::Test(_) => 1,
            Self::Not(inner) => inner.length(),
            Self::Join(_, left, right) => left.length() + right.length(),
        }
    }

    fn emit(&self, on_true: u8, on_false: u8, program: &mut Vec<Test>) {
        match self {
            Self::Test(test) => program.push(Test { on_true, on_false, ..*test }),
            Self::Not(inner) => inner.emit(on_false, on_true, program),
            Self::Join(connective, left, right) => {
                let start_of_right = (program.len() + left.length()) as u8;
                match connective {
                    Connective::And => left.emit(start_of_right, on_false, program),
                    Connective::Or => left.emit(on_true, start_of_right, program),
                }
                right.emit(on_true, on_false, program);
            }
        }
    }

    /// Adds the condition that the IP version or protocol, as `kind` says, is `value`.
    fn only_if(self, kind: u8, value: Option<u8>) -> Self {
        match value {
            Some(value) => Self::Join(Connective::And, Self::equals(kind, value).into(), self.into()),
            None => self,
        }
    }

    fn equals(kind: u8, value: u8) -> Self {
        Self::Test(Test { kind, low: value.into(), ..Test::default() })
    }

    fn at(side: Side, kinds: [u8; 2], test: Test) -> Self {
        let [source, destination] = kinds.map(|kind| Self::Test(Test { kind, ..test }));
        match side {
            Side::Source => source,
            Side::Destination => destination,
            Side::Either => Self::Join(Connective::Or, source.into(), destination.into()),
            Side::Both => Self::Join(Connective::And, source.into(), destination.into()),
        }
    }
}

impl From<&Expression> for Tree {
    fn from(expression: &Expression) -> Self {
        match expression {
            Expression::Primitive(primitive) => Self::from(*primitive),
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
            Primitive::Version(version) => Self::equals(VERSION, version),
            Primitive::Protocol(protocol) => Self::equals(PROTOCOL, protocol.0).only_if(VERSION, version_of(protocol)),
            // The probes compare IPv4 as IPv4-mapped IPv6 addresses, so the version needs a test of its own.
            Primitive::Address(side, network) => {
                Self::at(side, [SOURCE, DESTINATION], address_test(network)).only_if(VERSION, Some(network.version))
            }
            Primitive::Ports { protocol, side, low, high } => {
                let ports = Self::at(side, [SOURCE_PORT, DESTINATION_PORT], Test { low, high, ..Test::default() });
                ports.only_if(PROTOCOL, protocol.map(|protocol| protocol.0))
            }
        }
    }
}

fn address_test(network: Network) -> Test {
    let words = |bits: u128| [96, 64, 32, 0].map(|shift| ((bits >> shift) as u32).to_be());
    let (mapped, mapped_mask) = if network.version == 4 { (0xffff << 32, u128::MAX << 32) } else { (0, 0) };
    Test { address: words(network.address | mapped), mask: words(network.mask | mapped_mask), ..Test::default() }
}
