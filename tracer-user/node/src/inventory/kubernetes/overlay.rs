//! Signs that the cluster's pods reach each other through a tunnel.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use crate::inventory::host_files;
use crate::inventory::netns::Netns;
use crate::inventory::{links, routes};
use lasthop_model::{Link, Overlay, RouteKind};

const TUNNELS: [&str; 5] = ["vxlan", "geneve", "ipip", "ip6tnl", "wireguard"];

/// `pods` is the pod network, if kube-proxy's rules tell it.
pub fn signs(netns: &Netns, address: IpAddr, pods: Option<IpNet>) -> io::Result<Vec<Overlay>> {
    let settings = host_files::find("/run/flannel/subnet.env").and_then(|path| host_files::read(&path).ok());
    let flannel = settings.as_ref().and_then(|bytes| flannel(&String::from_utf8_lossy(bytes), address));
    let network = match flannel {
        Some(Overlay::Flannel { network, .. }) => Some(network),
        _ => pods.filter(|pods| pods.contains(&address)),
    };
    let Some(network) = network else { return Ok(Vec::new()) };
    let unstarted = (settings.is_none() && cni_is_flannel()).then_some(Overlay::FlannelUnstarted { network });
    Ok(flannel.into_iter().chain(unstarted).chain(tunnel(netns, network)?).collect())
}

fn flannel(settings: &str, address: IpAddr) -> Option<Overlay> {
    let value = |name: &str| {
        let value = settings.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='))?;
        Some(value.trim_matches(['"', '\'']))
    };
    let family = if address.is_ipv4() { "FLANNEL" } else { "FLANNEL_IPV6" };
    let mut networks = value(&format!("{family}_NETWORK"))?.split(',').filter_map(|one| one.parse::<IpNet>().ok());
    Some(Overlay::Flannel {
        network: networks.find(|network| network.contains(&address))?,
        subnet: value(&format!("{family}_SUBNET")).and_then(|one| one.parse().ok()).as_ref().map(IpNet::trunc),
        pod_mtu: value("FLANNEL_MTU").and_then(|mtu| mtu.parse().ok()),
    })
}

/// Looks only at the first CNI configuration in alphabetical order, which is the one that a runtime uses.
fn cni_is_flannel() -> bool {
    let in_use = |folder| {
        let paths = host_files::list(&host_files::find(folder)?).ok()?;
        let path = paths.iter().find(|path| path.extension().is_some_and(|end| end == "conf" || end == "conflist"))?;
        serde_json::from_slice::<Value>(&host_files::read(path).ok()?).ok()
    };
    let found = ["/etc/cni/net.d", "/var/lib/rancher/k3s/agent/etc/cni/net.d"].into_iter().find_map(in_use);
    found.is_some_and(|conf| conf["type"] == "flannel" || conf["plugins"][0]["type"] == "flannel")
}

fn tunnel(netns: &Netns, network: IpNet) -> io::Result<Option<Overlay>> {
    let mut netlink = netns.netlink(None)?;
    let (routes, addresses) = (routes::within(&mut netlink, network)?, links::addresses(&mut netlink)?);
    let sign = |link: Link| {
        let route = routes.iter().find(|route| route.kind == RouteKind::Unicast && route.device == Some(link.index));
        let inside = addresses.iter().any(|(device, own)| *device == link.index && network.contains(&own.addr()));
        let route = route.map(|route| route.prefix);
        (inside || route.is_some()).then_some(Overlay::Tunnel { network, device_name: link.name, up: link.up, route })
    };
    let is_tunnel = |link: &Link| link.kind.as_deref().is_some_and(|kind| TUNNELS.contains(&kind));
    Ok(links::all(&mut netlink)?.into_iter().filter(is_tunnel).find_map(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flannel_speaks_only_for_its_own_network() {
        let settings = "FLANNEL_NETWORK=192.0.2.0/24\r\nFLANNEL_SUBNET=\"192.0.2.17/28\"\r\nFLANNEL_MTU=1450\r\n";
        let (network, subnet) = ("192.0.2.0/24".parse().unwrap(), "192.0.2.16/28".parse().ok());
        assert_eq!(
            flannel(settings, [192, 0, 2, 40].into()),
            Some(Overlay::Flannel { network, subnet, pod_mtu: Some(1450) })
        );
        assert_eq!(flannel(settings, [198, 51, 100, 1].into()), None);
        assert_eq!(flannel(settings, "2001:db8::1".parse().unwrap()), None);
    }
}
