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
                  is a native one, and other containers wait only with holdApplicationUntilProxyStarts.";
    let fix = Fix::showing(advice, &["istioctl", "proxy-status"]);
    Some(Claim { role: Role::Intercepts, fix: Some(fix), ..Claim::default() })
}
