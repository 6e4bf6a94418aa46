//! The server's end of a flow. Each request begins with its flow's number, and the plan says what to answer.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::thread::{self, Scope};

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown, SocketFlags, sockopt};

use super::network::{Backend, Family, TCP_PORT, UDP_PORT};
use super::plan::{Ending, Victim};
use super::stream::{self, Header, Shared};

pub struct Sockets {
    pub listener: OwnedFd,
    pub datagrams: OwnedFd,
}

/// The calling thread must be in the backend's namespace.
pub fn open(backend: Backend, family: Family) -> io::Result<Sockets> {
    let (listener, datagrams) = (stream::socket(family, true)?, stream::socket(family, false)?);
    net::bind(&listener, &SocketAddr::new(backend.address(family), TCP_PORT))?;
    net::listen(&listener, 4096)?;
    net::bind(&datagrams, &SocketAddr::new(backend.address(family), UDP_PORT))?;
    sockopt::set_socket_recv_buffer_size_force(&datagrams, 8 << 20)?;
    sockopt::set_socket_send_buffer_size_force(&datagrams, 8 << 20)?;
    Ok(Sockets { listener, datagrams })
}

/// Calls `take` whenever the socket has something to read, until the batch is over.
fn until_stopped(shared: &Shared, socket: &OwnedFd, mut take: impl FnMut() -> io::Result<()>) -> io::Result<()> {
    while !shared.stop.load(Ordering::Relaxed) {
        match shared.wait(socket, PollFlags::IN, None).and_then(|()| take()) {
            Err(error) if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock) => {}
            other => other?,
        }
    }
    Ok(())
}

pub fn accept<'scope>(scope: &'scope Scope<'scope, '_>, shared: &'scope Shared, listener: &OwnedFd) -> io::Result<()> {
    until_stopped(shared, listener, || {
        let socket = match net::accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            Err(Errno::CONNABORTED) => return Ok(()),
            accepted => accepted?,
        };
        let serve = move || {
            // Whether a flow succeeded is for its client to say. A reset leaves nothing behind that would be sent again.
            if converse(shared, &socket).is_err() {
                stream::reset_on_close(&socket).ok();
            }
        };
        thread::Builder::new().spawn_scoped(scope, serve).map(drop)
    })
}

fn converse(shared: &Shared, socket: &OwnedFd) -> io::Result<()> {
    let read = |size| {
        let bytes = shared.read(socket, size, None)?;
        if bytes.len() == size { Ok(bytes) } else { Err(io::Error::from(ErrorKind::UnexpectedEof)) }
    };
    loop {
        let header = Header::parse(read(Header::SIZE)?.first_chunk().ok_or(ErrorKind::InvalidData)?);
        let (flow, exchange) = (&shared.plan[header.flow], header.exchange);
        let sizes = &flow.exchanges[exchange];
        read(sizes.request.iter().sum::<usize>() - Header::SIZE)?;
        let ending = flow.tcp.map(|tcp| tcp.ending).filter(|_| exchange + 1 == flow.exchanges.len());
        if ending == Some(Ending::HalfClose) {
            shared.read(socket, 1, None)?;
        }
        shared.write(socket, header, &sizes.reply, |write| Victim::Reply { exchange, write })?;
        match ending {
            None => continue,
            Some(Ending::ServerResets) => return read(1).and_then(|_| stream::reset_on_close(socket)),
            Some(Ending::ServerCloses) => net::shutdown(socket, Shutdown::Write)?,
            Some(Ending::ClientCloses | Ending::ClientResets | Ending::HalfClose) => {}
        }
        return shared.read(socket, 1, None).map(drop);
    }
}

pub fn answer_datagrams(shared: &Shared, socket: &OwnedFd) -> io::Result<()> {
    until_stopped(shared, socket, || {
        let mut start = [0; Header::SIZE];
        let (_, _, client) = net::recvfrom(socket, &mut start, RecvFlags::empty())?;
        let (client, header) = (client.ok_or(ErrorKind::InvalidData)?, Header::parse(&start));
        let (flow, exchange) = (&shared.plan[header.flow], header.exchange);
        let reply = header.message(&flow.exchanges[exchange].reply);
        let send = || Ok(net::sendto(socket, &reply, SendFlags::empty(), &client).map(drop)?);
        if header.repeated && flow.fault.is_some_and(|fault| fault.gives_up_after.is_none()) {
            return send();
        }
        shared.sending(socket, flow, Victim::Reply { exchange, write: 0 }, false, send)?;
        // This socket serves every flow, so not even a drop for good may leave its DSCP on it.
        stream::set_dscp(socket, flow.route.family, 0)
    })
}
