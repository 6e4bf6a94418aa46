use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn taught(names: &[&str], texts: &[&str]) -> Scrubber {
    let mut scrubber = Scrubber::new(Secret::new(b"test"));
    names.iter().for_each(|name| drop(scrubber.name(name)));
    texts.iter().for_each(|text| drop(scrubber.syntax(text)));
    scrubber.finish_learning(true);
    scrubber
}

#[test]
fn nothing_private_stays_in_rule_text() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        (
            r#"-d 198.51.100.80/32 -p tcp -m comment --comment "store/till:admin cluster IP" -j KUBE-SVC-67NZLRHBNDSAWJRO"#,
            &["198.51.100", "store", "till", "admin", "67NZ"],
            &["-p tcp -m comment --comment \"", " cluster IP\" -j KUBE-SVC-", ".80/32"],
        ),
        (
            "goto endpoint-ABCD2345-books/local/tcp/admin__192.0.2.9/8080",
            &["ABCD2345", "books", "local", "admin", "192.0.2"],
            &["goto endpoint-", "/tcp/", ".9/8080"],
        ),
        ("endpoint-ABCD2345-books/index/tcp/__2001.db8.77..5/80", &["db8", "index"], &["/tcp/__"]),
        ("ip6 daddr 2001:db8:77::/48 dnat to [2001:db8:77::5]:80", &["db8"], &["::/48 dnat to [", "]:80"]),
        ("--mac-source 52:54:00:AB:CD:EF -m comment --comment acme -j DROP", &["AB:CD", "ab:cd", "acme"], &["-j DROP"]),
        (r#"--comment "name: \"acme\" id: \"globex\"" -i v-till"#, &["acme", "globex", "till"], &["-i v-"]),
        ("192.0.2.1-192.0.2.9 @nh,96,32 0xc0000201 mark 0x4000", &["192.0.2", "c0000201"], &["mark 0x4000"]),
    ];
    for (text, gone, kept) in cases {
        let scrubbed = taught(&["store/till"], &[text]).syntax(text);
        assert!(!gone.iter().any(|word| scrubbed.contains(word)), "{scrubbed}");
        assert!(kept.iter().all(|word| scrubbed.contains(word)), "{scrubbed}");
    }
}

#[test]
fn a_name_has_one_stand_in_everywhere() {
    let mut scrubber = taught(&["store/till", "worker-7.acme.example"], &[]);
    let name = scrubber.name("store/till");
    assert!(scrubber.syntax(r#"comment "store/till -> x""#).contains(&name));
    assert!(scrubber.syntax("service-ABCD2345-store/till/tcp/").contains(&name));
    assert!(scrubber.private("svc/store/till").contains(&name));
    assert_eq!(scrubber.private("/run/netns/worker-7"), format!("/run/netns/{}", scrubber.name("worker-7")));
    let device = scrubber.device("v-till");
    assert_eq!(scrubber.sysctl("net/ipv4/conf/v-till/rp_filter"), format!("net/ipv4/conf/{device}/rp_filter"));
}

#[test]
fn a_name_that_is_a_keyword_goes_only_where_it_is_a_name() {
    let mut scrubber = taught(&["store/local", "node-a"], &[]);
    assert_eq!(scrubber.syntax("fib daddr type local"), "fib daddr type local");
    let named =
        [scrubber.device("v-local"), scrubber.private("/run/netns/local node-a"), scrubber.syntax("store/local")];
    assert!(!named.iter().any(|text| text.contains("local") || text.contains("node-a")), "{named:?}");
}

#[test]
fn command_lines_keep_only_common_words() {
    let mut scrubber = taught(&[], &[]);
    let scrubbed = scrubber.private("curl -sS -uroot:hunter2 http://pay.acme.example:8080/v1?token=s3cr3t net 198.51");
    assert!(scrubbed.starts_with("curl -sS -") && scrubbed.contains(" http://") && scrubbed.contains(":8080/"));
    assert!(!["root", "hunter2", "pay", "acme", "s3cr3t", "198.51"].iter().any(|word| scrubbed.contains(word)));
}

#[test]
fn a_subnet_still_holds_its_addresses() {
    let mut scrubber = taught(&[], &[]);
    let subnet: IpNet = scrubber.syntax("198.51.0.0/16").parse().unwrap();
    assert_eq!(subnet, subnet.trunc());
    assert!(subnet.contains(&scrubber.syntax("198.51.100.7").parse::<IpAddr>().unwrap()));
    assert_eq!(scrubber.syntax("127.0.0.1 0.0.0.0/0 255.255.255.0 ::1"), "127.0.0.1 0.0.0.0/0 255.255.255.0 ::1");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn an_address_goes_whatever_is_around_it(before in r#"(.{0,12}[ "=,\[_-])?"#, after in r#"([ ":,/\]-].{0,12})?"#) {
        let text = format!("{before} 198.51.100.77{after}");
        let mut scrubber = taught(&[], &[&text]);
        for scrubbed in [scrubber.syntax(&text), scrubber.private(&text), scrubber.name(&text)] {
            prop_assert!(!scrubbed.contains("198.51.100"), "{}", scrubbed);
        }
    }
}
