//! One blocking GET from the API server. HTTP/1.0 makes the answer end with the connection.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme, StreamOwned};

use super::kubeconfig::Kubeconfig;
use crate::client::{self, Target};
use crate::inventory::host_files;

const LARGEST_ANSWER: u64 = 32 << 20;
const SYSTEM_ROOTS: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

pub struct Server {
    target: Target,
    tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    token: Option<String>,
}

impl Server {
    pub fn new(config: Kubeconfig) -> Result<Self> {
        let plain = config.server.starts_with("http://");
        let url =
            if config.server.contains("://") { config.server.clone() } else { format!("https://{}", config.server) };
        let target = url.parse::<Target>().ok().filter(|_| plain || url.starts_with("https://"));
        let target = target.context("its server is not an https:// URL")?;
        if plain {
            // As with kubectl, no credential is sent in the clear.
            return Ok(Self { target, tls: None, token: None });
        }
        let name = config.server_name.as_deref().unwrap_or(target.host()).to_owned();
        let name = ServerName::try_from(name).context("its server's name is not valid")?;
        Ok(Self { target, tls: Some((Arc::new(tls(&config)?), name)), token: config.token })
    }

    /// The status and the body. `timeout` holds for each step.
    pub fn get(&self, path: &str, timeout: Duration) -> Result<(u16, Vec<u8>)> {
        let address = client::resolve(&self.target, None, timeout).map_err(|_| anyhow!("its name does not resolve"))?;
        let socket = TcpStream::connect_timeout(&(address, self.target.port().unwrap_or(443)).into(), timeout)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_nodelay(true)?;
        let login = self.token.as_ref().map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
        let (base, host) = (self.target.path().trim_end_matches('/'), self.target.authority());
        let request = format!(
            "GET {base}{path} HTTP/1.0\r\nHost: {host}\r\nUser-Agent: lasthop\r\nAccept: application/json\r\n{login}\r\n"
        );
        match &self.tls {
            Some((config, name)) => {
                exchange(StreamOwned::new(ClientConnection::new(config.clone(), name.clone())?, socket), &request)
            }
            None => exchange(socket, &request),
        }
    }
}

fn exchange(mut stream: impl Read + Write, request: &str) -> Result<(u16, Vec<u8>)> {
    stream.write_all(request.as_bytes())?;
    let mut answer = Vec::new();
    // Not every server closes TLS in good order, and JSON that is cut short does not parse.
    if let Err(error) = stream.take(LARGEST_ANSWER).read_to_end(&mut answer)
        && error.kind() != ErrorKind::UnexpectedEof
    {
        return Err(error.into());
    }
    ensure!((answer.len() as u64) < LARGEST_ANSWER, "its answer is larger than 32 MiB");
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Response::new(&mut headers);
    match (head.parse(&answer), head.code) {
        (Ok(httparse::Status::Complete(length)), Some(status)) => Ok((status, answer.split_off(length))),
        _ => Err(anyhow!("its answer is not HTTP")),
    }
}

fn tls(config: &Kubeconfig) -> Result<ClientConfig> {
    let certificates = |pem: &[u8]| CertificateDer::pem_slice_iter(pem).flatten().collect::<Vec<_>>();
    // ring has no post-quantum key exchange. The provider that has takes minutes to build.
    #[allow(deprecated)]
    let provider = Arc::new(crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let builder = if config.insecure {
        let verifier = AnyCertificate(provider.signature_verification_algorithms);
        builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
    } else {
        let system = || SYSTEM_ROOTS.iter().find_map(|path| host_files::read(path.as_ref()).ok());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&config.authority.clone().or_else(system).unwrap_or_default()));
        ensure!(!roots.is_empty(), "it has no usable certificate-authority");
        builder.with_root_certificates(roots)
    };
    let Some(certificate) = &config.certificate else { return Ok(builder.with_no_client_auth()) };
    // The kubelet keeps both in one file.
    let key = PrivateKeyDer::from_pem_slice(config.key.as_ref().unwrap_or(certificate));
    let key = key.map_err(|_| anyhow!("it has no usable client-key"))?;
    builder.with_client_auth_cert(certificates(certificate), key).context("its client certificate cannot be used")
}

/// For a kubeconfig that says `insecure-skip-tls-verify`.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
