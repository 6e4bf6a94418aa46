//! A failed condition in plain words.

use super::evaluation::Evaluator;
use super::packet::Packet;
use crate::nla::c_text;
use crate::{Condition, Layer, Operator, Value, address_from, big_endian, host_endian, meta, prefix_length};
use ipnet::IpNet;
use lasthop_model::Protocol;

/// The kernel gives the loopback device this index in every namespace.
const LOOPBACK_INDEX: u128 = 1;

/// What a condition tests. The earlier the variant, the likelier a rule that fails only on it was meant for the packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Set,
    Source,
    Port,
    Device,
    Protocol,
    Destination,
}

pub struct Failure {
    pub subject: Subject,
    pub words: String,
}

#[derive(Clone, Copy)]
pub(super) enum Field {
    Address { source: bool },
    Port { source: bool },
    Protocol,
    DeviceName { input: bool },
    DeviceIndex { input: bool },
}

impl Field {
    pub(super) fn of(value: &Value, packet: &Packet) -> Option<Self> {
        let (length, source, protocol) = if packet.ipv6() { (16, 8, 6) } else { (4, 12, 9) };
        Some(match *value.unmasked().0 {
            Value::Payload { layer: Layer::Network, offset, .. } if offset == source || offset == source + length => {
                Self::Address { source: offset == source }
            }
            Value::Payload { layer: Layer::Network, offset, length: 1 } if offset == protocol => Self::Protocol,
            Value::Payload { layer: Layer::Transport, offset: offset @ (0 | 2), length: 2 } => {
                Self::Port { source: offset == 0 }
            }
            Value::Meta(meta::L4PROTO) => Self::Protocol,
            Value::Meta(key @ (meta::IIFNAME | meta::OIFNAME)) => Self::DeviceName { input: key == meta::IIFNAME },
            Value::Meta(key @ (meta::IIF | meta::OIF)) => Self::DeviceIndex { input: key == meta::IIF },
            _ => return None,
        })
    }

    fn subject(self) -> Subject {
        match self {
            Self::Address { source: true } => Subject::Source,
            Self::Address { source: false } => Subject::Destination,
            Self::Port { .. } => Subject::Port,
            Self::Protocol => Subject::Protocol,
            Self::DeviceName { .. } | Self::DeviceIndex { .. } => Subject::Device,
        }
    }

    /// `source 192.0.2.7`.
    fn in_packet(self, packet: &Packet) -> Option<String> {
        let side = |source| if source { "source" } else { "destination" };
        Some(match self {
            Self::Address { source } => format!("{} {}", side(source), packet.address(source)?),
            Self::Port { source } => format!("{} port {}", side(source), packet.port(source)?),
            Self::Protocol => {
                let protocol = packet.ip.protocol;
                protocol.name().map_or_else(|| protocol.to_string(), |name| format!("protocol {name}"))
            }
            Self::DeviceName { input: true } | Self::DeviceIndex { input: true } => {
                format!("input device {}", packet.visit.input.as_ref()?.name)
            }
            Self::DeviceName { .. } | Self::DeviceIndex { .. } => {
                format!("output device {}", packet.visit.output.as_ref()?.name)
            }
        })
    }

    /// A value that a rule asks for.
    fn wanted(
        self,
        data: &[u8],
        mask: Option<&[u8]>,
        packet: &Packet,
        evaluator: &mut Evaluator<'_>,
    ) -> Option<String> {
        Some(match self {
            Self::Address { .. } => {
                let network = network(data, mask, packet)?;
                if is_host(network) { network.addr().to_string() } else { format!("in {network}") }
            }
            Self::Port { .. } => big_endian(data).to_string(),
            Self::Protocol => Protocol(*data.first()?).to_string(),
            Self::DeviceName { .. } => format!("{}{}", c_text(data), if data.contains(&0) { "" } else { "*" }),
            Self::DeviceIndex { .. } => evaluator.source.device_name(host_endian(data) as u32)?,
        })
    }

    /// Whether a rule asks for the loopback device, by which no packet from elsewhere can be made to come.
    fn is_loopback_device(self, data: &[u8]) -> bool {
        match self {
            Self::DeviceName { .. } => data.starts_with(b"lo\0"),
            Self::DeviceIndex { .. } => host_endian(data) == LOOPBACK_INDEX,
            _ => false,
        }
    }

    fn range(self, (first, last): (&[u8], &[u8]), packet: &Packet, evaluator: &mut Evaluator<'_>) -> Option<String> {
        let (first, last) = (self.wanted(first, None, packet, evaluator)?, self.wanted(last, None, packet, evaluator)?);
        Some(if first == last { first } else { format!("{first}-{last}") })
    }
}

/// The addresses that a comparison with `data` under `mask` matches.
fn network(data: &[u8], mask: Option<&[u8]>, packet: &Packet) -> Option<IpNet> {
    let address = address_from(&super::packet::resized(data.to_vec(), if packet.ipv6() { 16 } else { 4 }))?;
    IpNet::new(address, mask.map_or(Some(data.len() as u32 * 8), prefix_length)?.try_into().ok()?).ok()
}

fn is_host(network: IpNet) -> bool {
    network.prefix_len() == network.max_prefix_len()
}

fn verb(negated: bool) -> &'static str {
    if negated { "is" } else { "is not" }
}

/// Whether a condition picks out some hosts or a port. One on the protocol, a device or a state is true of much else.
pub(super) fn is_specific(condition: &Condition, packet: &Packet) -> bool {
    let (value, negated) = match condition {
        Condition::Compare { value, operator, .. } => (value, *operator == Operator::NotEqual),
        Condition::Within { value, negated, .. } | Condition::Member { value, negated, .. } => (value, *negated),
        Condition::IpSet { negated, .. } => return !negated,
        Condition::Any { .. } | Condition::Unknown => return false,
    };
    let is_address_or_port = matches!(Field::of(value, packet), Some(Field::Address { .. } | Field::Port { .. }));
    !negated && (is_address_or_port || matches!(value, Value::Concat(_)))
}

/// Whether a condition asks for a port that is easily taken for the packet's: one close to it, 80 for 8080, or the other
/// usual port of the web or of vxlan. A set is not looked into.
pub(super) fn has_a_similar_port(condition: &Condition, packet: &Packet) -> bool {
    const CLOSE: u16 = 10;
    const TWINS: [[u16; 2]; 2] = [[80, 443], [4789, 8472]];
    let Some(own) = packet.port(false) else { return false };
    let is_similar = |data: &Vec<u8>| {
        let wanted = big_endian(data) as u16;
        let (short, long) = (wanted.min(own).to_string(), wanted.max(own).to_string());
        wanted.abs_diff(own) <= CLOSE || long.ends_with(&short) || TWINS.contains(&[wanted.min(own), wanted.max(own)])
    };
    match condition {
        Condition::Compare { data, .. } => is_similar(data),
        Condition::Within { ranges, .. } => ranges.iter().any(|(first, last)| is_similar(first) || is_similar(last)),
        _ => true,
    }
}

/// Says why a condition failed. None if the sender has no control over it, as with a mark or a conntrack state.
pub fn explain(condition: &Condition, packet: &Packet, evaluator: &mut Evaluator<'_>) -> Option<Failure> {
    let (field, negated, wanted) = match condition {
        Condition::Compare { value, operator, data } => {
            let field = Field::of(value, packet)?;
            if field.is_loopback_device(data) {
                return None;
            }
            let mask = value.unmasked().1;
            let wanted = field.wanted(data, mask, packet, evaluator)?;
            let is_network = matches!(field, Field::Address { .. }) && !is_host(network(data, mask, packet)?);
            let relation = match operator {
                Operator::Equal | Operator::NotEqual => "",
                Operator::Less => "below ",
                Operator::LessOrEqual => "at most ",
                Operator::Greater => "above ",
                Operator::GreaterOrEqual => "at least ",
            };
            if *operator == Operator::NotEqual && !is_network {
                (field, true, "excluded".to_owned())
            } else {
                (field, *operator == Operator::NotEqual, format!("{relation}{wanted}"))
            }
        }
        Condition::Within { value, ranges, negated } => {
            let field = Field::of(value, packet)?;
            let listed: Option<Vec<String>> =
                ranges.iter().map(|r| field.range((&r.0, &r.1), packet, evaluator)).collect();
            let single = matches!(&ranges[..], [(first, last)] if first == last);
            (field, *negated, format!("{}{}", if single { "" } else { "in " }, listed?.join(", ")))
        }
        Condition::Member { value, set, negated } => return membership(value, set, *negated, packet, evaluator),
        Condition::IpSet { name, sources, negated } => {
            let kinds = evaluator.source.ipset_dimensions(name)?;
            let fields = kinds.iter().zip(sources).map(|(&port, &source)| {
                if port { Field::Port { source } } else { Field::Address { source } }.in_packet(packet)
            });
            let fields = fields.collect::<Option<Vec<String>>>()?.join(" with ");
            return Some(Failure {
                subject: Subject::Set,
                words: format!("{fields} {} in set {name}", verb(*negated)),
            });
        }
        Condition::Any { .. } | Condition::Unknown => return None,
    };
    Some(Failure {
        subject: field.subject(),
        words: format!("{} {} {wanted}", field.in_packet(packet)?, verb(negated)),
    })
}

fn membership(
    key: &Value,
    set: &str,
    negated: bool,
    packet: &Packet,
    evaluator: &mut Evaluator<'_>,
) -> Option<Failure> {
    let parts = if let Value::Concat(parts) = key { &parts[..] } else { std::slice::from_ref(key) };
    let fields: Vec<Field> = parts.iter().map(|part| Field::of(part, packet)).collect::<Option<_>>()?;
    let values = fields.iter().map(|field| field.in_packet(packet)).collect::<Option<Vec<_>>>()?.join(" with ");
    let (subject, place) = if evaluator.source.set(evaluator.table, set)?.anonymous {
        (fields.first()?.subject(), "the rule's list".to_owned())
    } else {
        (Subject::Set, format!("set {set}"))
    };
    Some(Failure { subject, words: format!("{values} {} in {place}", verb(negated)) })
}
