//! A table of legacy iptables: one block of `ipt_entry` or `ip6t_entry` structures.
//!
//! The block has no chains as such. A base chain runs from its hook's entry to its policy. Any other begins with an
//! ERROR entry that holds its name, and ends with an implicit RETURN. A jump is an offset.

use std::hash::Hasher;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHasher};

use super::xt::{self, IpsetNames};
use super::{Base, Chain, Program, Step, Table, Value, Verdict, address_from, meta};
use crate::nla::c_text;
use lasthop_model::Family;

/// The offsets of the fields in an `ipt_entry` or an `ip6t_entry`.
struct Layout {
    address: usize,
    protocol: usize,
    flags: usize,
    goto: u8,
    /// The offset of its target, then its length.
    offsets: usize,
    matches: usize,
}

const IPV4: Layout = Layout { address: 4, protocol: 80, flags: 82, goto: 2, offsets: 88, matches: 112 };
const IPV6: Layout = Layout { address: 16, protocol: 128, flags: 131, goto: 4, offsets: 140, matches: 168 };
/// A match or target begins with its length, name and revision.
const EXTENSION: usize = 32;
const NOT_DESTINATION: u8 = 16;

#[derive(Debug)]
struct ChainEntries {
    name: String,
    base: Option<Base>,
    /// Its entries' numbers. The last is the policy or the closing RETURN.
    entries: Range<usize>,
}

#[derive(Debug)]
pub struct LegacyTable {
    pub table: Table,
    bytes: Vec<u8>,
    /// Each entry's range in `bytes`.
    entries: Vec<Range<usize>>,
    chains: Vec<ChainEntries>,
    by_name: FxHashMap<String, usize>,
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?).into())
}

/// A match's or target's name, revision and structure.
type Raw<'a> = (&'a [u8], u32, &'a [u8]);

/// The first match or target in `bytes`, and the bytes after it.
fn extension(bytes: &[u8]) -> Option<(Raw<'_>, &[u8])> {
    let (own, rest) = bytes.split_at_checked(u16_at(bytes, 0)?)?;
    let (header, info) = own.split_at_checked(EXTENSION)?;
    let name = header[2..31].split(|&byte| byte == 0).next()?;
    Some(((name, header[31].into(), info), rest))
}

fn priority(table: &str, hook: usize) -> i32 {
    match (table, hook) {
        ("raw", _) => -300,
        ("mangle", _) => -150,
        ("nat", 0 | 3) => -100,
        ("nat", _) => 100,
        ("security", _) => 50,
        _ => 0,
    }
}

impl LegacyTable {
    /// `hooks` has the offset of the first entry for each hook that the table is on. None if the block is malformed.
    pub fn new(table: Table, hooks: [Option<usize>; 5], bytes: Vec<u8>) -> Option<Self> {
        let mut this = Self { table, bytes, entries: Vec::new(), chains: Vec::new(), by_name: FxHashMap::default() };
        let mut offset = 0;
        while offset < this.bytes.len() {
            let length = u16_at(&this.bytes, offset + this.layout().offsets + 2)?;
            let number = this.entries.len();
            (length >= this.layout().matches && offset + length <= this.bytes.len()).then_some(())?;
            this.entries.push(offset..offset + length);
            if let Some(hook) = hooks.iter().position(|&entry| entry == Some(offset)) {
                let (priority, nat) = (priority(&this.table.name, hook), this.table.name == "nat");
                let hook = this.table.family.hook(hook as u8)?;
                let base = Some(Base { hook, priority, drops: false, nat, devices: Vec::new() });
                this.chains.push(ChainEntries { name: hook.to_string(), base, entries: number..number });
            }
            let (name, _, info) = this.target(number)?;
            if name == b"ERROR" {
                this.chains.push(ChainEntries { name: c_text(info), base: None, entries: number + 1..number + 1 });
            } else {
                let drops = name.is_empty() && info.first_chunk() == Some(&(-1_i32).to_ne_bytes());
                let chain = this.chains.last_mut()?;
                chain.entries.end = number + 1;
                chain.base.iter_mut().for_each(|base| base.drops = drops);
            }
            offset += length;
        }
        this.chains.retain(|chain| !chain.entries.is_empty());
        this.by_name = this.chains.iter().enumerate().map(|(index, chain)| (chain.name.clone(), index)).collect();
        Some(this)
    }

    /// A hash of the table without its counters, which lie just before each entry's matches.
    pub fn digest(&self) -> u64 {
        const COUNTERS: usize = 16;
        let mut hasher = FxHasher::default();
        for entry in &self.entries {
            let (header, extensions) = self.bytes[entry.clone()].split_at(self.layout().matches);
            hasher.write(&header[..header.len() - COUNTERS]);
            hasher.write(extensions);
        }
        hasher.finish()
    }

    pub(super) fn has_in_a_comment(&self, number: usize, text: &str) -> bool {
        let first = self.entry(number).get(self.layout().matches..).and_then(extension);
        let mut extensions = std::iter::successors(first, |(_, rest)| extension(rest));
        extensions.any(|((name, _, info), _)| name == b"comment" && c_text(info).contains(text))
    }

    fn layout(&self) -> &'static Layout {
        if self.table.family == Family::Ip6 { &IPV6 } else { &IPV4 }
    }

    fn entry(&self, number: usize) -> &[u8] {
        &self.bytes[self.entries[number].clone()]
    }

    fn target(&self, number: usize) -> Option<Raw<'_>> {
        let entry = self.entry(number);
        Some(extension(entry.get(u16_at(entry, self.layout().offsets)?..)?)?.0)
    }

    /// The verdict of the standard target, whose name is empty: an offset to jump to, or a negative code.
    fn verdict(&self, number: usize) -> Option<i32> {
        let (name, _, info) = self.target(number)?;
        name.is_empty().then_some(i32::from_ne_bytes(*info.first_chunk()?))
    }

    pub fn base_chains(&self) -> impl Iterator<Item = (&str, &Base)> {
        self.chains.iter().filter_map(|chain| Some((chain.name.as_str(), chain.base.as_ref()?)))
    }

    /// The chain with this name. Each rule's handle is the number of its entry.
    pub fn chain(self: &Arc<Self>, name: &str) -> Option<Chain> {
        let ChainEntries { name, base, entries } = &self.chains[*self.by_name.get(name)?];
        Some(Chain::legacy(self.clone(), name.clone(), base.clone(), entries.start..entries.end - 1))
    }

    /// The size of the table in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The numbers of a chain's entries, of which the last is its policy or its closing RETURN.
    pub(super) fn entries_of(&self, name: &str) -> Option<Range<usize>> {
        Some(self.chains[*self.by_name.get(name)?].entries.clone())
    }

    /// The chain that an entry jumps or goes to.
    pub(super) fn jump_of(&self, number: usize) -> Option<&str> {
        self.entries.get(number)?;
        self.chain_at(self.verdict(number)?.try_into().ok()?)
    }

    fn chain_at(&self, offset: usize) -> Option<&str> {
        let index = self.chains.binary_search_by_key(&offset, |chain| self.entries[chain.entries.start].start).ok()?;
        Some(&self.chains[index].name)
    }

    /// The one destination that an entry allows, if its header has such a test.
    pub(super) fn sole_destination(&self, number: usize) -> Option<IpAddr> {
        let (entry, Layout { address, flags, .. }) = (self.entry(number), self.layout());
        let whole = entry[3 * address..4 * address].iter().all(|&byte| byte == 0xff);
        address_from(&entry[*address..2 * address]).filter(|_| whole && entry[flags + 1] & NOT_DESTINATION == 0)
    }

    pub(super) fn decode(&self, number: usize, ipsets: IpsetNames<'_>) -> Program {
        let mut steps = self.header_tests(self.entry(number));
        steps.push(Step::Counter);
        if self.extensions(number, &mut steps, ipsets).is_none() {
            steps.push(xt::decode_target("unknown", 0, &[], false, &mut |_| None));
        }
        Program { steps, comment: None }
    }

    fn header_tests(&self, entry: &[u8]) -> Vec<Step> {
        let (layout, ipv6) = (self.layout(), self.table.family == Family::Ip6);
        let (flags, inverted) = (entry[layout.flags], entry[layout.flags + 1]);
        let mut tests = Vec::new();
        let address = |index: usize| &entry[index * layout.address..][..layout.address];
        for (index, negated) in [(0, inverted & 8 != 0), (1, inverted & NOT_DESTINATION != 0)] {
            if negated || address(index + 2).iter().any(|&byte| byte != 0) {
                tests.push(Value::address(ipv6, index == 0).masked(address(index + 2)).equals(address(index), negated));
            }
        }
        let device = |index: usize| &entry[4 * layout.address + 16 * index..][..16];
        for (index, key) in [(0, meta::IIFNAME), (1, meta::OIFNAME)] {
            let (length, negated) =
                (device(index + 2).iter().take_while(|&&byte| byte != 0).count(), inverted >> index & 1 != 0);
            if length != 0 || negated {
                tests.push(Value::Meta(key).equals(&device(index)[..length], negated));
            }
        }
        if let Some(protocol @ 1..) = u16_at(entry, layout.protocol) {
            tests.push(Value::Meta(meta::L4PROTO).equals(&[protocol as u8], inverted & 64 != 0));
        }
        if !ipv6 && flags & 1 != 0 {
            tests.push(Value::network(6, 2).masked(&[0x1f, 0xff]).equals(&[0, 0], inverted & 32 == 0));
        }
        tests.into_iter().map(Step::Test).collect()
    }

    fn extensions(&self, number: usize, steps: &mut Vec<Step>, ipsets: IpsetNames<'_>) -> Option<()> {
        let (entry, layout, ipv6) = (self.entry(number), self.layout(), self.table.family == Family::Ip6);
        let mut matches = entry.get(layout.matches..u16_at(entry, layout.offsets)?)?;
        while !matches.is_empty() {
            let ((name, revision, info), rest) = extension(matches)?;
            steps.push(Step::Match(xt::decode_match(&c_text(name), revision, info, ipv6, ipsets)));
            matches = rest;
        }
        let verdict = match self.verdict(number) {
            None => {
                let (name, revision, info) = self.target(number)?;
                steps.push(xt::decode_target(&c_text(name), revision, info, ipv6, ipsets));
                return Some(());
            }
            Some(-1) => Verdict::Drop,
            Some(-2) => Verdict::Accept,
            Some(-4) => Verdict::Queue,
            Some(-5) => Verdict::Return,
            Some(offset) => match usize::try_from(offset).ok()? {
                // A rule with no target jumps to the next.
                offset if offset == self.entries[number].end => return Some(()),
                offset if entry[layout.flags] & layout.goto != 0 => Verdict::Goto(self.chain_at(offset)?.to_owned()),
                offset => Verdict::Jump(self.chain_at(offset)?.to_owned()),
            },
        };
        steps.push(Step::Verdict(verdict));
        Some(())
    }
}
