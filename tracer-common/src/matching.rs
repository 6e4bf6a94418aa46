//! Runs a compiled [filter](crate::filter) on a packet. The probes and the test against tcpdump share this code.

use crate::filter::{self, ACCEPT, MAX_TESTS, STACK, Test, layer, operator, property, relation};

pub const ETHERNET_HEADER: u32 = 14;
pub const IPV6_HEADER: u32 = 40;

/// What a filter can ask of a packet.
pub trait Packet {
    /// If false, only the addresses, the protocol and the ports are known.
    const IS_WHOLE: bool = false;
    /// The result of a filter that then asks for more.
    const WITHOUT_MORE: bool = true;

    fn is_ipv4(&self) -> bool;
    fn protocol(&self) -> u32;
    fn has_ports(&self) -> bool;
    fn ports(&self) -> [u32; 2];
    fn source(&self) -> [u32; 4];
    fn destination(&self) -> [u32; 4];

    /// One of [`property`].
    #[inline(always)]
    fn property(&self, _which: u16) -> u32 {
        0
    }

    /// The four bytes so far into the frame, whose link header counts as Ethernet's. Only `size` of them need be right.
    #[inline(always)]
    fn bytes(&self, _offset: u32, _size: u32) -> Option<[u8; 4]> {
        None
    }

    /// Reads a part of a test. The probes' tests are written after the compiler has seen them.
    #[inline(always)]
    fn part<T: Copy>(part: &T) -> T {
        *part
    }
}

/// Runs a program that is not empty. Its tests are constants to the verifier, which checks only the paths that they allow.
#[inline(always)]
pub fn matches<P: Packet>(program: &[Test], packet: &P) -> bool {
    let (mut next, mut stack) = (0, [0; STACK]);
    for _ in 0..MAX_TESTS {
        let Some(test) = program.get(usize::from(next)) else { break };
        let holds = match P::part(&test.kind) {
            kind @ ..filter::CONSTANT => Some(passes(kind, test, packet)),
            _ if !P::IS_WHOLE => return P::WITHOUT_MORE,
            kind => calculate(kind, test, packet, &mut stack),
        };
        next = match holds {
            Some(true) => P::part(&test.on_true),
            Some(false) => P::part(&test.on_false),
            None => P::part(&test.on_unknown),
        };
    }
    next == ACCEPT
}

#[inline(always)]
fn passes<P: Packet>(kind: u8, test: &Test, packet: &P) -> bool {
    let (low, high) = (u32::from(P::part(&test.low)), u32::from(P::part(&test.high)));
    match kind {
        filter::VERSION => packet.is_ipv4() == (low == 4),
        filter::PROTOCOL => packet.protocol() == low,
        filter::SOURCE_PORT => packet.has_ports() && (low..=high).contains(&packet.ports()[0]),
        filter::DESTINATION_PORT => packet.has_ports() && (low..=high).contains(&packet.ports()[1]),
        filter::SOURCE => masked_equal::<P>(&packet.source(), test),
        _ => masked_equal::<P>(&packet.destination(), test),
    }
}

#[inline(always)]
fn masked_equal<P: Packet>(address: &[u32; 4], test: &Test) -> bool {
    (0..4).fold(0, |differences, word| {
        differences | ((address[word] & P::part(&test.mask[word])) ^ P::part(&test.address[word]))
    }) == 0
}

/// The stack's top is its first number. It is shifted and never indexed, which an old verifier would refuse.
#[inline(always)]
fn calculate<P: Packet>(kind: u8, test: &Test, packet: &P, stack: &mut [u32; STACK]) -> Option<bool> {
    let ([top, second, third, fourth], which) = (*stack, P::part(&test.low));
    let (after, holds) = match kind {
        filter::CONSTANT => ([P::part(&test.address[0]), top, second, third], true),
        filter::PROPERTY => ([packet.property(which), top, second, third], true),
        filter::LOAD => {
            let size = u32::from(P::part(&test.high));
            let start = match which {
                layer::LINK => 0,
                layer::NETWORK => ETHERNET_HEADER,
                layer::AFTER_IPV6 => ETHERNET_HEADER + IPV6_HEADER,
                _ => ETHERNET_HEADER + u32::from(packet.bytes(ETHERNET_HEADER, 1)?[0] & 0xf) * 4,
            };
            if u64::from(top) + u64::from(start + size) > packet.property(property::LENGTH).into() {
                return Some(false);
            }
            let bytes = packet.bytes(top.wrapping_add(start), size)?;
            ([u32::from_be_bytes(bytes).wrapping_shr(32_u32.wrapping_sub(8 * size)), second, third, fourth], true)
        }
        filter::OPERATE => {
            let result = operate(which, second, top);
            ([result.unwrap_or(0), third, fourth, 0], result.is_some())
        }
        _ => {
            let order = if second < top { relation::LESS } else { relation::EQUAL << u16::from(second > top) };
            ([third, fourth, 0, 0], which & order != 0)
        }
    };
    *stack = after;
    Some(holds)
}

/// None for a division by zero.
#[inline(always)]
pub fn operate(which: u16, left: u32, right: u32) -> Option<u32> {
    Some(match which {
        operator::ADD => left.wrapping_add(right),
        operator::SUBTRACT => left.wrapping_sub(right),
        operator::MULTIPLY => left.wrapping_mul(right),
        operator::DIVIDE => left.checked_div(right)?,
        operator::REMAINDER => left.checked_rem(right)?,
        operator::AND => left & right,
        operator::OR => left | right,
        operator::XOR => left ^ right,
        operator::SHIFT_LEFT => left.checked_shl(right).unwrap_or(0),
        _ => left.checked_shr(right).unwrap_or(0),
    })
}
