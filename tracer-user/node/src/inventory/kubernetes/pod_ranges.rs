//! The addresses of a node's own pods, from its routes.

use std::io;

use ipnet::IpNet;
use lasthop_model::Link;

use crate::inventory::netns::Netns;
use crate::inventory::{links, routes};

/// How the bridges of container engines and hypervisors are named. Their ranges are private to each machine, and no network routes them.
const PRIVATE_BRIDGES: [&str; 9] =
    ["docker", "br-", "podman", "cni-podman", "nerdctl", "lxcbr", "lxdbr", "incusbr", "virbr"];
/// Where each pod has a route of its own, this is more than a node has pods.
const MAX_RANGES: usize = 1024;

pub fn read(netns: &Netns) -> io::Result<Vec<IpNet>> {
    let mut netlink = netns.netlink(None)?;
    let (all, uplinks) = (links::all(&mut netlink)?, routes::default_devices(&mut netlink)?);
    let is = |link: &Link, kind: &str| link.kind.as_deref() == Some(kind);
    let is_pod_bridge = |bridge: &Link| {
        let mut ports = all.iter().filter(|port| port.master == Some(bridge.index)).peekable();
        is(bridge, "bridge")
            && ports.peek().is_some()
            && ports.all(|port| is(port, "veth"))
            && !PRIVATE_BRIDGES.iter().any(|start| bridge.name.starts_with(start))
    };
    let to_pods = all.iter().filter(|link| (is(link, "veth") || is_pod_bridge(link)) && !uplinks.contains(&link.index));
    let to_pods: Vec<_> = to_pods.map(|link| link.index).collect();
    let routes = routes::on_link(&mut netlink)?.into_iter();
    let own = routes.filter(|route| route.device.is_some_and(|device| to_pods.contains(&device)));
    Ok(own.map(|route| route.prefix).take(MAX_RANGES).collect())
}
