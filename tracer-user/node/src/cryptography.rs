//! The cryptography behind TLS, for lasthop's own client and for the API server.

use rustls::crypto::CryptoProvider;

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange; the provider that has one takes minutes to build"
)]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
