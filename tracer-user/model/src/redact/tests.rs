use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Icmp, Private, Protocol, Transport};

fn redacted(kind: Text, text: &str) -> String {
    Redactor::new(Secret::new(b"test")).text(kind, text)
}

/// Each has `NAME` where the user may have written anything.
const RULES_WITH_NAMES: &[&str] = &[
    "-i NAME ! -o NAME+ -m physdev --physdev-in NAME --physdev-out NAME -g NAME",
    "-m recent --update --seconds 60 --name NAME --mask 255.255.255.255 --rsource -j NAME",
    "-m recent --set --name my port NAME --rsource",
    "-m hashlimit --hashlimit-upto 3/min --hashlimit-name NAME -m nfacct --nfacct-name  NAME",
    "-m set --match-set NAME src -j SET --add-set NAME src --del-set NAME dst",
    "-m helper --helper NAME -j CT --helper NAME --timeout NAME",
    r#"-m cgroup --path "system.slice/NAME.service" -m cgroup --path NAME -m bpf --object-pinned /sys/fs/bpf/NAME"#,
    r#"-m string --string "NAME" --algo bm -m string --hex-string "|NAME|" -m u32 --u32 "0xc=0xNAME""#,
    r#"-m comment --comment NAME -m comment --comment "a \" port NAME" -j LOG --log-prefix "port NAME: ""#,
    "-m NAME [not decoded] -j NFLOG --nflog-prefix NAME",
    r#"iifname "NAME" oifname { "NAME", "NAME*" } ip saddr @NAME log prefix "port NAME " jump NAME"#,
    r#"counter name "NAME" quota name "NAME" ct helper set "NAME" flow add @NAME [object NAME] [set NAME]"#,
    r#"update @NAME { ip saddr timeout 1m } drop comment "a" port NAME "b""#,
    r#"tcp dport vmap { 80 comment "port NAME" : goto NAME, 81 : jump my port NAME }"#,
    r#"xt match "recent" --set --name NAME --rsource"#,
    "meta mark 0x00000001 @th,160,32 0xNAME",
    "goto endpoint-ABCD2345-NAME/NAME/tcp/NAME__192.0.2.9/8080",
];

#[test]
fn syntax_ports_marks_and_standard_names_stay() {
    for text in [
        "! -i cni0 -p tcp -m multiport --dports 80,8000:8080 -m mark ! --mark 0x4000/0x4000 -j KUBE-MARK-MASQ",
        "-m conntrack --ctstate RELATED,ESTABLISHED -m statistic --mode random --probability 0.50000000000 -j ACCEPT",
        r#"-o flannel.1 -m comment --comment "kubernetes service portals" -j REJECT --reject-with icmp-port-unreachable"#,
        "-m recent --set --name DEFAULT --mask ffff:ffff:ffff:ffff:: --rsource -j SET --exist --timeout 30",
        r#"iifname . tcp dport vmap { "eth0" . 22 : jump input, "veth*" . 1024-65535 : drop } meta mark set 0x00004000"#,
        "ip daddr @cluster-ips tcp flags & (syn | ack) == syn limit rate 10/second update @allow { ip saddr timeout 1m30s }",
        "tcp port 80 and not (host 127.0.0.1 or net 0.0.0.0/0)",
    ] {
        assert_eq!(redacted(Text::Rule, text), text);
    }
    for (kind, text) in [
        (Text::RoutingRule, "32765: not from all fwmark 0xca6c iif lo lookup 51820 suppress_prefixlength 0"),
        (Text::FailedCondition, "input device eth0 with destination port 80 is not in the rule's list"),
        (Text::Message, "548 flows were shed whole, for want of room or events"),
        (Text::Message, "in 3 namespaces, hooks and rules are unseen: the limit of 1024 open files is too low"),
        (Text::BpfProgram, "matchall pref 49152"),
        (Text::BpfProgram, "tcx id 7"),
        (Text::BpfProgram, "bpf cil_from_container"),
        (Text::KernelRelease, "6.12.122+deb12-amd64"),
        (Text::Name, "nginx (pid 4120)"),
        (Text::Name, "/proc/4120/ns/net"),
        (Text::Name, "net:[4026531840]"),
        (Text::SysctlPath, "net/ipv4/conf/all/rp_filter"),
    ] {
        assert_eq!(redacted(kind, text), text);
    }
}

#[test]
fn a_name_has_one_replacement_everywhere() {
    let name = redacted(Text::Name, "store/local");
    assert!(!name.contains("store") && !name.contains("local"), "{name}");
    assert!(redacted(Text::Rule, r#"comment "store/local:http has no endpoints""#).contains(&name));
    assert!(redacted(Text::Identifier, "service-ABCD2345-store/local/tcp/").contains(&name));
    assert!(redacted(Text::Message, "store/local has no hook programs").contains(&name));
    assert_eq!(redacted(Text::Target, "svc/store/local:80"), format!("svc/{name}:80"));
    assert_eq!(redacted(Text::Name, "/run/netns/worker-7"), format!("/run/netns/{}", redacted(Text::Name, "worker-7")));
    let device = redacted(Text::Device, "v-till");
    assert_eq!(
        redacted(Text::SysctlPath, "net/ipv4/conf/v-till/rp_filter"),
        format!("net/ipv4/conf/{device}/rp_filter")
    );
    assert_eq!(redacted(Text::Rule, "-i v-till"), format!("-i {device}"));

    let mut private = Private("store/local".into());
    private.redact(&mut Redactor::new(Secret::new(b"test")));
    assert_eq!(private.0, name);
}

#[test]
fn a_hash_becomes_another_of_the_same_form() {
    for (prefix, hash) in
        [("KUBE-SVC-", "67NZLRHBNDSAWJRO"), ("CNI-DN-", "c511ed0dd7dade96e5bad"), ("veth", "1a2b3c4d")]
    {
        let shown = redacted(Text::Identifier, &format!("{prefix}{hash}"));
        assert!(shown.strip_prefix(prefix).is_some_and(|other| other.len() == hash.len() && other != hash), "{shown}");
    }
}

#[test]
fn a_subnet_still_holds_its_addresses() {
    let subnet: IpNet = redacted(Text::Rule, "198.51.0.0/16").parse().unwrap();
    assert_eq!(subnet, subnet.trunc());
    assert!(subnet.contains(&redacted(Text::Rule, "198.51.100.7").parse::<IpAddr>().unwrap()));
}

#[test]
fn the_gateway_in_an_icmp_redirect_is_replaced() {
    let Record::Sighting(sighting) = &crate::recording::sample::records(1)[3] else { panic!("no sighting") };
    let redirect = Transport::Icmp(Icmp { kind: 5, code: 1, rest: u32::from_be_bytes([198, 51, 100, 77]) });
    let mut ip = crate::Ip { protocol: Protocol::ICMP, transport: redirect, ..sighting.headers.ip };
    ip.redact(&mut Redactor::new(Secret::new(b"test")));
    let gateway = IpAddr::from(ip.icmp().unwrap().rest.to_be_bytes());
    assert_eq!(gateway.to_string(), redacted(Text::Rule, "198.51.100.77"));
}

#[test]
fn a_varied_secret_never_leaves_a_network_as_it_was() {
    let mode = crate::Mode::Watch { filter: "net 10.42.0.0/16".into(), losses: false };
    let header = Header { mode, ..crate::recording::sample::header() };
    let unchanged = |mut redactor: Redactor| redactor.header(&header).mode == header.mode;
    let unlucky =
        (0..u16::MAX).map(|seed| Secret::new(&seed.to_le_bytes())).find(|secret| unchanged(Redactor::new(*secret)));
    assert!(!unchanged(Redactor::avoiding(unlucky.unwrap(), &header, &[])));
}

#[test]
fn a_varied_secret_does_not_move_a_network_onto_the_subnet_of_another_address() {
    let mode = crate::Mode::Watch { filter: "net 10.42.0.0/16 or host 10.43.0.80".into(), losses: false };
    let header = Header { mode, ..crate::recording::sample::header() };
    let collides = |mut redactor: Redactor| format!("{:?}", redactor.header(&header).mode).contains("10.43.0.0/16");
    let unlucky =
        (0..u16::MAX).map(|seed| Secret::new(&seed.to_le_bytes())).find(|secret| collides(Redactor::new(*secret)));
    assert!(!collides(Redactor::avoiding(unlucky.unwrap(), &header, &[])));
}

#[test]
fn a_rule_that_was_not_read_still_says_why() {
    let records = crate::recording::sample::records(40);
    let matched =
        records.iter().find_map(|record| if let Record::Sighting(sighting) = record { sighting.rule() } else { None });
    let why = "the ruleset changed during the trace";
    let text = format!("rule with handle 7 ({why})");
    let mut rule = crate::Rule { text: text.clone(), unread: Some(why.into()), ..matched.unwrap().rule.clone() };
    rule.redact(&mut Redactor::new(Secret::new(b"test")));
    assert_eq!((rule.text, rule.unread.as_deref()), (text, Some(why)));
}

#[test]
fn the_cache_is_bounded() {
    let mut redactor = Redactor::new(Secret::new(b"test"));
    for number in 0..2 * MAX_CACHED / ENTRY_SIZE {
        redactor.shared(&Arc::new(number as u64));
    }
    assert!(redactor.cache.shared.len() <= MAX_CACHED / ENTRY_SIZE);
}

const KINDS: [Text; 9] = [
    Text::Name,
    Text::Device,
    Text::Identifier,
    Text::Process,
    Text::BpfProgram,
    Text::Rule,
    Text::FailedCondition,
    Text::Message,
    Text::Target,
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn no_name_or_string_of_a_rule_stays(name in "48[0-9]{2}|[0-9]{16}|acme[a-z]{0,4}|Acme_[0-9]{1,2}|acmé|[$%!#]{4}") {
        // The kernel names a match after its module, which is never a number.
        let is_number = name.parse::<u64>().is_ok();
        for rule in RULES_WITH_NAMES.iter().map(|rule| if is_number { rule.replace("-m NAME ", "") } else { rule.to_string() }) {
            let shown = redacted(Text::Rule, &rule.replace("NAME", &name));
            prop_assert!(!shown.contains(&name), "{} became {}", rule, shown);
        }
        for (kind, text) in [
            (Text::RoutingRule, "100: from all iif NAME oif NAME lookup main"),
            (Text::FailedCondition, "input device NAME is not NAME"),
            (Text::FailedCondition, "source port 80 is not in set NAME"),
            (Text::BpfProgram, "bpf NAME"),
            (Text::SysctlPath, "net/ipv4/conf/NAME/rp_filter"),
            (Text::Message, "hooks and rules in NAME: cannot read \"/home/NAME/config\""),
        ] {
            let shown = redacted(kind, &text.replace("NAME", &name));
            prop_assert!(!shown.contains(&name), "{} became {}", text, shown);
        }
    }

    #[test]
    fn an_address_goes_however_it_is_written(before in r#"(ip|x|é|[ -~]{0,6}[ "=,\[_-])?"#, after in r#"(x|[ ":,/\]_-][ -~]{0,6})?"#) {
        let spellings = [
            ("198.51.100.77", "51.100"), ("198-51-100-77", "51-100"), ("198_51_100_77", "51_100"), ("0xc633644d", "c633"),
            ("2001:db8:7777::5", "7777"), ("2001-db8-7777--5", "7777"), ("2001.db8.7777..5", "7777"),
            ("ff3e:30:2001:db8:7777::1", "7777"), ("240.51.100.77", "51.100"),
            ("52:54:00:ab:cd:ef", "ab:cd"), ("52-54-00-ab-cd-ef", "ab-cd"),
        ];
        for (address, part) in spellings {
            let text = format!("{before}{address}{after}");
            // A rule has an address that touches a letter only in a name or a string.
            for (kind, text) in KINDS.map(|kind| (kind, if kind == Text::Rule { format!("comment \"{text}\"") } else { text.clone() })) {
                let text = if kind == Text::FailedCondition { format!("input device {text}") } else { text };
                let shown = redacted(kind, &text);
                prop_assert!(!shown.contains(part), "{:?} {} became {}", kind, text, shown);
            }
        }
    }

    #[test]
    fn no_text_causes_a_panic(text in r#"(comment |jump |--name |@|\[|::|1\.2\.3\.4|["\\ ,{}é/-]|[a-z0-9]){0,12}"#) {
        for kind in KINDS.into_iter().filter(|kind| *kind != Text::Process && *kind != Text::Target) {
            prop_assert_eq!(redacted(kind, &text).is_empty(), text.is_empty());
        }
    }
}
