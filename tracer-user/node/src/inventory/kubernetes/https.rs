//! Blocking GET requests to the API server, with a kubeconfig's credentials.
//!
//! They go straight to that server: no proxy of the environment is used, and no redirect is followed.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use lasthop_model::target::{Scheme, Target};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::CertifiedKey;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{Connector, NextTimeout, RustlsConnector, TcpConnector};
use ureq::{Agent, Error};

use super::kubeconfig::Kubeconfig;
use crate::client;
use crate::inventory::host_files;

const LARGEST_ANSWER: u64 = 32 << 20;
const SYSTEM_ROOTS: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

pub struct Server {
    agent: Agent,
    /// What each request's URL starts with. Its host is the name that the certificate must have, which the
    /// kubeconfig's `tls-server-name` may set. The connection goes to the kubeconfig's `server` all the same.
    base: String,
    host_header: String,
    token: Option<String>,
}

impl Server {
    /// `timeout` holds for each request.
    pub fn new(config: Kubeconfig, timeout: Duration) -> Result<Self> {
        let url =
            if config.server.contains("://") { config.server.clone() } else { format!("https://{}", config.server) };
        let target = url.parse::<Target>().ok().filter(|url| matches!(Scheme::of(url), Scheme::Http | Scheme::Https));
        let target = target.context("its server is not an https:// URL")?;
        let settings = Config::builder()
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(0)
            .http_status_as_error(false)
            .timeout_global(Some(timeout))
            .user_agent("lasthop")
            .accept("application/json");
        let (settings, origin, token) = match Scheme::of(&target) {
            // As with kubectl, no credential is sent in the clear.
            Scheme::Http => (settings, format!("http://{}", target.authority()), None),
            _ => {
                let name = config.server_name.as_deref().unwrap_or(target.host());
                ServerName::try_from(name).context("its server's name is not valid")?;
                let origin = if name.contains(':') { format!("https://[{name}]") } else { format!("https://{name}") };
                (settings.tls_config(tls(&config)?), origin, config.token)
            }
        };
        let (base, host_header) = (origin + target.path().trim_end_matches('/'), target.authority());
        let connector = ().chain(TcpConnector::default()).chain(RustlsConnector::default());
        let agent = Agent::with_parts(settings.build(), connector, ServerResolver { target, timeout });
        Ok(Self { agent, base, host_header, token })
    }

    /// Gives the status and the body.
    pub fn get(&self, path: &str) -> Result<(u16, Vec<u8>)> {
        let mut request = self.agent.get(format!("{}{path}", self.base)).header("Host", &self.host_header);
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let mut response = request.call().map_err(explain)?;
        let body = response.body_mut().with_config().limit(LARGEST_ANSWER).read_to_vec().map_err(explain)?;
        Ok((response.status().as_u16(), body))
    }
}

fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::Io(error) => error.into(),
        Error::HostNotFound => anyhow!("its name does not resolve"),
        Error::BodyExceedsLimit(_) => anyhow!("its answer is larger than 32 MiB"),
        Error::Protocol(_) => anyhow!("its answer is not HTTP"),
        error => error.into(),
    }
}

/// Gives the address of the kubeconfig's server, whatever host the URL names. It uses lasthop's own resolver, because
/// the C library's cannot load its NSS modules into a static program.
#[derive(Debug)]
struct ServerResolver {
    target: Target,
    timeout: Duration,
}

impl Resolver for ServerResolver {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        let address = client::resolve(&self.target, None, self.timeout).map_err(|_| Error::HostNotFound)?;
        let mut addresses = self.empty();
        addresses.push(SocketAddr::new(address, self.target.port().unwrap_or(443)));
        Ok(addresses)
    }
}

fn tls(config: &Kubeconfig) -> Result<TlsConfig> {
    let own = config.certificate.as_ref().and_then(|pem| CertificateDer::from_pem_slice(pem).ok());
    let provider = Arc::new(own.as_ref().map_or_else(lasthop_tls::provider, lasthop_tls::provider_for_client));
    let client = config.certificate.as_ref().map(|pem| client_certificate(pem, config.key.as_deref(), &provider));
    let settings = TlsConfig::builder().client_cert(client.transpose()?).unversioned_rustls_crypto_provider(provider);
    if config.insecure {
        return Ok(settings.disable_verification(true).build());
    }
    let system = || SYSTEM_ROOTS.iter().find_map(|path| host_files::read(path.as_ref()).ok());
    let roots = certificates(&config.authority.clone().or_else(system).unwrap_or_default());
    let (usable, _) = RootCertStore::empty().add_parsable_certificates(roots.iter().cloned());
    ensure!(usable > 0, "it has no usable certificate-authority");
    Ok(settings.root_certs(RootCerts::new_with_certs(&for_ureq(&roots))).build())
}

/// Without a `key`, it is looked for in `pem`: the kubelet keeps both in one file.
fn client_certificate(pem: &[u8], key: Option<&[u8]>, provider: &CryptoProvider) -> Result<ClientCert> {
    let (chain, key) = (certificates(pem), key.unwrap_or(pem));
    let parsed = PrivateKeyDer::from_pem_slice(key).ok().zip(PrivateKey::from_pem(key).ok());
    let (to_check, key) = parsed.context("it has no usable client-key")?;
    // ureq would panic at a key that does not fit its certificate.
    CertifiedKey::from_der(chain.clone(), to_check, provider).context("its client certificate cannot be used")?;
    Ok(ClientCert::new_with_certs(&for_ureq(&chain), key))
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

fn for_ureq(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    /// Asks a server on loopback that gives this one answer. Gives the result, and the request in lower case.
    fn get_from(answer: &'static str) -> (Result<(u16, Vec<u8>)>, Vec<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = Kubeconfig {
            server: format!("http://{}/prefix/", listener.local_addr().unwrap()),
            server_name: None,
            insecure: false,
            authority: None,
            certificate: None,
            key: None,
            token: Some("hunter2".into()),
        };
        let server = thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(|line| line.unwrap().to_lowercase());
            let request = lines.take_while(|line| !line.is_empty()).collect();
            stream.write_all(answer.as_bytes()).unwrap();
            request
        });
        let result = Server::new(config, Duration::from_secs(60)).unwrap().get("/api?a=b%3Dc");
        (result, server.join().unwrap())
    }

    #[test]
    fn a_request_keeps_the_server_s_path_and_sends_no_token_in_the_clear() {
        let (result, request) = get_from("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n");
        assert_eq!(result.unwrap(), (200, b"{}".to_vec()));
        assert_eq!(request[0], "get /prefix/api?a=b%3dc http/1.1");
        assert_eq!(request.iter().filter(|line| line.starts_with("host: 127.0.0.1:")).count(), 1, "{request:?}");
        assert!(!request.concat().contains("hunter2"), "{request:?}");
    }

    #[test]
    fn a_redirect_is_not_followed() {
        let (result, _) = get_from("HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n");
        assert_eq!(result.unwrap().0, 302);
    }

    #[test]
    fn another_protocol_gets_a_plain_error() {
        let (result, _) = get_from("SSH-2.0-server\r\n");
        assert_eq!(result.unwrap_err().to_string(), "its answer is not HTTP");
    }
}
