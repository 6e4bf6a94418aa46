//! A server's socket in TIME_WAIT that the next connection from the same port cannot reopen.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::Result;
use rustix::net::{AddressFamily, SocketType, bind, connect, socket, sockopt};

use super::Lab;

/// `TCP_SEND_QUEUE`, the value of `TCP_REPAIR_QUEUE` that makes `TCP_QUEUE_SEQ` mean the next byte to send.
const SEND_QUEUE: u32 = 2;
/// The kernel's initial sequence numbers take over a minute to grow by this much, which is longer than TIME_WAIT lasts.
const LEAD: u32 = 1 << 30;

impl Lab {
    /// Makes an HTTP request from a port of `client`, with sequence numbers ahead of those that the kernel will choose
    /// next. The server answers the next SYN from that port with an ACK, as happens by chance behind masquerade.
    pub fn leave_in_time_wait(&self, port: u16, server: &str) -> Result<()> {
        // A newer timestamp would let the SYN reopen the connection.
        self.sysctl("client", "ipv4/tcp_timestamps", "0")?;
        let server: SocketAddr = self.spell(server).parse()?;
        self.within("client", || {
            let bound = || -> io::Result<OwnedFd> {
                let socket = socket(AddressFamily::INET, SocketType::STREAM, None)?;
                sockopt::set_socket_reuseaddr(&socket, true)?;
                bind(&socket, &SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)))?;
                Ok(socket)
            };
            let first = bound()?;
            connect(&first, &server)?;
            let chosen = send_sequence(&first, None)?;
            sockopt::set_socket_linger(&first, Some(Duration::ZERO))?;
            drop(first);

            let second = bound()?;
            send_sequence(&second, Some(chosen.wrapping_add(LEAD)))?;
            connect(&second, &server)?;
            // Under HTTP/1.0 the server closes first, so TIME_WAIT is on its side.
            let mut stream = TcpStream::from(second);
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
            stream.read_to_end(&mut Vec::new()).map(drop)
        })
    }
}

/// Reads a socket's next sequence number in repair mode, after setting it if one is given.
#[allow(unsafe_code)]
fn send_sequence(socket: &OwnedFd, new: Option<u32>) -> io::Result<u32> {
    let (descriptor, mut size, mut number) = (socket.as_raw_fd(), size_of::<u32>() as libc::socklen_t, 0_u32);
    let checked = |status| if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    let set = move |option, value: u32| {
        // SAFETY: the pointer is to a live integer of `size` bytes.
        checked(unsafe { libc::setsockopt(descriptor, libc::IPPROTO_TCP, option, (&raw const value).cast(), size) })
    };
    set(libc::TCP_REPAIR, 1)?;
    set(libc::TCP_REPAIR_QUEUE, SEND_QUEUE)?;
    new.map_or(Ok(()), |new| set(libc::TCP_QUEUE_SEQ, new))?;
    // SAFETY: both pointers are to live integers, and `size` is the first one's size.
    checked(unsafe {
        libc::getsockopt(descriptor, libc::IPPROTO_TCP, libc::TCP_QUEUE_SEQ, (&raw mut number).cast(), &raw mut size)
    })?;
    set(libc::TCP_REPAIR, 0).map(|()| number)
}
