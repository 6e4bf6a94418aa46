//! Other programs' tc filters, tcx programs and XDP programs.

use std::io;

use aya::programs::{ProgramInfo, SchedClassifier, TcAttachType};

use super::netlink::Netlink;
use super::netns::Netns;
use super::rtnetlink::{collect, header, u32_at};
use super::{links, routes};
use lasthop_model::{IfIndex, TcFilter};
use lasthop_rules::nla::Attributes;

const TCMSG: usize = 20;
const TCA_BPF_NAME: u16 = 7;
const TCA_BPF_ID: u16 = 11;
const CLSACT: u32 = 0xffff_fff1;
const INGRESS: u32 = 0xffff_fff2;
const EGRESS: u32 = 0xffff_fff3;
const ROOT_QDISC: u32 = 0;
const OWN_PROGRAMS: &str = "lasthop";

/// A device's `ingress` or `clsact` qdisc.
struct IngressQdisc {
    device: IfIndex,
    /// False for an `ingress` qdisc. Asked for its egress filters, the kernel would give the ingress ones.
    has_egress: bool,
}

/// A device's tcx programs and tc filters, in the order in which they run.
pub fn filters(netns: &Netns, device: IfIndex) -> io::Result<Vec<TcFilter>> {
    netns.enter(|| {
        let mut netlink = Netlink::open(None)?;
        let Some(name) = links::name(&mut netlink, device)? else { return Ok(Vec::new()) };
        let qdiscs = ingress_qdiscs(&mut netlink)?;
        let mut found = programs(&name);
        found.extend(ingress_qdisc_filters(&mut netlink, &qdiscs, device)?);
        found.extend(attached(&mut netlink, device, ROOT_QDISC)?);
        Ok(found)
    })
}

/// The devices with tc filters or tcx programs: the default route's first, and veths last.
pub fn devices_with_tc(netns: &Netns) -> Vec<IfIndex> {
    let devices = netns.enter(|| {
        let mut netlink = Netlink::open(None)?;
        let qdiscs = ingress_qdiscs(&mut netlink)?;
        let mut links = links::all(&mut netlink)?;
        links.retain(|link| {
            ingress_qdisc_filters(&mut netlink, &qdiscs, link.index).is_ok_and(|filters| !filters.is_empty())
                || !programs(&link.name).is_empty()
        });
        if links.len() > 1 {
            let defaults = routes::default_devices(&mut netlink)?;
            links.sort_by_key(|link| (!defaults.contains(&link.index), link.kind.as_deref() == Some("veth")));
        }
        Ok(links.iter().map(|link| link.index).collect())
    });
    devices.unwrap_or_default()
}

/// A BPF program's name, or its id if it has none.
pub fn program_name(id: u32) -> String {
    let program = aya::programs::loaded_programs().flatten().find(|program| program.id() == id);
    program.map_or_else(|| format!("id {id}"), |program| name_of(&program))
}

fn name_of(program: &ProgramInfo) -> String {
    program.name_as_str().filter(|name| !name.is_empty()).map_or_else(|| format!("id {}", program.id()), Into::into)
}

/// The tcx programs on a device of the calling thread's namespace. Before 6.6 the query fails, and there are none.
fn programs(device: &str) -> Vec<TcFilter> {
    let side = |(ingress, side)| {
        let programs = SchedClassifier::query_tcx(device, side).map(|answer| answer.1).unwrap_or_default();
        let named = programs.into_iter().map(|program| (name_of(&program), program.id()));
        named.filter(|(name, _)| !name.starts_with(OWN_PROGRAMS)).map(move |(name, id)| TcFilter {
            ingress,
            text: format!("tcx {name}"),
            id: Some(id),
        })
    };
    [(true, TcAttachType::Ingress), (false, TcAttachType::Egress)].into_iter().flat_map(side).collect()
}

fn ingress_qdiscs(netlink: &mut Netlink) -> io::Result<Vec<IngressQdisc>> {
    collect(netlink, libc::RTM_GETQDISC, &header(TCMSG, 0, 0), |message| {
        u32_at(message, 12).filter(|&parent| parent == CLSACT)?;
        let kind = Attributes::after(message, TCMSG).text(libc::TCA_KIND)?;
        Some(IngressQdisc { device: IfIndex(u32_at(message, 4)?), has_egress: kind == "clsact" })
    })
}

fn ingress_qdisc_filters(netlink: &mut Netlink, qdiscs: &[IngressQdisc], device: IfIndex) -> io::Result<Vec<TcFilter>> {
    let Some(qdisc) = qdiscs.iter().find(|qdisc| qdisc.device == device) else { return Ok(Vec::new()) };
    let mut filters = attached(netlink, device, INGRESS)?;
    if qdisc.has_egress {
        filters.extend(attached(netlink, device, EGRESS)?);
    }
    Ok(filters)
}

fn attached(netlink: &mut Netlink, device: IfIndex, parent: u32) -> io::Result<Vec<TcFilter>> {
    let mut request = header(TCMSG, 0, device.0);
    request.0[12..16].copy_from_slice(&parent.to_ne_bytes());
    let mut filters = collect(netlink, libc::RTM_GETTFILTER, &request, |message| {
        // A message without a handle describes a priority, and not a filter.
        u32_at(message, 8).filter(|&handle| handle != 0)?;
        let attributes = Attributes::after(message, TCMSG);
        let kind = attributes.text(libc::TCA_KIND)?;
        let program = attributes.nested(libc::TCA_OPTIONS).filter(|_| kind == "bpf");
        let id = program.as_ref().and_then(|bpf| bpf.u32(TCA_BPF_ID));
        let text = match program.and_then(|bpf| bpf.text(TCA_BPF_NAME)) {
            Some(name) => format!("bpf {name}"),
            None => format!("{kind} pref {}", u32_at(message, 16)? >> 16),
        };
        Some(TcFilter { ingress: parent == INGRESS, text, id })
    })?;
    filters.dedup();
    Ok(filters)
}
