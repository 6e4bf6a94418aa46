//! Devices and their addresses.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use ipnet::IpNet;

use super::netlink::Netlink;
use super::netns::Netns;
use super::rtnetlink::{INET6, address, collect, header, malformed, optional, u32_at};
use lasthop_model::{IfIndex, Link, Mac, Tunnel};
use lasthop_rules::nla::{Attributes, Body};

const IFINFOMSG: usize = 16;
const IFADDRMSG: usize = 8;
const RTEXT_FILTER_SKIP_STATS: u32 = 1 << 3;
const IFLA_BRPORT_STATE: u16 = 1;
const IFLA_BRPORT_MODE: u16 = 4;
const IFLA_BRPORT_ISOLATED: u16 = 33;
const IFLA_VLAN_ID: u16 = 1;
const IFLA_XDP_PROG_ID: u16 = 4;
const NETNSA_NSID: u16 = 1;
const NETNSA_FD: u16 = 3;

/// The numbers of a tunnel device's attributes.
struct TunnelLayout {
    vni: u16,
    port: u16,
    external: u16,
    local: &'static [u16],
    remote: &'static [u16],
}

const VXLAN: TunnelLayout = TunnelLayout { vni: 1, port: 15, external: 25, local: &[4, 17], remote: &[2, 16] };
const GENEVE: TunnelLayout = TunnelLayout { vni: 1, port: 5, external: 6, local: &[], remote: &[2, 7] };

/// A device as one message describes it. Its `link` has no addresses, related devices or XDP program yet.
pub struct Described {
    pub link: Link,
    /// A veth's other end, and the nsid of the namespace that it is in if that is not this one.
    pub peer: Option<(IfIndex, Option<u32>)>,
    /// The lower device of a macvlan or ipvlan device, in the same form.
    pub parent: Option<(IfIndex, Option<u32>)>,
    /// The lower device of a VLAN device, likewise.
    pub lower: Option<(IfIndex, Option<u32>)>,
    pub xdp: Option<u32>,
}

pub fn one(netlink: &mut Netlink, device: IfIndex) -> io::Result<Option<Described>> {
    if device.0 == 0 {
        return Ok(None);
    }
    let message = optional(netlink.get(libc::RTM_GETLINK, &request(device)), &[libc::ENODEV])?;
    message.map(|message| parse(&message).ok_or_else(malformed)).transpose()
}

pub fn all(netlink: &mut Netlink) -> io::Result<Vec<Link>> {
    collect(netlink, libc::RTM_GETLINK, &request(IfIndex(0)), |message| Some(parse(message)?.link))
}

pub fn name(netlink: &mut Netlink, device: IfIndex) -> io::Result<Option<String>> {
    Ok(one(netlink, device)?.map(|device| device.link.name))
}

/// Every address in the namespace.
pub fn addresses(netlink: &mut Netlink) -> io::Result<Vec<(IfIndex, IpNet)>> {
    collect(netlink, libc::RTM_GETADDR, &header(IFADDRMSG, 0, 0), |message| {
        let attributes = Attributes::after(message, IFADDRMSG);
        // On a point-to-point link, IFA_ADDRESS is the far end's.
        let own = attributes.bytes(libc::IFA_LOCAL).or(attributes.bytes(libc::IFA_ADDRESS))?;
        Some((IfIndex(u32_at(message, 4)?), IpNet::new(address(own)?, *message.get(1)?).ok()?))
    })
}

/// The devices on which an IPv6 address has not passed duplicate address detection.
pub fn tentative_on(netlink: &mut Netlink, wanted: IpAddr) -> io::Result<Vec<IfIndex>> {
    collect(netlink, libc::RTM_GETADDR, &header(IFADDRMSG, INET6, 0), |message| {
        let own = address(Attributes::after(message, IFADDRMSG).bytes(libc::IFA_ADDRESS)?)?;
        let flags = u32::from(*message.get(2)?) & (libc::IFA_F_TENTATIVE | libc::IFA_F_OPTIMISTIC);
        (own == wanted && flags == libc::IFA_F_TENTATIVE).then_some(IfIndex(u32_at(message, 4)?))
    })
}

/// The nsid by which the socket's namespace refers to `other`, if it has assigned one.
pub fn number_of(netlink: &mut Netlink, other: &Netns) -> Option<u32> {
    let request = Body::new(&[0; 4]).u32(NETNSA_FD, other.as_fd().as_raw_fd().cast_unsigned());
    Attributes::after(&netlink.get(libc::RTM_GETNSID, &request).ok()?, 4).u32(NETNSA_NSID).filter(|&id| id != u32::MAX)
}

fn request(device: IfIndex) -> Body {
    header(IFINFOMSG, 0, device.0).u32(libc::IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS)
}

fn parse(message: &[u8]) -> Option<Described> {
    let flags = u32_at(message, 8)?;
    let has = |flag: i32| flags & flag.cast_unsigned() != 0;
    let attributes = Attributes::after(message, IFINFOMSG);
    let info = attributes.nested(libc::IFLA_LINKINFO).unwrap_or_default();
    let kind = info.text(libc::IFLA_INFO_KIND).or_else(|| has(libc::IFF_LOOPBACK).then(|| "loopback".into()));
    let data = info.nested(libc::IFLA_INFO_DATA).unwrap_or_default();
    let bridged = info.text(libc::IFLA_INFO_SLAVE_KIND).is_some_and(|kind| kind == "bridge");
    let port = info.nested(libc::IFLA_INFO_SLAVE_DATA).filter(|_| bridged);
    let linked = attributes.u32(libc::IFLA_LINK).filter(|&index| index != 0);
    let linked = linked.map(|index| (IfIndex(index), attributes.u32(libc::IFLA_LINK_NETNSID)));
    let is_vlan = kind.as_deref() == Some("vlan");
    Some(Described {
        peer: linked.filter(|_| matches!(kind.as_deref(), Some("veth" | "netkit"))),
        parent: linked.filter(|_| matches!(kind.as_deref(), Some("macvlan" | "ipvlan"))),
        lower: linked.filter(|_| is_vlan),
        xdp: attributes.nested(libc::IFLA_XDP).and_then(|xdp| xdp.u32(IFLA_XDP_PROG_ID)),
        link: Link {
            index: IfIndex(u32_at(message, 4)?),
            name: attributes.text(libc::IFLA_IFNAME)?,
            mtu: attributes.u32(libc::IFLA_MTU)?,
            mac: attributes.bytes(libc::IFLA_ADDRESS).and_then(|bytes| bytes.try_into().ok()).map(Mac),
            up: has(libc::IFF_UP),
            carrier: has(libc::IFF_LOWER_UP),
            addresses: Vec::new(),
            master: attributes.u32(libc::IFLA_MASTER).map(IfIndex),
            hairpin: port.and_then(|port| port.u8(IFLA_BRPORT_MODE)).map(|mode| mode != 0),
            port_state: port.and_then(|port| port.u8(IFLA_BRPORT_STATE)),
            isolated: port.and_then(|port| port.u8(IFLA_BRPORT_ISOLATED)) == Some(1),
            peer: None,
            parent: None,
            vlan: data.u16(IFLA_VLAN_ID).filter(|_| is_vlan),
            lower: None,
            tunnel: match kind.as_deref() {
                Some("vxlan") => tunnel(data, &VXLAN),
                Some("geneve") => tunnel(data, &GENEVE),
                _ => None,
            },
            qdisc: attributes.text(libc::IFLA_QDISC),
            xdp: None,
            xdp_id: None,
            kind,
        },
    })
}

fn tunnel(data: Attributes<'_>, layout: &TunnelLayout) -> Option<Tunnel> {
    let end = |kinds: &[u16]| -> Option<IpAddr> {
        kinds.iter().filter_map(|&kind| address(data.bytes(kind)?)).find(|address| !address.is_unspecified())
    };
    // `external` mode is a byte for vxlan, and an attribute without a value for geneve.
    let external = data.bytes(layout.external).is_some_and(|value| value.first() != Some(&0));
    Some(Tunnel {
        vni: data.u32(layout.vni).filter(|_| !external),
        port: data.be16(layout.port)?,
        local: end(layout.local),
        remote: end(layout.remote),
    })
}
