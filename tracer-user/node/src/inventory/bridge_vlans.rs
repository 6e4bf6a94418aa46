//! The VLANs of a bridge's ports, as `bridge vlan show` lists them.

use std::io;

use lasthop_model::{IfIndex, PortVlans};
use lasthop_rules::nla::Attributes;

use super::netlink::Netlink;
use super::rtnetlink::{collect, header, u32_at};

const IFINFOMSG: usize = 16;
const RTEXT_FILTER_BRVLAN_COMPRESSED: u32 = 1 << 2;
const IFLA_BR_VLAN_FILTERING: u16 = 7;
const IFLA_BRIDGE_VLAN_INFO: u16 = 2;
const NATIVE: u16 = 1 << 1;
const RANGE_END: u16 = 1 << 4;

/// None unless the device is a bridge that filters by VLAN, or a port of one.
pub fn of_port(netlink: &mut Netlink, device: IfIndex) -> io::Result<Option<PortVlans>> {
    let request = header(IFINFOMSG, libc::AF_BRIDGE as u8, 0).u32(libc::IFLA_EXT_MASK, RTEXT_FILTER_BRVLAN_COMPRESSED);
    let found = collect(netlink, libc::RTM_GETLINK, &request, |message| {
        let attributes = (u32_at(message, 4)? == device.0).then(|| Attributes::after(message, IFINFOMSG))?;
        Some((attributes.u32(libc::IFLA_MASTER)?, parse(attributes.nested(libc::IFLA_AF_SPEC).unwrap_or_default())))
    })?;
    let Some((bridge, vlans)) = found.into_iter().next() else { return Ok(None) };
    let message = netlink.get(libc::RTM_GETLINK, &header(IFINFOMSG, 0, bridge))?;
    let info = Attributes::after(&message, IFINFOMSG).nested(libc::IFLA_LINKINFO);
    let filtering = info.and_then(|info| info.nested(libc::IFLA_INFO_DATA)?.u8(IFLA_BR_VLAN_FILTERING));
    Ok((filtering == Some(1)).then_some(vlans))
}

fn parse(entries: Attributes<'_>) -> PortVlans {
    let mut vlans = PortVlans::default();
    for (kind, entry) in entries.iter() {
        let (IFLA_BRIDGE_VLAN_INFO, &[a, b, c, d]) = (kind, entry) else { continue };
        let (flags, id) = (u16::from_ne_bytes([a, b]), u16::from_ne_bytes([c, d]));
        vlans.native = vlans.native.or((flags & NATIVE != 0).then_some(id));
        match vlans.ranges.last_mut().filter(|_| flags & RANGE_END != 0) {
            Some(range) => range.1 = id,
            None => vlans.ranges.push((id, id)),
        }
    }
    vlans
}
