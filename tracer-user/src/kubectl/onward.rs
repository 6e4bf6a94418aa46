//! Where a probe went on to, after the last node that recorded it.

use anyhow::Result;
use lasthop_analysis::report::{Fate, Flow, Outcome, Report, Step};
use lasthop_model::{Direction, Ip};
use lasthop_node::client::Target;

pub struct Onward<'a> {
    pub flow: &'a Flow,
    /// The flow's own header as it left.
    pub packet: &'a Ip,
    /// The addresses that may tell the next node, the surest first: the tunnel's end, the packet's, the gateway.
    pub toward: Vec<std::net::IpAddr>,
    /// The source's node chose a backend.
    pub translated_at_source: bool,
}

impl<'a> Onward<'a> {
    /// Of the first flow whose verdict another node's recording could improve.
    pub fn of(report: &'a Report) -> Option<Self> {
        let open = |flow: &&Flow| matches!(flow.verdict.outcome, Outcome::LeftNode | Outcome::Rejected);
        report.flows.iter().filter(open).find_map(|flow| {
            let mut requests = flow.packets.iter().filter(|packet| packet.direction == Direction::Request);
            let hops = &requests.find(|packet| packet.fate == Fate::Left)?.hops;
            let headers = &hops.last()?.headers;
            let gateway = hops.iter().rev().find_map(|hop| match hop.step {
                Step::Route { gateway, .. } => Some(gateway),
                _ => None,
            });
            let mut toward = vec![headers.ip.destination, headers.own().destination];
            toward.extend(gateway.flatten());
            toward.dedup();
            let at_source = hops.iter().take_while(|hop| !matches!(hop.step, Step::Wire { .. })).last()?;
            let translated_at_source = at_source.headers.own().to().to_string() != flow.original.destination;
            Some(Self { flow, packet: headers.own(), toward, translated_at_source })
        })
    }

    pub fn fared(&self) -> &'static str {
        if self.flow.verdict.outcome == Outcome::Rejected { "refused" } else { "not answered" }
    }

    /// What the next node must watch.
    pub fn filter(&self) -> String {
        let port = self.packet.to().port.map(|port| format!(" and port {port}")).unwrap_or_default();
        format!("host {} and host {}{port}", self.packet.source, self.packet.destination)
    }

    /// A target that leads to the same backend, which a second connection to the Service might not.
    pub fn straight(&self, target: &Target) -> Result<Target> {
        let (to, typed) = (self.packet.to(), target.to_string().to_ascii_lowercase());
        // The flow that failed may be the lookup of the target's name.
        let is_target = target.protocol(to.address) == self.packet.protocol
            && target.port().is_some_and(|port| self.flow.original.destination.ends_with(&format!(":{port}")));
        match typed.split_once("://") {
            Some((scheme @ ("http" | "https"), _)) if is_target => format!("{scheme}://{to}{}", target.path()),
            _ if to.port.is_none() => format!("icmp://{to}"),
            _ => format!("{}://{to}", self.packet.protocol),
        }
        .parse()
    }
}

/// Whether a probe failed beyond its own node, or between two.
pub fn failed_beyond(report: &Report) -> bool {
    let failed = report.flows.iter().filter(|flow| flow.verdict.outcome != Outcome::Delivered);
    failed
        .flat_map(|flow| &flow.packets)
        .any(|packet| packet.fate == Fate::Left || packet.hops.iter().any(|hop| matches!(hop.step, Step::Wire { .. })))
}
