//! Requests that reach the pod, and find no socket that takes them.

use super::words::*;

const SERVE: Step = Serve("web", "0.0.0.0:8080");

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("no-listener", "The pod runs, but its server does not.", TO_WEB)
            .stage([IPTABLES, StopServers("web")])
            .expect([
                Outcome("rejected"),
                Cause("no-listener"),
                EndsIn("web"),
                Says("nothing listens on tcp 10.42.2.10:8080"),
            ])
            .repair([SERVE]),
        Scenario::new("listens-on-loopback", "The pod's server listens on loopback only.", TO_WEB)
            .stage([IPTABLES, StopServers("web"), Serve("web", "127.0.0.1:8080")])
            .expect([Outcome("rejected"), Cause("no-listener"), Says("127.0.0.1")])
            .repair([StopServers("web"), SERVE]),
        Scenario::new("no-udp-listener", "The DNS pod's server is down.", Target("client", "udp://10.43.0.10:53"))
            .stage([IPTABLES])
            .expect([
                Outcome("rejected"),
                Cause("no-listener"),
                EndsIn("web"),
                Says("nothing listens on udp 10.42.2.10:5353"),
            ])
            .repair([ServeUdp("web", "0.0.0.0:5353")]),
        Scenario::new("accept-queue-full", "The pod's server has stopped accepting.", TO_WEB)
            .stage([IPTABLES, StopServers("web"), Do(|lab| lab.serve_too_slowly("web", 8080))])
            .expect([Outcome("dropped"), Cause("accept-queue-full"), EndsIn("web")])
            .repair([StopServers("web"), SERVE]),
    ]
}
