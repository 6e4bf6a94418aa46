//! Requests to nftables. Attribute numbers are those of `nf_tables.h`.

use std::io;

use crate::inventory::netlink::Netlink;
use crate::inventory::netns::Netns;
use lasthop_model::Family;
use lasthop_rules::nla::{Attributes, Body};
use lasthop_rules::{Base, Chain, Element, Hooked, Set, Table, nft};

const SUBSYSTEM: u16 = 10 << 8;
const GET_TABLE: u16 = SUBSYSTEM | 1;
const GET_CHAIN: u16 = SUBSYSTEM | 4;
const GET_RULE: u16 = SUBSYSTEM | 7;
const GET_SET: u16 = SUBSYSTEM | 10;
const GET_ELEMENT: u16 = SUBSYSTEM | 13;
const GET_GENERATION: u16 = SUBSYSTEM | 16;
/// The length of `nfgenmsg`.
pub const HEADER: usize = 4;
const DORMANT: u32 = 1;
const SET_CONSTANT: u32 = 0x2;
const SET_TIMEOUT: u32 = 0x10;
const VERDICT_DATA: u32 = 0xffff_ff00;

pub struct TableInfo {
    pub table: Table,
    pub handle: Option<u64>,
    pub dormant: bool,
}

pub struct SetInfo {
    pub set: Set,
    /// Its elements change only with the generation: none expires, and no rule can add one.
    pub fixed: bool,
}

fn any_family() -> Body {
    Body::new(&[0; HEADER])
}

/// Every kind of request names its table in attribute 1.
fn within(table: &Table) -> Body {
    Body::new(&[table.family.to_kernel(), 0, 0, 0]).text(1, &table.name)
}

pub fn table_of(message: &[u8]) -> Option<Table> {
    Some(Table::nft(Family::from_kernel(*message.first()?)?, &Attributes::after(message, HEADER).text(1)?))
}

pub struct Nftables(Netlink);

impl Nftables {
    pub fn open(netns: &Netns) -> io::Result<Self> {
        if !super::modules::has_nftables() {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "nftables is not loaded"));
        }
        netns.netlink(Some(rustix::net::netlink::NETFILTER)).map(Self)
    }

    /// The generation number, which grows with every change to the namespace's ruleset.
    pub fn generation(&mut self) -> io::Result<u32> {
        let answer = self.0.get(GET_GENERATION, &any_family())?;
        Attributes::after(&answer, HEADER).be32(1).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// All tables but lasthop's own.
    pub fn tables(&mut self) -> io::Result<Vec<TableInfo>> {
        let mut tables = Vec::new();
        self.0.dump(GET_TABLE, &any_family(), |message| {
            let fields = Attributes::after(message, HEADER);
            let dormant = fields.be32(2).unwrap_or(0) & DORMANT != 0;
            let table = table_of(message).filter(|table| !table.name.starts_with(super::OWN_TABLES));
            tables.extend(table.map(|table| TableInfo { table, handle: fields.be64(4), dormant }));
        })?;
        Ok(tables)
    }

    /// The base chains. The kernel cannot list those alone, so this dumps every chain.
    pub fn hooked(&mut self) -> io::Result<Vec<Hooked>> {
        let mut chains = Vec::new();
        self.0.dump(GET_CHAIN, &any_family(), |message| {
            let fields = Attributes::after(message, HEADER);
            chains.extend(fields.nested(4).and_then(|_| {
                let table = table_of(message)?;
                let base = nft::decode_base(fields, table.family)?;
                Some(Hooked { table, chain: fields.text(3)?, base })
            }));
        })?;
        Ok(chains)
    }

    /// How a chain is hooked in, or None if it is on no hook. Fails if there is no such chain.
    pub fn base(&mut self, table: &Table, chain: &str) -> io::Result<Option<Base>> {
        let answer = self.0.get(GET_CHAIN, &within(table).text(3, chain))?;
        Ok(nft::decode_base(Attributes::after(&answer, HEADER), table.family))
    }

    /// Dumps one chain or set, and ignores an interruption. A change elsewhere leaves the dump whole, and the cache
    /// learns of a change within it from the generation.
    fn dump_one(&mut self, kind: u16, body: &Body, each: impl FnMut(&[u8])) -> io::Result<()> {
        self.0
            .dump(kind, body, each)
            .or_else(|error| if error.kind() == io::ErrorKind::Interrupted { Ok(()) } else { Err(error) })
    }

    pub fn chain(&mut self, table: &Table, name: &str, iptables: bool) -> io::Result<Chain> {
        let base = self.base(table, name)?;
        let iptables = iptables && base.as_ref().is_none_or(|base| base.hook.to_string() == name);
        let mut chain = Chain::new(table.clone(), name.to_owned(), base, iptables);
        self.dump_one(GET_RULE, &within(table).text(2, name), |message| {
            let fields = Attributes::after(message, HEADER);
            chain.push(fields.be64(3).unwrap_or(0), fields.0);
        })?;
        Ok(chain)
    }

    pub fn set(&mut self, table: &Table, name: &str) -> io::Result<SetInfo> {
        let answer = self.0.get(GET_SET, &within(table).text(2, name))?;
        let fields = Attributes::after(&answer, HEADER);
        let (set, flags) = (nft::decode_set(fields), fields.be32(3).unwrap_or(0));
        // The kernel lets rules update any other kind of set, even one that lacks the `dynamic` flag.
        let closed_to_rules = flags & SET_CONSTANT != 0 || set.data_type == VERDICT_DATA;
        Ok(SetInfo { fixed: closed_to_rules && flags & SET_TIMEOUT == 0, set })
    }

    pub fn elements(&mut self, table: &Table, name: &str, set: &Set) -> io::Result<Vec<Element>> {
        let mut elements = Vec::new();
        self.dump_one(GET_ELEMENT, &within(table).text(2, name), |message| {
            elements.extend(nft::decode_elements(Attributes::after(message, HEADER)));
        })?;
        Ok(nft::join_intervals(set, elements))
    }

    /// The element with exactly this key, or else the catch-all element.
    pub fn element(&mut self, table: &Table, name: &str, key: &[u8]) -> io::Result<Option<Element>> {
        const CATCH_ALL: u32 = 2;
        let mut get = |element: Body| {
            let request = within(table).text(2, name).nested(3, Body::default().nested(1, element));
            let answer = self.0.get(GET_ELEMENT, &request)?;
            io::Result::Ok(nft::decode_elements(Attributes::after(&answer, HEADER)).next().map(|element| element.0))
        };
        match get(Body::default().nested(1, Body::default().bytes(1, key))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => match get(Body::default().be32(3, CATCH_ALL)) {
                // A kernel that has no catch-all elements refuses the flag.
                Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidInput) => Ok(None),
                found => found,
            },
            found => found,
        }
    }
}
