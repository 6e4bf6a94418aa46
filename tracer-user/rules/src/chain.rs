//! Tables and chains. A chain may hold thousands of rules, so each is decoded when it is first needed.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::{LegacyTable, Program, Source, nft};
use lasthop_model::{Family, Hook, Rule};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Table {
    pub family: Family,
    pub name: String,
    /// True for a table of legacy iptables, and false for one of nftables.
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

#[derive(Debug, Default)]
struct Stored {
    handle: u64,
    bytes: Range<usize>,
    program: OnceLock<Box<Program>>,
    described: OnceLock<Box<Rule>>,
}

#[derive(Debug)]
pub struct Chain {
    pub table: Table,
    pub name: String,
    pub base: Option<Base>,
    /// Whether iptables made the table, judging by the names of the table and of its base chains.
    pub iptables: bool,
    /// The netlink attributes of nftables rules. The rules of legacy iptables stay in `legacy`.
    bytes: Vec<u8>,
    legacy: Option<Arc<LegacyTable>>,
    rules: Vec<Stored>,
    policy: OnceLock<Box<Rule>>,
}

impl Chain {
    pub fn new(table: Table, name: String, base: Option<Base>, iptables: bool) -> Self {
        Self {
            table,
            name,
            base,
            iptables,
            bytes: Vec::new(),
            legacy: None,
            rules: Vec::new(),
            policy: OnceLock::new(),
        }
    }

    pub(super) fn legacy(of: Arc<LegacyTable>, name: String, base: Option<Base>, entries: Range<usize>) -> Self {
        let stored = |entry| Stored { handle: entry as u64, ..Stored::default() };
        let (table, rules) = (of.table.clone(), entries.map(stored).collect());
        Self { table, name, base, iptables: true, bytes: Vec::new(), legacy: Some(of), rules, policy: OnceLock::new() }
    }

    /// Appends a rule, given as the kernel's attributes.
    pub fn push(&mut self, handle: u64, rule: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(rule);
        self.rules.push(Stored { handle, bytes: start..self.bytes.len(), ..Stored::default() });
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

    /// The cache for a rule's description, or with None for the policy's.
    pub(super) fn described(&self, index: Option<usize>) -> &OnceLock<Box<Rule>> {
        index.map_or(&self.policy, |index| &self.rules[index].described)
    }

    /// Whether a legacy rule matches only some other destination address. This is told without decoding the rule, and
    /// it skips nearly all of the thousands of rules in kube-proxy's list of Services.
    pub fn is_for_another(&self, index: usize, destination: IpAddr) -> bool {
        let sole = self.legacy.as_ref().and_then(|table| table.sole_destination(self.rules[index].handle as usize));
        sole.is_some_and(|sole| sole != destination)
    }

    /// False if a legacy rule surely has no comment that holds this text. This too is told without decoding the rule.
    pub fn may_mention(&self, index: usize, text: &str) -> bool {
        self.legacy.as_ref().is_none_or(|table| table.has_in_a_comment(self.rules[index].handle as usize, text))
    }

    /// The rule at an index below [`Self::len`].
    pub fn rule(&self, index: usize, source: &mut dyn Source) -> &Program {
        let stored = &self.rules[index];
        stored.program.get_or_init(|| {
            let ipsets = &mut |index| source.ipset_name(index);
            let mut program = match &self.legacy {
                Some(table) => table.decode(stored.handle as usize, ipsets),
                None => nft::decode_rule(&self.bytes[stored.bytes.clone()], self.table.family, ipsets),
            };
            program.steps.shrink_to_fit();
            Box::new(program)
        })
    }
}
