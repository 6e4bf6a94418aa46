//! Firewalls, container engines, VPNs and meshes that write rules of their own.

use super::words::*;

const RESTORE: &str = "iptables-nft-restore --noflush";
const UFW: Step = Feed("node-b", RESTORE, include_str!("../../rulesets/ufw.save"));
const FIREWALLD: Step = Feed("node-b", "nft -f -", include_str!("../../rulesets/firewalld-2.nft"));
const DOCKER: Step = Feed("node-b", RESTORE, include_str!("../../rulesets/docker-28.save"));
const PODMAN: Step = Feed("node-b", "nft -f -", include_str!("../../rulesets/podman-5.nft"));
const TO_THE_NODE: Client = Target("node-a", "192.0.2.2:8080");
const NODE_SERVES: Step = Serve("node-b", "0.0.0.0:8080");
const UFW_TUNNEL: Step = Run("node-b", "iptables-nft -A ufw-user-input -p udp --dport 8472 -j ACCEPT");
const UFW_ROUTE: Step = Run("node-b", "iptables-nft -A ufw-user-forward -p tcp --dport 8080 -j ACCEPT");
const FIREWALLD_PORT: Step = Run("node-b", "nft add rule inet firewalld filter_IN_public_allow tcp dport 8080 accept");
const HALF_PUBLISHED: &str = "*nat
:DOCKER-INGRESS - [0:0]
-A PREROUTING -j DOCKER-INGRESS
-A DOCKER-INGRESS -p tcp --dport 8000 -j DNAT --to-destination 10.42.2.10:8080
COMMIT
*filter
:DOCKER - [0:0]
-A FORWARD -d 10.42.2.10 -j DOCKER
-A DOCKER -j DROP
COMMIT
";

pub fn all() -> Vec<Scenario> {
    [firewalls(), others()].concat()
}

fn firewalls() -> Vec<Scenario> {
    vec![
        Scenario::new("ufw-tunnel", "ufw comes up on the far node, with only SSH allowed.", TO_WEB)
            .stage([IPTABLES, UFW])
            .expect([Outcome("dropped"), Cause("policy-drop"), Owner("ufw inferred"), Says("ufw allow 8472/udp")])
            .first_line("ufw denies incoming traffic by default")
            .repair([UFW_TUNNEL, UFW_ROUTE]),
        Scenario::new(
            "ufw-routed",
            "ufw lets the tunnel in, but forwards nothing, whatever Docker did before.",
            TO_WEB,
        )
        .stage([IPTABLES, DOCKER, UFW, UFW_TUNNEL])
        .expect([Outcome("dropped"), Cause("policy-drop"), Owner("ufw inferred")])
        .expect([Says("ufw route allow proto tcp from 10.42.1.10 to 10.42.2.10 port 8080")])
        .repair([UFW_ROUTE]),
        Scenario::new("ufw-wrong-range", "ufw allows the port, but from another network.", TO_THE_NODE)
            .stage([NODE_SERVES, UFW])
            .stage([Run("node-b", "iptables-nft -A ufw-user-input -s 203.0.113.0/24 -p tcp --dport 8080 -j ACCEPT")])
            .expect([Cause("policy-drop"), Owner("ufw inferred"), Says("source 192.0.2.1 is not in 203.0.113.0/24")])
            .repair([Run("node-b", "iptables-nft -A ufw-user-input -s 192.0.2.0/24 -j ACCEPT")]),
        Scenario::new("ufw-disabled", "ufw has been disabled, and Docker then sets the policy.", TO_WEB)
            .stage([IPTABLES, UFW, Run("node-b", "iptables-nft -P INPUT ACCEPT")])
            .stage([Run("node-b", "iptables-nft -F ufw-before-forward"), DOCKER])
            .expect([Outcome("dropped"), Cause("policy-drop"), Owner("docker inferred")])
            .repair([Run("node-b", "iptables-nft -A DOCKER-USER -j ACCEPT")]),
        Scenario::new("ufw-limit", "The client has used up a rate limit of ufw's.", TO_THE_NODE)
            .stage([
                NODE_SERVES,
                UFW,
                Run("node-b", "iptables-nft -A ufw-user-input -p tcp --dport 8080 -j ufw-user-limit"),
            ])
            .expect([Outcome("rejected"), Cause("rule-drop"), Owner("ufw observed")])
            .first_line("ufw's rate limit rejects the SYN")
            .repair([Run("node-b", "iptables-nft -I ufw-user-input -p tcp --dport 8080 -j ACCEPT")]),
        Scenario::new("firewalld-zone", "firewalld's default zone has not opened a port.", TO_THE_NODE)
            .stage([NODE_SERVES, FIREWALLD])
            .expect([Outcome("rejected"), Cause("rule-drop"), Owner("firewalld observed zone public")])
            .expect([Says("firewall-cmd --zone=public --add-port=8080/tcp")])
            .first_line("firewalld's zone public does not allow the SYN")
            .repair([FIREWALLD_PORT]),
        Scenario::new("firewalld-rich-rule", "The port is open, but a rich rule denies the client.", TO_THE_NODE)
            .stage([NODE_SERVES, FIREWALLD, FIREWALLD_PORT])
            .stage([Run("node-b", "nft add rule inet firewalld filter_IN_public_deny ip saddr 192.0.2.1 drop")])
            .expect([Outcome("dropped"), Cause("rule-drop"), Owner("firewalld observed zone public")])
            .first_line("zone public has a rule that denies the SYN")
            .repair([Run("node-b", "nft flush chain inet firewalld filter_IN_public_deny")]),
    ]
}

fn others() -> Vec<Scenario> {
    vec![
        Scenario::new("tailscale-stateful", "Tailscale forwards no new connection into the tailnet.", TO_WEB)
            .stage([
                IPTABLES,
                Run("node-a", "iptables-nft -N ts-forward"),
                Run("node-a", "iptables-nft -I FORWARD -j ts-forward"),
            ])
            .stage([Run(
                "node-a",
                "iptables-nft -A ts-forward -o flannel.1 -m conntrack ! --ctstate RELATED,ESTABLISHED -j DROP",
            )])
            .expect([Cause("rule-drop"), Owner("tailscale observed"), Says("--stateful-filtering=false")])
            .repair([Run("node-a", "iptables-nft -F ts-forward")]),
        Scenario::new("docker-direct", "Another host routes to a container.", Target("node-a", "172.17.0.2:9000"))
            .stage([DOCKER, Serve("node-b", "0.0.0.0:9000"), Ip("node-b", "address add 172.17.0.2/32 dev lo")])
            .stage([Ip("node-a", "route add 172.17.0.2 via 192.0.2.2")])
            .expect([Outcome("dropped"), Cause("rule-drop"), Owner("docker observed"), Says("allow-direct-routing")])
            .repair([Run("node-b", "iptables-nft -t raw -F")]),
        Scenario::new(
            "docker-published-yet-dropped",
            "Docker has a published port's DNAT, and not its ACCEPT.",
            Target("node-a", "192.0.2.2:8000"),
        )
        .stage([Feed("node-b", RESTORE, HALF_PUBLISHED)])
        .expect([Cause("rule-drop"), Owner("docker observed")])
        .first_line("Docker translated the SYN for a published port")
        .repair([Run("node-b", "iptables-nft -I DOCKER -p tcp --dport 8080 -j ACCEPT")]),
        Scenario::new("docker-forward", "Docker starts on the far node.", TO_WEB)
            .stage([IPTABLES, DOCKER])
            .expect([Outcome("dropped"), Cause("policy-drop"), Owner("docker inferred")])
            .expect([Says("iptables -I DOCKER-USER -m conntrack --ctorigsrc 10.42.1.10 -j ACCEPT")])
            .repair([Run("node-b", "iptables-nft -I DOCKER-USER -m conntrack --ctorigsrc 10.42.1.10 -j ACCEPT")]),
        Scenario::new(
            "docker-user-rule",
            "The user's own rule, in the chain that Docker leaves to them, drops.",
            TO_WEB,
        )
        .stage([IPTABLES, DOCKER, Run("node-b", "iptables-nft -A DOCKER-USER -j DROP")])
        .expect([Outcome("dropped"), Cause("rule-drop"), NoOwner])
        .repair([Run("node-b", "iptables-nft -I DOCKER-USER -j ACCEPT")]),
        Scenario::new("docker-isolation", "Docker keeps two of its networks apart.", TO_WEB)
            .bridged_only()
            .stage([IPTABLES, DOCKER, Run("node-b", "iptables-nft -A DOCKER-ISOLATION-STAGE-2 -o cni0 -j DROP")])
            .stage([Run(
                "node-b",
                "iptables-nft -A DOCKER-ISOLATION-STAGE-1 ! -o flannel.1 -j DOCKER-ISOLATION-STAGE-2",
            )])
            .expect([Outcome("dropped"), Cause("rule-drop"), Owner("docker observed")])
            .first_line("Docker isolates its networks")
            .repair([Run("node-b", "iptables-nft -A DOCKER-USER -j ACCEPT")]),
        Scenario::new("podman-isolation", "Podman isolates the backend's network.", TO_WEB)
            .bridged_only()
            .stage([
                IPTABLES,
                PODMAN,
                Run("node-b", "nft add rule inet netavark NETAVARK-ISOLATION-1 oifname cni0 drop"),
            ])
            .expect([Outcome("dropped"), Cause("rule-drop"), Owner("podman observed")])
            .first_line("Podman isolates its networks")
            .repair([Run("node-b", "nft flush chain inet netavark NETAVARK-ISOLATION-1")]),
        Scenario::new("tailscale-range", "The client's address is in the range that Tailscale claims.", TO_THE_NODE)
            .stage([
                NODE_SERVES,
                Ip("node-a", "address add 100.127.9.1/32 dev eth0\nroute add 192.0.2.2 dev eth0 src 100.127.9.1"),
            ])
            .stage([Ip("node-b", "route add 100.127.9.1 dev eth0")])
            .stage([Run("node-b", "iptables-nft -N ts-input"), Run("node-b", "iptables-nft -A INPUT -j ts-input")])
            .stage([Run("node-b", "iptables-nft -A ts-input -s 100.64.0.0/10 ! -i tailscale0 -j DROP")])
            .expect([Outcome("dropped"), Cause("rule-drop"), Owner("tailscale observed")])
            .first_line("Tailscale takes 100.64.0.0/10 for its own")
            .repair([Run("node-b", "iptables-nft -D INPUT -j ts-input")]),
        Scenario::new("istio-not-ready", "An init container connects before Istio's sidecar runs.", TO_WEB)
            .stage([Do(|lab| intercept(lab, "ISTIO_REDIRECT", 15001))])
            .expect([Outcome("rejected"), Cause("no-listener"), Owner("istio observed")])
            .first_line("istio redirects the SYN to its proxy, but nothing listens on tcp 127.0.0.1:15001")
            .repair([Serve("client", "0.0.0.0:15001")]),
        Scenario::new("linkerd-not-ready", "An init container connects before Linkerd's sidecar runs.", TO_WEB)
            .stage([Do(|lab| intercept(lab, "PROXY_INIT_OUTPUT", 4140))])
            .expect([Outcome("rejected"), Cause("no-listener"), Owner("linkerd observed"), Says("skip-outbound-ports")])
            .repair([Serve("client", "0.0.0.0:4140")]),
    ]
}

fn intercept(lab: &Lab, chain: &str, port: u16) -> Result<()> {
    let rules =
        format!("*nat\n-N {chain}\n-A OUTPUT -j {chain}\n-A {chain} -p tcp -j REDIRECT --to-ports {port}\nCOMMIT\n");
    lab.feed("client", RESTORE, &rules).map(drop)
}
