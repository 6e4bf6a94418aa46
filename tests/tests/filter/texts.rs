//! Random filters.

use fastrand::Rng;

use crate::pick;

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

const PROTOCOLS: &str = "tcp,udp,icmp,icmp6,ip,ip6,arp,port http,port ssh,proto 47,ip proto 6,ip6 proto 17,\
    proto \\udp ,ip proto \\icmp ,igmp,esp,vrrp,ip multicast,ip6 multicast,arp host 192.0.2.1,arp net 192.0";
const BYTE_TESTS: &str = "tcp[tcpflags] & tcp-syn != 0,tcp[tcpflags] & (tcp-syn|tcp-ack) == tcp-syn,tcp[13]=0x12,\
    icmp[icmptype] = icmp-echo,icmp[icmptype] != icmp-echoreply,icmp6[icmp6type] == icmp6-echo,ip[6:2] & 0x1fff = 0,\
    ip[8] < 2,ip[0] & 0xf > 5,arp[7] = 2,ip6[6] = 58,udp[40] = 0,tcp[(tcp[12] >> 4) + 4] >= 2";
/// tcpdump counts a VLAN tag among a frame's bytes.
const OF_THE_FRAME: &str = "less 70,greater 70,len = 42,len - 14 > 60,ether host 02:00:00:00:00:01,\
    ether src 2:0:0:0:0:2,ether dst host ff:ff:ff:ff:ff:ff,ether src and dst 02:00:00:00:00:01,broadcast,multicast,\
    ether multicast,ether proto 0x806,ether proto \\ip6 ,ether[0] & 1 = 0,ether[12:2] = 0x800";

pub struct Writer {
    pub dice: Rng,
    /// The frames have VLAN tags.
    pub tagged: bool,
}

impl Writer {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        pick(&mut self.dice, choices)
    }

    fn one_of(&mut self, list: &str) -> String {
        self.pick(&list.split(',').collect::<Vec<_>>()).into()
    }

    fn value(&mut self, kind: &str) -> &'static str {
        match kind {
            "net" => self.pick(&NETS),
            "port" => self.pick(&["0", "53", "80", "0x51", "0120", "65535", "domain", "https"]),
            "portrange" => self.pick(&["1-80", "81-443", "443-53", "0-65535"]),
            _ => self.pick(&HOSTS),
        }
    }

    fn joint(&mut self) -> &'static str {
        self.pick(&[" and ", " or ", " or ", "&&", " || "])
    }

    /// Bytes of a header, and up to two operations on them.
    fn sum(&mut self) -> String {
        let (header, size) = (self.one_of("ip,ip6,tcp,udp,icmp,arp"), self.pick(&["", ":1", ":2", ":4"]));
        let bytes = format!("{header}[{}{size}]", self.dice.u8(..26));
        (0..self.dice.u8(..3)).fold(bytes, |left, _| {
            format!("{left} {} {}", self.one_of("+,-,*,/,%,&,|,^,<<,>>"), self.pick(&[1, 2, 3, 7]))
        })
    }

    fn term(&mut self, depth: u8) -> String {
        match self.dice.u8(..14) {
            0 => format!("{}{}", self.pick(&["not ", "!"]), self.term(depth)),
            1 if depth > 0 => format!("({})", self.expression(depth - 1)),
            2..=4 => self.one_of(PROTOCOLS),
            5 => self.one_of(BYTE_TESTS),
            6 => format!("{} {} {}", self.sum(), self.one_of("=,==,!=,<,<=,>,>="), self.one_of("0,1,0x10,80,300")),
            7 | 8 if !self.tagged => self.one_of(OF_THE_FRAME),
            _ => self.qualified(),
        }
    }

    fn qualified(&mut self) -> String {
        let kind = self.pick(&["host", "net", "port", "portrange", ""]);
        let protocols: &[&str] =
            if kind.starts_with("port") { &["", "tcp", "udp"] } else { &["", "", "", "", "", "ip", "ip6"] };
        let sides = ["src", "dst", "src or dst", "dst and src", "", ""];
        let side = self.pick(if kind.is_empty() { &sides[..4] } else { &sides });
        let head = format!("{} {side} {kind}", self.pick(protocols));
        let (first, second, joint) = (self.value(kind), self.value(kind), self.joint());
        match self.dice.u8(..10) {
            0 => format!("{head} {first}{joint}{second}"),
            1 => format!("{head} ({first}{joint}not {second})"),
            2 => format!("{head} not {first}"),
            3 => format!("{head} {first} and (not udp dst port 22){joint}{second}"),
            _ => format!("{head} {first}"),
        }
    }

    fn expression(&mut self, depth: u8) -> String {
        (0..self.dice.u8(..3)).fold(self.term(depth), |left, _| format!("{left}{}{}", self.joint(), self.term(depth)))
    }

    /// tcpdump looks behind a tag only after the word `vlan`.
    pub fn filter(&mut self) -> String {
        match self.tagged {
            true => format!("{} and ({})", self.one_of("vlan,vlan 7,vlan 4095"), self.expression(1)),
            false => self.expression(2),
        }
    }
}
