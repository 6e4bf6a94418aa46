//! Names that do not resolve, or not at the first try.

use super::words::*;

const DNS: Step = ServeUdp("web", "0.0.0.0:5353");
const TO_THE_RESOLVER: Client = Target("client", "dns://10.42.2.10:5353/db.shop");
const HOST_PORT: &str = r#"table ip cni_hostport {
    chain hostports { udp dport 5353 dnat to 10.42.1.11:1053 comment "d26f04dc7a08"; }
    chain prerouting { type nat hook prerouting priority -100; jump hostports; }
}"#;

fn resolv_conf(lab: &Lab, text: &str) -> Result<()> {
    Ok(std::fs::write("/etc/resolv.conf", lab.spell(text))?)
}

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("lookup-misspelt", "The target's name does not exist.", Target("client", "http://wbe.shop"))
            .stage([IPTABLES, DNS])
            .expect(Expect::HEALTHY)
            .expect([Answer("false dns NXDOMAIN for wbe.shop")])
            .first_line("! *NXDOMAIN for wbe.shop; the name did not resolve")
            .instead(Target("client", "http://web.shop")),
        Scenario::new(
            "lookup-as-target",
            "A server is asked for a name that it lacks.",
            Target("client", "dns://10.43.0.10/db.shop"),
        )
        .stage([IPTABLES, DNS])
        .expect(Expect::HEALTHY)
        .expect([Answer("false dns NXDOMAIN for db.shop")])
        .instead(Target("client", "dns://10.43.0.10/web.shop")),
        Scenario::new("lookup-diverted", "A hostPort takes the queries that only pass its node.", TO_THE_RESOLVER)
            .stage([DNS, ServeUdp("local", "0.0.0.0:1053"), Feed("node-a", "nft -f -", HOST_PORT)])
            .expect(Expect::HEALTHY)
            .expect([Says("it was for 10.42.2.10:5353*sent it to 10.42.1.11:1053; portmap*container d26f04dc7a08")])
            .instead(Target("node-b", "dns://10.42.2.10:5353/web.shop")),
        Scenario::new(
            "lookup-search-path",
            "The search path earns NXDOMAIN first.",
            Command("client", "curl -fsS -m 20 web"),
        )
        .stage([
            IPTABLES,
            DNS,
            Do(|lab| resolv_conf(lab, "nameserver 10.43.0.10\nsearch other shop\noptions ndots:5\n")),
        ])
        .expect(Expect::HEALTHY)
        .expect([Answer("true http 200")])
        .first_line("✓ Delivered to 10.42.2.10:8080"),
        Scenario::new(
            "lookup-second-server",
            "A rule drops DNS to the first of two servers.",
            Target("client", "http://web.shop"),
        )
        .stage([IPTABLES, DNS, Run("node-b", "iptables-nft -A FORWARD -p udp --dport 53 -j DROP")])
        .stage([Do(|lab| resolv_conf(lab, "nameserver 10.42.2.10\nnameserver 10.43.0.10\noptions timeout:2\n"))])
        .expect([Outcome("dropped"), Cause("rule-drop")])
        .first_line("! Dropped*the name resolved all the same"),
        Scenario::new(
            "lookup-unread",
            "The resolver has hung, with its socket open.",
            Target("client", "http://web.shop"),
        )
        .stage([
            IPTABLES,
            Do(|lab| lab.within("web", || std::net::UdpSocket::bind("0.0.0.0:5353")).map(|socket| lab.keep(socket))),
        ])
        .expect(Expect::HEALTHY)
        .expect([Answer("false silent"), Says("received it and has not read it")])
        .repair([Do(|lab| {
            lab.release();
            Ok(())
        })])
        .repair([DNS]),
    ]
}
