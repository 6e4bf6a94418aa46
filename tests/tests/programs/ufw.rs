//! ufw, enabled on node-b.

use anyhow::Result;
use tests::lab::{Lab, Proxy};
use tests::scenario::Client::*;
use tests::scenario::Expect::*;
use tests::scenario::Scenario;
use tests::scenario::Step::*;

pub fn all() -> Vec<Scenario> {
    let to_web = Target("client", "10.43.0.80:80");
    vec![
        Scenario::new("tunnel", "ufw forwards for the pods, but keeps the overlay's packets out.", to_web)
            .stage([KubeProxy(Proxy::Iptables), Do(enable), Run("node-b", "ufw default allow routed")])
            .expect([Outcome("dropped"), Cause("policy-drop"), EndsIn("node-b"), Owner("ufw inferred")])
            .first_line("ufw denies incoming traffic by default*vxlan packet")
            .repair_as_suggested(),
        Scenario::new("routed", "ufw lets the overlay in, but forwards nothing.", to_web)
            .stage([KubeProxy(Proxy::Iptables), Do(enable), Run("node-b", "ufw allow 8472/udp")])
            .expect([Outcome("dropped"), Cause("policy-drop"), EndsIn("node-b"), Owner("ufw inferred")])
            .first_line("ufw denies routed traffic by default")
            .repair_as_suggested(),
        Scenario::new("deny", "A rule of the user's denies a server's port.", Target("node-a", "192.0.2.2:8080"))
            .stage([Serve("node-b", "0.0.0.0:8080"), Do(enable)])
            .stage([Run("node-b", "ufw deny from 192.0.2.1"), Run("node-b", "ufw allow 8080/tcp")])
            .expect([Outcome("dropped"), Cause("rule-drop"), EndsIn("node-b"), Owner("ufw observed")])
            .first_line("a rule that was added to ufw denies the SYN")
            .repair([Run("node-b", "ufw delete deny from 192.0.2.1")]),
    ]
}

fn enable(lab: &Lab) -> Result<()> {
    // The package's installation script would copy these.
    lab.run("node-b", "sh -c 'cp /usr/share/ufw/ufw.conf /usr/share/ufw/iptables/*.rules /etc/ufw'")?;
    lab.run("node-b", "ufw --force enable").map(drop)
}
