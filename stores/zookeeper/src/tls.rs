//! TLS for `zookeeper+tls://`.

use std::error::Error;
use std::io;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::dial::Stream;
use lock_store::{StoreError, StoreResult, TlsFiles};

pub(crate) struct Tls(TlsConnector);

impl Tls {
    pub(crate) fn new(files: TlsFiles) -> StoreResult<Self> {
        let unusable = |option: &str| {
            StoreError::refused(format!("the file that `{option}` names is not usable PEM"))
        };
        let certificates = |pem: &[u8], option| {
            let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
            found
                .ok()
                .filter(|found| !found.is_empty())
                .ok_or_else(|| unusable(option))
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &files.ca {
            Some(pem) => certificates(pem, "cacert")?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        #[allow(
            deprecated,
            reason = "ring is the provider that builds with only a C compiler"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(StoreError::refused)?
            .with_root_certificates(roots);
        let config = match &files.identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| unusable("key"))?;
                builder
                    .with_client_auth_cert(certificates(chain, "cert")?, key)
                    .map_err(|error| StoreError::refused(format!("`cert` and `key`: {error}")))?
            }
        };
        Ok(Self(Arc::new(config).into()))
    }

    pub(crate) async fn secure(&self, host: &str, stream: TcpStream) -> io::Result<Stream> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(self.0.connect(name, stream).await?))
    }

    /// Whether one side has turned the other down, so that another try would end the same way.
    pub(crate) fn is_refusal(error: &io::Error) -> bool {
        error
            .get_ref()
            .is_some_and(<dyn Error + Send + Sync>::is::<rustls::Error>)
    }
}
