//! What `-H`, `--resolve` and `--insecure` add to a target. They are written as for curl.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};

const LONGEST_HEADER: usize = 16 << 10;

/// How lasthop's own client makes its request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestOptions {
    pub headers: Vec<HeaderLine>,
    pub pins: Vec<Pin>,
    /// The server's certificate is not checked.
    pub insecure: bool,
}

/// `NAME: VALUE` sends a header, `NAME:` removes one of lasthop's own, and `NAME;` sends an empty one.
#[derive(Clone, PartialEq, Eq)]
pub struct HeaderLine {
    pub name: String,
    /// None if the header is not to be sent.
    pub value: Option<String>,
}

/// The value may be a secret, so neither this nor an error shows it.
impl fmt::Debug for HeaderLine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: ***", self.name)
    }
}

/// As `-H` takes it.
impl fmt::Display for HeaderLine {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.as_deref() {
            None => write!(out, "{}:", self.name),
            Some("") => write!(out, "{};", self.name),
            Some(value) => write!(out, "{}: {value}", self.name),
        }
    }
}

impl FromStr for HeaderLine {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(text.len() <= LONGEST_HEADER, "a header of -H is longer than 16 KiB");
        let (name, value) = match (text.split_once(':'), text.strip_suffix(';')) {
            (Some((name, value)), _) => (name.trim_end(), Some(value.trim()).filter(|value| !value.is_empty())),
            (None, Some(name)) => (name, Some("")),
            (None, None) => return Err(anyhow!("a header of -H has no colon; write it as 'Host: web.example'")),
        };
        let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
        ensure!(!name.is_empty() && name.bytes().all(is_token), "a header of -H has no valid name before its colon");
        let breaks_out = |character: char| character.is_control() && character != '\t';
        ensure!(!value.unwrap_or("").contains(breaks_out), "the header {name} has a line break or a control character");
        Ok(Self { name: name.to_owned(), value: value.map(str::to_owned) })
    }
}

/// `HOST:PORT:ADDRESS`: the address to use for a name, in place of a look-up. The host `*` stands for any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    host: String,
    port: u16,
    pub address: IpAddr,
}

impl Pin {
    pub fn covers(&self, host: &str, port: u16) -> bool {
        self.port == port && (self.host == "*" || self.host == host.trim_end_matches('.'))
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}:{}", self.host, self.port, super::bracketed(&self.address.to_string()))
    }
}

impl FromStr for Pin {
    type Err = anyhow::Error;

    /// Of several addresses with commas between them, it takes the first, since lasthop opens one connection.
    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "write HOST:PORT:ADDRESS, as in web.example:443:192.0.2.80";
        let mut parts = text.trim().trim_start_matches('+').splitn(3, ':');
        let (host, port) = (parts.next().unwrap_or_default(), parts.next().context(FORM)?);
        let first = parts.next().context(FORM)?.split(',').next().unwrap_or_default().trim();
        let address = first.trim_matches(['[', ']']).parse().map_err(|_| anyhow!("{first:?} is no address; {FORM}"))?;
        ensure!(!host.is_empty(), FORM);
        Ok(Self { host: host.trim_end_matches('.').to_ascii_lowercase(), port: super::parse_port(port)?, address })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_read_as_curl_reads_them() {
        for (typed, value) in [(" Host : a:1 \r\n", Some("a:1")), ("Host:", None), ("Host;", Some(""))] {
            let header: HeaderLine = typed.parse().unwrap();
            assert_eq!((&*header.name, header.value.as_deref()), ("Host", value));
            assert_eq!(header.to_string().parse::<HeaderLine>().unwrap(), header);
        }
    }

    #[test]
    fn a_bad_header_is_refused_without_its_value() {
        for typed in ["Bearer secret", "X: secret\r\nEvil: 1", ": secret", "A B: secret"] {
            assert!(!typed.parse::<HeaderLine>().unwrap_err().to_string().contains("secret"), "{typed}");
        }
    }

    #[test]
    fn a_pin_covers_its_host_and_port_only() {
        let pin: Pin = "Web.Example.:443:[2001:db8::1],192.0.2.1".parse().unwrap();
        assert_eq!(pin.to_string(), "web.example:443:[2001:db8::1]");
        assert!(pin.covers("web.example.", 443) && !pin.covers("web.example", 80) && !pin.covers("other", 443));
        assert!(["web:443", "web:x:192.0.2.1", "web:443:name"].iter().all(|typed| typed.parse::<Pin>().is_err()));
    }
}
