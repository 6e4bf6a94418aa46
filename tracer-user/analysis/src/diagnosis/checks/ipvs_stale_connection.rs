use crate::diagnosis::{Case, Check, Diagnosis};
use crate::journey::Kind;
use lasthop_model::{IpvsStep, VirtualServerAt};

pub const CHECK: Check = Check {
    id: "ipvs-stale-connection",
    meaning: "A reused source port follows an old IPVS connection to a backend that has been removed.",
    recognised: "IPVS forwarded a SYN without scheduling it, to a real server that weighs 0 or is no longer listed.",
    fix: "Set net.ipv4.vs.conn_reuse_mode to 1 on Linux 5.9 or newer, and expire_nodest_conn to 1.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let syn = case.journey.of_kind(Kind::Syn).next().filter(|syn| syn.ipvs(IpvsStep::Schedule).is_none())?;
    let forwarded = syn.ipvs(IpvsStep::Nat).filter(|_| case.trail.kind == Kind::Syn)?;
    let (namespace, ip) = (forwarded.namespace, &forwarded.headers.ip);
    let backend = syn.rewrites().find(|rewrite| rewrite.from == ip.to())?.to;
    let server = case.facts.ask(VirtualServerAt { namespace, protocol: ip.protocol, endpoint: ip.to() })?.as_ref()?;
    let state = match server.backends.iter().find(|real| real.endpoint == backend) {
        None => "is no longer a backend",
        Some(real) if real.weight == 0 => "has weight 0",
        Some(_) => return None,
    };
    let mode = case
        .sysctl(namespace, "net/ipv4/vs/conn_reuse_mode")
        .map(|mode| format!("net.ipv4.vs.conn_reuse_mode is {mode}"));
    let node = case.facts.name(namespace);
    Some(Diagnosis {
        summary: format!("{}: an old IPVS connection in {node} sends it to {backend}, which {state}", case.headline()),
        evidence: [format!("IPVS did not schedule it: it has a connection from {} already", ip.from())]
            .into_iter()
            .chain(mode)
            .collect(),
        next: vec![case.command_in(namespace, &["ipvsadm", "-Lnc"])],
        ..Diagnosis::default()
    })
}
