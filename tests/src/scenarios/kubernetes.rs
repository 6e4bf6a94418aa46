//! Addresses that the node has no rule or route for, and the ways in which lasthop knows what they are.

use super::words::*;

const NFTABLES: Step = KubeProxy(Proxy::Nftables);
const IPVS: Step = KubeProxy(Proxy::Ipvs);
const NO_RULE: Expect = Cause("no-service-rule");
const NO_PORT: Expect = Cause("not-a-service-port");
const NEW_SERVICE: Client = Target("client", "10.43.0.50:80");
const ADD_SERVICE: Step =
    Run("node-a", "iptables-nft -t nat -I KUBE-SERVICES -d 10.43.0.50 -p tcp -j DNAT --to 10.42.2.10:8080");
const NO_FLANNEL_FILE: Step = Run("node-a", "rm -r /run/flannel");
const RESTORE_ROUTE: Step = Ip("node-a", "route add 10.42.2.0/24 via 10.42.2.0 dev flannel.1 onlink");

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("proxy-stopped-syncing", "kube-proxy crashed, and a Service was made afterwards.", NEW_SERVICE)
            .stage([IPTABLES])
            .expect([NO_RULE, Says("other Services' rules"), Says("iptables mode"), Says("node-a by eth0")])
            .repair([ADD_SERVICE]),
        Scenario::new(
            "nftables-unknown-service",
            "kube-proxy drops what goes to a Service that it lacks.",
            NEW_SERVICE,
        )
        .stage([NFTABLES])
        .expect([Outcome("dropped"), NO_RULE, Says("nftables mode"), DecidingRule("cluster-ips-check")])
        .instead(TO_WEB),
        Scenario::new(
            "service-host-in-a-script",
            "A script, not its command line, knows the address of the API's Service, which has no rule.",
            Command("client", "sh -c 'name=KUBERNETES_SERVICE_HOST; env $name=10.43.0.1 curl -sS -m 3 10.43.0.1:443'"),
        )
        .stage([Serve("node-b", "0.0.0.0:6443")])
        .expect([NO_RULE, Says("KUBERNETES_SERVICE_HOST of the traced process"), Says("mode is unknown")])
        .repair([IPTABLES]),
        Scenario::new(
            "api-server-called-directly",
            "A pod is told the API server's own address, which does not answer. That is no fault of kube-proxy.",
            Command("client", "env KUBERNETES_SERVICE_HOST=203.0.113.9 curl -sS -m 3 203.0.113.9:443"),
        )
        .guest_only()
        .stage([IPTABLES, Do(Lab::uplink)])
        .expect([Outcome("left-node"), NoCause])
        .instead(TO_WEB),
        Scenario::new("wrong-service-port", "A client calls the pods' port at the ClusterIP.", wrong_port())
            .stage([KubeProxy(Proxy::Legacy)])
            .expect([NO_PORT, Says("shop/web*tcp 80*tcp 8080")])
            .instead(TO_WEB),
        Scenario::new("nftables-ping", "The nftables mode rejects a ping.", Target("client", "icmp://10.43.0.80"))
            .stage([NFTABLES])
            .expect([Outcome("rejected"), NO_PORT, Says("no such port*shop/web*tcp 80*ping")])
            .instead(TO_WEB),
        Scenario::new("ipvs-wrong-port", "The IPVS mode rejects a port that has no virtual server.", wrong_port())
            .guest_only()
            .stage([IPVS])
            .expect([Outcome("rejected"), NO_PORT, Says("tcp 80*tcp 8080"), Says("IPVS mode")])
            .instead(TO_WEB),
        Scenario::new("overlay-route-deleted", "The tunnel device is there, but its route is gone.", TO_WEB)
            .stage([IPTABLES, NO_FLANNEL_FILE, Ip("node-a", "route del 10.42.2.0/24")])
            .expect([Cause("overlay-route-missing"), Says("pod address 10.42.2.10"), Says("flannel.1*no route")])
            .repair([RESTORE_ROUTE]),
    ]
}

fn wrong_port() -> Client {
    Target("client", "10.43.0.80:8080")
}
