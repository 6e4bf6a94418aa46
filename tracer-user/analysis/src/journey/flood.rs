//! Copies of a frame that a bridge passed to a host which it was not for.
//!
//! A bridge that does not know a MAC sends the frame to every port, and the hosts there discard it. That says nothing
//! about them. If no copy finds its owner, as when a pod has just been deleted, the frame was lost at the bridge.

use lasthop_model::{DropSite, Facts, Fate, HoldersOf, LinkAt, Sighting, Stage};

use super::Trail;

impl<'a> Trail<'a> {
    /// Whether a bridge passed it only to hosts that it was not for. Its trail then ends at the bridge, with no drop.
    pub fn was_flooded_in_vain(&self) -> bool {
        self.fate == Fate::Dropped && self.discard().is_none()
    }

    /// If a bystander dropped this copy, the index of the sighting at which the bridge chose the bystander's port.
    pub(super) fn turn_to_a_bystander(&self, facts: &Facts) -> Option<usize> {
        // A host tests the MAC before any IP hook. Only tc and the netdev hooks come earlier.
        let at_ip = |one: &Sighting| one.is_delivery() || matches!(&one.stage, Stage::Hook(visit) if visit.is_ip());
        self.discard().filter(|_| !self.last_stretch().any(at_ip))?;
        let arrival = self.sightings.len().checked_sub(self.last_stretch().count())?;
        let (sent, received) = (self.sightings[arrival.checked_sub(1)?], self.sightings[arrival]);
        let port =
            sent.device.as_ref().filter(|_| sent.stage == Stage::Transmit && sent.namespace != received.namespace)?;
        let link =
            |at: &Sighting| facts.ask(LinkAt { namespace: at.namespace, device: at.device.as_ref()?.index })?.as_ref();
        if !self.dropped_at(DropSite::OtherHost) {
            let (wanted, own) =
                (received.headers.link?.destination, link(received).filter(|one| one.master.is_none())?.mac?);
            (wanted != own).then_some(())?;
        }
        link(sent)?.master?;

        // The host that has the address is no bystander, though the frame has an outdated MAC for it.
        let route = self.sightings.iter().rev().find_map(|one| one.departure());
        let address = route.and_then(|route| route.gateway).unwrap_or(received.headers.ip.destination);
        let mut holders = facts.ask(HoldersOf { address }).into_iter().flat_map(|holders| &holders.found);
        if holders.any(|holder| holder.namespace == received.namespace) {
            return None;
        }
        let for_the_port = |one: &Sighting| match &one.stage {
            Stage::Hook(visit) => visit.output.as_ref() == Some(port),
            Stage::TcEgress | Stage::Queue { .. } | Stage::Transmit => one.device.as_ref() == Some(port),
            _ => false,
        };
        let entered = self.sightings[..arrival].iter().rposition(|one| matches!(one.stage, Stage::Receive { .. }));
        (entered.unwrap_or(0) + 1..arrival).find(|&index| for_the_port(self.sightings[index]))
    }
}
