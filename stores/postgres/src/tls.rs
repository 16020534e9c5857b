//! Checks the server's certificate as far as libpq does for each `sslmode`.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use lock_store::{StoreError, StoreResult};
use lock_store_sql::settings::read_file;

pub(crate) fn connector(
    mode: &str,
    root: Option<String>,
    cert: Option<String>,
    key: Option<String>,
) -> StoreResult<MakeRustlsConnect> {
    let checks_chain = mode.starts_with("verify") || (mode == "require" && root.is_some());
    let file = root.filter(|root| root != "system");
    #[allow(
        deprecated,
        reason = "ring is the provider that builds with only a C compiler"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = Verifier {
        // Anyone can get a certificate from a public authority, so those prove only a name.
        checks_name: mode == "verify-full" || file.is_none(),
        roots: checks_chain.then(|| roots(file)).transpose()?,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(StoreError::refused)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let config = match (cert, key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(cert), Some(key)) => {
            let key = PrivateKeyDer::from_pem_slice(&read_file("sslkey", &key)?).map_err(|_| {
                StoreError::refused("the file that `sslkey` names holds no unencrypted PEM key")
            })?;
            builder
                .with_client_auth_cert(certificates("sslcert", &cert)?, key)
                .map_err(|error| StoreError::refused(format!("bad client certificate: {error}")))?
        }
        _ => {
            return Err(StoreError::refused(
                "a client certificate needs both `sslcert` and `sslkey`",
            ));
        }
    };
    Ok(MakeRustlsConnect::new(config))
}

fn roots(file: Option<String>) -> StoreResult<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match file {
        Some(file) => certificates("sslrootcert", &file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    Ok(roots)
}

fn certificates(option: &str, path: &str) -> StoreResult<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(&read_file(option, path)?).collect();
    parsed.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
        StoreError::refused(format!(
            "the file that `{option}` names holds no PEM certificate"
        ))
    })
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
