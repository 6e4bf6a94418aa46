//! IPVS's connection table, which only `/proc/net/ip_vs_conn` shows.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use super::netns::Netns;
use super::rtnetlink::optional;
use lasthop_model::{Endpoint, IpvsEntry, IpvsEntryFor};

/// Most kernels walk the table from its start for every page of the file, so a large one takes minutes to read.
const TIME_LIMIT: Duration = Duration::from_millis(100);
/// So many entries are read however slow the machine is.
const ALWAYS_READ: usize = 1000;

pub fn entry(netns: &Netns, query: &IpvsEntryFor) -> io::Result<Option<IpvsEntry>> {
    let table = netns.enter(|| optional(File::open("/proc/thread-self/net/ip_vs_conn"), &[libc::ENOENT]))?;
    table.map_or(Ok(None), |table| search(BufReader::new(table), query, TIME_LIMIT))
}

fn search(table: impl BufRead, query: &IpvsEntryFor, limit: Duration) -> io::Result<Option<IpvsEntry>> {
    let began = Instant::now();
    for (index, line) in table.lines().enumerate() {
        if let Some(entry) = parse(&line?, query) {
            return Ok(Some(entry));
        }
        if index > ALWAYS_READ && began.elapsed() >= limit {
            return Err(io::Error::other("IPVS has too many connections to search"));
        }
    }
    Ok(None)
}

/// None if the line is about another connection.
fn parse(line: &str, query: &IpvsEntryFor) -> Option<IpvsEntry> {
    let mut words = line.split_whitespace();
    let protocol = words.next()?;
    let mut next_end = || endpoint(words.next()?, words.next()?);
    let (client, server, backend) = (next_end()?, next_end()?, next_end()?);
    if (client, server) != (query.sender, query.server) || !protocol.eq_ignore_ascii_case(query.protocol.name()?) {
        return None;
    }
    Some(IpvsEntry { backend, state: words.next()?.to_owned() })
}

/// A port and an IPv4 address are each one hexadecimal number.
fn endpoint(address: &str, port: &str) -> Option<Endpoint> {
    let address = match u32::from_str_radix(address, 16) {
        Ok(bits) => Ipv4Addr::from_bits(bits).into(),
        Err(_) => IpAddr::V6(address.parse().ok()?),
    };
    Some(Endpoint { address, port: Some(u16::from_str_radix(port, 16).ok()?) })
}

#[cfg(test)]
mod tests {
    use lasthop_model::{NetnsId, Protocol};

    use super::*;

    const TABLE: &str = "Pro FromIP   FPrt ToIP     TPrt DestIP   DPrt State       Expires PEName PEData\n\
        UDP C0000201 9C40 C0000250 0050 C0000209 1F90 UDP             290\n\
        TCP C0000201 9C40 C0000250 0050 C000020A 1F90 ESTABLISHED     871\n\
        TCP 2001:0db8:0000:0000:0000:0000:0000:0001 0000 2001:0db8:0000:0000:0000:0000:0000:0050 0050 \
        2001:0db8:0000:0000:0000:0000:0000:000a 1F90 ASSURED 10799\n";

    fn find(table: &str, client: &str, server: &str) -> io::Result<Option<String>> {
        let (client, server) = (client.parse().unwrap(), server.parse().unwrap());
        let query = IpvsEntryFor { namespace: NetnsId(1), protocol: Protocol::TCP, sender: client, server };
        Ok(search(table.as_bytes(), &query, Duration::ZERO)?.map(|entry| format!("{} {}", entry.backend, entry.state)))
    }

    #[test]
    fn an_entry_is_found_by_its_protocol_and_both_ends() {
        let found = |client, server| find(TABLE, client, server).unwrap();
        assert_eq!(found("192.0.2.1:40000", "192.0.2.80:80").unwrap(), "192.0.2.10:8080 ESTABLISHED");
        assert_eq!(found("[2001:db8::1]:0", "[2001:db8::50]:80").unwrap(), "[2001:db8::a]:8080 ASSURED");
        assert_eq!(found("192.0.2.1:40001", "192.0.2.80:80"), None);
    }

    #[test]
    fn a_search_that_is_cut_short_does_not_say_that_there_is_none() {
        assert!(find(&TABLE.repeat(ALWAYS_READ), "192.0.2.1:40001", "192.0.2.80:80").is_err());
    }
}
