//! The client's side of TLS. It leaves the process's default crypto provider alone.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::files::{TlsFiles, Verify};
use crate::{StoreError, StoreResult};

#[derive(Clone)]
pub struct Tls(pub Arc<ClientConfig>);

impl Tls {
    /// It may read the system's roots, so it blocks.
    pub fn new(files: &TlsFiles, verify: Verify) -> StoreResult<Self> {
        let [ca_option, cert_option, key_option] = files.names;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &files.ca {
            _ if verify == Verify::Nothing => Vec::new(),
            Some(pem) => certificates(pem, ca_option)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        #[allow(
            deprecated,
            reason = "ring is the provider that builds with only a C compiler"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = Verifier {
            // Anyone can get a certificate from a public authority, so those prove only a name.
            checks_name: verify == Verify::Name || files.ca.is_none(),
            roots: (verify != Verify::Nothing).then_some(roots),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(StoreError::refused)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some((chain, key)) = &files.identity else {
            return Ok(Self(Arc::new(builder.with_no_client_auth())));
        };
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| lacks(key_option, "unencrypted PEM key"))?;
        let config = builder.with_client_auth_cert(certificates(chain, cert_option)?, key);
        let mismatch =
            |error| StoreError::refused(format!("`{cert_option}` and `{key_option}`: {error}"));
        Ok(Self(Arc::new(config.map_err(mismatch)?)))
    }

    pub fn for_http2(mut self) -> Self {
        Arc::make_mut(&mut self.0).alpn_protocols = vec![b"h2".into()];
        self
    }

    pub(crate) async fn secure(
        &self,
        name: &str,
        stream: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(self.0.clone())
            .connect(name, stream)
            .await
    }
}

fn certificates(pem: &[u8], option: &str) -> StoreResult<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let found = parsed.ok().filter(|all| !all.is_empty());
    found.ok_or_else(|| lacks(option, "PEM certificate"))
}

fn lacks(option: &str, what: &str) -> StoreError {
    StoreError::refused(format!("the file that `{option}` names holds no {what}"))
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        cert: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let cert = ParsedCertificate::try_from(cert)?;
            verify_server_cert_signed_by_trust_anchor(
                &cert,
                roots,
                chain,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                verify_server_name(&cert, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, cert, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
