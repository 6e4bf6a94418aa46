//! firewalld on node-b, with a message bus of the lab's own.

use anyhow::Result;
use tests::lab::{Lab, Proxy};
use tests::scenario::Client::*;
use tests::scenario::Expect::*;
use tests::scenario::Step::*;
use tests::scenario::{Scenario, Step};

use crate::install::start;

const BUS: &str = "<busconfig><type>system</type><listen>unix:path=/run/dbus/system_bus_socket</listen>
    <policy context='default'><allow own='*'/><allow send_destination='*'/><allow receive_sender='*'/></policy>
    </busconfig>";
const SERVER: Step = Serve("node-b", "0.0.0.0:8080");

pub fn all() -> Vec<Scenario> {
    let to_the_server = Target("node-a", "192.0.2.2:8080");
    vec![
        Scenario::new("port", "The default zone has not opened a server's port.", to_the_server)
            .stage([SERVER, Do(start_firewalld)])
            .expect([
                Outcome("rejected"),
                Cause("rule-drop"),
                EndsIn("node-b"),
                Owner("firewalld observed zone public"),
            ])
            .first_line("firewalld's zone public does not allow the SYN")
            .repair_as_suggested(),
        Scenario::new(
            "forward",
            "The overlay's port is open, but nothing is forwarded.",
            Target("client", "10.43.0.80:80"),
        )
        .stage([KubeProxy(Proxy::Iptables), Do(start_firewalld), Run("node-b", "firewall-cmd --add-port=8472/udp")])
        .expect([Outcome("rejected"), Cause("rule-drop"), EndsIn("node-b"), Owner("firewalld observed zone public")])
        .expect([DecidingRule("firewalld filter_F")])
        .repair_as_suggested(),
        Scenario::new("rich-rule", "A rich rule drops a source, though the port is open.", to_the_server)
            .stage([SERVER, Do(start_firewalld), Run("node-b", "firewall-cmd --add-port=8080/tcp")])
            .stage([Run("node-b", "firewall-cmd --add-rich-rule 'rule family=ipv4 source address=192.0.2.1 drop'")])
            .expect([Outcome("dropped"), Cause("rule-drop"), EndsIn("node-b"), Owner("firewalld observed zone public")])
            .first_line("firewalld's zone public has a rule that denies the SYN")
            .repair([Run(
                "node-b",
                "firewall-cmd --remove-rich-rule 'rule family=ipv4 source address=192.0.2.1 drop'",
            )]),
    ]
}

fn start_firewalld(lab: &Lab) -> Result<()> {
    std::fs::create_dir("/run/dbus")?;
    std::fs::write("/run/dbus/lab.conf", BUS)?;
    start(
        lab,
        "node-b",
        "dbus-daemon --nofork --config-file /run/dbus/lab.conf",
        "test -S /run/dbus/system_bus_socket",
    )?;
    start(lab, "node-b", "firewalld --nofork --nopid", "firewall-cmd --state")
}
