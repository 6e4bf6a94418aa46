//! Tables and chains. A chain may hold thousands of rules, so each is decoded when it is first needed.

use std::ops::Range;
use std::sync::OnceLock;

use super::{Program, Source, nft};
use crate::model::{Family, Hook};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Table {
    pub family: Family,
    pub name: String,
    /// Of legacy iptables, not of nftables.
    pub legacy: bool,
}

impl Table {
    pub fn nft(family: Family, name: &str) -> Self {
        Self { family, name: name.to_owned(), legacy: false }
    }

    /// Whether iptables knows a table of this family and name.
    pub fn suits_iptables(&self) -> bool {
        matches!(self.family, Family::Ip | Family::Ip6)
            && matches!(self.name.as_str(), "filter" | "nat" | "mangle" | "raw" | "security")
    }
}

/// How a base chain is hooked in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Base {
    pub hook: Hook,
    pub priority: i32,
    pub drops: bool,
    pub nat: bool,
    /// The devices of an ingress or egress chain.
    pub devices: Vec<String>,
}

#[derive(Debug)]
struct Stored {
    handle: u64,
    bytes: Range<usize>,
    program: OnceLock<Box<Program>>,
}

#[derive(Debug)]
pub struct Chain {
    pub table: Table,
    pub name: String,
    pub base: Option<Base>,
    /// iptables made its table, to judge by the names of that table and of its base chains.
    pub iptables: bool,
    bytes: Vec<u8>,
    rules: Vec<Stored>,
}

impl Chain {
    pub fn new(table: Table, name: String, base: Option<Base>, iptables: bool) -> Self {
        Self { table, name, base, iptables, bytes: Vec::new(), rules: Vec::new() }
    }

    /// Appends a rule, given as the kernel's attributes.
    pub fn push(&mut self, handle: u64, rule: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(rule);
        self.rules.push(Stored { handle, bytes: start..self.bytes.len(), program: OnceLock::new() });
    }

    pub fn len(&self) -> usize {
        self.rules.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn index_of(&self, handle: u64) -> Option<usize> {
        self.rules.iter().position(|rule| rule.handle == handle)
    }

    /// The rule at an index below [`Self::len`].
    pub fn rule(&self, index: usize, source: &mut dyn Source) -> &Program {
        let stored = &self.rules[index];
        stored.program.get_or_init(|| {
            let bytes = &self.bytes[stored.bytes.clone()];
            Box::new(nft::decode_rule(bytes, self.table.family, &mut |index| source.ipset_name(index)))
        })
    }
}
