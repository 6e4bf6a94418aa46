//! Prepares TLS for the kubeconfig's client certificate, which may be of X.509 version 1.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::AuthInfo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// kube takes its cryptography from the process's default, which can be set only once, and before any client is made.
pub fn prepare(user: &AuthInfo) {
    if let Some(certificate) = read(user) {
        let _ = lasthop_tls::provider_for_client(&certificate).install_default();
    }
}

/// kube reads the certificate again, and says what is wrong if it cannot.
fn read(user: &AuthInfo) -> Option<CertificateDer<'static>> {
    // A login plugin may bring another certificate and key, which then take the place of these.
    user.exec.is_none().then_some(())?;
    let pem = match &user.client_certificate_data {
        Some(data) => BASE64_STANDARD.decode(data.split_whitespace().collect::<String>()).ok()?,
        // A pipe can be read only once.
        None => fs::read(user.client_certificate.as_ref().filter(|path| Path::new(path).is_file())?).ok()?,
    };
    CertificateDer::from_pem_slice(&pem).ok()
}
