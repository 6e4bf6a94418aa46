//! The parser's readings and refusals. What a filter matches is held against tcpdump in the `tests` crate.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracer_common::filter::ACCEPT;

use super::*;

fn parse(text: &str) -> Result<Filter> {
    Filter::parse(&[text.into()])
}

#[test]
fn short_forms_are_written_out() {
    for (text, full) in [
        (" ", ""),
        ("tcp dst port 80 or 443", "tcp dst port 80 or tcp dst port 443"),
        ("tcp or udp and port domain", "(tcp or udp) and port 53"),
        ("!(tcp||udp)&&ip6", "not (tcp or udp) and ip6"),
        ("port not (80 or 0x51)", "not (port 80 or port 81)"),
        ("src 192.0.2.1 and (port 80) or 192.0.2.2", "(src host 192.0.2.1 and port 80) or src host 192.0.2.2"),
        ("dst or src net 198.51", "net 198.51.0.0/16"),
        ("net 192.0.2.0 mask 255.0.255.0", "net 192.0.2.0 mask 255.0.255.0"),
        ("ip6 net 2001:DB8:: / 32", "net 2001:db8::/32"),
        ("portrange 90-80 or port http", "portrange 80-90 or tcp port 80"),
        ("TCP And Port 80", "tcp and port 80"),
        ("tcp[tcpflags]&(tcp-syn|tcp-ack)==tcp-syn", "tcp[13] & 18 = 2"),
        ("(ip[2:2]-20)>=len/2 or (udp)", "ip[2:2] - 20 >= len / 2 or udp"),
        ("ip proto \\gre or VLAN 7 and not vlan", "(ip proto 47 or vlan 7) and not vlan"),
        ("ether src 2:0:5e:0:53:1 or ether proto 0x806", "ether src host 02:00:5e:00:53:01 or arp"),
        ("mark 16384/0x4000 and less 0x40", "mark 0x4000/0x4000 and less 64"),
    ] {
        assert_eq!(parse(text).unwrap().to_string(), full);
    }
}

#[test]
fn quoting_does_not_matter() {
    let words = ["(", "port", "80 or", "443)"].map(String::from);
    assert_eq!(Filter::parse(&words).unwrap(), parse("port 80 or port 443").unwrap());
}

#[test]
fn a_mistake_is_named_with_its_remedy() {
    for (text, message) in [
        ("mpls 100", "cannot have \"mpls\""),
        ("vlan 4096", "from 0 to 4095"),
        ("ip proto 256", "from 0 to 255"),
        ("ether proto 0x88cc", "only ip, ip6 and arp"),
        ("ether host 192.0.2.1", "is not a MAC"),
        ("mark 3/1", "write \"mark 0x1/0x1\""),
        ("tcp[13] & 2", "lacks its ="),
        ("tcp[13:3] = 2", "1, 2 or 4 bytes"),
        ("tcp[13 = 2", "lacks a ']'"),
        ("tcp[flags] = 2", "cannot have \"flags\""),
        ("len / 0 = 1", "divides by zero"),
        ("len = len + (len + (len + len))", "longest part first"),
        (&format!("len{} = 1", " + len".repeat(1000)), "more than 32 steps"),
        ("prot 80", "cannot have \"prot\""),
        ("192.0.2.1:80", "write \"host 192.0.2.1 and port 80\""),
        ("(port 80) or 81", "write \"port 81\""),
        ("host 192.0.2.1 or 80", "write \"port 80\""),
        ("host 192.0.2.1 port 80", "needs \"and\" or \"or\" before \"port\""),
        ("host example.com", "is not an address"),
        ("host 192.0.2.0/24", "write \"net 192.0.2.0/24\""),
        ("net 192.0.2.1/24", "write \"net 192.0.2.0/24\""),
        ("net 192.0.2.0/33", "from 0 to 32"),
        ("port 65536", "from 0 to 65535"),
        ("port 80-90", "write \"portrange 80-90\""),
        ("tcp host 192.0.2.1", "put \"and\" between"),
        ("port", "ends too soon"),
        ("(tcp", "lacks a ')'"),
        ("tcp)", "a ')' too many"),
        (&"(".repeat(200), "nested more than 128"),
        (&format!("port 1{}", " or 2".repeat(32)), "needs 66 tests, and the limit is 64"),
        (&"tcp or ".repeat(2000), "longer than 8192"),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
}

#[test]
fn a_name_stands_for_each_of_its_addresses() {
    let look_up = |name: &str| match name {
        "web.example" => Ok(vec![[192, 0, 2, 1].into(), [192, 0, 2, 2].into(), "2001:db8::1".parse()?]),
        _ => anyhow::bail!("no {name}"),
    };
    let read = |text: &str| {
        Filter::parse_with(&[text.into()], Some(&look_up))
            .map_or_else(|error| error.to_string(), |filter| filter.to_string())
    };
    assert_eq!(read("dst web.example"), "dst host 192.0.2.1 or dst host 192.0.2.2 or dst host 2001:db8::1");
    assert_eq!(read("not ip6 host web.example"), "not host 2001:db8::1");
    assert_eq!(read("host db.example"), "no db.example");
    assert!(read("host 192.0.2.999").contains("is not an address"));
}

#[test]
fn arp_and_groups_are_followed_only_if_asked_for() {
    let asks = |text| parse(text).map(|filter| (filter.asks_for_arp(), filter.asks_for_groups())).unwrap();
    assert_eq!(["", "not arp", "host 192.0.2.1", "udp and not multicast"].map(asks), [(false, false); 4]);
    assert_eq!(["arp or icmp", "arp[7] = 1"].map(asks), [(true, true); 2]);
    assert_eq!(["vrrp", "dst host 224.0.0.251", "ip6 multicast"].map(asks), [(false, true); 3]);
}

fn token() -> impl Strategy<Value = String> {
    prop_oneof![
        8 => "(not |and |or |&&|\\|\\||!|\\(|\\))",
        8 => "(src |dst |src and dst |tcp |ip6 |)(port 80|portrange 1-9|net 192.0|host ::1|net ::/0|tcp|icmp) ",
        2 => "(host|net|port|mask|/|81|0|192.0.2.1|255.0.255.0) ",
        4 => "(tcp\\[13\\]|ip\\[2:2\\]|len|2|ether\\[len\\]) ?(&|-|%|<<|) ?(len|3|) ?(=|<|!=|) ?(len|3|) ",
        2 => "(vlan|vlan 7|arp|ip proto 47|esp|less 9|mark 1/1|broadcast|ether dst 2:0:0:0:0:1) ",
        1 => "[0-9a-fx.:/ -]{1,12}",
        1 => ".{1,3}",
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_refused_in_plain_words_or_read_back_alike(tokens in prop::collection::vec(token(), 0..10)) {
        for end in 0..=tokens.len() {
            match parse(&tokens[..end].concat()) {
                Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
                Ok(filter) => {
                    prop_assert_eq!(&parse(&filter.to_string()).unwrap(), &filter);
                    let program = filter.program();
                    for (index, test) in program.iter().enumerate() {
                        let forward = |jump: u8| jump >= ACCEPT || (index + 1..program.len()).contains(&jump.into());
                        prop_assert!([test.on_true, test.on_false, test.on_unknown].into_iter().all(forward));
                    }
                }
            }
        }
    }
}
