//! Made-up records for tests of the format itself. Tests of verdicts use real recordings.

use std::sync::Arc;

use crate::*;

pub fn header() -> Header {
    Header {
        version: "0.1.0".into(),
        kernel: "6.12.0".into(),
        host: "worker-7".into(),
        started: 1_700_000_000_000_000_000,
        probes: ProbeSet::Kprobes,
        mode: Mode::Target { target: "198.51.100.80:80".into(), from: None, repeat: 1, handshake_only: true },
    }
}

pub fn rule(position: u32) -> RuleMatch {
    let backend = Endpoint { address: [192, 0, 2, 9].into(), port: Some(8080) };
    let rule = Rule {
        backend: Backend::IptablesNft,
        family: Family::Ip,
        table: "nat".into(),
        chain: "KUBE-SEP-ABCDEFGHIJKLMNOP".into(),
        position: Some(position),
        text: format!("-p tcp -m comment --comment \"store/till\" -j DNAT --to-destination {backend}"),
        action: Action::Dnat(Some(backend)),
        policy: false,
        partial: false,
        unread: None,
        service: Some(ServiceTag { name: "store/till".into(), lacks: None }),
        neighbours: vec![NeighbourRule { position: position + 1, text: "-s 192.0.2.0/24 -j RETURN".into() }],
    };
    RuleMatch { rule, basis: Basis::Observed, depth: 1, element: None }
}

/// Forty sightings to a packet, and four packets to a flow.
pub fn sighting(number: u64) -> Sighting {
    let (packet, hop) = (number / 40, (number % 40) as u32);
    let scatter = |number: u64| (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32;
    let tcp = Tcp {
        source_port: 40_000 + (packet / 4 % 20_000) as u16,
        destination_port: 80,
        seq: scatter(packet),
        ack: 0,
        flags: TcpFlags::SYN,
        window: 64_240,
        header_length: 40,
        payload: 0,
    };
    let ip = Ip {
        source: [192, 0, 2, 1].into(),
        destination: [198, 51, 100, 80].into(),
        protocol: Protocol::TCP,
        ttl: 64 - (hop / 10) as u8,
        tos: 0,
        id: packet as u32 & 0xffff,
        dont_fragment: true,
        length: 60,
        fragment: None,
        transport: Transport::Tcp(tcp),
    };
    let link = Ethernet { source: Mac([2, 0, 0, 0, 0, 1]), destination: Mac([2, 0, 0, 0, 0, 2]) };
    Sighting {
        time: number * 5000 + u64::from(scatter(number) % 4000),
        flow: FlowId(packet / 4),
        packet: PacketId(packet),
        direction: if packet % 2 == 0 { Direction::Request } else { Direction::Reply },
        namespace: NetnsId(4_026_531_840 + hop / 10),
        device: (hop > 0).then(|| Arc::new(Device { index: IfIndex(2), name: "eth0".into(), kind: None, mtu: 1500 })),
        stage: if hop % 2 == 0 { Stage::Rule(Arc::new(rule(hop))) } else { Stage::Transmit },
        headers: Arc::new(Headers { link: Some(link), ip, inner: None, quoted: None, encrypted: false }),
        state: Arc::new(PacketState { fingerprint: scatter(packet + 1), mark: hop / 10, ..PacketState::default() }),
    }
}

/// A fact, `sightings` sightings and the end.
pub fn records(sightings: u64) -> Vec<Record> {
    let question = HoldersOf { address: [192, 0, 2, 9].into() }.into();
    let fact = Fact { question, answer: Some(Answer::HoldersOf(Holders { found: Vec::new(), searched: 3 })) };
    let mut records = vec![Record::Fact(Box::new(fact)), Record::Blind("no XDP".into()), Record::Lost(2)];
    records.extend((0..sightings).map(|number| Record::Sighting(sighting(number))));
    records.push(Record::FlowEnd { flow: FlowId(0), time: 9 });
    records.push(Record::End(End { time: 10, interrupted: false }));
    records
}
