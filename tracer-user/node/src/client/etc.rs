//! A source's `hosts` and `resolv.conf`.

use std::fs::File;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags, ResolveFlags};

const LONGEST_FILE: u64 = 16 << 20;
const MAX_SERVERS: usize = 3;

/// Reads a file from the folder `etc`, or else from the host's `/etc`, as `ip netns exec` would. A source that is a
/// process sees only its own root, so it never falls back to the host's file. A missing file reads as empty.
pub fn read(etc: Option<&Path>, name: &str) -> Result<String> {
    let own = etc.map(|etc| etc.join(name));
    let root = etc.filter(|etc| etc.ends_with("root/etc")).and_then(Path::parent);
    let path = own.filter(|own| root.is_some() || own.exists()).unwrap_or_else(|| Path::new("/etc").join(name));
    let mut bytes = Vec::new();
    match open(&path, root).and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        result => drop(result.with_context(|| format!("cannot read {path:?}; give an address in place of the name"))?),
    }
    ensure!(bytes.len() as u64 <= LONGEST_FILE, "{path:?} is over 16 MiB; give an address in place of the name");
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

/// Opens a file without blocking, in case it is a pipe. With `root`, symbolic links are resolved within that folder.
fn open(path: &Path, root: Option<&Path>) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = match root.and_then(|root| Some((root, path.strip_prefix(root).ok()?))) {
        Some((root, within)) => {
            rustix::fs::openat2(File::open(root)?, within, flags, Mode::empty(), ResolveFlags::IN_ROOT)
        }
        None => rustix::fs::open(path, flags, Mode::empty()),
    };
    Ok(file?.into())
}

fn lines(text: &str) -> impl Iterator<Item = std::str::SplitWhitespace<'_>> {
    text.lines().map(|line| line.split(['#', ';']).next().unwrap_or_default().split_whitespace())
}

/// The first IPv4 address of a name, else its first IPv6 one.
pub fn in_hosts(hosts: &str, name: &str) -> Option<IpAddr> {
    all_in_hosts(hosts, name).into_iter().min_by_key(IpAddr::is_ipv6)
}

pub fn all_in_hosts(hosts: &str, name: &str) -> Vec<IpAddr> {
    let is_it = |other: &str| other.trim_end_matches('.').eq_ignore_ascii_case(name.trim_end_matches('.'));
    lines(hosts).filter_map(|mut words| words.next()?.parse().ok().filter(|_| words.any(is_it))).collect()
}

#[derive(Debug, PartialEq, Eq)]
pub struct ResolvConf {
    pub servers: Vec<SocketAddr>,
    pub search: Vec<String>,
    pub ndots: usize,
    /// How long to wait for one server, and how many times to go round them all.
    pub timeout: Duration,
    pub attempts: usize,
}

impl ResolvConf {
    pub fn parse(text: &str) -> Self {
        let mut conf =
            Self { servers: Vec::new(), search: Vec::new(), ndots: 1, timeout: Duration::from_secs(5), attempts: 2 };
        for mut words in lines(text) {
            match words.next() {
                Some("nameserver") => {
                    conf.servers.extend(words.next().and_then(|word| Some(SocketAddr::new(word.parse().ok()?, 53))));
                }
                Some("search" | "domain") => {
                    conf.search = words.map(|word| word.trim_matches('.').into()).collect();
                    conf.search.retain(|domain| !domain.is_empty());
                }
                Some("options") => {
                    // The limits are those of glibc.
                    for (option, value) in words.filter_map(|word| word.split_once(':')) {
                        match (option, value.parse::<usize>()) {
                            ("ndots", Ok(dots)) => conf.ndots = dots.min(15),
                            ("timeout", Ok(seconds)) => conf.timeout = Duration::from_secs(seconds.clamp(1, 30) as u64),
                            ("attempts", Ok(attempts)) => conf.attempts = attempts.clamp(1, 5),
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        conf.servers.truncate(MAX_SERVERS);
        if conf.servers.is_empty() {
            conf.servers.push((Ipv4Addr::LOCALHOST, 53).into());
        }
        conf
    }

    /// The full names to try, in order.
    pub fn candidates(&self, name: &str) -> Vec<String> {
        if let Some(absolute) = name.strip_suffix('.') {
            return vec![absolute.into()];
        }
        let mut names: Vec<String> = self.search.iter().map(|domain| format!("{name}.{domain}")).collect();
        names.insert(if name.matches('.').count() >= self.ndots { 0 } else { names.len() }, name.into());
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ndots_decides_whether_the_search_list_comes_first() {
        let conf = ResolvConf::parse(
            "domain old\r\nsearch a.test b.test. .\r\nnameserver 192.0.2.53 # x\noptions ndots:2 timeout:3 attempts:9",
        );
        assert_eq!((conf.timeout.as_secs(), conf.attempts), (3, 5));
        assert_eq!(conf.servers, ["192.0.2.53:53".parse().unwrap()]);
        assert_eq!(conf.candidates("web.shop"), ["web.shop.a.test", "web.shop.b.test", "web.shop"]);
        assert_eq!(conf.candidates("x.y.z"), ["x.y.z", "x.y.z.a.test", "x.y.z.b.test"]);
        assert_eq!(conf.candidates("web."), ["web"]);
    }

    #[test]
    fn hosts_prefers_ipv4_and_skips_comments() {
        let hosts = "2001:db8::1 web six\n#192.0.2.9 web\n192.0.2.1\tother WEB # six\n192.0.2.2 web";
        assert_eq!(in_hosts(hosts, "web."), "192.0.2.1".parse().ok());
        assert_eq!(in_hosts(hosts, "six"), "2001:db8::1".parse().ok());
        assert_eq!(in_hosts(hosts, "none"), None);
    }

    #[test]
    fn a_link_in_a_container_stays_within_its_root() {
        let folder = tempfile::tempdir().unwrap();
        let etc = folder.path().join("root/etc");
        std::fs::create_dir_all(&etc).unwrap();
        std::fs::write(etc.join("real"), "inside").unwrap();
        std::os::unix::fs::symlink("/etc/real", etc.join("resolv.conf")).unwrap();
        assert_eq!(read(Some(&etc), "resolv.conf").unwrap(), "inside");
        assert_eq!(read(Some(&etc), "hosts").unwrap(), "");
    }
}
