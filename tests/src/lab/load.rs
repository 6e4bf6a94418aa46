//! A steady stream of short TCP connections from `client` to a Service, of which a rule drops a few.
//!
//! Each thread plays both ends. The kernel does all of a packet's work on its sender's processor, probes included, so one
//! thread could not keep up the rate.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::Lab;

/// Source ports are taken in turn. A doomed one is never used twice, so it names its connection.
const HEALTHY_PORTS: Range<u16> = 10_000..60_000;
const DOOMED_PORTS: Range<u16> = 61_000..65_000;
/// Long enough for a SYN to be sent again.
const PATIENCE: Duration = Duration::from_millis(2500);
/// A generator that has fallen behind catches up by this many at a time, and serves the others in between.
const BURST: u32 = 32;
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
const THREADS: u32 = 2;
const LISTENER: u64 = u64::MAX;

/// What a healthy connection does after its handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Talk {
    /// The client resets it, as a health check does.
    Reset,
    /// A byte goes each way, and both ends close.
    Byte,
}

#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub per_second: u32,
    pub seconds: u32,
    pub talk: Talk,
    /// To `web` through vxlan, and not to `local`. This kernel then does the work of both nodes, which is twice as much.
    pub across_nodes: bool,
    /// One in so many takes a source port that [`Lab::doom_some_ports`] drops.
    pub doomed_one_in: u32,
}

#[derive(Debug, Default)]
pub struct Loaded {
    pub opened: u32,
    /// The time from the first to the last of them, which is longer than asked if the machine could not keep up.
    pub took: Duration,
    /// The source ports of those that were refused, or got no answer.
    pub failed: BTreeSet<u16>,
}

impl Lab {
    /// Makes the first rule of node-a's `FORWARD` drop the doomed connections.
    pub fn doom_some_ports(&self) -> Result<()> {
        let Range { start, end } = DOOMED_PORTS;
        self.run("node-a", &format!("iptables-nft -I FORWARD -p tcp --sport {start}:{end} -j DROP")).map(drop)
    }

    /// Returns when every connection has ended. Meanwhile it stands in for the backend's server.
    pub fn load(&self, load: Load) -> Result<Loaded> {
        let doomed = load.per_second * load.seconds / load.doomed_one_in;
        ensure!(doomed as usize <= DOOMED_PORTS.len(), "there are no {doomed} doomed ports");
        self.sysctl("client", "ipv4/tcp_tw_reuse", "1")?;
        let (pod, service) = if load.across_nodes { ("web", "10.43.0.80:80") } else { ("local", "10.43.0.81:80") };
        self.stop_servers(pod);
        let listener = self.within(pod, || TcpListener::bind("0.0.0.0:8080"))?;
        let service = self.spell(service).parse()?;
        let loaded = self.within("client", || generate(load, &listener, service))?;
        drop(listener);
        self.serve(pod, "0.0.0.0:8080")?;
        Ok(loaded)
    }
}

fn generate(load: Load, listener: &TcpListener, service: SocketAddr) -> io::Result<Loaded> {
    thread::scope(|scope| {
        let start = |turn| scope.spawn(move || Generator::new(load, turn, listener.try_clone()?, service)?.run());
        let threads: Vec<_> = (0..THREADS).map(start).collect();
        threads.into_iter().try_fold(Loaded::default(), |all, thread| {
            let Loaded { opened, took, failed } = thread.join().expect("a generator does not panic")?;
            Ok(Loaded { opened: all.opened + opened, took: all.took.max(took), failed: &all.failed | &failed })
        })
    })
}

enum End {
    Connecting { port: u16 },
    Waiting { port: u16 },
    Serving,
}

struct Generator {
    load: Load,
    /// Which of every [`THREADS`] connections it opens.
    turn: u32,
    service: SocketAddr,
    listener: TcpListener,
    poll: std::os::fd::OwnedFd,
    ends: HashMap<u64, (TcpStream, End)>,
    /// When each end is given up, oldest first.
    deadlines: VecDeque<(Instant, u64)>,
    last_key: u64,
    loaded: Loaded,
}

impl Generator {
    fn new(load: Load, turn: u32, listener: TcpListener, service: SocketAddr) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        rustix::net::listen(&listener, 4096)?;
        let poll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&poll, &listener, epoll::EventData::new_u64(LISTENER), epoll::EventFlags::IN)?;
        let (ends, deadlines, loaded) = Default::default();
        Ok(Self { load, turn, service, listener, poll, ends, deadlines, last_key: 0, loaded })
    }

    fn run(mut self) -> io::Result<Loaded> {
        let share = move |all: u32| all.saturating_sub(self.turn).div_ceil(THREADS);
        let (start, total) = (Instant::now(), share(self.load.per_second * self.load.seconds));
        let mut events = Vec::with_capacity(256);
        while self.loaded.opened < total || !self.ends.is_empty() {
            let due = share((start.elapsed().as_secs_f64() * f64::from(self.load.per_second)) as u32);
            for _ in self.loaded.opened..due.min(total).min(self.loaded.opened + BURST) {
                self.connect()?;
                self.loaded.took = start.elapsed();
            }
            events.clear();
            rustix::io::retry_on_intr(|| {
                epoll::wait(&self.poll, rustix::buffer::spare_capacity(&mut events), Some(&TICK))
            })?;
            for event in &events {
                match event.data.u64() {
                    LISTENER => self.accept()?,
                    key => self.advance(key),
                }
            }
            let now = Instant::now();
            while let Some((_, key)) = self.deadlines.pop_front_if(|(deadline, _)| *deadline < now) {
                self.give_up(key);
            }
        }
        Ok(self.loaded)
    }

    fn connect(&mut self) -> io::Result<()> {
        let (number, one_in) = (self.loaded.opened * THREADS + self.turn, self.load.doomed_one_in);
        let port = match (number + 1) % one_in {
            0 => DOOMED_PORTS.start + (number / one_in) as u16,
            _ => HEALTHY_PORTS.start + (number as usize % HEALTHY_PORTS.len()) as u16,
        };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        if self.load.talk == Talk::Reset {
            sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        }
        rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port))?;
        match rustix::net::connect(&socket, &self.service) {
            Ok(()) | Err(Errno::INPROGRESS) => self.loaded.opened += 1,
            Err(error) => return Err(error.into()),
        }
        self.add(socket.into(), End::Connecting { port })
    }

    fn accept(&mut self) -> io::Result<()> {
        loop {
            match rustix::net::accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
                Ok(socket) => self.add(socket.into(), End::Serving)?,
                Err(Errno::AGAIN) => return Ok(()),
                Err(Errno::CONNABORTED) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn add(&mut self, stream: TcpStream, end: End) -> io::Result<()> {
        self.last_key += 1;
        let flags = epoll::EventFlags::IN | epoll::EventFlags::OUT | epoll::EventFlags::ET;
        epoll::add(&self.poll, &stream, epoll::EventData::new_u64(self.last_key), flags)?;
        self.ends.insert(self.last_key, (stream, end));
        self.deadlines.push_back((Instant::now() + PATIENCE, self.last_key));
        Ok(())
    }

    fn advance(&mut self, key: u64) {
        let Some((stream, end)) = self.ends.get_mut(&key) else { return };
        match step(stream, end, self.load.talk) {
            Ok(()) => drop(self.ends.remove(&key)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.give_up(key),
        }
    }

    fn give_up(&mut self, key: u64) {
        if let Some((_, End::Connecting { port } | End::Waiting { port })) = self.ends.remove(&key) {
            self.loaded.failed.insert(port);
        }
    }
}

/// Does all that an end can do now. `WouldBlock` means that it has more to do later.
fn step(stream: &mut TcpStream, end: &mut End, talk: Talk) -> io::Result<()> {
    let mut byte = [0];
    match *end {
        End::Connecting { .. } if talk == Talk::Reset => stream.take_error()?.map_or(Ok(()), Err),
        End::Connecting { port } => {
            stream.write_all(&byte)?;
            *end = End::Waiting { port };
            Err(ErrorKind::WouldBlock.into())
        }
        End::Waiting { .. } => stream.read_exact(&mut byte),
        End::Serving => {
            while stream.read(&mut byte)? > 0 {
                stream.write_all(&byte)?;
            }
            Ok(())
        }
    }
}
