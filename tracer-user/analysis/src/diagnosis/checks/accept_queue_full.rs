use crate::diagnosis::{Case, Check, Diagnosis};
use crate::journey::Trail;
use lasthop_model::{Facts, ListenersOn};

pub const CHECK: Check = Check {
    id: "accept-queue-full",
    meaning: "The server accepts connections too slowly, so the kernel ignores new SYNs.",
    recognised: "The SYN reached a listener whose accept queue was over its limit, and got no answer.",
    fix: "Find why the server does not accept; or raise its backlog, and net.core.somaxconn.",
    run,
};

/// The length and the limit of the accept queue that turned a packet away.
pub fn full_queue(trail: &Trail<'_>, facts: &Facts) -> Option<(u32, u32)> {
    if let Some(socket) = trail.receiver() {
        return trail.is_turned_away_by_a_full_queue().then_some((socket.backlog, socket.max_backlog));
    }
    // Without kprobes, no event shows the listener as the packet arrives. Its state was read a moment later instead.
    let ip = trail.final_ip();
    let listeners =
        facts.ask(ListenersOn { namespace: trail.last().namespace, protocol: ip.protocol, port: ip.to().port? })?;
    let mut receivers = listeners.iter().filter(|listener| listener.takes(ip.destination));
    let full = receivers.clone().all(|listener| listener.backlog > listener.max_backlog);
    receivers.next().filter(|_| full).map(|listener| (listener.backlog, listener.max_backlog))
}

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let trail = case.trail;
    let named = trail.is_turned_away_by_a_full_queue();
    if !named && (trail.kind != crate::journey::Kind::Syn || trail.fate != lasthop_model::Fate::Arrived) {
        return None;
    }
    let queue = full_queue(trail, case.facts);
    (named || queue.is_some()).then(|| Diagnosis {
        summary: format!(
            "Dropped in {}: the server on {} accepts too slowly, and its queue is full",
            case.place(),
            trail.final_ip().to()
        ),
        evidence: queue
            .map(|(length, limit)| format!("{length} connections wait to be accepted, and its backlog is {limit}"))
            .into_iter()
            .collect(),
        next: vec![case.command(&["ss", "-ltnp"])],
        drops_silently: true,
        ..Diagnosis::default()
    })
}
