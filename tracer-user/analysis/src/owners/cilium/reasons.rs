//! The numbers by which Cilium's programs say why they dropped a packet, and whose it was.

pub const NO_POLICY_ALLOWS: u8 = 133;
pub const POLICY_DENIES: u8 = 181;

/// Why a packet was dropped, as a clause about it.
pub fn meaning(reason: u8) -> Option<&'static str> {
    Some(match reason {
        132 => "its source is not the sending pod's own address",
        NO_POLICY_ALLOWS => "no policy allows it",
        136 => "it is too large for the next link",
        140 => "one of Cilium's programs is not loaded, as happens during an upgrade",
        151 => "it is for a pod's address that no endpoint has",
        155 => "Cilium's connection table has no room for it",
        157 => "it is a fragment, and Cilium does not track those here",
        158 => "its Service has no backend",
        160 => "Cilium knows no node to tunnel it to",
        167 => "Cilium found no address and port to masquerade it with",
        169 => "the route lookup for it failed",
        174 => "it came from outside the cluster, for a ClusterIP",
        175 => "it is a later fragment, and the first one was not seen",
        177 => "its source is outside the Service's loadBalancerSourceRanges",
        POLICY_DENIES => "a policy's deny rule matches it",
        182 => "its VLAN is not among those that Cilium lets pass",
        189 => "a policy requires mutual authentication, which has not completed",
        194 => "its egress gateway policy has no gateway",
        195 => "it is not encrypted, and strict mode forbids that",
        196 => "its TTL ran out",
        202 => "Cilium has not finished setting up this node",
        203 => "Cilium has not finished setting up its pod",
        204 => "its egress gateway has no egress address",
        _ => return None,
    })
}

/// The name of an identity that is the same in every cluster.
pub fn reserved_identity(identity: u32) -> Option<&'static str> {
    Some(match identity {
        1 => "host",
        2 | 9 | 10 => "world",
        3 => "unmanaged",
        4 => "health",
        5 => "init",
        6 => "remote-node",
        7 => "kube-apiserver",
        8 => "ingress",
        _ => return None,
    })
}
