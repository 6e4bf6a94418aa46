//! How a probe left the last node that recorded it, which tells where to listen next.

use std::net::IpAddr;

use anyhow::Result;
use lasthop_analysis::report::{Fate, Flow, Outcome, Report, Step};
use lasthop_model::target::{RequestOptions, Scheme, Target};
use lasthop_model::{Direction, Endpoint, Ip};

pub struct Departure<'a> {
    outcome: Outcome,
    /// The destination that the sender gave.
    pub sent_to: Endpoint,
    /// The packet's header as it left, without any tunnel around it.
    pub packet: &'a Ip,
    /// The addresses that may identify the next node, the surest first: the tunnel's end, the packet's destination,
    /// and the gateway.
    pub toward: Vec<IpAddr>,
    /// The source's node changed the destination, which means that it chose a backend.
    pub translated_at_source: bool,
}

impl<'a> Departure<'a> {
    /// The departure of the first flow whose verdict another node's recording could improve.
    pub fn find(report: &'a Report) -> Option<Self> {
        let unexplained = |flow: &&Flow| matches!(flow.verdict.outcome, Outcome::LeftNode | Outcome::Rejected);
        report.flows.iter().filter(unexplained).find_map(Self::of)
    }

    fn of(flow: &'a Flow) -> Option<Self> {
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
        let sent_to = flow.original.to()?;
        let last_at_source = hops.iter().take_while(|hop| !matches!(hop.step, Step::Wire { .. })).last()?;
        let translated_at_source = last_at_source.headers.own().to() != sent_to;
        Some(Self { outcome: flow.verdict.outcome, sent_to, packet: headers.own(), toward, translated_at_source })
    }

    pub fn outcome_text(&self) -> &'static str {
        if self.outcome == Outcome::Rejected { "refused" } else { "not answered" }
    }

    /// A filter that finds the packet on the next node.
    pub fn filter(&self) -> String {
        let port = self.packet.to().port.map(|port| format!(" and port {port}")).unwrap_or_default();
        format!("host {} and host {}{port}", self.packet.source, self.packet.destination)
    }

    /// A target that leads to the same backend, which a second connection to the Service might not.
    pub fn direct_target(&self, target: &Target) -> Result<Target> {
        let to = self.packet.to();
        // The flow that failed may be the DNS lookup of the target's name, and not the connection to the target.
        let is_target = target.protocol(to.address) == self.packet.protocol && target.port() == self.sent_to.port;
        let options = target.options().clone();
        match (Scheme::of(target), target.question()) {
            (scheme @ (Scheme::Http | Scheme::Https), _) if is_target => {
                let prefix = if scheme == Scheme::Http { "http" } else { "https" };
                // The name is kept, for the Host header and for TLS. An address is another than the certificate is for.
                let (authority, pins, insecure) = match target.address() {
                    None => {
                        let authority = format!("{}:{}", target.host(), to.port.unwrap_or(0));
                        let pin = format!("{authority}:{}", to.address).parse()?;
                        (authority, vec![pin], options.insecure)
                    }
                    Some(_) => (to.to_string(), Vec::new(), scheme == Scheme::Https),
                };
                let direct: Target = format!("{prefix}://{authority}{}", target.path()).parse()?;
                direct.with_options(RequestOptions { pins, insecure, ..options })
            }
            (_, Some(_)) if is_target => format!("dns://{to}{}", target.path()).parse(),
            _ if to.port.is_none() => format!("icmp://{to}").parse(),
            _ => format!("{}://{to}", self.packet.protocol).parse(),
        }
    }
}

/// Whether a flow failed after one of its packets had left a node.
pub fn failed_after_leaving(report: &Report) -> bool {
    let failed = report.flows.iter().filter(|flow| flow.verdict.outcome != Outcome::Delivered);
    failed
        .flat_map(|flow| &flow.packets)
        .any(|packet| packet.fate == Fate::Left || packet.hops.iter().any(|hop| matches!(hop.step, Step::Wire { .. })))
}
