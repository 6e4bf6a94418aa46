//! Turns a target's name into an address as its source would, without the C library: a static binary has no NSS,
//! and the library would read the host's files in place of the source's.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{fmt, io};

use anyhow::Result;
use lasthop_model::dns::{A, AAAA, NOERROR, NXDOMAIN};
use lasthop_model::target::Target;
use lasthop_model::{DnsQuestion, Private};
use rustix::net::SocketType;

use super::dns::{self, Query};
use super::ending::Ending;
use super::etc::{self, ResolvConf};
use super::socket::{Deadline, Socket};

/// The error of a look-up that was made and gave no address.
#[derive(Debug)]
pub struct Unresolved(String);

impl fmt::Display for Unresolved {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "cannot resolve {}", self.0)
    }
}

impl std::error::Error for Unresolved {}

/// The target's address. If a name has both an IPv4 and an IPv6 address, it takes the IPv4 one. `etc` is the folder of
/// the source's `hosts` and `resolv.conf`. No one query waits longer than `timeout`, whatever those say.
pub fn resolve(target: &Target, etc: Option<&Path>, timeout: Duration) -> Result<IpAddr> {
    let name = target.host();
    if let Some(address) = target.pinned_address().or(target.address()) {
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

/// Every address of a name, by the host's own files.
pub fn addresses_of(name: &str, timeout: Duration) -> Result<Vec<IpAddr>> {
    match etc::all_in_hosts(&etc::read(None, "hosts")?, name) {
        listed if listed.is_empty() => all_by_dns(name, &ResolvConf::parse(&etc::read(None, "resolv.conf")?), timeout),
        listed => Ok(listed),
    }
}

/// The domain of the cluster's Services, and the name servers, if `etc` is that of a pod which uses the cluster's DNS.
pub fn cluster_dns(etc: Option<&Path>) -> Result<Option<(String, Vec<SocketAddr>)>> {
    let ResolvConf { search, servers, .. } = ResolvConf::parse(&etc::read(etc, "resolv.conf")?);
    Ok(search.into_iter().find(|domain| domain.starts_with("svc.")).map(|domain| (domain, servers)))
}

/// Asks a cluster's own DNS servers for the Service `namespace/name`. A pod's `etc` tells the cluster's domain.
pub fn resolve_service(
    service: &str,
    servers: Vec<SocketAddr>,
    etc: Option<&Path>,
    timeout: Duration,
) -> Result<IpAddr> {
    let domain = cluster_dns(etc)?.map_or_else(|| "svc.cluster.local".into(), |(domain, _)| domain);
    let (namespace, name) = service.split_once('/').unwrap_or(("default", service));
    let conf = ResolvConf { servers, timeout: timeout / 2, ..ResolvConf::parse("") };
    by_dns(&format!("{name}.{namespace}.{domain}."), &conf, timeout)
}

pub(super) fn by_dns(name: &str, conf: &ResolvConf, timeout: Duration) -> Result<IpAddr> {
    all_by_dns(name, conf, timeout).map(|addresses| addresses[0])
}

/// At least one address, and those of IPv4 first.
fn all_by_dns(name: &str, conf: &ResolvConf, timeout: Duration) -> Result<Vec<IpAddr>> {
    let (candidates, timeout) = (conf.candidates(name), timeout.min(conf.timeout));
    let mut failed = None;
    for candidate in &candidates {
        match ask_each_server(candidate, conf, timeout).map_err(|ending| no_answer(name, conf.servers[0], ending))? {
            Found::Addresses(addresses) => return Ok(addresses),
            Found::Nothing => {}
            Found::Failure => failed = Some(candidate),
        }
    }
    let server = conf.servers[0].ip();
    Err(Unresolved(match failed {
        Some(candidate) => format!("{name}: nameserver {server} failed or refused to look up {candidate:?}; give an address"),
        None => format!(
            "{name}: nameserver {server} has no address for any of {candidates:?}; check the spelling, give an address, \
             or use --from for a name that only a pod knows"
        ),
    })
    .into())
}

fn no_answer(name: &str, server: SocketAddr, ending: Ending) -> Unresolved {
    let what = match ending {
        Ending::Failed(errno) => format!("cannot be reached: {}", io::Error::from_raw_os_error(errno).kind()),
        _ => "does not answer".into(),
    };
    Unresolved(format!(
        "{name}: nameserver {} {what}; give an address, or find out why by tracing udp://{server} from the same source",
        server.ip()
    ))
}

enum Found {
    /// At least one.
    Addresses(Vec<IpAddr>),
    /// The name does not exist, or has no address.
    Nothing,
    /// The server failed or refused.
    Failure,
}

/// Asks each server in turn until one knows, and goes round again if one has timed out and attempts are left.
fn ask_each_server(name: &str, conf: &ResolvConf, timeout: Duration) -> Result<Found, Ending> {
    let mut results = Vec::new();
    for _ in 0..conf.attempts {
        for &server in &conf.servers {
            match ask(name, server, timeout) {
                Ok(Found::Failure) => results.push(Ending::Answered),
                Ok(found) => return Ok(found),
                Err(ending) => results.push(ending),
            }
        }
        if results.contains(&Ending::Answered) {
            return Ok(Found::Failure);
        } else if !results.contains(&Ending::TimedOut) {
            break;
        }
    }
    Err(results.first().copied().unwrap_or(Ending::TimedOut))
}

fn ask(name: &str, server: SocketAddr, timeout: Duration) -> Result<Found, Ending> {
    let question = |kind| Query::new(&DnsQuestion { name: Private(name.to_ascii_lowercase()), kind });
    let (mut queries, never): (Vec<Query>, _) =
        ([A, AAAA].into_iter().filter_map(question).collect(), AtomicBool::new(false));
    let socket = Socket::new(server.ip(), SocketType::DGRAM, None, Deadline::new(timeout, &never))?;
    socket.connect(server)?;
    let result = dns::ask(&socket, server, &mut queries);
    let addresses: Vec<IpAddr> = queries.iter().flat_map(|query| query.addresses.iter().copied()).collect();
    if !addresses.is_empty() {
        return Ok(Found::Addresses(addresses));
    }
    let mut responses = queries.iter().filter_map(|query| query.response.as_ref());
    let failed = responses.any(|response| response.truncated || !matches!(response.code, NOERROR | NXDOMAIN));
    result.map(|()| if failed { Found::Failure } else { Found::Nothing })
}
