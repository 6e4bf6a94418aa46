//! What lasthop reads of a node, against what `ip`, `ss`, `bridge`, `tc` and `ipvsadm` say.

use std::net::{TcpListener, UdpSocket};
use std::path::Path;

use anyhow::{Context, Result};
use lasthop::inventory::namespaces::Namespaces;
use lasthop::inventory::netns::Netns;
use lasthop::inventory::node::Node;
use lasthop::inventory::{devices_with_tc, has_nfqueue};
use lasthop::model::*;
use serde_json::{Value, json};
use tests::lab::{Dropper, Lab};

use crate::harness::Test;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("inventory::namespaces", namespaces),
        Test::new("inventory::a_reused_id_gets_its_own_name", a_reused_id_gets_its_own_name).native_only().alone(),
        Test::new("inventory::links", links),
        Test::new("inventory::routes", routes),
        Test::new("inventory::pod_ranges", pod_ranges),
        Test::new("inventory::dead_ends", dead_ends),
        Test::new("inventory::neighbours_and_holders", neighbours_and_holders),
        Test::new("inventory::listeners", listeners),
        Test::new("inventory::programs_and_queues", programs_and_queues),
        Test::new("inventory::virtual_servers", virtual_servers).guest_only(),
    ]
}

fn netns(name: &str) -> Result<Netns> {
    Ok(Netns::open(&Path::new("/run/netns").join(name))?)
}

fn id(name: &str) -> Result<NetnsId> {
    Ok(netns(name)?.id())
}

fn ask<Q: Query<Answer: Clone>>(query: Q) -> Result<Q::Answer> {
    let question = query.into();
    let answer = Node::default().answer(&mut Namespaces::scan()?, &question);
    answer.as_ref().and_then(Q::unwrap).cloned().with_context(|| format!("no answer to {question:?}"))
}

fn listed(lab: &Lab, namespace: &str, line: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&lab.run(namespace, line)?)?)
}

fn index(lab: &Lab, namespace: &str, device: &str) -> Result<IfIndex> {
    Ok(serde_json::from_value(listed(lab, namespace, &format!("ip -j link show {device}"))?[0]["ifindex"].take())?)
}

fn a_reused_id_gets_its_own_name() -> Result<()> {
    let (lab, mut namespaces, mut ids) = (Lab::new()?, Namespaces::scan()?, Vec::new());
    tests::wait::until("an id to be used again", || {
        let name = format!("pod{}", ids.len());
        lab.add_namespaces(&[&name])?;
        let bundle = Path::new("/run/containerd/io.containerd.runtime.v2.task/k8s.io").join(&name);
        let specification = json!({
            "annotations": {"io.kubernetes.cri.sandbox-namespace": "shop", "io.kubernetes.cri.sandbox-name": name},
            "linux": {"namespaces": [{"type": "network", "path": format!("/run/netns/{name}")}]},
        });
        std::fs::create_dir_all(&bundle)?;
        std::fs::write(bundle.join("config.json"), specification.to_string())?;
        let new = id(&name)?;
        assert_eq!(namespaces.describe(new).context("no name")?.name, format!("shop/{name}"));
        lab.run("web", &format!("ip netns delete {name}"))?;
        let reused = ids.contains(&new);
        ids.push(new);
        Ok(reused)
    })
}

fn namespaces() -> Result<()> {
    let lab = Lab::new()?;
    let mut namespaces = Namespaces::scan()?;
    assert_eq!(namespaces.all()[0].id(), Netns::current()?.id());
    assert_eq!(namespaces.source("client")?.netns.id(), id("client")?);
    assert!(namespaces.source("cleint").unwrap_err().to_string().contains("did you mean \"client\""));
    let named = Namespace { name: "web".into(), path: Some("/run/netns/web".into()), own: false };
    assert_eq!(ask(NameOf { namespace: id("web")? })?, named);

    // A namespace that is newer than the scan is found, by its name and then by a process alone.
    lab.add_namespaces(&["late"])?;
    let late = id("late")?;
    assert!(namespaces.get(late).is_some());
    let sleeper = lab.start("late", "sleep 600")?;
    lab.run("web", "ip netns delete late")?;
    assert_eq!(namespaces.describe(late).context("late")?.name, format!("sleep (pid {})", sleeper.id()));
    assert_eq!(namespaces.source(&sleeper.id().to_string())?.netns.id(), late);

    // Having seen it does not keep it alive, and what is gone is not answered for.
    drop(sleeper);
    assert!(namespaces.get(late).is_none());
    let question = LinkAt { namespace: late, device: IfIndex(1) }.into();
    assert_eq!(Node::default().answer(&mut namespaces, &question), None);

    let sysctl = |namespace, path: &str| ask(Sysctl { namespace: id(namespace)?, path: path.into() });
    lab.sysctl("node-a", "ipv4/conf/flannel.1/rp_filter", "2")?;
    assert_eq!(sysctl("node-a", "net/ipv4/conf/flannel.1/rp_filter")?.as_deref(), Some("2"));
    assert_eq!(sysctl("web", "net/ipv4/conf/flannel.1/rp_filter")?, None);
    assert!(sysctl("web", "../version").is_err());
    Ok(())
}

fn links() -> Result<()> {
    let lab = Lab::new()?;
    lab.ip(
        "node-a",
        "link add any type vxlan external dstport 4789
         link add near up type veth peer far
         address add 198.51.100.1 peer 198.51.100.2 dev near
         link set v-local type bridge_slave hairpin off",
    )?;
    let namespace = id("node-a")?;
    let link = |name| ask(LinkAt { namespace, device: index(&lab, "node-a", name)? })?.context("no such link");
    let devices = listed(&lab, "node-a", "ip -j -d address")?;
    for device in &devices {
        let ours = link(device["ifname"].as_str().context("a name")?)?;
        let has = |flag: &str| device["flags"].as_array().is_some_and(|flags| flags.contains(&json!(flag)));
        let info = &device["linkinfo"];
        assert_eq!((ours.up, ours.carrier), (has("UP"), has("LOWER_UP")), "{ours:?}");
        assert_eq!(
            json!([ours.mtu, ours.qdisc, ours.hairpin]),
            json!([device["mtu"], device["qdisc"], info["info_slave_data"]["hairpin"]])
        );
        assert_eq!(json!(ours.kind.as_ref().filter(|kind| *kind != "loopback")), info["info_kind"]);
        assert!(device["link_type"] != "ether" || json!(ours.mac) == device["address"], "{ours:?}");
        assert_eq!(ours.master, device["master"].as_str().map(|name| index(&lab, "node-a", name)).transpose()?);
        let addresses: Vec<Value> = ours.addresses.iter().map(|net| json!([net.addr(), net.prefix_len()])).collect();
        for theirs in device["addr_info"].as_array().context("addresses")? {
            assert!(addresses.contains(&json!([theirs["local"], theirs["prefixlen"]])), "{theirs} in {ours:?}");
        }
    }
    assert_eq!(link("v-client")?.peer, Some((id("client")?, index(&lab, "client", "eth0")?)));
    assert_eq!(link("near")?.peer, Some((namespace, index(&lab, "node-a", "far")?)));
    assert_eq!(link("flannel.1")?.peer, None);
    assert_eq!(ask(LinkAt { namespace, device: IfIndex(9999) })?, None);
    assert_eq!(
        ask(TunnelsIn { namespace })?.into_iter().filter_map(|link| link.tunnel).collect::<Vec<_>>(),
        [
            Tunnel { vni: Some(1), port: 8472, local: "192.0.2.1".parse().ok(), remote: None },
            Tunnel { vni: None, port: 4789, local: None, remote: None }
        ]
    );
    Ok(())
}

/// For a packet from the client if `forwarded`, else from the node.
fn route(lab: &Lab, destination: &str, forwarded: bool, mark: u32) -> Result<Routing> {
    let input = forwarded.then(|| index(lab, "node-a", "cni0")).transpose()?;
    let source = "10.42.1.10".parse().ok().filter(|_| forwarded);
    ask(RouteTo { namespace: id("node-a")?, destination: destination.parse()?, source, input, mark })
}

fn rule_listed(lab: &Lab, priority: u32) -> Result<String> {
    Ok(lab
        .run("node-a", &format!("ip rule list priority {priority}"))?
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" "))
}

fn routes() -> Result<()> {
    let lab = Lab::new()?;
    let local = route(&lab, "192.0.2.1", true, 0)?;
    assert!(matches!(local, Routing::Found(Route { kind: RouteKind::Local, table: 255, rule: None, .. })), "{local:?}");
    lab.ip(
        "node-a",
        "address add 2001:db8::1/64 dev eth0 nodad
         route add 2001:db8:1::/48 via 2001:db8::2
         route add default via 192.0.2.9 table 1000
         rule add priority 10 fwmark 0x1/0xf goto 40
         rule add priority 20 fwmark 0x10/0xf0 lookup main suppress_prefixlength 0
         rule add priority 30 fwmark 0x10/0xf0 lookup 1000
         rule add priority 40 from 10.42.1.0/24 to 203.0.113.9 iif cni0 lookup 1000",
    )?;
    for (destination, forwarded, mark, rule) in [
        ("10.42.2.10", true, 0, None),
        ("10.42.1.11", false, 0, None),
        ("2001:db8:1::5", false, 0, None),
        ("203.0.113.9", false, 0, None),
        ("203.0.113.9", true, 0, Some(40)),
        ("10.42.2.10", true, 0x10, Some(20)),
        ("203.0.113.9", true, 0x10, Some(30)),
        ("203.0.113.9", true, 0x11, Some(40)),
    ] {
        let Routing::Found(ours) = route(&lab, destination, forwarded, mark)? else {
            anyhow::bail!("no route to {destination}")
        };
        let from = if forwarded { "from 10.42.1.10 iif cni0" } else { "" };
        let theirs =
            &listed(&lab, "node-a", &format!("ip -j -d -N route get fibmatch {destination} {from} mark {mark}"))?[0];
        let prefix = if ours.prefix.prefix_len() == 0 { "default".into() } else { ours.prefix.to_string() };
        assert_eq!(
            json!([prefix, ours.gateway, ours.device_name, ours.table.to_string()]),
            json!([theirs["dst"], theirs["gateway"], theirs["dev"], theirs["table"]])
        );
        assert_eq!(ours.rule, rule.map(|priority| rule_listed(&lab, priority)).transpose()?);
    }
    Ok(())
}

fn pod_ranges() -> Result<()> {
    let lab = Lab::new()?;
    lab.route_to_pod("web", "node-b", "10.42.2.10")?;
    lab.ip("node-b", "link add docker0 up type bridge\naddress add 172.17.0.1/16 dev docker0")?;
    lab.ip(
        "node-b",
        "link add c0 master docker0 type veth\nlink add idle up type bridge\naddress add 172.18.0.1/16 dev idle",
    )?;
    for (node, expected) in [("node-a", "10.42.1.0/24"), ("node-b", "10.42.2.10/32")] {
        let ranges = ask(lasthop_model::PodRangesIn { namespace: id(node)? })?;
        assert!(ranges.contains(&expected.parse()?), "{ranges:?}");
        assert!(ranges.iter().all(|range| range.to_string().starts_with(&expected[..8])), "{ranges:?}");
    }
    Ok(())
}

fn dead_ends() -> Result<()> {
    let lab = Lab::new()?;
    lab.ip(
        "node-a",
        "route delete default
         route add blackhole 203.0.113.0/26
         route add prohibit 203.0.113.0/28
         route add unreachable 203.0.113.64/26
         route add blackhole 2001:db8::/32
         rule add priority 10 to 10.42.2.7 blackhole",
    )?;
    for (destination, kind, prefix, table) in [
        ("203.0.113.20", RouteKind::Blackhole, "203.0.113.0/26", 254),
        ("203.0.113.1", RouteKind::Prohibit, "203.0.113.0/28", 254),
        ("203.0.113.65", RouteKind::Unreachable, "203.0.113.64/26", 254),
        ("2001:db8::1", RouteKind::Blackhole, "2001:db8::/32", 254),
        ("10.42.2.7", RouteKind::Blackhole, "10.42.2.7/32", 0),
    ] {
        let rule = (table == 0).then(|| rule_listed(&lab, 10)).transpose()?;
        let origin = if table == 0 { 0 } else { libc::RTPROT_BOOT };
        let expected = Route {
            kind,
            prefix: prefix.parse()?,
            table,
            gateway: None,
            device: None,
            device_name: None,
            rule,
            origin,
        };
        assert_eq!(route(&lab, destination, false, 0)?, Routing::Found(expected.clone()));
        assert_eq!(route(&lab, destination, !destination.contains(':'), 0)?, Routing::Found(expected));
    }
    assert_eq!(route(&lab, "198.51.100.1", false, 0)?, Routing::Failed(libc::ENETUNREACH));
    Ok(())
}

fn neighbours_and_holders() -> Result<()> {
    let lab = Lab::new()?;
    let (namespace, device) = (id("node-a")?, index(&lab, "node-a", "flannel.1")?);
    lab.ip("node-a", "neighbour add 10.42.3.0 dev flannel.1 nud failed")?;
    for address in ["10.42.2.0", "10.42.3.0", "10.42.4.0"] {
        let ours = ask(NeighbourAt { namespace, device, address: address.parse()? })?;
        let theirs = listed(&lab, "node-a", &format!("ip -j neighbour show {address}"))?;
        assert_eq!(
            ours.map(|ours| json!([ours.mac, [ours.state]])),
            theirs.first().map(|theirs| json!([theirs["lladdr"], theirs["state"]]))
        );
    }

    let entry = listed(&lab, "node-a", "bridge -j fdb show dev flannel.1")?.remove(0);
    let (known, unknown) = (serde_json::from_value(entry["mac"].clone())?, Mac([2, 0, 0, 0, 0, 9]));
    let peers = |mac| ask(PeersOf { namespace, device, mac }).map(|peers| json!(peers));
    assert_eq!(peers(unknown)?, json!([]));
    lab.run("node-a", "bridge fdb append 00:00:00:00:00:00 dev flannel.1 dst 192.0.2.7")?;
    assert_eq!((peers(known)?, peers(unknown)?), (json!([entry["dst"]]), json!(["192.0.2.7"])));

    let places = |holders: Holders| {
        holders.found.into_iter().map(|holder| (holder.namespace, holder.device_name)).collect::<Vec<_>>()
    };
    assert_eq!(places(ask(HoldersOfMac { mac: known })?), [(id("node-b")?, "flannel.1".into())]);
    assert_eq!(places(ask(HoldersOf { address: "10.42.2.10".parse()? })?), [(id("web")?, "eth0".into())]);
    let nobody = ask(HoldersOf { address: "10.42.2.99".parse()? })?;
    assert!(nobody.found.is_empty() && nobody.searched >= 7, "{nobody:?}");
    Ok(())
}

fn listeners() -> Result<()> {
    let lab = Lab::new()?;
    lab.serve_too_slowly("web", 81)?;
    let _sockets = lab.within("web", || {
        Ok((TcpListener::bind("[::]:82")?, TcpListener::bind("[::1]:83")?, UdpSocket::bind("127.0.0.1:82")?))
    })?;
    let namespace = id("web")?;
    for (protocol, port, count) in
        [("tcp", 81, 1), ("tcp", 82, 1), ("tcp", 83, 1), ("tcp", 84, 0), ("udp", 82, 1), ("udp", 81, 0)]
    {
        let theirs = lab.run("web", &format!("ss -Hln --{protocol} sport = :{port}"))?;
        let theirs: Vec<String> =
            theirs.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()[1..4].join(" ")).collect();
        let protocol = if protocol == "tcp" { Protocol::TCP } else { Protocol::UDP };
        let as_ss = |listener: &Listener| {
            let both = listener.local.address.is_ipv6() && !listener.v6_only;
            let local = if both { format!("*:{port}") } else { listener.local.to_string() };
            format!("{} {} {local}", listener.backlog, listener.max_backlog)
        };
        assert_eq!(ask(ListenersOn { namespace, protocol, port })?.iter().map(as_ss).collect::<Vec<_>>(), theirs);
        assert_eq!(theirs.len(), count);
    }
    Ok(())
}

fn programs_and_queues() -> Result<()> {
    let lab = Lab::new()?;
    let node = netns("node-a")?;
    lab.pin_dropper(Dropper::Tc)?;
    lab.feed(
        "node-a",
        "tc -batch -",
        "qdisc add dev v-client clsact
         filter add dev v-client egress bpf object-pinned /run/bpf/deny direct-action
         qdisc add dev v-local clsact
         qdisc add dev flannel.1 ingress
         filter add dev flannel.1 ingress pref 7 u32 match u32 0 0
         qdisc add dev eth0 clsact
         filter add dev eth0 ingress pref 9 u32 match u32 0 0",
    )?;
    let at = |name| index(&lab, "node-a", name);
    assert_eq!(devices_with_tc(&node), [at("eth0")?, at("flannel.1")?, at("v-client")?]);
    let filters = |name| ask(TcFiltersOn { namespace: node.id(), device: at(name)? });
    assert_eq!(filters("flannel.1")?, [TcFilter { ingress: true, text: "u32 pref 7".into(), id: None }]);
    assert_eq!(filters("v-local")?, []);
    let theirs = listed(&lab, "node-a", "tc -j filter show dev v-client egress")?;
    let name = theirs.iter().find_map(|filter| filter["options"]["bpf_name"].as_str()).context("a program's name")?;
    let id = theirs.iter().find_map(|filter| filter["options"]["prog"]["id"].as_u64()).context("a program's id")?;
    let expected = TcFilter { ingress: false, text: format!("bpf {name}"), id: Some(id.try_into()?) };
    assert_eq!(filters("v-client")?, [expected]);

    std::fs::remove_file("/run/bpf/deny")?;
    lab.pin_dropper(Dropper::Xdp)?;
    lab.ip("node-a", "link set v-local xdpgeneric pinned /run/bpf/deny")?;
    let link = ask(LinkAt { namespace: node.id(), device: at("v-local")? })?;
    let (link, theirs) = (link.context("the device")?, listed(&lab, "node-a", "ip -j link show v-local")?);
    assert_eq!(link.xdp.as_deref(), Some("deny_all"));
    assert_eq!(link.xdp_id.map(u64::from), theirs[0]["xdp"]["prog"]["id"].as_u64());

    assert!(!has_nfqueue(&node));
    lab.hold_queue("node-a", 1)?;
    assert!(has_nfqueue(&node) && !has_nfqueue(&netns("node-b")?));
    Ok(())
}

fn virtual_servers() -> Result<()> {
    let lab = Lab::new()?;
    let table = "-A -t 10.43.0.80:80 -s wrr\n\
                 -a -t 10.43.0.80:80 -r 10.42.1.11:8080 -m -w 0\n\
                 -a -t 10.43.0.80:80 -r 10.42.2.10:8080 -m -w 3\n\
                 -A -u 10.43.0.10:53 -s rr\n";
    lab.feed("node-a", "ipvsadm -R", table)?;
    let saved = lab.run("node-a", "ipvsadm -Sn")?;
    let server = |protocol, address: &str| {
        let endpoint = address.parse::<std::net::SocketAddr>()?.into();
        ask(VirtualServerAt { namespace: id("node-a")?, protocol, endpoint })
    };
    for (protocol, flag, address) in [(Protocol::TCP, "-t", "10.43.0.80:80"), (Protocol::UDP, "-u", "10.43.0.10:53")] {
        let ours = server(protocol, address)?.context("no virtual server")?;
        let mut lines = vec![format!("-A {flag} {address} -s {}", ours.scheduler)];
        lines.extend(
            ours.backends.iter().map(|real| format!("-a {flag} {address} -r {} -m -w {}", real.endpoint, real.weight)),
        );
        let mut theirs: Vec<&str> = saved.lines().filter(|line| line.contains(address)).collect();
        theirs.sort_unstable();
        assert_eq!(lines, theirs);
    }
    assert_eq!(server(Protocol::UDP, "10.43.0.80:80")?, None);
    Ok(())
}
