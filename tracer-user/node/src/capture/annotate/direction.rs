//! Which end of a flow is its client, if `watch` did not see the flow begin.

use lasthop_model::{Headers, PacketState};

const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// Whether the first packet seen of a flow goes from its server to its client. None if the packet does not show that.
/// The probes then know best: under `--losses` they may have seen a SYN that is no longer in the flow's history.
pub fn is_reply(headers: &Headers, state: &PacketState) -> Option<bool> {
    let ip = headers.own();
    match (ip.tcp(), state.conntrack.filter(|_| !headers.tunnelled()), ip.ports()) {
        (Some(tcp), ..) if tcp.is_syn() || tcp.is_syn_ack() => Some(tcp.is_syn_ack()),
        (_, Some(conntrack), _) => Some(conntrack.reply),
        (.., Some((from, to))) => (from.max(to) >= FIRST_EPHEMERAL_PORT).then_some(from < to),
        _ => Some(ip.is_echo_reply()),
    }
}

#[cfg(test)]
mod tests {
    use lasthop_model::{Ip, Protocol, Transport, Udp};

    use super::*;

    fn between(source_port: u16, destination_port: u16) -> Option<bool> {
        let ip = Ip {
            source: [192, 0, 2, 1].into(),
            destination: [192, 0, 2, 2].into(),
            protocol: Protocol::UDP,
            ttl: 64,
            tos: 0,
            id: 0,
            dont_fragment: true,
            length: 28,
            fragment: None,
            transport: Transport::Udp(Udp { source_port, destination_port, payload: 0 }),
        };
        is_reply(&Headers { link: None, ip, inner: None, quoted: None, encrypted: false }, &PacketState::default())
    }

    #[test]
    fn ports_show_the_client_only_if_one_is_ephemeral() {
        assert_eq!([between(53, 40000), between(40000, 53), between(8080, 10082)], [Some(true), Some(false), None]);
    }
}
