use crate::diagnosis::ipvs::Arrival;
use crate::diagnosis::{Case, Check, Diagnosis};
use crate::journey::Kind;
use lasthop_model::{IpvsStep, PersistenceAt};

pub const CHECK: Check = Check {
    id: "ipvs-stale-connection",
    meaning: "An open flow, a reused source port or session affinity follows an old IPVS connection to a backend that has been removed.",
    recognised: "IPVS forwarded a SYN to a real server that weighs 0 or is no longer listed: without scheduling it, or for a persistent virtual server. \
                 Or netfilter dropped a packet, no rule did, and IPVS's entry for its connection names a real server that is no longer listed.",
    fix: "Set net.ipv4.vs.conn_reuse_mode to 1 on Linux 5.9 or newer, and expire_nodest_conn to 1. For session affinity, set expire_quiescent_template to 1.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    dropped(case).or_else(|| forwarded(case))
}

/// IPVS drops the packets of a connection whose real server was deleted, until the connection's entry expires.
fn dropped<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let arrival = Arrival::dropped_silently(case, case.trail)?;
    let (server, entry) = (arrival.server()??, arrival.connection()??);
    server.backends.iter().all(|real| real.endpoint != entry.backend).then_some(())?;
    let (client, backend) = (arrival.ip.from(), entry.backend);
    let held = format!("IPVS's entry for {client} is in state {}, and still names {backend}", entry.state);
    Some(Diagnosis {
        summary: format!(
            "{}: IPVS drops {}, as its connection's real server {backend} was removed",
            case.headline(),
            case.packet()
        ),
        evidence: [held].into_iter().chain(arrival.describe_setting("expire_nodest_conn")).collect(),
        next: vec![case.command(&["ipvsadm", "-Lnc"])],
        ..Diagnosis::default()
    })
}

fn forwarded<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let syn = case.journey.of_kind(Kind::Syn).next()?;
    let arrival = Arrival::at(case, syn.ipvs(IpvsStep::Nat).filter(|_| case.trail.kind == Kind::Syn)?);
    let (namespace, ip) = (arrival.namespace, arrival.ip);
    let backend = syn.rewrites().find(|rewrite| rewrite.from == ip.to())?.to;
    let state = match arrival.server()??.backends.iter().find(|real| real.endpoint == backend) {
        None => "is no longer a backend",
        Some(real) if real.weight == 0 => "has weight 0",
        Some(_) => return None,
    };
    let node = case.facts.name(namespace);
    let (what, why, template, setting) = if syn.ipvs(IpvsStep::Schedule).is_some() {
        // No scheduler picks such a server. But before IPVS asks one, it looks for the client's earlier choice.
        let seconds = (*case.facts.ask(PersistenceAt { namespace, protocol: ip.protocol, endpoint: ip.to() })?)?;
        let why = format!("the virtual server is persistent, and keeps {} on one backend for {seconds} s", ip.source);
        let template =
            arrival.template().map(|entry| format!("its template for {} names {}", ip.source, entry.backend));
        ("IPVS's session affinity", why, template, "expire_quiescent_template")
    } else {
        let why = format!("IPVS did not schedule it: it has a connection from {} already", ip.from());
        ("an old IPVS connection", why, None, "conn_reuse_mode")
    };
    Some(Diagnosis {
        summary: format!("{}: {what} in {node} sends it to {backend}, which {state}", case.headline()),
        evidence: [why].into_iter().chain(template).chain(arrival.describe_setting(setting)).collect(),
        next: vec![case.command_in(namespace, &["ipvsadm", "-Lnc"])],
        ..Diagnosis::default()
    })
}
