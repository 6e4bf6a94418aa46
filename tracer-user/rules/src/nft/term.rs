//! Values, sets and elements in nft's words.
//!
//! A payload is only an offset. The rule's earlier tests say which header it lies in, and nft leaves out a test that
//! a later field's name implies: `meta l4proto tcp th dport 80` is printed as `tcp dport 80`.

use super::fields::{self, Field, Header};
use super::kind::{Kind, Style, host, kinds_of};
use crate::{Element, Layer, Source, Table, Value, Verdict};
use lasthop_model::Family;

/// A value's name, and the kind of each of its parts.
pub struct Term {
    pub text: String,
    pub kinds: Vec<Kind>,
    /// It is written with `&`, so nft puts `==` before a set that it is looked up in.
    pub masked: bool,
}

impl Term {
    fn new(text: impl Into<String>, kind: Kind) -> Self {
        Self { text: text.into(), kinds: vec![kind], masked: false }
    }

    pub fn kind(&self) -> Kind {
        self.kinds.first().copied().unwrap_or(fields::raw(16))
    }
}

/// One rule's text, as it is being written.
pub struct Writer<'a> {
    pub table: &'a Table,
    pub source: &'a mut dyn Source,
    /// The text of each step so far. A step that a later one implies is emptied.
    pub phrases: Vec<String>,
    pub partial: bool,
    pub network: Option<Header>,
    pub transport: Option<u8>,
    pub vlan: bool,
    /// For the link, network and transport layer, the phrase that a field of that layer would imply.
    pub implied: [Option<usize>; 3],
}

pub fn verdict(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Accept => "accept".to_owned(),
        Verdict::Drop => "drop".to_owned(),
        Verdict::Queue => "queue".to_owned(),
        Verdict::Stolen => "stolen".to_owned(),
        Verdict::Continue => "continue".to_owned(),
        Verdict::Return => "return".to_owned(),
        Verdict::Jump(chain) => format!("jump {chain}"),
        Verdict::Goto(chain) => format!("goto {chain}"),
    }
}

/// The bytes of each part of a key.
fn split<'a>(kinds: &'a [Kind], mut bytes: &'a [u8]) -> impl Iterator<Item = (Kind, &'a [u8])> {
    kinds.iter().map(move |&kind| {
        let part = &bytes[..kind.length.min(bytes.len())];
        bytes = bytes.get(kind.length.next_multiple_of(4)..).unwrap_or_default();
        (kind, part)
    })
}

impl<'a> Writer<'a> {
    pub fn new(table: &'a Table, source: &'a mut dyn Source) -> Self {
        let network = match table.family {
            Family::Ip => Some(Header::Ip),
            Family::Ip6 => Some(Header::Ip6),
            Family::Arp => Some(Header::Arp),
            _ => None,
        };
        Self {
            table,
            source,
            phrases: Vec::new(),
            partial: false,
            network,
            transport: None,
            vlan: false,
            implied: [None; 3],
        }
    }

    pub fn imply(&mut self, layer: Layer) {
        if let Some(phrase) = self.implied.get_mut(layer as usize).and_then(Option::take) {
            self.phrases[phrase].clear();
        }
    }

    pub fn unknown(&mut self, name: &str) -> String {
        self.partial = true;
        format!("[{name}]")
    }

    fn header(&self, layer: Layer, offset: usize) -> Option<Header> {
        match layer {
            Layer::Link if self.vlan && offset >= 14 => Some(Header::Vlan),
            Layer::Link => Some(Header::Ether),
            Layer::Network => self.network,
            Layer::Transport => Some(Header::Transport(self.transport)),
            Layer::Inner => None,
        }
    }

    /// The field at an offset: the one with exactly this mask, or else one of whole bytes.
    pub fn field(&self, layer: Layer, offset: usize, mask: Option<&[u8]>) -> Option<Field> {
        let mut fields = self.header(layer, offset)?.fields().1.iter().filter(|field| field.offset == offset);
        fields.find(|field| field.mask.is_none() || field.mask == mask).copied()
    }

    pub fn named(&mut self, layer: Layer, field: Field) -> Term {
        let header = self.header(layer, field.offset).unwrap_or(Header::Transport(None));
        let name = header.fields().0;
        match (header, self.network) {
            _ if name == "th" => {}
            (Header::Vlan, _) => self.imply(Layer::Network),
            (Header::Transport(Some(1)), Some(Header::Ip)) | (Header::Transport(Some(58)), Some(Header::Ip6)) => {
                self.imply(Layer::Network);
                self.imply(layer);
            }
            _ => self.imply(layer),
        }
        Term::new(format!("{name} {}", field.name), field.kind)
    }

    fn payload(&mut self, layer: Layer, offset: usize, length: usize) -> Term {
        match self.field(layer, offset, None).filter(|field| field.kind.length == length) {
            Some(field) => self.named(layer, field),
            None => {
                let base = ["ll", "nh", "th", "ih"][layer as usize];
                Term::new(format!("@{base},{},{}", offset * 8, length * 8), fields::raw(length))
            }
        }
    }

    /// A field that does not fill its bytes is a masked load.
    pub fn bit_field(&mut self, value: &Value) -> Option<Term> {
        let (&Value::Payload { layer, offset, .. }, mask @ Some(_)) = value.unmasked() else { return None };
        self.field(layer, offset, mask).filter(|field| field.mask.is_some()).map(|field| self.named(layer, field))
    }

    fn known(&mut self, found: Option<(impl Into<String>, Kind)>, name: &str) -> Term {
        match found {
            Some((text, kind)) => Term::new(text, kind),
            None => Term::new(self.unknown(name), fields::raw(4)),
        }
    }

    pub fn term(&mut self, value: &Value) -> Term {
        let counted = |text: String, offset: u32| {
            Term::new(if offset == 0 { text } else { format!("{text} offset {offset}") }, host(Style::Decimal, 4))
        };
        match value {
            Value::Constant(bytes) => Term::new(fields::raw(16).write(bytes, self.source), fields::raw(bytes.len())),
            Value::Payload { layer, offset, length } => self.payload(*layer, *offset, *length),
            Value::Meta(key) => self.known(fields::meta(*key), "meta"),
            Value::Conntrack { key, direction } => {
                let direction = direction.map_or("", |direction| if direction == 0 { "original " } else { "reply " });
                self.known(fields::conntrack(*key).map(|(name, kind)| (format!("ct {direction}{name}"), kind)), "ct")
            }
            Value::Fib { flags, result } => self.known(fields::fib(*flags, *result), "fib"),
            Value::Route(key) => self.known(fields::route(*key), "rt"),
            Value::Socket(key) => self.known(fields::socket(*key), "socket"),
            Value::Option { tcp, kind, offset, length, presence } => {
                self.known(fields::option(*tcp, *kind, (!presence).then_some((*offset, *length))), "exthdr")
            }
            Value::Number { random, modulus, offset } => {
                counted(format!("numgen {} mod {modulus}", if *random { "random" } else { "inc" }), *offset)
            }
            Value::Hash { of, modulus, seed, offset } => {
                let hash = of.as_ref().map_or("symhash".to_owned(), |of| format!("jhash {}", self.term(of).text));
                let seed = seed.map(|seed| format!(" seed {seed:#x}")).unwrap_or_default();
                counted(format!("{hash} mod {modulus}{seed}"), *offset)
            }
            Value::Bitwise { of, mask, xor } => self.bit_field(value).unwrap_or_else(|| self.bitwise(of, mask, xor)),
            Value::Shift { of, left, bits } => {
                let of = self.term(of);
                Term { text: format!("{} {} {bits}", of.text, if *left { "<<" } else { ">>" }), ..of }
            }
            Value::Swapped { of, .. } => {
                let mut term = self.term(of);
                term.kinds.iter_mut().for_each(|kind| kind.host = !kind.host);
                term
            }
            Value::Concat(parts) => {
                let parts: Vec<Term> = parts.iter().map(|part| self.term(part)).collect();
                let texts: Vec<&str> = parts.iter().map(|part| part.text.as_str()).collect();
                Term { text: texts.join(" . "), kinds: parts.iter().map(Term::kind).collect(), masked: false }
            }
            Value::Mapped { key, set } => {
                let key = self.term(key);
                let kinds = self.source.set(self.table, set).map(|set| kinds_of(set.data_type)).unwrap_or_default();
                Term { text: format!("{} map {}", key.text, self.set(set, &key.kinds)), kinds, masked: false }
            }
            Value::Unknown(name) => Term::new(self.unknown(name), fields::raw(16)),
        }
    }

    /// The kernel has only AND and XOR. Flipping a bit that was cleared is an OR.
    fn bitwise(&mut self, of: &Value, mask: &[u8], xor: &[u8]) -> Term {
        let mut term = self.term(of);
        let sets = mask.iter().zip(xor).all(|(mask, xor)| mask & xor == 0);
        let mask: Vec<u8> = mask.iter().zip(xor).map(|(mask, xor)| if sets { mask | xor } else { *mask }).collect();
        term.masked |= mask.iter().any(|&byte| byte != 0xff);
        for (operator, operand, idle) in [("&", &mask[..], 0xff), (if sets { "|" } else { "^" }, xor, 0)] {
            if operand.iter().any(|&byte| byte != idle) {
                let operand = match term.kind().flags(operand) {
                    Some(flags) if flags.len() > 1 => format!("({})", flags.join(" | ")),
                    _ => term.kind().write(operand, self.source),
                };
                term.text = format!("{} {operator} {operand}", term.text);
            }
        }
        term
    }

    /// The text of a value. A constant has no type of its own, so it is written as `kind`.
    pub fn operand(&mut self, value: &Value, kind: Kind) -> String {
        if let Value::Constant(bytes) = value { kind.write(bytes, self.source) } else { self.term(value).text }
    }

    /// `@name`, or the elements of a set that has no name.
    pub fn set(&mut self, name: &str, keys: &[Kind]) -> String {
        let Some(set) = self.source.set(self.table, name) else { return self.unknown(&format!("set {name}")) };
        if !set.anonymous {
            return format!("@{name}");
        }
        let Some(elements) = self.source.elements(self.table, name) else { return self.unknown("elements") };
        let mut elements: Vec<&Element> = elements.iter().collect();
        elements.sort_by_cached_key(|element| {
            let key = element.key.as_ref().map(|key| split(keys, key).map(|(kind, part)| kind.ordered(part)));
            (key.is_none(), key.map(Iterator::collect::<Vec<_>>))
        });
        let data = kinds_of(set.data_type);
        let texts: Vec<String> = elements.iter().map(|element| self.element(element, keys, &data)).collect();
        format!("{{ {} }}", texts.join(", "))
    }

    fn tuple(&mut self, kinds: &[Kind], first: &[u8], last: &[u8]) -> String {
        let parts = split(kinds, first).zip(split(kinds, last));
        parts
            .map(|((kind, first), (_, last))| kind.write_interval(first, last, self.source))
            .collect::<Vec<_>>()
            .join(" . ")
    }

    pub fn element(&mut self, element: &Element, keys: &[Kind], data: &[Kind]) -> String {
        let mut text = match &element.key {
            Some(key) => self.tuple(keys, key, element.last.as_ref().unwrap_or(key)),
            None => "*".to_owned(),
        };
        if let Some(comment) = &element.comment {
            text = format!("{text} comment \"{comment}\"");
        }
        match (&element.verdict, &element.data) {
            (Some(given), _) => format!("{text} : {}", verdict(given)),
            (None, Some(bytes)) => format!("{text} : {}", self.tuple(data, bytes, bytes)),
            (None, None) => text,
        }
    }
}
