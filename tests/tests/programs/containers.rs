//! What the tests of Docker and Podman share, as their commands are alike.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use tests::lab::Lab;
use tests::scenario::Client;
use tests::tracer::file;

const IMAGE: &str = "lab.test/busybox:1";
/// Between the containers of [`on_two_networks`].
pub const FRONT_TO_BACK: Client = Client::Target("front", "172.30.2.10:8080");

/// Writes the `runc` that both engines are set to use into the lab's folder.
pub fn write_runtime() -> Result<()> {
    fs::write(file("runc"), include_str!("runc.sh"))?;
    Ok(fs::set_permissions(file("runc"), fs::Permissions::from_mode(0o755))?)
}

/// Starts the web servers `front` and `back` on node-b, each on a network of its own with the same name. The lab knows
/// their namespaces by those names too.
pub fn on_two_networks(lab: &Lab, engine: &str, network_flags: &str) -> Result<()> {
    let image = "mkdir -p root/bin; cp /bin/busybox root/bin; echo ok >root/index.html; tar -C root -cf image.tar .";
    lab.feed("node-b", "sh -e", image)?;
    let run = |arguments: String| lab.run("node-b", &format!("{engine} {arguments}"));
    run(format!("import image.tar {IMAGE}"))?;
    for (name, subnet) in [("front", "172.30.1"), ("back", "172.30.2")] {
        run(format!("network create {network_flags} --subnet {subnet}.0/24 {name}"))?;
        run(format!("run -d --name {name} --network {name} --ip {subnet}.10 {IMAGE} /bin/busybox httpd -f -p 8080"))?;
        let pid = run(format!("container inspect --format {{{{.State.Pid}}}} {name}"))?;
        lab.run("node-b", &format!("ip netns attach {name} {pid}"))?;
        tests::wait::until("the server", || Ok(lab.run(name, "ss -Hltn")?.contains(":8080")))?;
    }
    Ok(())
}
