use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::Hook;

pub const CHECK: Check = Check {
    id: "conntrack-full",
    meaning: "The connection-tracking table has no room for another entry.",
    recognised: "Netfilter dropped a packet that has no entry, in the hook where entries are made; no rule did; and the count has reached nf_conntrack_max.",
    fix: "Raise net.netfilter.nf_conntrack_max, or shorten the timeouts of what fills the table.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (visit, _) = case.trail.fatal_visit().filter(|_| case.dropping_rule().is_none())?;
    if !matches!(visit.hook, Hook::Prerouting | Hook::Output) || case.trail.last().state.conntrack.is_some() {
        return None;
    }
    let number =
        |name: &str| case.sysctl(case.here(), &format!("net/netfilter/nf_conntrack_{name}"))?.parse::<u64>().ok();
    let (count, limit) = (number("count")?, number("max").filter(|&limit| limit > 0)?);
    // Entries come and go, and the count is read a moment after the drop.
    (count >= limit - limit / 50).then(|| Diagnosis {
        summary: format!("{}: the conntrack table is full, so {} gets no entry", case.headline(), case.packet()),
        evidence: vec![format!("nf_conntrack_count is {count}, and nf_conntrack_max is {limit}")],
        next: vec![case.command(&["conntrack", "-S"])],
        ..Diagnosis::default()
    })
}
