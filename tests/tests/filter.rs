//! The watch filter against tcpdump, which reads the same packets from a capture file.

use std::net::IpAddr;
use std::process::Command;

use lasthop::filter::Filter;
use lasthop::model::{Icmp, Ip, Protocol, Tcp, TcpFlags, Transport, Udp};
use tracer_common::filter as kernel;

const FILTERS: usize = 300;
const PACKETS: usize = 400;
const V4: [&str; 5] = ["192.0.2.1", "192.0.2.130", "192.0.3.1", "198.51.100.1", "203.0.113.1"];
const V6: [&str; 4] = ["2001:db8::1", "2001:db8:1::1", "fe80::1", "::ffff:192.0.2.1"];
const PORTS: [u16; 7] = [0, 22, 53, 80, 81, 443, 65535];
const HOSTS: [&str; 6] = ["192.0.2.1", "198.51.100.1", "192.0.2", "2001:db8::1", "fe80::1", "::ffff:192.0.2.1"];
const NETS: [&str; 10] = [
    "192.0.2.0/24",
    "192.0.2.128/25",
    "192.0",
    "198",
    "0.0.0.0/0",
    "192.0.0.1 mask 255.255.0.255",
    "192.0.2.1",
    "2001:db8::/32",
    "2001:db8::/47",
    "::/0",
];

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

fn packet(dice: &mut Dice) -> Ip {
    let addresses: &[&str] = dice.pick(&[&V4[..], &V6[..]]);
    let (source_port, destination_port) = (dice.pick(&PORTS), dice.pick(&PORTS));
    let tcp = Tcp {
        source_port,
        destination_port,
        seq: 0,
        ack: 0,
        flags: TcpFlags::SYN,
        window: 0,
        header_length: 20,
        payload: 0,
    };
    let icmp = Transport::Icmp(Icmp { kind: 0, code: 80, rest: 0 });
    let (protocol, transport) = match dice.below(9) {
        0..3 => (Protocol::TCP, Transport::Tcp(tcp)),
        3..6 => (Protocol::UDP, Transport::Udp(Udp { source_port, destination_port, payload: 0 })),
        6 => (Protocol::ICMP, icmp),
        7 => (Protocol::ICMPV6, icmp),
        _ => (Protocol(47), Transport::Other),
    };
    let [source, destination] = [(); 2].map(|()| dice.pick(addresses).parse().unwrap());
    Ip {
        source,
        destination,
        protocol,
        ttl: 64,
        tos: 0,
        id: 0,
        dont_fragment: false,
        length: 0,
        fragment: None,
        transport,
    }
}

fn mapped(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

/// Ethernet frames, each with its index as its time.
fn capture(packets: &[Ip]) -> Vec<u8> {
    let mut file: Vec<u8> = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65535, 1].into_iter().flat_map(u32::to_le_bytes).collect();
    for (index, ip) in packets.iter().enumerate() {
        let (source, destination) = (mapped(ip.source), mapped(ip.destination));
        let header = match ip.source {
            IpAddr::V4(_) => {
                [&[8, 0, 0x45, 0, 0, 40, 0, 0, 0, 0, 64, ip.protocol.0, 0, 0], &source[12..], &destination[12..]]
                    .concat()
            }
            IpAddr::V6(_) => {
                [&[0x86, 0xdd, 0x60, 0, 0, 0, 0, 20, ip.protocol.0, 64], &source[..], &destination].concat()
            }
        };
        let (from, to) = ip.ports().unwrap_or((80, 80));
        let frame = [&[2; 12], &header[..], &from.to_be_bytes(), &to.to_be_bytes(), &[0; 16]].concat();
        file.extend([index, 0, frame.len(), frame.len()].into_iter().flat_map(|field| (field as u32).to_le_bytes()));
        file.extend(frame);
    }
    file
}

fn value(dice: &mut Dice, kind: &str) -> &'static str {
    match kind {
        "net" => dice.pick(&NETS),
        "port" => dice.pick(&["0", "53", "80", "0x51", "0120", "65535", "domain", "https"]),
        "portrange" => dice.pick(&["1-80", "81-443", "443-53", "0-65535"]),
        _ => dice.pick(&HOSTS),
    }
}

fn joint(dice: &mut Dice) -> &'static str {
    dice.pick(&[" and ", " or ", " or ", "&&", " || "])
}

fn term(dice: &mut Dice, depth: u8) -> String {
    match dice.below(10) {
        0 => format!("{}{}", dice.pick(&["not ", "!"]), term(dice, depth)),
        1 if depth > 0 => format!("({})", expression(dice, depth - 1)),
        2 | 3 => dice.pick(&["tcp", "udp", "icmp", "icmp6", "ip", "ip6", "port http", "port ssh"]).into(),
        _ => {
            let kind = dice.pick(&["host", "net", "port", "portrange", ""]);
            let protocols: &[&str] =
                if kind.starts_with("port") { &["", "tcp", "udp"] } else { &["", "", "", "", "", "ip", "ip6"] };
            let sides = ["src", "dst", "src or dst", "dst and src", "", ""];
            let side = dice.pick(if kind.is_empty() { &sides[..4] } else { &sides });
            let head = format!("{} {side} {kind}", dice.pick(protocols));
            let (first, second, joint) = (value(dice, kind), value(dice, kind), joint(dice));
            match dice.below(10) {
                0 => format!("{head} {first}{joint}{second}"),
                1 => format!("{head} ({first}{joint}not {second})"),
                2 => format!("{head} not {first}"),
                3 => format!("{head} {first} and (not udp dst port 22){joint}{second}"),
                _ => format!("{head} {first}"),
            }
        }
    }
}

fn expression(dice: &mut Dice, depth: u8) -> String {
    (0..dice.below(3)).fold(term(dice, depth), |left, _| format!("{left}{}{}", joint(dice), term(dice, depth)))
}

/// As `tracer_common::filter` describes it.
fn run(program: &[kernel::Test], ip: &Ip) -> bool {
    let mut next = if program.is_empty() { kernel::ACCEPT } else { 0 };
    while next < kernel::ACCEPT {
        let test = program[usize::from(next)];
        let within = |port| (test.low..=test.high).contains(&port);
        let fits = |address| {
            let bytes = mapped(address);
            (0..4).all(|word| u32::from_ne_bytes(bytes.as_chunks().0[word]) & test.mask[word] == test.address[word])
        };
        let holds = match test.kind {
            kernel::VERSION => test.low == if ip.source.is_ipv4() { 4 } else { 6 },
            kernel::PROTOCOL => test.low == u16::from(ip.protocol.0),
            kernel::SOURCE_PORT => ip.ports().is_some_and(|ports| within(ports.0)),
            kernel::DESTINATION_PORT => ip.ports().is_some_and(|ports| within(ports.1)),
            kernel::SOURCE => fits(ip.source),
            kernel::DESTINATION => fits(ip.destination),
            kind => panic!("no test has kind {kind}"),
        };
        next = if holds { test.on_true } else { test.on_false };
    }
    next == kernel::ACCEPT
}

/// The indexes of the packets that it takes, or its complaint.
fn tcpdump(capture: &std::path::Path, filter: &str) -> Result<Vec<usize>, String> {
    // Its optimiser refuses a filter that can match nothing.
    let mut command = Command::new("tcpdump");
    command.args(["-O", "-nqtt", "-r", "-", "--", filter]).stdin(std::fs::File::open(capture).unwrap());
    let output = command.output().expect("tcpdump is installed");
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| line.split_once(".000000 ")?.0.parse().ok())
        .collect())
}

#[test]
fn a_filter_takes_the_packets_that_tcpdump_takes() {
    let mut dice = Dice(1);
    let packets: Vec<Ip> = (0..PACKETS).map(|_| packet(&mut dice)).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, capture(&packets)).unwrap();
    let taken = |test: &dyn Fn(&Ip) -> bool| (0..PACKETS).filter(|&index| test(&packets[index])).collect::<Vec<_>>();

    let mut selective = 0;
    for round in 0..FILTERS {
        let text = expression(&mut dice, 2);
        match (Filter::parse(std::slice::from_ref(&text)), tcpdump(file.path(), &text)) {
            (Ok(filter), Ok(expected)) => {
                let program = filter.program();
                assert_eq!(taken(&|ip| filter.matches(ip)), expected, "{text}, read as {filter}");
                assert_eq!(taken(&|ip| run(&program, ip)), expected, "the program of {text}");
                selective += usize::from(!expected.is_empty() && expected.len() < PACKETS);
                if round % 3 == 0 {
                    assert_eq!(tcpdump(file.path(), &filter.to_string()), Ok(expected), "{text}, written as {filter}");
                }
            }
            (Err(_), Err(_)) => {}
            (ours, theirs) => panic!("{text}: lasthop gives {ours:?}, tcpdump {:?}", theirs.map(|taken| taken.len())),
        }
    }
    assert!(selective > FILTERS / 2, "only {selective} filters told packets apart");
}
