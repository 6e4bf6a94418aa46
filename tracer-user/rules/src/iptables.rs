//! The text that `iptables-save` prints after `-A CHAIN`.
//!
//! iptables-nft writes addresses, devices and the protocol as nftables expressions, and each release does so for
//! more of its matches. They are turned back into options here.

use super::xt::{
    icmp_type, limit_rate, marked, network, nflog_options, packet_type, ports, protocol_name, quoted, tcp_flags,
};
use super::{
    Condition, Extension, Layer, Limit, Operator, Program, Step, Text, Value, Verdict, big_endian, host_endian, meta,
};
use crate::nla::c_text;
use lasthop_model::Mac;

/// Indexes into `Line::head`, in the order in which these options are printed before any match.
const SOURCE: usize = 0;
const DESTINATION: usize = 1;
const INPUT: usize = 2;
const OUTPUT: usize = 3;
const PROTOCOL: usize = 4;
const FRAGMENT: usize = 5;

#[derive(Default)]
struct Line {
    ipv6: bool,
    protocol: Option<u8>,
    head: [Option<String>; 6],
    matches: Vec<Extension>,
    /// The match to which tests of ports and flags are added.
    transport: Option<usize>,
    target: Option<String>,
    partial: bool,
}

/// None if iptables could not have written the rule.
pub fn render(program: &Program, ipv6: bool) -> Option<Text> {
    if !program.steps.contains(&Step::Counter) {
        return None;
    }
    let mut line = Line { ipv6, ..Line::default() };
    for step in &program.steps {
        line.step(step)?;
    }
    if let Some(comment) = &program.comment {
        line.add("comment", format!("--comment {}", quoted(comment)));
    }
    let partial = line.partial || line.matches.iter().any(|extension| extension.partial);
    let matches = line.matches.iter().map(|extension| extension_text("-m", extension));
    let words: Vec<String> = line.head.into_iter().flatten().chain(matches).chain(line.target).collect();
    Some(Text { text: words.join(" "), partial })
}

fn extension_text(flag: &str, extension: &Extension) -> String {
    let mut words = vec![flag, &extension.name];
    words.extend(extension.options.iter().map(String::as_str));
    words.extend(extension.partial.then_some("[not decoded]"));
    words.join(" ")
}

fn not(negated: bool, option: impl std::fmt::Display) -> String {
    format!("{}{option}", if negated { "! " } else { "" })
}

impl Line {
    fn step(&mut self, step: &Step) -> Option<()> {
        let target = match step {
            Step::Counter => return Some(()),
            _ if self.target.is_some() => return None,
            Step::Test(Condition::Compare { value, operator, data }) => return self.compare(value, *operator, data),
            Step::Test(Condition::Within { value, ranges, negated }) => return self.range(value, ranges, *negated),
            Step::Limit(limit) => return self.limit(limit),
            Step::Match(extension) => {
                self.matches.push(extension.clone());
                return Some(());
            }
            Step::Target(extension, _) => {
                self.partial |= extension.partial;
                extension_text("-j", extension)
            }
            Step::Verdict(Verdict::Accept) => "-j ACCEPT".to_owned(),
            Step::Verdict(Verdict::Drop) => "-j DROP".to_owned(),
            Step::Verdict(Verdict::Queue) => "-j QUEUE".to_owned(),
            Step::Verdict(Verdict::Return) => "-j RETURN".to_owned(),
            Step::Verdict(Verdict::Jump(chain)) => format!("-j {chain}"),
            Step::Verdict(Verdict::Goto(chain)) => format!("-g {chain}"),
            Step::Assign { place: Value::Meta(meta::NFTRACE), .. } => "-j TRACE".to_owned(),
            Step::Log(log) if log.group.is_some() => {
                [vec!["-j NFLOG".to_owned()], nflog_options(log)].concat().join(" ")
            }
            _ => return None,
        };
        self.target = Some(target);
        Some(())
    }

    fn add(&mut self, name: &str, option: String) {
        self.matches.push(Extension { name: name.to_owned(), options: vec![option], ..Extension::default() });
    }

    fn set(&mut self, place: usize, option: String) -> Option<()> {
        self.head[place].replace(option).is_none().then_some(())
    }

    fn compare(&mut self, value: &Value, operator: Operator, data: &[u8]) -> Option<()> {
        let (value, mask) = value.unmasked();
        let (hops, protocol) = if self.ipv6 { (7, 6) } else { (8, 9) };
        if *value == Value::network(hops, 1) {
            return self.hop_limit(operator, *data.first()?);
        }
        let negated = match operator {
            Operator::Equal => false,
            Operator::NotEqual => true,
            _ => return None,
        };
        match (value, mask, data) {
            (Value::Meta(meta::IIFNAME), _, _) => self.set(INPUT, not(negated, format!("-i {}", device(data)))),
            (Value::Meta(meta::OIFNAME), _, _) => self.set(OUTPUT, not(negated, format!("-o {}", device(data)))),
            (_, None, &[number]) if *value == Value::Meta(meta::L4PROTO) || *value == Value::network(protocol, 1) => {
                self.protocol = (!negated).then_some(number);
                self.set(PROTOCOL, not(negated, format!("-p {}", protocol_name(number))))
            }
            (Value::Meta(meta::MARK), _, _) => {
                let mask = mask.map_or(u32::MAX, |mask| host_endian(mask) as u32);
                self.add("mark", not(negated, format!("--mark {}", marked(host_endian(data) as u32, mask))));
                Some(())
            }
            (Value::Meta(meta::PKTTYPE), None, &[kind]) => {
                self.add("pkttype", not(negated, packet_type(kind.into())?));
                Some(())
            }
            (Value::Payload { layer: Layer::Link, offset: 6, length: 6 }, None, _) => {
                self.add("mac", not(negated, format!("--mac-source {}", Mac(data.try_into().ok()?))));
                Some(())
            }
            (Value::Payload { layer: Layer::Network, offset: 6, length: 2 }, Some([0x1f, 0xff]), [0, 0])
                if !self.ipv6 =>
            {
                self.set(FRAGMENT, not(!negated, "-f"))
            }
            (Value::Payload { layer: Layer::Network, offset, .. }, _, _) => self.address(*offset, mask, data, negated),
            (Value::Payload { layer: Layer::Transport, offset, .. }, _, _) => self.field(*offset, mask, data, negated),
            _ => None,
        }
    }

    fn hop_limit(&mut self, operator: Operator, hops: u8) -> Option<()> {
        let name = if self.ipv6 { "hl" } else { "ttl" };
        let comparison = match operator {
            Operator::Equal | Operator::NotEqual => "eq",
            Operator::Less => "lt",
            Operator::Greater => "gt",
            _ => return None,
        };
        self.add(name, not(operator == Operator::NotEqual, format!("--{name}-{comparison} {hops}")));
        Some(())
    }

    /// For a prefix of whole bytes, iptables-nft loads fewer bytes and uses no mask.
    fn address(&mut self, offset: usize, mask: Option<&[u8]>, data: &[u8], negated: bool) -> Option<()> {
        let (length, source) = if self.ipv6 { (16, 8) } else { (4, 12) };
        let (place, flag) = match offset.checked_sub(source)? {
            0 => (SOURCE, "-s"),
            distance if distance == length => (DESTINATION, "-d"),
            _ => return None,
        };
        let widened = |bytes: &[u8]| [bytes, &[0; 16]].concat()[..length].to_vec();
        let mask = widened(mask.unwrap_or(&vec![0xff; data.len()]));
        let network = network(&widened(data), &mask).filter(|_| data.len() <= length)?;
        self.set(place, not(negated, format!("{flag} {network}")))
    }

    fn field(&mut self, offset: usize, mask: Option<&[u8]>, data: &[u8], negated: bool) -> Option<()> {
        let icmp = self.protocol == Some(if self.ipv6 { 58 } else { 1 });
        match (offset, mask, data) {
            (0, None, &[kind]) if icmp => self.icmp(kind, (0, 0xff), negated),
            (0, None, &[kind, code]) if icmp => self.icmp(kind, (code, code), negated),
            (0 | 2, None, [_, _]) => self.range(&Value::transport(offset, 2), &[(data.into(), data.into())], negated),
            (0, None, [_, _, _, _]) if !negated => {
                self.field(0, None, &data[..2], false)?;
                self.field(2, None, &data[2..], false)
            }
            (13, None | Some([_]), &[set]) if self.protocol == Some(6) => {
                self.transport(not(negated, tcp_flags(mask.map_or(0xff, |mask| mask[0]), set)))
            }
            _ => None,
        }
    }

    fn icmp(&mut self, kind: u8, codes: (u8, u8), negated: bool) -> Option<()> {
        self.add(if self.ipv6 { "icmp6" } else { "icmp" }, not(negated, icmp_type(self.ipv6, kind, codes)));
        Some(())
    }

    fn range(&mut self, value: &Value, ranges: &[(Vec<u8>, Vec<u8>)], negated: bool) -> Option<()> {
        let source = [true, false].into_iter().find(|&source| *value == Value::port(source))?;
        let [(first, last)] = ranges else { return None };
        self.transport(not(negated, ports(source, big_endian(first) as u16, big_endian(last) as u16)))
    }

    /// Adds an option to `-m tcp` or `-m udp`, which is one match unless something comes between its tests.
    fn transport(&mut self, option: String) -> Option<()> {
        match self.transport.filter(|index| index + 1 == self.matches.len()) {
            Some(index) => self.matches[index].options.push(option),
            None => {
                let protocol = self.protocol.filter(|protocol| matches!(protocol, 6 | 17))?;
                self.transport = Some(self.matches.len());
                self.add(&protocol_name(protocol), option);
            }
        }
        Some(())
    }

    fn limit(&mut self, limit: &Limit) -> Option<()> {
        let period = limit.seconds.checked_mul(10_000)?.checked_div(limit.rate)?;
        self.add("limit", limit_rate(period.try_into().ok()?, limit.burst));
        (!limit.bytes && !limit.over).then_some(())
    }
}

/// A device's name. The rule's data includes the NUL for an exact name, and lacks it for a prefix such as `eth+`.
fn device(name: &[u8]) -> String {
    format!("{}{}", c_text(name), if name.contains(&0) { "" } else { "+" })
}
