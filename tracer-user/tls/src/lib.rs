//! The cryptography behind TLS, for lasthop's own client and for both programs' requests to the API server.
//!
//! This crate must not know of kubeconfigs or connections, and never changes how a server's certificate is verified.

#![forbid(unsafe_code)]

mod certificate;
mod version_1;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange; the provider that has one takes minutes to build"
)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The provider for a client that shows this certificate. Unlike [`provider`], it takes one of X.509 version 1, as
/// MicroK8s issues them.
pub fn provider_for_client(certificate: &CertificateDer<'_>) -> CryptoProvider {
    match certificate::version_1_public_key(certificate) {
        Some(public_key) => version_1::accepting(public_key, provider()),
        None => provider(),
    }
}
