//! Requests whose packets arrive, and that fail or are slow all the same.

use super::words::*;

const CURL: Client = Command("client", "curl -fsS -m 4 10.43.0.80");
const URL: Client = Target("client", "http://10.43.0.80/");
const HTTPS: Client = Target("client", "https://10.42.2.10:8443/big -k");
const CERTIFICATE: Step = Do(|lab| {
    std::fs::write(crate::tracer::file("big"), [0; 100_000])?;
    lab.make_certificate()
});
const TLS: Step = Daemon("web", "openssl s_server -accept 8443 -WWW -key key -cert cert", 8443);

fn faulty(name: &'static str, story: &'static str, client: Client, fault: Fault) -> Scenario {
    Scenario::new(name, story, client)
        .stage([IPTABLES, FaultyWeb(fault)])
        .expect(Expect::HEALTHY)
        .repair([StopServers("web"), Serve("web", "0.0.0.0:8080")])
}

pub fn all() -> Vec<Scenario> {
    vec![
        faulty("answer-503", "The server says that it is unavailable.", CURL, Fault::Says503)
            .expect([Answer("false http 503")])
            .first_line("! Delivered*answered 503; curl failed after*(status 22)"),
        faulty("answer-never-accepted", "The server's only worker is stuck.", CURL, Fault::NeverAccepts)
            .expect([Answer("false silent"), Says("never accepted the connection")]),
        faulty("answer-never-read", "The server accepts, and reads nothing.", CURL, Fault::NeverReads)
            .expect([Answer("false silent"), Says("received the request and has not read it")]),
        faulty("answer-never-given", "The server reads the request, and hangs.", URL, Fault::NeverAnswers)
            .expect([Answer("false silent"), Says("read the request and did not answer")]),
        faulty("answer-closed", "The server reads the request, and closes.", CURL, Fault::Closes)
            .expect([Answer("false closed"), Says("closed the connection without an answer")]),
        faulty("answer-reset", "The server reads the request, and resets.", URL, Fault::Resets)
            .expect([Answer("false reset")]),
        faulty("answer-stalled", "The body stops after three bytes.", CURL, Fault::Stalls)
            .expect([Answer("false stalled 3 of 3000 bytes")]),
        faulty("answer-cut", "The server closes in the middle of the body.", URL, Fault::CutsTheBody)
            .expect([Answer("false closed 3 of 3000 bytes")]),
        faulty(
            "answer-zero-window",
            "The server reads nothing of an upload, and its buffer fills.",
            Command(
                "client",
                "sh -c 'head -c 2000000 /dev/zero | curl -fsS -m 4 -H Expect: --data-binary @- 10.43.0.80'",
            ),
            Fault::NeverReads,
        )
        .stage([Sysctl("web", "ipv4/tcp_rmem", "4096 4096 4096"), FaultyWeb(Fault::NeverReads)])
        .expect([
            Answer("false silent"),
            Says("its receive buffer is full, and its window is zero"),
            Delay("zero-window"),
        ])
        .instead(CURL),
        Scenario::new("answer-slow", "The server takes two seconds.", Command("client", "curl -fsS -m 20 10.43.0.80"))
            .stage([IPTABLES, FaultyWeb(Fault::Takes(2))])
            .expect(Expect::HEALTHY)
            .expect([Answer("true http 200"), Delay("server")])
            .first_line("✓ "),
        Scenario::new(
            "answer-after-a-second-syn",
            "A rule drops the first SYN.",
            Command("client", "curl -fsS -m 20 10.43.0.80"),
        )
        .stage([
            IPTABLES,
            Run("node-b", "iptables-nft -A FORWARD -p tcp --syn -m statistic --mode nth --every 9 --packet 0 -j DROP"),
        ])
        .expect(Expect::HEALTHY)
        .expect([Delay("repeated-syn")])
        .first_line("✓ "),
        Scenario::new(
            "answer-not-as-wanted",
            "Every packet arrives, and the command fails for a reason of its own.",
            Command("client", "sh -c 'curl -fsS -m 20 10.43.0.80 | grep ready'"),
        )
        .stage([IPTABLES])
        .expect(Expect::HEALTHY)
        .first_line("! Delivered*the command failed after*(status 1)")
        .instead(Command("client", "sh -c 'curl -fsS -m 20 10.43.0.80 | grep ok'")),
        Scenario::new(
            "answer-untrusted",
            "The server's certificate is self-signed.",
            Target("client", "https://10.42.2.10:8443/big"),
        )
        .stage([CERTIFICATE, TLS])
        .expect(Expect::HEALTHY)
        .expect([Answer("false tls*self-signed*answered 200")])
        .instead(HTTPS),
        Scenario::new(
            "answer-tls-alert",
            "The client and the server share no version of TLS.",
            Command("client", "curl -fsSk -m 20 --tls-max 1.2 https://10.42.2.10:8443/cert"),
        )
        .stage([CERTIFICATE, Daemon("web", "openssl s_server -accept 8443 -WWW -tls1_3 -key key -cert cert", 8443)])
        .expect(Expect::HEALTHY)
        .expect([Answer("false tls alert 70 (protocol_version)")])
        .instead(Command("client", "curl -fsSk -m 20 https://10.42.2.10:8443/cert")),
        Scenario::new("answer-too-big-under-tls", "The handshake fits a small MTU, and the body does not.", HTTPS)
            .stage([
                CERTIFICATE,
                TLS,
                Run("web", "ethtool -K eth0 tso off gso off"),
                Ip("fabric", "link set to-node-a mtu 1300"),
            ])
            .expect([Outcome("dropped"), Cause("mtu"), Says("1300")])
            .repair([Ip("fabric", "link set to-node-a mtu 1500")]),
        Scenario::new(
            "answer-from-the-other-family",
            "The name has both families and the server only IPv4, so the client falls back.",
            Command("client", "curl -fsS -m 20 --resolve 'site.example:9000:[::1],127.0.0.1' site.example:9000"),
        )
        .stage([Serve("client", "127.0.0.1:9000")])
        .expect([Outcome("rejected"), Cause("no-listener")])
        .first_line("! *fell back to the other address family"),
    ]
}
