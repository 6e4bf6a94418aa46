//! The pods' servers. They are threads, since a guest takes long to start a program.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use rustix::net::{Shutdown, listen, shutdown};

use super::Lab;

/// The size of `/big`: many full segments.
const BIG: usize = 300_000;
/// The names that the lab's DNS knows, as a query spells them.
const KNOWN_NAMES: [&[u8]; 2] = [b"\x03web\x04shop\0", b"\x03web\x04shop\x03svc\x07cluster\x05local\0"];
const DNS_HEADER: usize = 12;

pub(super) struct Server {
    socket: OwnedFd,
    thread: Option<JoinHandle<()>>,
}

impl Lab {
    /// Serves HTTP: `/big` is a large body, and every other path a small one.
    pub fn serve(&self, namespace: &str, address: &str) -> Result<()> {
        let listener = self.within(namespace, || TcpListener::bind(self.spell(address)))?;
        self.add_server(namespace, listener.try_clone()?.into(), move || {
            while let Ok((stream, _)) = listener.accept() {
                // Clients that hang up, or are cut off, are the lab's everyday business.
                thread::spawn(move || answer_http(&stream).ok());
            }
        });
        Ok(())
    }

    /// Answers DNS queries, and echoes every other datagram.
    pub fn serve_udp(&self, namespace: &str, address: &str) -> Result<()> {
        let socket = self.within(namespace, || UdpSocket::bind(self.spell(address)))?;
        let web: Ipv4Addr = self.spell("10.43.0.80").parse()?;
        self.add_server(namespace, socket.try_clone()?.into(), move || {
            let mut buffer = vec![0; 65536];
            // After `shutdown`, this returns no sender.
            while let Ok((size, _, Some(from))) =
                rustix::net::recvfrom(&socket, &mut buffer[..], rustix::net::RecvFlags::empty())
            {
                let request = &buffer[..size];
                if let Ok(from) = SocketAddr::try_from(from) {
                    socket.send_to(dns_answer(request, web).as_deref().unwrap_or(request), from).ok();
                }
            }
        });
        Ok(())
    }

    /// Listens on `port`, fills the accept queue, and never accepts.
    pub fn serve_too_slowly(&self, namespace: &str, port: u16) -> Result<()> {
        let (listener, waiting) = self.within(namespace, || {
            let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))?;
            listen(&listener, 1)?;
            let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, port));
            Ok((listener, [connect()?, connect()?]))
        })?;
        self.keep(waiting);
        self.add_server(namespace, listener.into(), || ());
        Ok(())
    }

    pub fn stop_servers(&self, namespace: &str) {
        self.servers.borrow_mut().retain(|(home, _)| home != namespace);
    }

    pub(super) fn add_server(&self, namespace: &str, socket: OwnedFd, serve: impl FnOnce() + Send + 'static) {
        self.servers.borrow_mut().push((namespace.to_owned(), Server { socket, thread: Some(thread::spawn(serve)) }));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This wakes the thread, though on a datagram socket it also reports an error.
        shutdown(&self.socket, Shutdown::Both).ok();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

/// Answers requests until the client closes, or asks to.
fn answer_http(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(Duration::from_secs(120)))?;
    let mut lines = BufReader::new(stream).lines();
    while let Some(request) = lines.next().transpose()? {
        let mut close = request.ends_with("HTTP/1.0");
        while let Some(header) = lines.next().transpose()?.filter(|line| !line.is_empty()) {
            close |= header.eq_ignore_ascii_case("connection: close");
        }
        let body = if request.contains(" /big") { "x".repeat(BIG) } else { "ok\n".to_owned() };
        stream.write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
        if close {
            break;
        }
    }
    Ok(())
}

/// None if `query` is no DNS query with one question.
fn dns_answer(query: &[u8], web: Ipv4Addr) -> Option<Vec<u8>> {
    let (header, question) = query.split_at_checked(DNS_HEADER).filter(|(header, _)| header[4..6] == [0, 1])?;
    let (name, rest) = question.split_at(question.iter().position(|&byte| byte == 0)? + 1);
    let kind_and_class = rest.get(..4)?;
    let known = KNOWN_NAMES.contains(&name);
    let found = known && kind_and_class == [0, 1, 0, 1];
    let code = if known { 0 } else { 3 };
    let mut answer =
        [&header[..2], &[0x85, 0x80 | code, 0, 1, 0, found.into(), 0, 0, 0, 0], name, kind_and_class].concat();
    if found {
        // The name by reference, type A, class IN, 30 seconds, 4 bytes.
        answer.extend([0xc0, DNS_HEADER as u8, 0, 1, 0, 1, 0, 0, 0, 30, 0, 4]);
        answer.extend(web.octets());
    }
    Some(answer)
}
