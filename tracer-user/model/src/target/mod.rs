//! The target of `lasthop trace`, in each form that people type: `HOST:PORT`, a URL, or a Service's name.

mod options;
mod service;
mod workload;

use std::fmt::{self, Write};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};

pub use self::options::{HeaderLine, Pin, RequestOptions};
pub use self::service::{ServiceName, choose_port};
pub use self::workload::{Workload, WorkloadKind};
use crate::{DnsQuestion, Private, Protocol, ServicePort, dns};

const LONGEST: usize = 4096;
const FORMS: &str = "write HOST:PORT, svc/NAMESPACE/NAME, or a URL that starts with http://, https://, tcp://, udp://, dns:// or icmp://";

/// What lasthop speaks to a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Tcp,
    Http,
    Https,
    Udp,
    Dns,
    Icmp,
}

/// A target displays as it was typed, without the white space around it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    text: String,
    scheme: Scheme,
    /// A name in lower case, or an address without brackets.
    host: String,
    port: Option<u16>,
    /// A URL's path and query, escaped for an HTTP request line.
    path: String,
    service: Option<ServiceName>,
    /// What a `dns://` target asks.
    question: Option<DnsQuestion>,
    options: RequestOptions,
    /// An echo request is as large as the route's MTU allows.
    full_size: bool,
}

impl Target {
    /// Whether an echo request is to be as large as its route allows, which finds an MTU fault.
    pub fn is_full_size(&self) -> bool {
        self.full_size
    }

    /// Whether lasthop only makes a TCP handshake, and sends no request.
    pub fn handshake_only(&self) -> bool {
        self.scheme == Scheme::Tcp
    }

    /// The Service that a `svc/` target names. Such a target has no address until [`Self::at`] gives it one.
    pub fn service(&self) -> Option<&ServiceName> {
        self.service.as_ref()
    }

    /// This target, with the address, port and protocol of a Service's port.
    #[must_use]
    pub fn at(&self, port: &ServicePort) -> Self {
        let scheme = if port.protocol == Protocol::UDP { Scheme::Udp } else { Scheme::Tcp };
        let host = port.address.map(|address| address.to_string()).unwrap_or_default();
        Self { scheme, host, port: Some(port.port), service: None, ..self.clone() }
    }

    /// This target, to be requested with these options. Fails if one of them could have no effect.
    pub fn with_options(self, options: RequestOptions) -> Result<Self> {
        let is_url = matches!(self.scheme, Scheme::Http | Scheme::Https);
        ensure!(is_url || options.headers.is_empty(), "-H needs a target that starts with http:// or https://");
        let target = Self { options, ..self };
        ensure!(
            target.options.pins.is_empty() || target.pinned_address().is_some(),
            "no --resolve is for the target's host and port; write {}:{}:ADDRESS",
            target.host,
            target.port.unwrap_or(0)
        );
        Ok(target)
    }

    /// This target, one of several, with those of the options that can have an effect on it.
    #[must_use]
    pub fn with_fitting_options(self, options: &RequestOptions) -> Self {
        let is_url = matches!(self.scheme, Scheme::Http | Scheme::Https);
        let headers = if is_url { options.headers.clone() } else { Vec::new() };
        Self { options: RequestOptions { headers, ..options.clone() }, ..self }
    }

    pub fn options(&self) -> &RequestOptions {
        &self.options
    }

    /// The address that `--resolve` gives for its host.
    pub fn pinned_address(&self) -> Option<IpAddr> {
        let pin = self.options.pins.iter().rfind(|pin| pin.covers(&self.host, self.port.unwrap_or(0)))?;
        Some(pin.address.to_canonical())
    }

    pub fn question(&self) -> Option<&DnsQuestion> {
        self.question.as_ref()
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// None if the host is a name.
    pub fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok().map(|address: IpAddr| address.to_canonical())
    }

    /// None for an ICMP echo.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The protocol that is sent to `address`.
    pub fn protocol(&self, address: IpAddr) -> Protocol {
        match self.scheme {
            Scheme::Tcp | Scheme::Http | Scheme::Https => Protocol::TCP,
            Scheme::Udp | Scheme::Dns => Protocol::UDP,
            Scheme::Icmp if address.to_canonical().is_ipv4() => Protocol::ICMP,
            Scheme::Icmp => Protocol::ICMPV6,
        }
    }

    /// The host, and the port unless it is the scheme's default, as an HTTP `Host` header has them.
    pub fn authority(&self) -> String {
        let host = bracketed(&self.host);
        match self.port.filter(|&port| Some(port) != self.scheme.default_port()) {
            Some(port) => format!("{host}:{port}"),
            None => host,
        }
    }
}

impl Scheme {
    pub fn of(target: &Target) -> Self {
        target.scheme
    }

    fn named(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "tcp" => Self::Tcp,
            "http" => Self::Http,
            "https" => Self::Https,
            "udp" => Self::Udp,
            "dns" => Self::Dns,
            "icmp" => Self::Icmp,
            _ => bail!("lasthop does not speak {name:?}; {FORMS}, or trace your own client: lasthop trace -- COMMAND"),
        })
    }

    fn default_port(self) -> Option<u16> {
        match self {
            Self::Http => Some(80),
            Self::Https => Some(443),
            Self::Dns => Some(dns::PORT),
            Self::Tcp | Self::Udp | Self::Icmp => None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(!text.is_empty(), "the target is empty; {FORMS}");
        ensure!(text.len() <= LONGEST, "the target is longer than {LONGEST} bytes; shorten its path");
        if let service @ Some(_) = ServiceName::parse(text)? {
            let (text, path, (host, question, options)) = (text.into(), "/".into(), Default::default());
            let (scheme, port, full_size) = (Scheme::Tcp, None, false);
            return Ok(Self { text, scheme, host, port, path, service, question, options, full_size });
        }
        if let Some(workload) = Workload::parse(text.split(':').next().unwrap_or(text)) {
            bail!(workload.why_no_target());
        }
        let (prefix, rest) = text.split_once("://").map_or((None, text), |(name, rest)| (Some(name), rest));
        let scheme = prefix.map_or(Ok(Scheme::Tcp), Scheme::named)?;
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        ensure!(!authority.contains('@'), "the target has a user name; lasthop sends no credentials, so leave it out");
        let (host, port) = split(authority)?;
        let full_size = scheme == Scheme::Icmp && path.trim_start_matches('/').eq_ignore_ascii_case("?size=full");
        ensure!(
            scheme.default_port().is_some() || full_size || matches!(path, "" | "/"),
            "only an http:// or https:// URL has a path, such as {path:?}; {FORMS}"
        );
        let port = port.map(parse_port).transpose()?.or(scheme.default_port());
        let shown = bracketed(&host);
        let question = (scheme == Scheme::Dns).then(|| parse_question(path)).transpose()?;
        let (text, path, options) = (text.into(), request_path(path), RequestOptions::default());
        match (scheme, port) {
            (Scheme::Icmp, Some(_)) => bail!("an echo has no port; write icmp://{shown}"),
            (Scheme::Udp, None) => bail!("the target has no port; add one, as in udp://{shown}:53"),
            (Scheme::Tcp, None) => bail!("the target has no port; add one, as in {shown}:80, or write icmp://{shown}"),
            _ => Ok(Self { text, scheme, host, port, path, service: None, question, options, full_size }),
        }
    }
}

fn bracketed(host: &str) -> String {
    if host.contains(':') { format!("[{host}]") } else { host.into() }
}

/// Splits `HOST[:PORT]` into the host and the port's text.
fn split(authority: &str) -> Result<(String, Option<&str>)> {
    ensure!(!authority.contains('%'), "an address with a %zone cannot be a target; use lasthop trace -- COMMAND");
    if let Some(rest) = authority.strip_prefix('[') {
        let (address, rest) = rest.split_once(']').context("the target lacks a ']'; write it as [2001:db8::1]:80")?;
        let address: Ipv6Addr = address.parse().map_err(|_| anyhow!("{address:?} is not an IPv6 address; {FORMS}"))?;
        let port = rest.strip_prefix(':');
        ensure!(port.is_some() || rest.is_empty(), "write the port after a colon: {}", SocketAddr::from((address, 80)));
        return Ok((address.to_string(), port));
    }
    if let Ok(address) = authority.parse::<Ipv6Addr>() {
        return Ok((address.to_string(), None));
    }
    let (host, port) = authority.split_once(':').map_or((authority, None), |(host, port)| (host, Some(port)));
    ensure!(!port.is_some_and(|port| port.contains(':')), "an IPv6 address needs brackets, as in [2001:db8::1]:80");
    check_host(host)?;
    Ok((host.to_ascii_lowercase(), port))
}

fn check_host(host: &str) -> Result<()> {
    ensure!(!host.is_empty(), "the target has no host; {FORMS}");
    if host.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        ensure!(host.parse::<IpAddr>().is_ok(), "{host:?} is not an IPv4 address; write four numbers from 0 to 255");
    }
    ensure!(host.is_ascii(), "{host:?} is not ASCII; write an international name in its xn-- form");
    ensure!(!host.contains(' '), "{host:?} has a space; {FORMS}, and put -- before a command");
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let name = host.strip_suffix('.').unwrap_or(host);
    ensure!(name.len() <= 253 && name.split('.').all(is_label), "{host:?} is not a host's name; {FORMS}");
    Ok(())
}

/// `/NAME` or `/NAME?type=TYPE`, as in RFC 4501.
fn parse_question(path: &str) -> Result<DnsQuestion> {
    let path = path.trim_start_matches('/').to_ascii_lowercase();
    let (name, kind) =
        path.split_once('?').map_or((&*path, "a"), |(name, query)| (name, query.trim_start_matches("type=")));
    let name = name.trim_end_matches(['/', '.']);
    ensure!(
        !name.is_empty(),
        "the target names no question; write dns://SERVER/NAME, as in dns://192.0.2.53/web.example"
    );
    check_host(name)?;
    let kind =
        dns::type_named(kind).with_context(|| format!("{kind:?} is not a record type, such as ?type=AAAA or SRV"))?;
    Ok(DnsQuestion { name: Private(name.to_owned()), kind })
}

fn parse_port(text: &str) -> Result<u16> {
    let port = text.parse().ok().filter(|&port| port != 0);
    port.with_context(|| format!("{text:?} is not a port; write a number from 1 to 65535"))
}

/// The path without its fragment, and with every byte escaped that could end an HTTP request line.
fn request_path(path: &str) -> String {
    let mut escaped = String::from(if path.starts_with('/') { "" } else { "/" });
    for byte in path.bytes().take_while(|&byte| byte != b'#') {
        if byte.is_ascii_graphic() {
            escaped.push(byte.into());
        } else {
            let _ = write!(escaped, "%{byte:02X}");
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_form_is_read() {
        for (text, scheme, host, port, path) in [
            (" 192.0.2.1:80\n", Scheme::Tcp, "192.0.2.1", Some(80), "/"),
            ("[2001:DB8::1]:443", Scheme::Tcp, "2001:db8::1", Some(443), "/"),
            ("tcp://Web.Shop.:8080/", Scheme::Tcp, "web.shop.", Some(8080), "/"),
            ("HTTP://web", Scheme::Http, "web", Some(80), "/"),
            ("http://web:81?a=b c#top", Scheme::Http, "web", Some(81), "/?a=b%20c"),
            ("https://[2001:db8::1]/a\r\nb", Scheme::Https, "2001:db8::1", Some(443), "/a%0D%0Ab"),
            ("udp://192.0.2.1:53", Scheme::Udp, "192.0.2.1", Some(53), "/"),
            ("dns://192.0.2.53/Web.Shop.?type=srv", Scheme::Dns, "192.0.2.53", Some(53), "/Web.Shop.?type=srv"),
            ("icmp://2001:db8::1", Scheme::Icmp, "2001:db8::1", None, "/"),
        ] {
            let target: Target = text.parse().unwrap();
            assert_eq!((target.scheme, target.host(), target.port, &*target.path), (scheme, host, port, path));
            assert_eq!(target.to_string(), text.trim());
        }
    }

    #[test]
    fn a_mistake_gets_its_remedy() {
        for (text, remedy) in [
            ("", "write HOST:PORT"),
            ("192.0.2.1", "as in 192.0.2.1:80"),
            ("2001:db8::1", "as in [2001:db8::1]:80"),
            ("2001:db8::1:30080", "needs brackets"),
            ("[2001:db8::1:80", "lacks a ']'"),
            ("192.0.2.300:80", "four numbers"),
            ("web:65536", "from 1 to 65535"),
            ("web:0", "from 1 to 65535"),
            ("web:80/health", "only an http://"),
            ("ftp://web", "does not speak \"ftp\""),
            ("udp://web", "udp://web:53"),
            ("icmp://web:80", "write icmp://web"),
            ("http://me:secret@web/", "no credentials"),
            ("curl web:80", "put -- before"),
            ("dns://web.shop", "dns://SERVER/NAME"),
            ("dns://192.0.2.53/web?type=X", "not a record type"),
            (":80", "no host"),
            ("deploy/web", "svc/default/web"),
            ("pod/shop/web:8080", "kubectl get pod -n shop web -o wide"),
        ] {
            let error = text.parse::<Target>().unwrap_err().to_string();
            assert!(error.contains(remedy) && !error.contains("secret"), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_text_breaks_out_of_a_request_or_a_message(text in "(http://|udp://|)[a1.:\\[\\]]{0,6}(:80|)[/?#%é \r\n\x1b]{0,6}") {
            match text.parse::<Target>() {
                Ok(target) => prop_assert!((target.authority() + &target.path).bytes().all(|byte| byte.is_ascii_graphic())),
                Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
            }
        }
    }
}
