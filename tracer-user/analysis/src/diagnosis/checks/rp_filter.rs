use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::{DropSite, RouteKind, RouteTo, Routing};

pub const CHECK: Check = Check {
    id: "rp-filter",
    meaning: "The route back to the packet's source leaves by another device, so the reverse-path filter drops it.",
    recognised: "The kernel names the filter. Where it gives no reasons: routing dropped the packet, the filter is on, and the route back disagrees.",
    fix: "Mend the route back to the source, or set rp_filter to 2 (loose) on that device.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (device, last) = (case.trail.routing_input()?, case.trail.last());
    if !case.trail.refused_by_routing(DropSite::RpFilter) {
        return None;
    }
    let mode = |scope: &str| case.sysctl(case.here(), &format!("net/ipv4/conf/{scope}/rp_filter"))?.parse::<u8>().ok();
    let (all, own) = (mode("all"), mode(&device.name));
    let source = last.headers.ip.source;
    let mark = case.mark_for_source(device);
    let back = case.facts.ask(RouteTo { namespace: case.here(), destination: source, source: None, input: None, mark });
    let (disagrees, why) = match back {
        Some(Routing::Found(route)) if route.kind == RouteKind::Unicast && route.device != Some(device.index) => {
            let expected = route.device_name.as_deref().unwrap_or("another device");
            (all.max(own) == Some(1), format!(", but the route back ({}) leaves by {expected}", route.prefix))
        }
        Some(Routing::Failed(_)) => (all.max(own) > Some(0), ", but there is no route back".to_owned()),
        _ => (false, String::new()),
    };
    if case.trail.discard()?.reason.is_none() && !disagrees {
        return None;
    }
    let settings = all
        .zip(own)
        .map(|(all, own)| format!("rp_filter is {own} on {} and {all} on all; the higher counts", device.name));
    Some(Diagnosis {
        summary: format!(
            "{} by the reverse-path filter: {} from {source} came in by {}{why}",
            case.headline(),
            case.packet(),
            device.name
        ),
        evidence: settings.into_iter().collect(),
        next: vec![case.command(&["ip", "route", "get", &source.to_string()])],
        may_be_astray: true,
        ..Diagnosis::default()
    })
}
