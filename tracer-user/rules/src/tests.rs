//! Whatever bytes a rule is made of, it is decoded, rendered and evaluated without a panic.

use std::net::IpAddr;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::nla::Body;
use lasthop_model::{Candidate, Family, Hook, HookVisit, Ip, NetnsId, Protocol, Transport, Udp};

const EXPRESSIONS: &str = "immediate payload meta ct fib rt socket exthdr numgen hash bitwise byteorder lookup cmp range \
    nat masq redir reject counter limit log queue tproxy dynset objref novel";
const MATCHES: &str = "addrtype bpf cgroup comment connlimit connmark conntrack devgroup dscp hashlimit helper hl icmp \
    iprange ipvs length limit mac mark multiport nfacct owner physdev pkttype policy recent rpfilter rt sctp set socket \
    state statistic string tcp tcpmss tos u32 udp novel";
const TARGETS: &str = "CHECKSUM CLASSIFY CONNMARK CT DNAT DSCP HL LOG MARK MASQUERADE NETMAP NFLOG NFQUEUE REDIRECT \
    REJECT SET SNAT TCPMSS TOS TPROXY NOVEL";

/// One chain, which is also the target of every jump, and one set under every name.
struct OneChain(Arc<Chain>, Set, Arc<[Element]>);

impl Source for OneChain {
    fn hooked(&mut self, _: Family, _: Engines) -> Option<Vec<Hooked>> {
        Some(vec![Hooked { table: self.0.table.clone(), chain: self.0.name.clone(), base: self.0.base.clone()? }])
    }
    fn chain(&mut self, _: &Table, _: &str) -> Option<Arc<Chain>> {
        Some(self.0.clone())
    }
    fn set(&mut self, _: &Table, _: &str) -> Option<Set> {
        Some(self.1.clone())
    }
    fn elements(&mut self, _: &Table, _: &str) -> Option<Arc<[Element]>> {
        Some(self.2.clone())
    }
    fn element(&mut self, _: &Table, _: &str, _: &[u8]) -> Option<Option<Element>> {
        Some(self.2.first().cloned())
    }
    fn ipset_name(&mut self, index: u16) -> Option<String> {
        Some(index.to_string())
    }
    fn ipset_dimensions(&mut self, _: &str) -> Option<Vec<bool>> {
        None
    }
    fn ipset_holds(&mut self, _: &str, _: Protocol, _: &[IpsetKey]) -> Option<bool> {
        None
    }
    fn address_type(&mut self, _: IpAddr) -> Option<u8> {
        None
    }
    fn device_name(&mut self, _: u32) -> Option<String> {
        None
    }
}

fn base() -> Base {
    Base { hook: Hook::Input, priority: 0, drops: true, nat: false, devices: Vec::new() }
}

/// Describes every rule, and evaluates the chain. Gives the rules.
fn exercise(chain: Chain, set: Set, elements: Vec<Element>) -> Vec<lasthop_model::Rule> {
    let chain = Arc::new(chain);
    let source = &mut OneChain(chain.clone(), set, elements.into());
    let ip = Ip {
        source: [192, 0, 2, 1].into(),
        destination: [192, 0, 2, 2].into(),
        protocol: Protocol::UDP,
        ttl: 64,
        tos: 0,
        id: 0,
        dont_fragment: false,
        length: 28,
        fragment: None,
        transport: Transport::Udp(Udp { source_port: 1, destination_port: 2, payload: 0 }),
    };
    let visit = Arc::new(HookVisit { family: Family::Ip, hook: Hook::Input, input: None, output: None });
    let packet = Candidate { namespace: NetnsId(1), visit, ip, mark: 0, conntrack: None };
    if let Some(last) = infer(Engines::BOTH, true, &packet, None, source).last() {
        near_miss(&packet, &last.rule, source);
    }
    (0..chain.len()).map(|index| describe(&chain, Some(index), source)).collect()
}

fn chain_of(family: Family, iptables: bool, expressions: Vec<(&str, Body)>) -> Chain {
    let list = expressions
        .into_iter()
        .fold(Body::default(), |list, (name, fields)| list.nested(1, Body::default().text(1, name).nested(2, fields)));
    let mut chain = Chain::new(Table::nft(family, "filter"), "INPUT".to_owned(), Some(base()), iptables);
    chain.push(1, &Body::default().nested(4, list).0);
    chain
}

fn word(words: &'static str) -> impl Strategy<Value = &'static str> {
    select(words.split_whitespace().collect::<Vec<_>>())
}

/// Mostly zeros and small numbers, which get further into a decoder than noise does.
fn bytes(length: std::ops::Range<usize>) -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![4 => Just(0), 2 => 0u8..5, 1 => Just(255), 1 => any::<u8>()], length)
}

fn fields() -> impl Strategy<Value = Body> {
    let value = prop_oneof![
        6 => (0u32..4).prop_map(|number| number.to_be_bytes().to_vec()),
        2 => (0u32..24).prop_map(|number| number.to_be_bytes().to_vec()),
        1 => bytes(0..9),
        4 => bytes(0..20).prop_map(|data| Body::default().bytes(1, &data).0),
    ];
    vec(value, 0..9)
        .prop_map(|values| (1..).zip(values).fold(Body::default(), |body, (kind, value)| body.bytes(kind, &value)))
}

fn element() -> impl Strategy<Value = Element> {
    let data = || proptest::option::of(bytes(0..24));
    (data(), data(), data()).prop_map(|(key, last, data)| Element { key, last, data, verdict: None, comment: None })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1500, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_expressions_are_described(
        expressions in vec((word(EXPRESSIONS), fields()), 0..10),
        (iptables, anonymous, interval, data_type) in any::<(bool, bool, bool, u32)>(),
        elements in vec(element(), 0..3),
    ) {
        let novel = expressions.iter().any(|expression| expression.0 == "novel");
        let set = Set { anonymous, interval, key_type: 0, data_type };
        let rule = exercise(chain_of(Family::Ip, iptables, expressions), set, elements).remove(0);
        prop_assert!(!novel || rule.partial && rule.text.contains("[novel]"), "{}", rule.text);
    }

    #[test]
    fn any_extension_is_at_least_named(
        (role, name) in prop_oneof![(Just("match"), word(MATCHES)), (Just("target"), word(TARGETS))],
        revision in 0u32..4,
        (head, length) in (bytes(0..320), select(vec![0, 320, 4200])),
        family in select(vec![Family::Ip, Family::Ip6]),
    ) {
        let info: Vec<u8> = if length == 0 { head } else { head.into_iter().cycle().take(length).collect() };
        let extension = Body::default().text(1, name).be32(2, revision).bytes(3, &info);
        let chain = chain_of(family, true, vec![("counter", Body::default()), (role, extension)]);
        let text = exercise(chain, Set::default(), Vec::new()).remove(0).text;
        let shown = text.split(' ').nth(1).unwrap_or_default();
        prop_assert!(shown == name || matches!((name, shown), ("conntrack", "state") | ("CT", "NOTRACK")), "{text}");
    }

    #[test]
    fn a_damaged_legacy_table_is_refused_or_read(damage in vec((0usize..456, any::<u8>()), 0..6), cut in 0usize..2000) {
        // Three entries of 152 bytes, each with the standard target's ACCEPT.
        let mut entry = [0; 152];
        entry[88..92].copy_from_slice(&[112u16.to_ne_bytes(), 152u16.to_ne_bytes()].concat());
        entry[112..114].copy_from_slice(&40u16.to_ne_bytes());
        entry[144..148].copy_from_slice(&(-2i32).to_ne_bytes());
        let mut block = entry.repeat(3);
        damage.iter().for_each(|&(offset, byte)| block[offset] = byte);
        block.truncate(cut);
        let intact = damage.is_empty() && block.len() == 456;
        let table = Table { family: Family::Ip, name: "filter".to_owned(), legacy: true };
        let chain = LegacyTable::new(table, [None, Some(0), None, None, None], block).and_then(|table| Arc::new(table).chain("INPUT"));
        let rules = chain.map(|chain| exercise(chain, Set::default(), Vec::new())).unwrap_or_default();
        prop_assert!(!intact || rules.iter().map(|rule| &rule.text).eq(["-j ACCEPT"; 2]));
    }
}

#[test]
fn a_value_that_doubles_again_and_again_is_cut_short() {
    let copy = || ("byteorder", Body::default().be32(1, 8).be32(2, 9).be32(5, 4));
    let hash = || ("hash", Body::default().be32(1, 8).be32(2, 8).be32(4, 2));
    let mut expressions = vec![("meta", Body::default().be32(1, 8).be32(2, meta::MARK))];
    expressions.extend((0..60).flat_map(|_| [copy(), hash()]));
    expressions.push(("meta", Body::default().be32(2, meta::MARK).be32(3, 8)));
    let rule = exercise(chain_of(Family::Ip, false, expressions), Set::default(), Vec::new()).remove(0);
    assert!(rule.partial && rule.text.len() < 2000, "{}", rule.text);
}
