//! Decodes which Service a rule of kube-proxy is about, from its comment, its chain's name or its map element.
//!
//! A recording stores that with the rule. All else that is known about kube-proxy is in `owners` of the analysis crate.

use super::{Element, Program, Step, Verdict};
use lasthop_model::{Lack, ServiceTag};

/// The table of kube-proxy's nftables mode, in the families `ip` and `ip6`.
pub const NFT_TABLE: &str = "kube-proxy";

/// The iptables chains that all Services share, and whose comments name one and say more.
const SHARED_CHAINS: [&str; 3] = ["KUBE-SERVICES", "KUBE-EXTERNAL-SERVICES", "KUBE-PROXY-FIREWALL"];
/// Here, as in a Service's own chains, the name may be all of the comment.
const NODE_PORTS: &str = "KUBE-NODEPORTS";

/// What follows the Service in a comment that begins with it: all of the text, or its start.
const DESCRIPTIONS: [&str; 5] = ["", "cluster IP", "external IP", "loadbalancer IP", "health check node port"];
const DESCRIPTION_STARTS: [&str; 2] = ["-> ", "traffic not accepted by KUBE-FW-"];
/// How a comment begins that has the Service after "for".
const INTRODUCTIONS: [&str; 5] =
    ["masquerade traffic", "masquerade LOCAL traffic", "route LOCAL traffic", "pod traffic", "Balancing rule "];

/// What one of the chains is for that kube-proxy writes for each port of a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceChain {
    /// It chooses among all the endpoints.
    Cluster,
    /// It chooses among the endpoints on this node.
    Local,
    /// It takes what comes by a NodePort, an external IP or a load balancer, and applies the external traffic policy.
    External,
    /// It checks a load balancer's source ranges.
    Firewall,
    /// It translates to one endpoint.
    Endpoint,
}

impl ServiceChain {
    /// None for a chain whose name only resembles one of kube-proxy's.
    pub fn of(table: &str, chain: &str) -> Option<Self> {
        if table == NFT_TABLE {
            return nftables_chain(chain).map(|(kind, _)| kind);
        }
        let (kind, hash) = chain.strip_prefix("KUBE-")?.split_once('-')?;
        (table == "nat" && is_hash(hash, 16)).then_some(())?;
        match kind {
            "SVC" => Some(Self::Cluster),
            "SVL" => Some(Self::Local),
            // Before 1.24, XLB did the work of both EXT and SVL.
            "EXT" | "XLB" => Some(Self::External),
            "FW" => Some(Self::Firewall),
            "SEP" => Some(Self::Endpoint),
            _ => None,
        }
    }
}

/// kube-proxy's hashes are in base 32.
fn is_hash(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'2'..=b'7'))
}

/// `namespace/name`, from `namespace/name` or `namespace/name:port`.
fn service_name(word: &str) -> Option<&str> {
    let name = word.split(':').next()?;
    let (namespace, service) = name.split_once('/')?;
    let label =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    (label(namespace) && label(service)).then_some(name)
}

fn tag(name: &str, lacks: Option<Lack>) -> ServiceTag {
    ServiceTag { name: name.to_owned(), lacks }
}

/// The iptables mode's comments begin with the Service, or have it after "for".
fn from_comment(comment: &str) -> Option<ServiceTag> {
    let (first, rest) = comment.split_once(' ').unwrap_or((comment, ""));
    let lacks = match rest {
        "has no endpoints" => Some(Lack::Endpoints),
        "has no local endpoints" => Some(Lack::LocalEndpoints),
        _ => None,
    };
    let is_known = lacks.is_some()
        || DESCRIPTIONS.contains(&rest)
        || DESCRIPTION_STARTS.iter().any(|start| rest.starts_with(start));
    let after_for = || {
        let (introduction, rest) = comment.split_once(" for ")?;
        INTRODUCTIONS.iter().find(|start| introduction.starts_with(**start))?;
        service_name(rest.split(' ').next()?)
    };
    Some(tag(service_name(first).filter(|_| is_known).or_else(after_for)?, lacks))
}

/// The kind and the Service of a chain of the nftables mode, which is named `KIND-HASH-namespace/name/protocol/port`.
fn nftables_chain(chain: &str) -> Option<(ServiceChain, &str)> {
    let (kind, rest) = chain.split_once('-')?;
    let (_, path) = rest.split_once('-').filter(|(hash, _)| is_hash(hash, 8))?;
    let kind = match kind {
        "service" => ServiceChain::Cluster,
        "local" => ServiceChain::Local,
        "external" => ServiceChain::External,
        "firewall" => ServiceChain::Firewall,
        "endpoint" => ServiceChain::Endpoint,
        _ => return None,
    };
    Some((kind, service_name(&path[..path.match_indices('/').nth(1)?.0])?))
}

fn from_chain(chain: &str) -> Option<ServiceTag> {
    nftables_chain(chain).map(|(_, name)| tag(name, None))
}

fn from_verdict(verdict: &Verdict) -> Option<ServiceTag> {
    match verdict {
        Verdict::Jump(chain) | Verdict::Goto(chain) => from_chain(chain),
        _ => None,
    }
}

/// An element of a `no-endpoint-*` map drops the packet if only other nodes have endpoints, and rejects it if none has.
pub fn from_element(set: &str, element: &Element) -> Option<ServiceTag> {
    let verdict = element.verdict.as_ref()?;
    let lack = if *verdict == Verdict::Drop { Lack::LocalEndpoints } else { Lack::Endpoints };
    let lacks = set.starts_with("no-endpoint-").then_some(lack);
    element.comment.as_deref().and_then(service_name).map(|name| tag(name, lacks)).or_else(|| from_verdict(verdict))
}

/// Other programs' comments may also hold a slash, so only kube-proxy's chains count.
pub fn from_rule(table: &str, chain: &str, program: &Program) -> Option<ServiceTag> {
    if table != NFT_TABLE {
        let may_be_bare = chain == NODE_PORTS || ServiceChain::of(table, chain).is_some();
        (may_be_bare || SHARED_CHAINS.contains(&chain)).then_some(())?;
        return program.comments().filter(|comment| may_be_bare || comment.contains(' ')).find_map(from_comment);
    }
    from_chain(chain).or_else(|| {
        program
            .steps
            .iter()
            .find_map(|step| if let Step::Verdict(verdict) = step { from_verdict(verdict) } else { None })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_comment_of_the_iptables_mode_names_its_service() {
        for comment in [
            "shop/web",
            "shop/web:http cluster IP",
            "shop/web: external IP",
            "shop/web:http loadbalancer IP",
            "shop/web:http health check node port",
            "shop/web:http -> 10.42.2.10:8080",
            "shop/web:http traffic not accepted by KUBE-FW-67NZLRHBNDSAWJRO",
            "masquerade traffic for shop/web:http external destinations",
            "masquerade LOCAL traffic for shop/web:http LB IP",
            "route LOCAL traffic for shop/web:http external destinations",
            "pod traffic for shop/web:http external destinations",
            "Balancing rule 0 for shop/web:http",
        ] {
            assert_eq!(from_comment(comment), Some(tag("shop/web", None)), "{comment}");
        }
        assert_eq!(from_comment("shop/web has no local endpoints"), Some(tag("shop/web", Some(Lack::LocalEndpoints))));
    }

    #[test]
    fn what_only_resembles_kube_proxys_is_not_read() {
        for comment in ["ops/123 blocked after the incident", "closed for tcp/80", "Shop/Web cluster IP"] {
            assert_eq!(from_comment(comment), None, "{comment}");
        }
        assert_eq!(ServiceChain::of("nat", "KUBE-SVL-67NZLRHBNDSAWJRO"), Some(ServiceChain::Local));
        assert_eq!(ServiceChain::of(NFT_TABLE, "local-WQD7W5U3-shop/plain/tcp/"), Some(ServiceChain::Local));
        for (table, chain) in [
            ("nat", "KUBE-SVC-MINE"),
            ("nat", "KUBE-FW-ALLOW-THE-OFFICE"),
            ("filter", "KUBE-FW-67NZLRHBNDSAWJRO"),
            (NFT_TABLE, "firewall-external-shop/web/tcp/http"),
        ] {
            assert_eq!(ServiceChain::of(table, chain), None, "{chain}");
        }
    }
}
