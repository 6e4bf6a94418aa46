//! What Cilium leaves in a packet that it drops, and what its agent says about the pods involved.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Private;

/// The note that Cilium's tc programs write into a packet's control block before they drop it.
///
/// Any code may use that block, so a note counts only where one of Cilium's programs is attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct DropNote {
    /// One of Cilium's drop reasons, which begin at 130.
    pub reason: u8,
    /// Security identities. 0 if the program had not found one.
    pub source: u32,
    pub destination: u32,
    /// The id of the endpoint whose ingress dropped the packet, or 0.
    pub endpoint: u16,
}

impl DropNote {
    /// None unless the five words of `__sk_buff.cb` have the form of such a note.
    pub fn from_control_block([source, destination, reason, endpoint, exit]: [u32; 5]) -> Option<Self> {
        const TC_ACT_SHOT: u8 = 2;
        const FIRST_REASON: u8 = 130;
        // The second byte of the reason holds a detail, and the rest of the last word a place in Cilium's source.
        let [reason, _] = u16::try_from(reason).ok()?.to_le_bytes();
        let endpoint = u16::try_from(endpoint).ok()?;
        (exit.to_le_bytes()[0] == TC_ACT_SHOT && reason >= FIRST_REASON).then_some(Self {
            reason,
            source,
            destination,
            endpoint,
        })
    }
}

/// A rule that the agent enforces for an endpoint, with one of the policies that it comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CiliumRule {
    pub ingress: bool,
    /// `NetworkPolicy`, `CiliumNetworkPolicy` or `CiliumClusterwideNetworkPolicy`.
    pub kind: String,
    /// None for a policy of the whole cluster.
    pub namespace: Option<Private>,
    pub name: Private,
    /// None stands for any protocol, and for any port.
    pub protocol: Option<super::Protocol>,
    pub ports: Option<(u16, u16)>,
    /// Whether it allows some peer, and whether it denies some. The agent merges all the rules for one port.
    pub allows: bool,
    pub denies: bool,
}
