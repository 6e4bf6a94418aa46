//! Turns a target's name into an address as its source would, without the C library: a static binary has no NSS,
//! and the library would read the host's files in place of the source's.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rustix::net::SocketType;

use super::dns::{A, AAAA, Query, Reply};
use super::etc::{self, ResolvConf};
use super::socket::{Deadline, Socket};
use super::{Ending, Target};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The target's address. If a name has both an IPv4 and an IPv6 address, it takes the IPv4 one. `etc` is the folder of
/// the source's `hosts` and `resolv.conf`.
pub fn resolve(target: &Target, etc: Option<&Path>, timeout: Duration) -> Result<IpAddr> {
    let name = target.host();
    if let Some(address) = target.address() {
        return Ok(address);
    }
    if let Some(address) = etc::in_hosts(&etc::read(etc, "hosts")?, name) {
        return Ok(address);
    }
    if name.trim_end_matches('.') == "localhost" {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    by_dns(name, &ResolvConf::parse(&etc::read(etc, "resolv.conf")?), timeout)
}

/// Asks a cluster's own DNS servers for the Service `namespace/name`. A pod's `etc` tells the cluster's domain.
pub fn resolve_service(
    service: &str,
    servers: Vec<SocketAddr>,
    etc: Option<&Path>,
    timeout: Duration,
) -> Result<IpAddr> {
    let mut search = ResolvConf::parse(&etc::read(etc, "resolv.conf")?).search.into_iter();
    let domain = search.find(|domain| domain.starts_with("svc.")).unwrap_or_else(|| "svc.cluster.local".into());
    let (namespace, name) = service.split_once('/').unwrap_or(("default", service));
    by_dns(&format!("{name}.{namespace}.{domain}."), &ResolvConf { servers, search: Vec::new(), ndots: 1 }, timeout)
}

pub(super) fn by_dns(name: &str, conf: &ResolvConf, timeout: Duration) -> Result<IpAddr> {
    let mut servers = Servers { order: conf.servers.clone(), began: Instant::now(), timeout };
    let candidates = conf.candidates(name);
    let mut failed = None;
    for candidate in &candidates {
        for query in [A, AAAA].into_iter().filter_map(|kind| Query::new(candidate, kind)) {
            match servers.ask(&query).map_err(|ending| no_answer(name, conf.servers[0], ending))? {
                Reply::Address(address) => return Ok(address.to_canonical()),
                Reply::Empty => continue,
                Reply::NoSuchName => {}
                Reply::Failure => failed = Some(candidate),
            }
            break;
        }
    }
    let server = servers.order[0].ip();
    if let Some(candidate) = failed {
        bail!("cannot resolve {name}: nameserver {server} failed or refused to look up {candidate:?}; give an address");
    }
    bail!(
        "cannot resolve {name}: nameserver {server} has no address for any of {candidates:?}; check the spelling, \
         give an address, or use --from for a name that only a pod knows"
    )
}

fn no_answer(name: &str, server: SocketAddr, ending: Ending) -> anyhow::Error {
    let what = match ending {
        Ending::Failed(errno) => format!("cannot be reached: {}", io::Error::from_raw_os_error(errno).kind()),
        _ => "does not answer".into(),
    };
    anyhow!(
        "cannot resolve {name}: nameserver {} {what}; give an address, or find out why by tracing udp://{server} from \
         the same source",
        server.ip()
    )
}

struct Servers {
    /// The servers in the order in which they are tried. The one that last answered is first.
    order: Vec<SocketAddr>,
    began: Instant,
    timeout: Duration,
}

impl Servers {
    /// Asks each server in turn, and starts again as long as one of them has timed out and there is time left.
    fn ask(&mut self, query: &Query) -> Result<Reply, Ending> {
        loop {
            let mut endings = Vec::new();
            for _ in 0..self.order.len() {
                let left = self.timeout.saturating_sub(self.began.elapsed());
                match exchange(self.order[0], query, left.min(RETRY_AFTER)) {
                    Ok(Reply::Failure) => endings.push(Ending::Answered),
                    Ok(reply) => return Ok(reply),
                    Err(ending) => endings.push(ending),
                }
                self.order.rotate_left(1);
            }
            if endings.contains(&Ending::Answered) {
                return Ok(Reply::Failure);
            }
            if !endings.contains(&Ending::TimedOut) || self.began.elapsed() >= self.timeout {
                return Err(endings[0]);
            }
        }
    }
}

fn exchange(server: SocketAddr, query: &Query, timeout: Duration) -> Result<Reply, Ending> {
    let never = AtomicBool::new(false);
    let socket = Socket::new(server.ip(), SocketType::DGRAM, None, Deadline::new(timeout, &never))?;
    socket.connect(server)?;
    socket.send(query.bytes())?;
    let mut buffer = [0; 4096];
    loop {
        if let Some(reply) = query.reply(socket.receive(&mut buffer)?) {
            return Ok(reply);
        }
    }
}
