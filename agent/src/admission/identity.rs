//! The webhook's certificate. Its key never leaves the process, and is trusted only for as long as that lives.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

pub struct Identity {
    pub acceptor: TlsAcceptor,
    /// The certificate as a webhook's `clientConfig.caBundle` holds it.
    pub ca_bundle: String,
}

impl Identity {
    pub fn generate(host: &str) -> anyhow::Result<Self> {
        let rcgen::CertifiedKey { cert, signing_key } = rcgen::generate_simple_self_signed([host.to_owned()])?;
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, and is the image's one TLS library")]
        let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![cert.der().clone()], PrivateKeyDer::Pkcs8(signing_key.serialize_der().into()))?;
        Ok(Self { acceptor: Arc::new(config).into(), ca_bundle: BASE64_STANDARD.encode(cert.pem()) })
    }
}
