//! A rule as `nft --stateless list` prints it: a counter is shown without its numbers.

use super::fields::Header;
use super::kind::{self, Style, kinds_of, name_of, network};
use super::term::{Writer, verdict};
use crate::{Condition, Element, Extension, Layer, Limit, Log, Nat, NatKind, Operator, Program, Source, Span};
use crate::{Step, Table, Text, Value};
use lasthop_model::Family;

pub fn render(program: &Program, table: &Table, source: &mut dyn Source) -> Text {
    let mut writer = Writer::new(table, source);
    writer.steps(&program.steps);
    writer.phrases.extend(program.comment.iter().map(|comment| format!("comment \"{comment}\"")));
    writer.phrases.retain(|phrase| !phrase.is_empty());
    Text { text: writer.phrases.join(" "), partial: writer.partial }
}

/// An element of a set that the rule looks up.
pub fn render_element(
    program: &Program,
    table: &Table,
    set: &str,
    element: &Element,
    source: &mut dyn Source,
) -> Option<String> {
    let data = kinds_of(source.set(table, set)?.data_type);
    let (index, key) = program
        .steps
        .iter()
        .enumerate()
        .rev()
        .find_map(|(index, step)| step.lookup().filter(|lookup| lookup.1 == set).map(|lookup| (index, lookup.0)))?;
    let mut writer = Writer::new(table, source);
    writer.steps(&program.steps[..index]);
    let keys = writer.term(key).kinds;
    Some(writer.element(element, &keys, &data))
}

fn words(words: impl IntoIterator<Item = Option<String>>) -> String {
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn flag_names(flags: u32, names: &[(u32, &str)]) -> Option<String> {
    let set: Vec<&str> = names.iter().filter(|name| flags & name.0 != 0).map(|name| name.1).collect();
    (!set.is_empty()).then(|| set.join(","))
}

impl Writer<'_> {
    fn steps(&mut self, mut steps: &[Step]) {
        while let Some((step, rest)) = steps.split_first() {
            steps = rest;
            let phrase = match (step, rest.first()) {
                // A range is two comparisons of one register.
                (
                    Step::Test(Condition::Compare { value, operator: Operator::GreaterOrEqual, data: first }),
                    Some(Step::Test(Condition::Compare { value: same, operator: Operator::LessOrEqual, data: last })),
                ) if value == same => {
                    steps = &rest[1..];
                    self.range(value, (first, last), false)
                }
                _ => self.step(step),
            };
            self.phrases.push(phrase);
        }
    }

    fn step(&mut self, step: &Step) -> String {
        match step {
            Step::Test(condition) => self.test(condition),
            Step::Match(extension) => self.extension("match", extension),
            Step::Target(extension, _) => self.extension("target", extension),
            Step::Verdict(given) => verdict(given),
            Step::VerdictMap { key, set } => {
                let key = self.term(key);
                format!("{} vmap {}", key.text, self.set(set, &key.kinds))
            }
            Step::Assign { place, value } => self.assign(place, value),
            Step::Nat(nat) => self.nat(nat),
            Step::Reject { kind, code } => self.reject(*kind, *code),
            Step::Counter => "counter".to_owned(),
            Step::Limit(limit) => self::limit(limit),
            Step::Log(log) => self::log(log),
            Step::Queue { first, count, flags } => {
                let flags =
                    flag_names((*flags).into(), &[(1, "bypass"), (2, "fanout")]).map(|names| format!("flags {names}"));
                let last = (*count > 1).then(|| format!("-{}", u32::from(*first) + u32::from(*count) - 1));
                words([Some("queue".to_owned()), flags, Some(format!("to {first}{}", last.unwrap_or_default()))])
            }
            Step::Notrack => "notrack".to_owned(),
            Step::Tproxy { family, address, port } => {
                let span = |value: &Option<Value>| value.clone().map(|first| Span { first, last: None });
                let to = self.destination(span(address).as_ref(), span(port).as_ref(), *family);
                words([Some("tproxy".to_owned()), self.family(*family), to])
            }
            Step::Update { operation, set, key, timeout, inner, .. } => {
                let verb = ["add", "update", "delete"].get(*operation as usize).unwrap_or(&"change");
                let head = [Some(self.term(key).text), timeout.map(|timeout| format!("timeout {}", duration(timeout)))];
                let inner: Vec<Option<String>> = inner.iter().map(|step| Some(self.step(step))).collect();
                format!("{verb} @{set} {{ {} }}", words(head.into_iter().chain(inner)))
            }
            Step::Object { kind, name } => match kind {
                1 => format!("counter name \"{name}\""),
                2 => format!("quota name \"{name}\""),
                3 => format!("ct helper set \"{name}\""),
                4 => format!("limit name \"{name}\""),
                7 => format!("ct timeout set \"{name}\""),
                _ => self.unknown(&format!("object {name}")),
            },
            Step::Offload(table) => format!("flow add @{table}"),
            Step::Unknown(name) => self.unknown(name),
        }
    }

    /// nft shows only the name, so the options follow in iptables' words.
    fn extension(&mut self, role: &str, extension: &Extension) -> String {
        self.partial |= extension.partial;
        words(std::iter::once(format!("xt {role} \"{}\"", extension.name)).chain(extension.options.clone()).map(Some))
    }

    fn assign(&mut self, place: &Value, value: &Value) -> String {
        if let Some(text) = self.assign_within(place, value) {
            return text;
        }
        let place = self.term(place);
        format!("{} set {}", place.text, self.operand(value, place.kind()))
    }

    /// A field that is smaller than a checksum's word is written by clearing and flipping bits of that word.
    fn assign_within(&mut self, place: &Value, value: &Value) -> Option<String> {
        let (&Value::Payload { layer, offset, .. }, Value::Bitwise { of, mask, xor }) = (place, value) else {
            return None;
        };
        let changed = mask.iter().position(|&byte| byte != 0xff)?..mask.iter().rposition(|&byte| byte != 0xff)? + 1;
        let bits: Vec<u8> = mask[changed.clone()].iter().map(|byte| !byte).collect();
        let field = self.field(layer, offset + changed.start, Some(&bits))?;
        let fits = field.mask.is_some() || bits == vec![0xff; field.kind.length];
        let written = field.kind.write(xor.get(changed).filter(|_| fits && **of == *place)?, self.source);
        Some(format!("{} set {written}", self.named(layer, field).text))
    }

    fn family(&self, family: u8) -> Option<String> {
        let family = Family::from_kernel(family).filter(|family| matches!(family, Family::Ip | Family::Ip6));
        family.filter(|_| self.table.family == Family::Inet).map(|family| family.to_string())
    }

    fn span(&mut self, span: &Span, kind: kind::Kind, brackets: bool) -> String {
        let ends = std::iter::once(&span.first).chain(&span.last).map(|end| {
            let text = self.operand(end, kind);
            if brackets && matches!(end, Value::Constant(_)) { format!("[{text}]") } else { text }
        });
        ends.collect::<Vec<_>>().join("-")
    }

    fn destination(&mut self, address: Option<&Span>, port: Option<&Span>, family: u8) -> Option<String> {
        let brackets = family == Family::Ip6.to_kernel() && port.is_some();
        let address = address.map(|span| self.span(span, network(Style::Address, 16), brackets));
        let port = port.map(|span| format!(":{}", self.span(span, network(Style::Decimal, 2), false)));
        (address.is_some() || port.is_some())
            .then(|| format!("to {}{}", address.unwrap_or_default(), port.unwrap_or_default()))
    }

    fn nat(&mut self, nat: &Nat) -> String {
        let verb = match nat.kind {
            NatKind::Source => "snat",
            NatKind::Destination => "dnat",
            NatKind::Masquerade => "masquerade",
            NatKind::Redirect => "redirect",
        };
        // nft also names the family when a map gives both an address and a port.
        let paired = nat.flags & 2 != 0 && nat.port.is_none() && nat.address.is_some();
        let family = if paired {
            Family::from_kernel(nat.family).map(|family| family.to_string())
        } else {
            self.family(nat.family)
        };
        let to = self.destination(nat.address.as_ref(), nat.port.as_ref(), nat.family);
        let prefix = (nat.flags & 0x40 != 0).then(|| "prefix".to_owned());
        let flags = flag_names(nat.flags, &[(4, "random"), (16, "fully-random"), (8, "persistent")]);
        words([Some(verb.to_owned()), family, prefix, to, flags])
    }

    fn reject(&mut self, kind: u32, code: u8) -> String {
        let (protocol, names) = match (kind, self.network) {
            (1, _) => return "reject with tcp reset".to_owned(),
            (0, Some(Header::Ip6)) => ("icmpv6", kind::ICMPV6_CODES),
            (0, _) => ("icmp", kind::ICMP_CODES),
            _ => ("icmpx", kind::ICMPX_CODES),
        };
        if kind == 0 {
            self.imply(Layer::Network);
        }
        let answer = name_of(names, code.into());
        let usual =
            answer == "port-unreachable" && (kind != 0 || matches!(self.table.family, Family::Ip | Family::Ip6));
        if usual { "reject".to_owned() } else { format!("reject with {protocol} {answer}") }
    }
}

fn size(mut bytes: u64) -> String {
    let mut unit = "bytes";
    for larger in ["kbytes", "mbytes"] {
        if bytes != 0 && bytes.is_multiple_of(1024) {
            (bytes, unit) = (bytes / 1024, larger);
        }
    }
    format!("{bytes} {unit}")
}

fn limit(limit: &Limit) -> String {
    let unit = name_of(
        &[(1, "second"), (60, "minute"), (3600, "hour"), (86_400, "day"), (604_800, "week")],
        limit.seconds.into(),
    );
    let (rate, burst) = if limit.bytes {
        (size(limit.rate), (limit.burst != 0).then(|| size(limit.burst.into())))
    } else {
        (limit.rate.to_string(), (!matches!(limit.burst, 0 | 5)).then(|| format!("{} packets", limit.burst)))
    };
    let over = limit.over.then(|| "over".to_owned());
    words([
        Some("limit rate".to_owned()),
        over,
        Some(format!("{rate}/{unit}")),
        burst.map(|burst| format!("burst {burst}")),
    ])
}

fn log(log: &Log) -> String {
    const LEVELS: [&str; 9] = ["emerg", "alert", "crit", "err", "warn", "notice", "info", "debug", "audit"];
    let level = log.level.and_then(|level| LEVELS.get(level as usize)).filter(|&&level| level != "warn");
    let flags = if log.flags & 0x2f == 0x2f {
        vec![Some("all".to_owned())]
    } else {
        let tcp = flag_names(log.flags, &[(1, "sequence"), (2, "options")]).map(|names| format!("tcp {names}"));
        let others = [(4, "ip options"), (8, "skuid"), (0x20, "ether")].map(|flag| flag_names(log.flags, &[flag]));
        std::iter::once(tcp).chain(others).collect()
    };
    let options = [
        Some("log".to_owned()),
        log.prefix.as_ref().map(|prefix| format!("prefix \"{prefix}\"")),
        log.group.map(|group| format!("group {group}")),
        (log.snap_length != 0).then(|| format!("snaplen {}", log.snap_length)),
        (log.threshold != 0).then(|| format!("queue-threshold {}", log.threshold)),
        level.map(|level| format!("level {level}")),
    ];
    words(options.into_iter().chain(flags.into_iter().map(|flag| flag.map(|flag| format!("flags {flag}")))))
}

fn duration(mut milliseconds: u64) -> String {
    let mut text = String::new();
    for (unit, length) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
        if milliseconds >= length {
            text += &format!("{}{unit}", milliseconds / length);
            milliseconds %= length;
        }
    }
    text
}
