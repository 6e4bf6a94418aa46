//! The socket at the packet's destination, and the process behind it.

use lasthop_model::{Direction, DropSite, Hook, ListenersOn, ServerSocket, ServerSocketAt};

use super::clue;
use crate::diagnosis::{Case, Diagnosis};
use crate::owners::Role;

fn socket<'a>(case: &Case<'a>) -> Option<&'a ServerSocket> {
    let ip = case.trail.final_ip();
    case.facts
        .ask(ServerSocketAt { namespace: case.here(), protocol: ip.protocol, local: ip.to(), remote: ip.from() })?
        .as_ref()
}

/// `nginx, of nginx.service,`, as the subject of a clause.
fn holder(socket: &ServerSocket) -> String {
    match (&socket.process, &socket.unit) {
        (Some(process), Some(unit)) => format!("{process}, of {unit},"),
        (Some(process), None) => process.clone(),
        (None, _) => "a process".to_owned(),
    }
}

/// The socket had no room for the packet.
pub fn full<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    (case.trail.delivered() && case.trail.dropped_at(DropSite::NoRoom)).then_some(())?;
    let socket = socket(case).filter(|socket| socket.unread > 0)?;
    let fact =
        format!("{} holds the socket, and has not read the {} bytes that wait in it", holder(socket), socket.unread);
    clue([fact], [case.command(&["ss", "-tuanmp"])])
}

/// kube-proxy refused a request for a Service's port on the node, where a process has that port too.
pub fn behind_a_service<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (ip, (rule, _)) = (case.trail.final_ip(), case.dropping_rule()?);
    let (visit, _) = case.trail.fatal_visit().filter(|_| case.trail.direction() == Direction::Request)?;
    (visit.hook == Hook::Input && matches!(case.owner(rule)?.claim.role, Role::NoEndpoints(_))).then_some(())?;
    let listeners =
        case.facts.ask(ListenersOn { namespace: case.here(), protocol: ip.protocol, port: ip.to().port? })?;
    let listener = listeners.iter().find(|one| one.takes(ip.destination))?;
    let fact =
        format!("{} listens on {} too, but the Service's rule comes first", holder(socket(case)?), listener.local);
    clue([fact], [case.command(&["ss", "-ltunp"])])
}
