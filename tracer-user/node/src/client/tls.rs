//! A GET over TLS. The handshake accepts any certificate, so that the rest of the path is tested too, and the
//! certificate is judged afterwards.

use std::io::{ErrorKind, Read, Write};
use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use lasthop_model::target::Target;
use lasthop_model::{Attempted, CertificateFault, ClientEnding, Reply};
use lasthop_tls::provider;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::ending::Ending;
use super::http;
use super::socket::{Socket, Stream};

/// The authorities that this node trusts, or those that `SSL_CERT_FILE` or `SSL_CERT_DIR` names.
static ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

pub fn get(socket: &Socket<'_>, target: &Target, seen: &mut Attempted) -> Result<(), Ending> {
    // For an address, no server name is sent. The same goes for a host's name that TLS does not allow.
    let name = ServerName::try_from(target.host().trim_end_matches('.').to_owned());
    let name = name.unwrap_or_else(|_| Ipv4Addr::UNSPECIFIED.into());
    let connection = connection(name.clone()).map_err(|_| Ending::Failed(libc::EPROTO))?;
    let (mut tls, began) = (Tls { socket, connection, error: None }, Instant::now());
    let result = tls.handshake().and_then(|done| {
        if done {
            seen.tls = Some(began.elapsed().as_nanos() as u64);
            return http::get(&mut tls, target, seen);
        }
        seen.ending = ClientEnding::Closed;
        Ok(())
    });
    match tls.error.filter(|_| seen.reply.is_none()) {
        Some(Error::AlertReceived(alert)) => seen.reply = Some(Reply::TlsAlert { code: alert.into() }),
        Some(Error::InvalidMessage(_)) if seen.tls.is_none() => seen.ending = ClientEnding::OtherProtocol,
        Some(_) => seen.ending = ClientEnding::TlsFailed,
        None => {}
    }
    let chain = tls.connection.peer_certificates().filter(|_| !target.options().insecure);
    seen.certificate = chain.and_then(|chain| fault(chain, &name));
    result
}

fn connection(name: ServerName<'static>) -> Result<ClientConnection, Error> {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions()?;
    let mut config = builder.dangerous().with_custom_certificate_verifier(Arc::new(AcceptAny)).with_no_client_auth();
    config.resumption = Resumption::disabled();
    ClientConnection::new(Arc::new(config), name)
}

fn fault(chain: &[CertificateDer<'_>], name: &ServerName<'_>) -> Option<CertificateFault> {
    let (own, intermediates) = chain.split_first()?;
    let algorithms = provider().signature_verification_algorithms.all;
    let verified = ParsedCertificate::try_from(own).and_then(|parsed| {
        verify_server_cert_signed_by_trust_anchor(&parsed, &ROOTS, intermediates, UnixTime::now(), algorithms)
            .or_else(|error| if is_trusted_itself(own, &error) { Ok(()) } else { Err(error) })?;
        verify_server_name(&parsed, name)
    });
    let Error::InvalidCertificate(error) = verified.err()? else { return Some(CertificateFault::Invalid) };
    Some(match error {
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => CertificateFault::Expired,
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => CertificateFault::NotYetValid,
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            CertificateFault::OtherName
        }
        // A self-signed certificate is refused earlier, for calling itself an authority.
        CertificateError::UnknownIssuer | CertificateError::Other(_) => CertificateFault::UnknownIssuer,
        _ => CertificateFault::Invalid,
    })
}

/// Whether the only objection is that the server shows a trusted authority's own certificate. OpenSSL allows that.
fn is_trusted_itself(certificate: &CertificateDer<'_>, error: &Error) -> bool {
    let mut alone = RootCertStore::empty();
    matches!(error, Error::InvalidCertificate(CertificateError::Other(_)))
        && alone.add(certificate.clone()).is_ok()
        && alone.roots.iter().all(|root| ROOTS.roots.contains(root))
}

struct Tls<'a> {
    socket: &'a Socket<'a>,
    connection: ClientConnection,
    /// What ended the session, if TLS itself did.
    error: Option<Error>,
}

impl Tls<'_> {
    /// Returns whether it was completed.
    fn handshake(&mut self) -> Result<bool, Ending> {
        while self.connection.is_handshaking() {
            if !self.exchange()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn flush(&mut self) -> Result<(), Ending> {
        let mut records = Vec::new();
        while self.connection.write_tls(&mut records).is_ok_and(|written| written > 0) {}
        self.socket.send(&records)
    }

    /// Sends what is waiting, and takes in what comes next. Returns false if nothing more can come.
    fn exchange(&mut self) -> Result<bool, Ending> {
        self.flush()?;
        // rustls takes this much at once.
        let mut buffer = [0; 4096];
        let mut bytes = self.socket.receive(&mut buffer)?;
        let open = !bytes.is_empty();
        while self.error.is_none()
            && !bytes.is_empty()
            && self.connection.read_tls(&mut bytes).is_ok_and(|read| read > 0)
        {
            self.error = self.connection.process_new_packets().err();
        }
        Ok(open && self.error.is_none())
    }
}

impl Stream for Tls<'_> {
    fn send(&mut self, bytes: &[u8]) -> Result<(), Ending> {
        self.connection.set_buffer_limit(None);
        self.connection.writer().write_all(bytes).map_err(|_| Ending::Failed(libc::EPROTO))?;
        self.flush()
    }

    fn receive<'b>(&mut self, buffer: &'b mut [u8]) -> Result<&'b [u8], Ending> {
        let mut open = self.error.is_none();
        loop {
            match self.connection.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && open => open = self.exchange()?,
                read => return Ok(&buffer[..read.unwrap_or(0)]),
            }
        }
    }
}

#[derive(Debug)]
struct AcceptAny;

impl ServerCertVerifier for AcceptAny {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = provider().signature_verification_algorithms.supported_schemes();
        schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        schemes
    }
}
