//! A UDP server that would answer from another address than the one that it was asked at.
//!
//! The probes match a reply by its addresses, so they would miss that answer, and the client would ignore it.

use std::net::IpAddr;

use lasthop_model::{Endpoint, Facts, Fate, Link, LinkAt, ListenersOn, RouteKind, RouteTo, Routing};

use super::{Kind, Trail};

pub(crate) struct OtherSource<'a> {
    /// The wildcard that the server is bound to.
    pub bound: Endpoint,
    /// The source that the kernel gives an answer, unless the server sets one.
    pub source: IpAddr,
    pub link: &'a Link,
}

impl<'a> OtherSource<'a> {
    /// For a datagram that arrived.
    pub fn of(datagram: &Trail<'_>, facts: &'a Facts) -> Option<Self> {
        (datagram.kind == Kind::Datagram && datagram.fate == Fate::Arrived).then_some(())?;
        let (namespace, ip) = (datagram.last().namespace, datagram.final_ip());
        let back = RouteTo { namespace, destination: ip.source, source: None, input: None, mark: 0 };
        let Routing::Found(route) = facts.ask(back)? else { return None };
        let device = route.device.filter(|_| route.kind == RouteKind::Unicast)?;
        let link = facts.ask(LinkAt { namespace, device })?.as_ref()?;
        // The kernel takes the device's first address in the next hop's network, or else its first.
        let own = link.addresses.iter().filter(|own| own.addr().is_ipv4() == ip.source.is_ipv4());
        let near = own.clone().find(|own| own.contains(&route.gateway.unwrap_or(ip.source)));
        let source = near.or(own.clone().next())?.addr();
        // IPv6 chooses among a device's addresses by more rules than that.
        let is_certain = ip.source.is_ipv4() || own.clone().all(|own| own.addr() != ip.destination);
        (source != ip.destination && is_certain).then_some(())?;
        let listeners = facts.ask(ListenersOn { namespace, protocol: ip.protocol, port: ip.to().port? })?;
        let mut receivers = listeners.iter().filter(|listener| listener.takes(ip.destination));
        let bound = receivers.clone().next().filter(|_| receivers.all(|one| one.local.address.is_unspecified()))?.local;
        Some(Self { bound, source, link })
    }
}
