//! Decodes which Service a rule of kube-proxy is about, from its comment, its chain's name or its map element.
//!
//! A recording stores that with the rule. All else that is known about kube-proxy is in `owners` of the analysis crate.

use super::{Element, Program, Step, Verdict};
use lasthop_model::{Lack, ServiceTag};

/// The table of kube-proxy's nftables mode, in the families `ip` and `ip6`.
pub const NFT_TABLE: &str = "kube-proxy";

/// The iptables chains whose comments name Services, by how their names begin. kube-router's also begin with `KUBE-`.
const SERVICE_CHAINS: [&str; 10] = [
    "KUBE-SERVICES",
    "KUBE-EXTERNAL-SERVICES",
    "KUBE-NODEPORTS",
    "KUBE-PROXY-FIREWALL",
    "KUBE-SVC-",
    "KUBE-SVL-",
    "KUBE-SEP-",
    "KUBE-EXT-",
    "KUBE-FW-",
    "KUBE-XLB-",
];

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
    let name = service_name(first).or_else(|| service_name(comment.split_once(" for ")?.1.split(' ').next()?))?;
    Some(tag(name, lacks))
}

/// The nftables mode's chains are `KIND-HASH-namespace/name/protocol/port`.
fn from_chain(chain: &str) -> Option<ServiceTag> {
    let (kind, rest) = chain.split_once('-')?;
    let (hash, path) = rest.split_once('-')?;
    let name = &path[..path.match_indices('/').nth(1)?.0];
    let known = matches!(kind, "service" | "external" | "local" | "endpoint" | "firewall") && hash.len() == 8;
    service_name(name).filter(|_| known).map(|name| tag(name, None))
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
        SERVICE_CHAINS.iter().find(|start| chain.starts_with(**start))?;
        return program.comments().find_map(from_comment);
    }
    from_chain(chain).or_else(|| {
        program
            .steps
            .iter()
            .find_map(|step| if let Step::Verdict(verdict) = step { from_verdict(verdict) } else { None })
    })
}
