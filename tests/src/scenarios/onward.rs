//! Faults behind a process that takes the client's connection itself, and opens another.

use super::words::*;

const SIDECAR: [Step; 2] = [
    Daemon("client", "socat TCP-LISTEN:15001,fork,reuseaddr TCP:10.42.2.10:8080,connect-timeout=3", 15001),
    Run("client", "iptables-nft -t nat -A OUTPUT -p tcp --dport 80 -j REDIRECT --to-ports 15001"),
];

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "onward-dropped",
            "A sidecar completes the handshake, and its own connection is dropped.",
            TO_WEB,
        )
        .stage(SIDECAR)
        .stage([Run("node-b", "iptables-nft -P FORWARD DROP")])
        .expect([Outcome("dropped"), Cause("policy-drop"), EndsIn("node-b"), OpenedBy("socat 0")])
        .first_line("✗ *socat in client opened this flow for the request to 10.43.0.80:80")
        .repair([Run("node-b", "iptables-nft -P FORWARD ACCEPT")]),
        Scenario::new(
            "onward-twice",
            "Two sidecars pass the request on, and the application does not listen.",
            Command("client", "curl -fsS -m 9 10.43.0.80"),
        )
        .stage(SIDECAR)
        .stage([StopServers("web"), Daemon("web", "socat TCP-LISTEN:8080,fork,reuseaddr TCP:127.0.0.1:9000", 8080)])
        .expect([Outcome("rejected"), Cause("no-listener"), Says("127.0.0.1:9000"), OpenedBy("socat 1")])
        .repair([Serve("web", "127.0.0.1:9000")]),
    ]
}
