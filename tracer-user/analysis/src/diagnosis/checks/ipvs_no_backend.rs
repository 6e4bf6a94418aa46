use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::{IpvsStep, VirtualServerAt};

pub const CHECK: Check = Check {
    id: "ipvs-no-backend",
    meaning: "The IPVS virtual server has no real server that takes new connections.",
    recognised: "IPVS's scheduler found no backend. Without kprobes: netfilter dropped a new connection, no rule did, \
                 and its destination is a virtual server whose real servers are missing or all weigh 0.",
    fix: "Make a pod of the Service ready. If one is, look at why kube-proxy has not added it.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let observed = case.trail.ipvs(IpvsStep::NoBackend).is_some();
    let unexplained =
        case.trail.fatal_visit().is_some() && case.dropping_rule().is_none() && case.finding.refusal.is_some();
    if !observed && !unexplained {
        return None;
    }
    let ip = case.trail.final_ip();
    let query = VirtualServerAt { namespace: case.here(), protocol: ip.protocol, endpoint: ip.to() };
    let server = case.facts.ask(query).and_then(Option::as_ref);
    let usable = server.map(|server| server.backends.iter().any(|backend| backend.weight > 0));
    if !observed && usable != Some(false) {
        return None;
    }
    let evidence = server.map(|server| match server.backends.len() {
        0 => format!("it has scheduler {} and no real server", server.scheduler),
        count if usable == Some(false) => format!("all {count} of its real servers have weight 0"),
        count => format!("its scheduler, {}, chose none of its {count} real servers", server.scheduler),
    });
    Some(Diagnosis {
        summary: format!("{}: IPVS virtual server {} has no backend to offer", case.headline(), ip.to()),
        evidence: evidence.into_iter().collect(),
        next: vec![case.command(&["ipvsadm", "-Ln"])],
        ..Diagnosis::default()
    })
}
