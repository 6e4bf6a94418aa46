//! Connections and pods that end at an awkward moment, as they do all the time on a busy node.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use super::words::*;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "time-wait-then-drop",
            "A SYN meets the server's TIME_WAIT and is sent again; then a rule drops the request.",
            Command("client", "curl -sS -m 3 --local-port 40000 10.43.0.80"),
        )
        .stage([IPTABLES, Do(|lab| lab.leave_in_time_wait(40000, "10.43.0.80:80"))])
        .stage([Run("node-b", "iptables-nft -A FORWARD -p tcp --dport 8080 --tcp-flags PSH PSH -j DROP")])
        .expect([Outcome("dropped"), Cause("rule-drop"), DecidingRule("node-b*FORWARD 1 "), Says("drops the data")])
        .expect([Hops("\"label\":\"RST\"")])
        .repair([Run("node-b", "iptables-nft -F FORWARD"), Do(|lab| lab.leave_in_time_wait(40001, "10.43.0.80:80"))])
        .instead(Command("client", "curl -sS -m 20 --local-port 40001 10.43.0.80")),
        Scenario::new("pod-just-deleted", "The backend is gone, and the node still knows its MAC.", TO_WEB)
            .stage([IPTABLES, Pod("other", "node-b", "10.42.2.11"), Pod("third", "node-b", "10.42.2.12")])
            // The entry would otherwise go stale while a guest starts lasthop.
            .stage([IfBridged(&Sysctl("node-b", "ipv4/neigh/cni0/base_reachable_time_ms", "600000"))])
            .stage([Run("client", "curl -sS -m 20 10.43.0.80"), Ip("node-b", "link del v-web")])
            .expect([
                Outcome("dropped"),
                Cause("stale-dnat"),
                EndsIn("node-b"),
                Says("10.42.2.10:8080, which no longer"),
            ])
            .expect([DecidingRule("node-a*KUBE-SEP*10.42.2.10:8080")])
            .expect([
                WhenBridged(&Says("cni0 in node-b flooded")),
                WhenRouted(&Says("leaves 10.42.2.10 to a blackhole")),
            ])
            .repair([Pod("successor", "node-b", "10.42.2.10"), IfBridged(&Ip("node-b", "neighbour flush dev cni0"))]),
        Scenario::new(
            "client-closes-first",
            "The client sends its request, and closes before the answer comes.",
            Command("client", "sh -c 'echo hello | socat -u - TCP:10.43.0.80:80,shut-close && sleep 1'"),
        )
        .stage([IPTABLES, StopServers("web"), Do(answer_after_the_close)])
        .expect(Expect::HEALTHY)
        .expect([EndsIn("web"), Says("the client had closed before the answer came")]),
    ]
}

fn answer_after_the_close(lab: &Lab) -> Result<()> {
    let listener = lab.within("web", || TcpListener::bind("0.0.0.0:8080"))?;
    listener.set_nonblocking(true)?;
    lab.keep_doing("web", move || {
        if let Ok((mut stream, _)) = listener.accept()
            && stream.read_to_end(&mut Vec::new()).is_ok()
        {
            std::thread::sleep(Duration::from_millis(50));
            stream.write_all(b"too late").ok();
        }
    })
}
