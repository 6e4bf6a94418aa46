//! tc programs, on the few devices where another program uses tc.

use super::attaching::Attaching;
use crate::inventory::devices_with_tc;
use crate::inventory::netns::Netns;

/// Each tcx attach and detach holds the kernel's routing lock for a grace period, which stalls the CNI meanwhile.
const MAX_TC_DEVICES: usize = 4;

/// Tracepoints show a packet before ingress tc and after egress tc. These programs show the other two sides,
/// which differ only where another program is attached.
pub fn attach(work: &mut Attaching<'_>) {
    if !work.annotator.layout.has_tcx() {
        return;
    }
    let own = work.inventory.namespaces.own();
    let source = work.options.source.clone().filter(|source| source.id() != own.id());
    let namespaces: Vec<Netns> = source.into_iter().chain([own]).collect();
    let devices = namespaces.iter().flat_map(|netns| devices_with_tc(netns).into_iter().map(move |at| (netns, at)));
    for (netns, index) in devices.take(MAX_TC_DEVICES) {
        let attached = netns.enter(|| {
            let socket = std::os::unix::net::UnixDatagram::unbound()?;
            let name = rustix::net::netdevice::index_to_name(&socket, index.0)?;
            Ok([true, false].map(|ingress| work.programs.attach_tc(&name, ingress)))
        });
        for link in attached.into_iter().flatten() {
            match link {
                Ok(link) => work.links.push(link),
                Err(error) => log::debug!("no tc program on device {}: {error:#}", index.0),
            }
        }
    }
}
