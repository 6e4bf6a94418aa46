//! What the evaluator works out from rules that the real tools loaded.

mod rules_support;

use std::time::Duration;

use lasthop::inventory::rules::Engines;
use lasthop::model::{
    Action, Answer, Basis, Candidate, Conntrack, Endpoint, Hook, Ip, Lack, NatMissOf, NearMissOf, RuleMatch,
    ServicesAt, ShadowedBy,
};
use rules_support::{Node, ruleset, run};
use rustix::time::{ClockId, clock_gettime};

const IPTABLES: [&str; 2] = ["iptables-nft", "iptables-legacy"];
const CLIENT: &str = "10.42.1.10:40000";

fn node_with(command: &str, rules: &str) -> Node {
    let node = Node::new();
    run(command, rules);
    node
}

fn kube_proxy_nodes() -> impl Iterator<Item = Node> {
    let modes = [
        ("iptables-nft-restore", "iptables.save"),
        ("iptables-legacy-restore", "iptables.save"),
        ("nft -f -", "nftables.nft"),
    ];
    modes.into_iter().map(|(command, name)| node_with(command, &ruleset(name)))
}

impl Node {
    fn infer(&mut self, packet: &Candidate, after: Option<&Ip>) -> Vec<RuleMatch> {
        let matches = self.book.infer(&self.netns, Engines::BOTH, packet, after);
        assert!(matches.iter().all(|matched| matched.basis == Basis::Inferred));
        matches.iter().map(|matched| (**matched).clone()).collect()
    }

    /// The rules for a SYN from the client that leaves the hook for another destination.
    fn translated(&mut self, hook: Hook, to: &str, backend: &str) -> Vec<RuleMatch> {
        self.infer(&self.syn(hook, CLIENT, to), Some(&self.syn(hook, CLIENT, backend).ip))
    }

    fn shadowed(&mut self, packet: Candidate, rule: &RuleMatch) -> Option<Vec<String>> {
        match self.book.answer(&self.netns, &ShadowedBy { packet, rule: rule.clone() }.into())? {
            Answer::ShadowedBy(walk) => Some(places(&walk)),
            other => panic!("{other:?}"),
        }
    }

    /// The near miss for a SYN that FORWARD drops.
    fn near_miss(&mut self) -> Option<(String, String)> {
        let packet = self.syn(Hook::Forward, CLIENT, "10.42.2.10:8080");
        let rule = self.infer(&packet, None).pop().unwrap();
        assert_eq!(rule.rule.action, Action::Drop);
        match self.book.answer(&self.netns, &NearMissOf { packet, rule }.into()) {
            Some(Answer::NearMissOf(miss)) => miss.map(|miss| (miss.rule.rule.place(), miss.failed)),
            other => panic!("{other:?}"),
        }
    }
}

fn places(matches: &[RuleMatch]) -> Vec<String> {
    matches.iter().map(|matched| matched.rule.place()).collect()
}

fn endpoint(text: &str) -> Endpoint {
    text.parse::<std::net::SocketAddr>().unwrap().into()
}

fn dnat(matches: &[RuleMatch]) -> Option<&RuleMatch> {
    matches.iter().find(|matched| matches!(matched.rule.action, Action::Dnat(_)))
}

#[test]
fn the_header_after_the_hook_settles_which_backend_chance_chose() {
    for mut node in kube_proxy_nodes() {
        for backend in ["10.42.1.11:8080", "10.42.2.10:8080"] {
            let matches = node.translated(Hook::Prerouting, "10.43.0.82:80", backend);
            let rule = &dnat(&matches).unwrap().rule;
            assert_eq!(rule.action, Action::Dnat(Some(endpoint(backend))));
            assert_eq!(rule.service.as_ref().unwrap().name, "shop/pair");
        }
        assert_eq!(dnat(&node.translated(Hook::Prerouting, "10.43.0.82:80", "10.42.9.9:8080")), None);
    }
}

#[test]
fn nat_rules_are_only_for_a_first_packet() {
    for mut node in kube_proxy_nodes() {
        let mut packet = node.syn(Hook::Prerouting, CLIENT, "10.43.0.80:80");
        packet.conntrack.as_mut().unwrap().status = Conntrack::CONFIRMED | Conntrack::DST_NAT;
        let after = node.syn(Hook::Prerouting, CLIENT, "10.42.2.10:8080").ip;
        assert_eq!(dnat(&node.infer(&packet, Some(&after))), None);
    }
}

#[test]
fn a_service_without_endpoints_is_named_by_the_rule_that_turns_it_away() {
    for mut node in kube_proxy_nodes() {
        run("ip address add 192.0.2.1/32 dev lo", "");
        for (hook, to, name, lack, action) in [
            (Hook::Forward, "10.43.0.83:80", "shop/empty", Lack::Endpoints, Action::Reject),
            (Hook::Input, "192.0.2.1:30084", "shop/edge", Lack::LocalEndpoints, Action::Drop),
        ] {
            let matches = node.infer(&node.syn(hook, "198.51.100.7:40000", to), None);
            assert_eq!(matches.last().unwrap().rule.action, action);
            let tag = matches.iter().find_map(|matched| matched.rule.service.clone()).unwrap();
            assert_eq!((tag.name.as_str(), tag.lacks), (name, Some(lack)));
        }
    }
}

#[test]
fn services_have_the_same_ports_in_every_mode() {
    for mut node in kube_proxy_nodes() {
        let mut at = |text| {
            let question = ServicesAt { namespace: node.netns.id(), endpoint: endpoint(text) }.into();
            let Some(Answer::ServicesAt(ports)) = node.book.answer(&node.netns, &question) else { panic!("no answer") };
            let worded = ports
                .iter()
                .map(|port| format!("{} {} {} {}", port.name, port.protocol, port.port, port.backends.len()));
            worded.collect::<Vec<_>>()
        };
        assert_eq!(at("10.43.0.82:1"), ["shop/pair tcp 80 2"]);
        assert_eq!(at("10.43.0.10:53"), ["shop/dns udp 53 1"]);
        assert_eq!(at("10.43.0.83:80"), ["shop/empty tcp 80 0"]);
        assert_eq!(at("192.0.2.1:30080"), ["shop/web tcp 30080 1"]);
        assert_eq!(at("10.43.0.99:80"), [""; 0]);
    }
}

#[test]
fn a_stale_host_port_shadows_the_live_one() {
    for tool in IPTABLES {
        let mut node = node_with(&format!("{tool}-restore"), &ruleset("portmap-stale.save"));
        let packet = node.syn(Hook::Output, "127.0.0.1:40000", "127.0.0.1:80");
        let after = node.syn(Hook::Output, "127.0.0.1:40000", "10.42.1.2:8080").ip;
        let stale = dnat(&node.infer(&packet, Some(&after))).unwrap().clone();
        let live = ["nat OUTPUT #1", "nat CNI-HOSTPORT-DNAT #2", "nat CNI-DN-c511ed0dd7dade96e5bad #3"];
        assert_eq!(node.shadowed(packet.clone(), &stale).unwrap(), live);

        run(&format!("{tool} -t nat -D CNI-HOSTPORT-DNAT 2"), "");
        assert_eq!(node.shadowed(packet.clone(), &stale), Some(Vec::new()));
        run(&format!("{tool} -t nat -I {} -j LOG", stale.rule.chain), "");
        assert_eq!(node.shadowed(packet, &stale), None, "its position is now another rule's");
    }
}

#[test]
fn one_backend_does_not_shadow_another() {
    for mut node in kube_proxy_nodes() {
        let rule = dnat(&node.translated(Hook::Prerouting, "10.43.0.82:80", "10.42.1.11:8080")).unwrap().clone();
        assert_eq!(node.shadowed(node.syn(Hook::Prerouting, CLIENT, "10.43.0.82:80"), &rule), Some(Vec::new()));
    }
}

#[test]
fn of_two_engines_the_one_that_explains_the_translation_is_named() {
    let mut node = node_with("iptables-nft-restore", &ruleset("iptables.save"));
    run("iptables-legacy -t nat -A OUTPUT -d 10.43.0.81 -p tcp -j DNAT --to 10.42.1.99:8080", "");
    let legacy = dnat(&node.translated(Hook::Output, "10.43.0.81:80", "10.42.1.99:8080")).unwrap().clone();
    assert_eq!(legacy.rule.place(), "nat OUTPUT #1");
    let hidden = node.shadowed(node.syn(Hook::Output, CLIENT, "10.43.0.81:80"), &legacy).unwrap();
    assert_eq!(hidden.last().unwrap(), "nat KUBE-SEP-EZOJ22FGZCIHJ62E #2");
    let nft = node.translated(Hook::Output, "10.43.0.81:80", "10.42.1.11:8080");
    assert_eq!(dnat(&nft).unwrap().rule.chain, "KUBE-SEP-EZOJ22FGZCIHJ62E");
}

#[test]
fn ipv6_rules_are_told_apart_by_traffic_class_and_length() {
    let tests = [
        "-m dscp --dscp 9",
        "-m tos --tos 0x2c",
        "-m length --length 0:39",
        "-m length --length 81:200",
        "-m dscp --dscp 10 -m length --length 80",
    ];
    for tool in ["ip6tables-nft", "ip6tables-legacy"] {
        let mut node = node_with(&tests.map(|test| format!("{tool} -A FORWARD {test} -j DROP")).join("; "), "");
        let mut packet = node.syn(Hook::Forward, "[2001:db8::1]:40000", "[2001:db8::2]:80");
        (packet.ip.tos, packet.ip.length) = (10 << 2, 80);
        assert_eq!(places(&node.infer(&packet, None)), ["filter FORWARD #5"]);
    }
}

#[test]
fn two_rules_that_may_each_have_dropped_a_packet_are_not_blamed() {
    for tool in IPTABLES {
        let chance = format!("{tool} -A guard -m statistic --mode random --probability 0.5 -j DROP");
        let mut node = node_with(&format!("{tool} -N guard; {tool} -A FORWARD -j guard; {chance}"), "");
        let packet = node.syn(Hook::Forward, CLIENT, "10.42.2.10:8080");
        assert_eq!(places(&node.infer(&packet, None)), ["filter FORWARD #1", "filter guard #1"]);
        assert_eq!(
            places(&node.infer(&packet, Some(&packet.ip))),
            ["filter FORWARD #1", "filter FORWARD, policy ACCEPT"]
        );
        run(&chance, "");
        assert_eq!(places(&node.infer(&packet, None)), ["filter FORWARD #1"]);
    }
}

#[test]
fn a_near_miss_names_the_one_condition_that_failed() {
    for tool in IPTABLES {
        for (rule, failed) in [
            ("-m set --match-set friends src -j ACCEPT", Some("source 10.42.1.10 is not in set friends")),
            ("-p tcp --dport 80 -j ACCEPT", Some("destination port 8080 is not 80")),
            ("-p tcp -m multiport --dports 80,90:99 -j ACCEPT", Some("destination port 8080 is not in 80, 90-99")),
            ("-p udp --dport 8080 -j ACCEPT", Some("protocol tcp is not udp")),
            ("-s 10.42.8.0/21 -j ACCEPT", Some("source 10.42.1.10 is not in 10.42.8.0/21")),
            ("! -s 10.42.0.0/16 -j ACCEPT", Some("source 10.42.1.10 is in 10.42.0.0/16")),
            ("-i cni+ -j ACCEPT", Some("input device eth0 is not cni*")),
            ("-d 10.42.2.10 -p tcp --dport 22 -j ACCEPT", Some("destination port 8080 is not 22")),
            ("-d 10.42.2.11 -p tcp --dport 8080 -j ACCEPT", Some("destination 10.42.2.10 is not 10.42.2.11")),
            ("-p tcp --dport 22 -j ACCEPT", None),
            ("-d 10.42.2.11 -p tcp -j ACCEPT", None),
            ("-p udp --dport 80 -j ACCEPT", None),
            ("-p tcp --dport 80 -j LOG", None),
            ("-p icmp -j ACCEPT", None),
        ] {
            let mut node = node_with("ipset create friends hash:ip; ipset add friends 10.42.1.11", "");
            run(
                &format!("{tool} -A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT; {tool} -A FORWARD {rule}"),
                "",
            );
            run(&format!("{tool} -P FORWARD DROP"), "");
            let expected = failed.map(|failed| ("filter FORWARD #2".to_owned(), failed.to_owned()));
            assert_eq!(node.near_miss(), expected, "{tool} {rule}");
        }
    }
}

#[test]
fn a_near_miss_in_nftables_names_its_set() {
    let rules = "table inet wall {
        set friends { type ipv4_addr; flags interval; elements = { 10.42.2.0/24 }; }
        chain passing { type filter hook forward priority 0; iif lo accept; ip saddr @friends tcp dport 8080 accept; drop; }
    }";
    let miss = node_with("nft -f -", rules).near_miss().unwrap();
    assert_eq!(miss, ("inet wall passing #2".to_owned(), "source 10.42.1.10 is not in set friends".to_owned()));
}

#[test]
fn ipsets_of_the_ipvs_mode_are_tested_by_the_kernel() {
    for tool in IPTABLES {
        let mut node = node_with("ipset restore", &ruleset("ipvs.ipset.save"));
        run(&format!("{tool}-restore"), &ruleset("ipvs.iptables.save"));
        run("ip address add 192.0.2.1/32 dev lo", "");
        let mut passes = |hook, from, to, place: &str| {
            let packet = node.syn(hook, from, to);
            places(&node.infer(&packet, Some(&packet.ip))).contains(&place.to_owned())
        };
        assert!(passes(Hook::Prerouting, CLIENT, "10.43.0.80:80", "nat KUBE-SERVICES #4"));
        assert!(!passes(Hook::Prerouting, CLIENT, "10.43.0.80:81", "nat KUBE-SERVICES #4"));
        assert!(passes(Hook::Prerouting, CLIENT, "192.0.2.1:30080", "nat KUBE-NODE-PORT #2"));
        assert!(passes(Hook::Postrouting, "10.42.1.11:40000", "10.42.1.11:8080", "nat KUBE-POSTROUTING #1"));
        assert!(!passes(Hook::Postrouting, CLIENT, "10.42.1.11:8080", "nat KUBE-POSTROUTING #1"));
    }
}

#[test]
fn a_service_may_choose_its_backend_from_one_map() {
    let rules = "table ip kube-proxy {
        chain service-ABCDEFGH-shop/web/tcp/http {
            meta l4proto tcp dnat ip to numgen random mod 2 map { 0 : 10.42.1.11 . 8080, 1 : 10.42.2.10 . 8081 }
        }
        map service-ips {
            type ipv4_addr . inet_proto . inet_service : verdict
            elements = { 10.43.0.80 . tcp . 80 : goto service-ABCDEFGH-shop/web/tcp/http }
        }
    }";
    let mut node = node_with("nft -f -", rules);
    let question = ServicesAt { namespace: node.netns.id(), endpoint: endpoint("10.43.0.80:80") }.into();
    let Some(Answer::ServicesAt(ports)) = node.book.answer(&node.netns, &question) else { panic!("no answer") };
    assert_eq!(ports[0].backends, ["10.42.1.11:8080", "10.42.2.10:8081"].map(endpoint));
}

#[test]
fn rules_that_changed_since_the_packet_came_are_not_named() {
    let now = || Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap().as_nanos() as u64;
    let rules = |name: &str| {
        format!("*filter\n:guard -\n-A FORWARD -j guard\n-A guard -m comment --comment {name} -j DROP\nCOMMIT\n")
    };
    for tool in IPTABLES {
        let restore = format!("{tool}-restore");
        let mut node = node_with(&restore, &rules("old"));
        node.book.checkpoint(&node.netns);
        node.book.note_legacy(&node.netns);
        let packet = node.syn(Hook::Forward, CLIENT, "10.42.2.10:8080");
        let mut last_at = |time| node.book.infer_at(time, &node.netns, Engines::BOTH, &packet, None).pop().unwrap();
        assert!(last_at(now()).rule.text.contains("old"), "{tool}");

        let before = now();
        run(&restore, &rules("newer"));
        run(&format!("{tool} -A guard -j RETURN"), "");
        let rule = last_at(before).rule.clone();
        assert_eq!((rule.place().as_str(), &rule.action), ("filter FORWARD", &Action::Drop), "{tool}");
        assert!(rule.text.contains("changed") && rule.unread.is_some(), "{tool}: {rule:?}");
        assert!(last_at(now()).rule.text.contains("newer"), "{tool}");
    }
}

#[test]
fn the_nearest_nat_rule_is_one_that_would_have_translated() {
    for mut node in kube_proxy_nodes().take(IPTABLES.len()) {
        let mut nearest = |to: &str| {
            let packet = node.syn(Hook::Prerouting, CLIENT, to);
            match node.book.answer(&node.netns, &NatMissOf { packet }.into()) {
                Some(Answer::NatMissOf(miss)) => miss.map(|miss| (miss.rule.rule.service.unwrap().name, miss.failed)),
                other => panic!("{other:?}"),
            }
        };
        assert_eq!(nearest("10.43.0.80:81"), Some(("shop/web".into(), "destination port 81 is not 80".into())));
        assert_eq!(nearest("10.43.0.80:80"), None);
        assert_eq!(nearest("198.51.100.7:80"), None);
    }
}
