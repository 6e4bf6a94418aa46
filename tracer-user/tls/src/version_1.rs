//! Lets a client show an X.509 version 1 certificate.
//!
//! Only the server judges a client's certificate. rustls parses it just to see that it belongs to the private key, and
//! refuses version 1 in doing so. It skips that comparison for a key that does not tell its public half. So the
//! comparison is made here, and rustls is then given such a key.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, KeyProvider};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, InconsistentKeys, SignatureAlgorithm, SignatureScheme};

/// Changes `provider` so that it loads only the private key that belongs to the certificate's `public_key`.
pub fn accepting(public_key: &[u8], provider: CryptoProvider) -> CryptoProvider {
    // rustls wants a static reference. A program makes one client.
    let keys = Box::leak(Box::new(MatchingKeys { public_key: public_key.to_vec(), inner: provider.key_provider }));
    CryptoProvider { key_provider: keys, ..provider }
}

#[derive(Debug)]
struct MatchingKeys {
    public_key: Vec<u8>,
    inner: &'static dyn KeyProvider,
}

impl KeyProvider for MatchingKeys {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        let key = self.inner.load_private_key(key)?;
        if key.public_key().is_none_or(|public_key| *public_key != *self.public_key) {
            return Err(InconsistentKeys::KeyMismatch.into());
        }
        Ok(Arc::new(MatchedKey(key)))
    }
}

/// Signs as the key in it does, and does not tell its public half.
#[derive(Debug)]
struct MatchedKey(Arc<dyn SigningKey>);

impl SigningKey for MatchedKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
