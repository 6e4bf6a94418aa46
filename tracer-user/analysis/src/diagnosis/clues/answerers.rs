//! Who answered ARP or NDP for the packet's next hop, where that may have sent it to the wrong host.

use lasthop_model::{HoldersOf, Mac, NeighbourFrame, Stage};

use super::clue;
use crate::diagnosis::resolution::Resolution;
use crate::diagnosis::{Case, Diagnosis};
use crate::journey::Trail;

/// Two hosts answered for the packet's last next hop, or one answered that does not hold an address which another does.
pub fn unexpected<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let sent = case.trail.sightings.iter().rposition(|one| one.stage == Stage::Transmit)?;
    let before = case.trail.sightings[..sent].iter().rev();
    let mut departures = before.filter_map(|one| Some((*one, one.departure()?)));
    // The host that took the packet by mistake may have sent it on.
    departures.by_ref().take(4).find_map(|(routed, route)| {
        let address = route.gateway.unwrap_or(routed.headers.ip.destination);
        let resolution = Resolution::of(case, (routed.namespace, route.device), address)?;
        let fact = describe(case, &resolution)?;
        let entry = case.command_in(routed.namespace, &["ip", "neigh", "show", &address.to_string()]);
        clue([fact].into_iter().chain(case.who_holds(address)), [entry])
    })
}

fn describe(case: &Case<'_>, resolution: &Resolution<'_>) -> Option<String> {
    let mut answerers: Vec<(Mac, &Trail<'_>)> = Vec::new();
    for (NeighbourFrame { mac, .. }, trail) in &resolution.answers {
        answerers.extend(mac.filter(|mac| answerers.iter().all(|known| known.0 != *mac)).map(|mac| (mac, trail)));
    }
    let (address, asker) = (resolution.address, case.facts.name(resolution.asker));
    let who = |(mac, trail): &(Mac, &Trail<'_>)| match trail.first().device.as_ref() {
        Some(card) if trail.came_from_outside() => format!("a host beyond {} with {mac}", card.name),
        _ => format!("{} with {mac}", case.facts.name(trail.first().namespace)),
    };
    let request = resolution.name(false);
    match &answerers[..] {
        [] => None,
        [only] => {
            // A node answers for its routed pods by proxy ARP, so this is remarkable only if the holder was asked too.
            let holders = &case.facts.ask(HoldersOf { address })?.found;
            let holds = |namespace| holders.iter().any(|holder| holder.namespace == namespace);
            let usurped = !holds(only.1.first().namespace) && resolution.reached().any(|one| holds(one.namespace));
            usurped
                .then(|| format!("{asker}'s {request} for {address} was answered by {}, not by its holder", who(only)))
        }
        [first, second, ..] => Some(format!(
            "{asker}'s {request} for {address} was answered twice: by {}, and by {}",
            who(first),
            who(second)
        )),
    }
}
