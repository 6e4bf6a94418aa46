//! Linkerd. In each pod's nat table it redirects TCP to the sidecar.

use lasthop_model::Action;

use super::{Claim, Fix, Matched, Owner, Role};

pub(super) const OWNER: Owner = Owner { program: "linkerd", claim, claim_route: super::routed::none };

const CHAINS: [&str; 2] = ["PROXY_INIT_REDIRECT", "PROXY_INIT_OUTPUT"];

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let rule = matched.rule();
    CHAINS.contains(&&*rule.chain).then_some(())?;
    if rule.action != Action::Redirect {
        return Some(Claim::default());
    }
    let advice = "Its proxy must run before the pod connects. For an init container, make the sidecar a native one, or \
                  list the port in the annotation config.linkerd.io/skip-outbound-ports.";
    let fix = Fix::showing(advice, &["linkerd", "check", "--proxy"]);
    Some(Claim { role: Role::Intercepts, fix: Some(fix), ..Claim::default() })
}
