//! The client's end of a flow. It has succeeded if it got every reply whole.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::thread::sleep;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown, sockopt};

use super::network::{SOON_FORGOTTEN, Source};
use super::plan::{Ending, Flow, Quirk, Reuse, Tcp, Victim};
use super::stream::{self, Header, Shared};

/// Longer than node-a's conntrack keeps the first twin's connection.
const CONNTRACK_FORGETS: Duration = Duration::from_millis(1300);
/// Longer than the server waits before it probes a closed window.
const READS_LATE: Duration = Duration::from_millis(500);
const KEEPALIVE: Duration = Duration::from_secs(1);
const DATAGRAM_RETRY: Duration = Duration::from_millis(400);

impl Flow {
    pub fn source(&self) -> SocketAddr {
        (self.route.source.address(self.route.family), self.port).into()
    }

    pub fn destination(&self) -> SocketAddr {
        self.route.target.address(self.route.family, self.tcp.is_some())
    }
}

/// The calling thread must be in the namespace of the flow's source.
pub fn run(shared: &Shared, flow: &Flow) -> io::Result<()> {
    if flow.reuse == Some(Reuse::TimeWait) {
        sleep(CONNTRACK_FORGETS);
    }
    let socket = stream::socket(flow.route.family, flow.tcp.is_some())?;
    net::bind(&socket, &flow.source())?;
    let Some(tcp) = flow.tcp else { return exchange_datagrams(shared, flow, &socket) };
    if matches!(flow.route.source, Source::Twin(_)) && flow.reuse.is_none() {
        stream::set_dscp(&socket, flow.route.family, SOON_FORGOTTEN)?;
    }
    let result = converse(shared, flow, tcp, &socket);
    match tcp.ending {
        Ending::ClientResets => stream::reset_on_close(&socket)?,
        Ending::ClientCloses => {}
        _ if result.is_err() => {}
        Ending::ServerCloses | Ending::HalfClose => drop(shared.read(&socket, 1, None)),
        // The byte tells the server that its reply has arrived, so that its reset cuts nothing off.
        Ending::ServerResets => drop(shared.write_all(&socket, b".").and_then(|()| shared.read(&socket, 1, None))),
    }
    result
}

fn converse(shared: &Shared, flow: &Flow, tcp: Tcp, socket: &OwnedFd) -> io::Result<()> {
    match tcp.quirk {
        Some(Quirk::ZeroWindow) => sockopt::set_socket_recv_buffer_size(socket, 1)?,
        Some(Quirk::KeepaliveProbe) => {
            sockopt::set_tcp_keepidle(socket, KEEPALIVE)?;
            sockopt::set_socket_keepalive(socket, true)?;
        }
        _ => {}
    }
    let first_request_is_sent = connect(shared, flow, socket)?;
    for (exchange, sizes) in flow.exchanges.iter().enumerate() {
        let header = Header { flow: flow.number, exchange, repeated: false };
        let last = exchange + 1 == flow.exchanges.len();
        if last && flow.has(Quirk::KeepaliveProbe) {
            sleep(KEEPALIVE * 3 / 2);
        }
        if exchange > 0 || !first_request_is_sent {
            shared.write(socket, header, &sizes.request, |write| Victim::Request { exchange, write })?;
        }
        if last && tcp.ending == Ending::HalfClose {
            net::shutdown(socket, Shutdown::Write)?;
        }
        if exchange == 0 && flow.has(Quirk::ZeroWindow) {
            sleep(READS_LATE);
        }
        let expected = header.message(&sizes.reply);
        compare(&shared.read(socket, expected.len(), Some(flow))?, &expected)?;
    }
    Ok(())
}

/// Returns whether Fast Open has taken the first request.
fn connect(shared: &Shared, flow: &Flow, socket: &OwnedFd) -> io::Result<bool> {
    let request = Header { flow: flow.number, exchange: 0, repeated: false }.message(&flow.exchanges[0].request);
    let send_syn = || {
        if flow.has(Quirk::FastOpen) {
            let flags = SendFlags::from_bits_retain(libc::MSG_FASTOPEN as u32) | SendFlags::NOSIGNAL;
            net::sendto(socket, &request, flags, &flow.destination())
        } else {
            net::connect(socket, &flow.destination()).map(|()| 0)
        }
    };
    let taken = shared.sending(socket, flow, Victim::Syn, false, || {
        for _ in 0..1000 {
            match send_syn() {
                // The connection that had this port still waits for its last acknowledgement.
                Err(Errno::ADDRNOTAVAIL) => sleep(Duration::from_millis(5)),
                Err(Errno::INPROGRESS) => return Ok(0),
                result => return Ok(result?),
            }
        }
        Err(Errno::ADDRNOTAVAIL.into())
    })?;
    shared.wait(socket, PollFlags::OUT, Some(flow))?;
    sockopt::socket_error(socket)??;
    if taken > 0 {
        shared.write_all(socket, &request[taken..])?;
    }
    Ok(taken > 0)
}

fn exchange_datagrams(shared: &Shared, flow: &Flow, socket: &OwnedFd) -> io::Result<()> {
    net::connect(socket, &flow.destination())?;
    for (exchange, sizes) in flow.exchanges.iter().enumerate() {
        let (request, reply) = (Victim::Request { exchange, write: 0 }, Victim::Reply { exchange, write: 0 });
        let mut header = Header { flow: flow.number, exchange, repeated: false };
        let send = |header: Header| Ok(net::send(socket, &header.message(&sizes.request), SendFlags::empty())?);
        shared.sending(socket, flow, request, false, || send(header))?;
        let fault = flow.fault.filter(|fault| [request, reply].contains(&fault.victim));
        if fault.is_some_and(|fault| fault.gives_up_after.is_none_or(|wait| wait > 2 * DATAGRAM_RETRY)) {
            sleep(DATAGRAM_RETRY);
            header.repeated = true;
            send(header)?;
        }
        shared.wait(socket, PollFlags::IN, Some(flow))?;
        let mut reply = vec![0; sizes.reply[0] + 1];
        let (size, _) = net::recv(socket, &mut reply[..], RecvFlags::empty())?;
        compare(&reply[..size], &header.message(&sizes.reply))?;
    }
    Ok(())
}

fn compare(reply: &[u8], expected: &[u8]) -> io::Result<()> {
    if reply == expected {
        return Ok(());
    }
    Err(io::Error::new(ErrorKind::InvalidData, format!("a wrong reply, {} of {} bytes", reply.len(), expected.len())))
}
