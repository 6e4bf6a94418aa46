use crate::diagnosis::{Case, Check, Diagnosis};
use crate::journey::Kind;
use lasthop_model::{IpvsStep, PersistenceAt, VirtualServerAt};

pub const CHECK: Check = Check {
    id: "ipvs-stale-connection",
    meaning: "A reused source port, or session affinity, follows an old IPVS connection to a backend that has been removed.",
    recognised: "IPVS forwarded a SYN to a real server that weighs 0 or is no longer listed: without scheduling it, or for a persistent virtual server.",
    fix: "Set net.ipv4.vs.conn_reuse_mode to 1 on Linux 5.9 or newer, and expire_nodest_conn to 1. For session affinity, set expire_quiescent_template to 1.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let syn = case.journey.of_kind(Kind::Syn).next()?;
    let forwarded = syn.ipvs(IpvsStep::Nat).filter(|_| case.trail.kind == Kind::Syn)?;
    let (namespace, ip) = (forwarded.namespace, &forwarded.headers.ip);
    let backend = syn.rewrites().find(|rewrite| rewrite.from == ip.to())?.to;
    let server = case.facts.ask(VirtualServerAt { namespace, protocol: ip.protocol, endpoint: ip.to() })?.as_ref()?;
    let state = match server.backends.iter().find(|real| real.endpoint == backend) {
        None => "is no longer a backend",
        Some(real) if real.weight == 0 => "has weight 0",
        Some(_) => return None,
    };
    let setting =
        |name: &str| Some(format!("net.ipv4.vs.{name} is {}", case.sysctl(namespace, &format!("net/ipv4/vs/{name}"))?));
    let node = case.facts.name(namespace);
    let (what, why, setting) = if syn.ipvs(IpvsStep::Schedule).is_some() {
        // No scheduler picks such a server. But before IPVS asks one, it looks for the client's earlier choice.
        let seconds = (*case.facts.ask(PersistenceAt { namespace, protocol: ip.protocol, endpoint: ip.to() })?)?;
        let why = format!("the virtual server is persistent, and keeps {} on one backend for {seconds} s", ip.source);
        ("IPVS's session affinity", why, setting("expire_quiescent_template"))
    } else {
        let why = format!("IPVS did not schedule it: it has a connection from {} already", ip.from());
        ("an old IPVS connection", why, setting("conn_reuse_mode"))
    };
    Some(Diagnosis {
        summary: format!("{}: {what} in {node} sends it to {backend}, which {state}", case.headline()),
        evidence: [why].into_iter().chain(setting).collect(),
        next: vec![case.command_in(namespace, &["ipvsadm", "-Lnc"])],
        ..Diagnosis::default()
    })
}
