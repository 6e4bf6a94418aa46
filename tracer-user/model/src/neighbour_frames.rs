//! The ARP and NDP frames that a followed packet waited for, and the VLANs that a bridge lets frames use.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Mac, Sighting};

/// One copy of a request for an address, or of an answer for it. A bridge makes a copy of a request for each port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NeighbourFrame {
    pub answers: bool,
    /// The address of the host that asks, or that is answered.
    pub asker: IpAddr,
    /// The MAC that an answer gives.
    pub mac: Option<Mac>,
    /// There is at least one. ARP has the header of [`Ip::for_arp`](super::Ip::for_arp).
    pub sightings: Vec<Sighting>,
}

/// Of frames that began and ended alike, only the latest is listed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NeighbourFrames {
    pub frames: Vec<NeighbourFrame>,
    /// No frame went unfollowed, so one that is missing was not sent.
    pub complete: bool,
}

/// The VLANs of a port of a bridge that filters by them, or of that bridge's own device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortVlans {
    /// The VLAN that a frame joins if it comes in with no tag.
    pub native: Option<u16>,
    /// The first and the last id of each range.
    pub ranges: Vec<(u16, u16)>,
}

impl PortVlans {
    pub fn has(&self, id: u16) -> bool {
        self.ranges.iter().any(|&(first, last)| (first..=last).contains(&id))
    }
}
