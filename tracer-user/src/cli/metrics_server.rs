//! Serves `top --metrics`. No scraper can hold up the counting, or another scraper for long.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use lasthop_analysis::top::Kind;
use lasthop_view::metrics::Metrics;

use super::output;

/// A scraper has this long to send its request and to take the page.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_SCRAPERS: usize = 16;
const LONGEST_REQUEST: usize = 8192;

#[derive(Default)]
struct State {
    metrics: Metrics,
    tallies: Vec<(u64, Kind, u64)>,
    unexamined: u64,
    observing: bool,
    has_warned: bool,
}

pub struct MetricsServer(Arc<Mutex<State>>);

/// `ADDRESS:PORT`. An IPv6 address needs no brackets, since Kubernetes fills in a node's without them.
pub fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let parts = text.trim().rsplit_once(':').and_then(|(address, port)| {
        let address = if address == "localhost" { "127.0.0.1" } else { address.trim_matches(['[', ']']) };
        Some((address.parse::<IpAddr>().ok()?, port.parse().ok().filter(|&port| port != 0)?))
    });
    parts.map(SocketAddr::from).ok_or("write an address and a port, such as 127.0.0.1:9473, or 0.0.0.0:9473 for all")
}

impl MetricsServer {
    pub fn start(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).map_err(|error| {
            let why = match error.kind() {
                ErrorKind::AddrInUse => "the port is taken; choose another, or see who has it with `ss -ltnp`".into(),
                ErrorKind::AddrNotAvailable => "no device here has that address; give one of the node's own".into(),
                _ => error.to_string(),
            };
            anyhow!("cannot serve metrics on {address}: {why}")
        })?;
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        thread::Builder::new().name("metrics".into()).spawn(move || accept(&listener, &shared))?;
        Ok(Self(state))
    }

    pub fn update(&self, tallies: Vec<(u64, Kind, u64)>, unexamined: u64, observing: bool) {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        (state.tallies, state.unexamined, state.observing) = (tallies, unexamined, observing);
    }
}

fn accept(listener: &TcpListener, state: &Arc<Mutex<State>>) {
    let mut scrapers: Vec<(thread::JoinHandle<()>, TcpStream)> = Vec::new();
    loop {
        let Ok((stream, kept)) = listener.accept().and_then(|(stream, _)| Ok((stream.try_clone()?, stream))) else {
            thread::sleep(PATIENCE / 10);
            continue;
        };
        scrapers.retain(|(thread, _)| !thread.is_finished());
        if scrapers.len() >= MAX_SCRAPERS {
            let _ = scrapers.remove(0).1.shutdown(Shutdown::Both);
        }
        let state = state.clone();
        scrapers.extend(thread::Builder::new().spawn(move || serve(&stream, &state)).map(|thread| (thread, kept)));
    }
}

fn serve(stream: &TcpStream, state: &Mutex<State>) {
    let mut scraper = Scraper { stream, deadline: Instant::now() + PATIENCE };
    let served = scraper.request().and_then(|(method, path)| {
        let (status, page) = match (method.as_str(), path.split('?').next()) {
            ("GET" | "HEAD", Some("/metrics")) => {
                let State { metrics, tallies, unexamined, observing, .. } =
                    &mut *state.lock().unwrap_or_else(PoisonError::into_inner);
                ("200 OK", metrics.page(tallies, *unexamined, *observing))
            }
            ("GET" | "HEAD", _) => ("404 Not Found", "the metrics are at /metrics\n".into()),
            _ => ("405 Method Not Allowed", "use GET /metrics\n".into()),
        };
        let fields =
            format!("Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}", page.len());
        let body = if method == "HEAD" { "" } else { &page };
        scraper.write_all(format!("HTTP/1.1 {status}\r\n{fields}\r\nConnection: close\r\n\r\n{body}").as_bytes())
    });
    let is_slow = served.is_err_and(|error| matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock));
    let peer = stream.peer_addr();
    let _ = stream.shutdown(Shutdown::Both);
    let is_first = || !std::mem::replace(&mut state.lock().unwrap_or_else(PoisonError::into_inner).has_warned, true);
    if let (true, Ok(peer)) = (is_slow && is_first(), peer) {
        output::warn(&format!(
            "a scraper at {} was too slow, and was cut off after {PATIENCE:?}; so will others be",
            peer.ip()
        ));
    }
}

/// A connection on which nothing takes longer than until the deadline.
struct Scraper<'a> {
    stream: &'a TcpStream,
    deadline: Instant,
}

impl Scraper<'_> {
    fn time_left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        left.map(Some).ok_or_else(|| ErrorKind::TimedOut.into())
    }

    /// The method and the path.
    fn request(&mut self) -> io::Result<(String, String)> {
        let (mut bytes, mut length) = ([0; LONGEST_REQUEST], 0);
        loop {
            self.stream.set_read_timeout(self.time_left()?)?;
            length += Some(self.stream.read(&mut bytes[length..])?)
                .filter(|&read| read > 0)
                .ok_or(ErrorKind::UnexpectedEof)?;
            let mut fields = [httparse::EMPTY_HEADER; 64];
            let mut request = httparse::Request::new(&mut fields);
            if request.parse(&bytes[..length]).map_err(io::Error::other)?.is_complete() {
                return Ok((request.method.unwrap_or_default().into(), request.path.unwrap_or_default().into()));
            }
        }
    }
}

impl Write for Scraper<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.time_left()?)?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_is_taken_as_people_and_kubernetes_write_it() {
        let parsed = |text| super::parse_address(text).map(|address| address.to_string()).ok();
        assert_eq!(
            ["[2001:db8::1]:9473", " 2001:db8::1:9473"].map(parsed),
            [(); 2].map(|()| Some("[2001:db8::1]:9473".into()))
        );
        assert_eq!(parsed("localhost:80").as_deref(), Some("127.0.0.1:80"));
        assert_eq!([":9473", "9473", "192.0.2.1", "192.0.2.1:0"].map(parsed), [None, None, None, None]);
    }
}
