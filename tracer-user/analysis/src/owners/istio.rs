//! Istio. In each pod's nat table it redirects TCP to the sidecar, or in ambient mode to ztunnel's sockets in the pod.

use lasthop_model::Action;

use super::{Claim, Fix, Matched, Owner, Role};

pub(super) const OWNER: Owner = Owner { program: "istio", claim, claim_route: super::routed::none };

const CHAINS: [&str; 5] = ["ISTIO_REDIRECT", "ISTIO_IN_REDIRECT", "ISTIO_INBOUND", "ISTIO_OUTPUT", "ISTIO_PRERT"];

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let rule = matched.rule();
    CHAINS.contains(&&*rule.chain).then_some(())?;
    if rule.action != Action::Redirect {
        return Some(Claim::default());
    }
    let advice = "Its proxy must run before the pod connects: an init container comes too early, unless the sidecar \
                  is a native one, and other containers wait only with holdApplicationUntilProxyStarts. The \
                  proxy's own connections are exempt only if it runs as user or group 1337.";
    let fix = Fix::showing(advice, &["istioctl", "proxy-status"]);
    Some(Claim {
        role: Role::Intercepts,
        evidence: unexempt_probe(matched).into_iter().collect(),
        fix: Some(fix),
        ..Claim::default()
    })
}

/// A remark if ambient mode redirected a connection from the pod's own node, as the kubelet's probes are.
fn unexempt_probe(matched: &Matched<'_>) -> Option<String> {
    let (trail, pod) = (matched.trail, matched.sighting.namespace);
    let sender = trail.first();
    let only_those_two = trail.sightings.iter().all(|one| [sender.namespace, pod].contains(&one.namespace));
    let remark = "the node's own connections skip ztunnel only with the source 169.254.7.127, which they get if the pod is in \
                  the node's set istio-inpod-probes";
    (matched.rule().chain == "ISTIO_PRERT" && sender.namespace != pod && only_those_two && sender.is_local_output())
        .then(|| remark.to_owned())
}
