//! Checks a server's certificate.
//!
//! rustls follows the rules of the public web. Under a private authority, OpenSSL's clients also take a
//! self-signed certificate as its own root, a certificate of X.509 version 1, and a common name where
//! there is no other. The manuals of the servers make all three, so they pass here too.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use webpki::RawPublicKeyEntity;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::{rfc4519::CN, rfc5280};
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, Version};

use super::files::Verify;
use crate::Host;

#[derive(Debug)]
pub(super) struct Verifier {
    verify: Verify,
    roots: RootCertStore,
    /// The roots that the URL names. Without any, `roots` are the system's.
    private: Vec<CertificateDer<'static>>,
    seeds: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn new(
        verify: Verify,
        private: Option<Vec<CertificateDer<'static>>>,
        seeds: &[Host],
        provider: &CryptoProvider,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &private {
            Some(private) => private.clone(),
            None if verify == Verify::Nothing => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        let name = |seed: &Host| seed.name.clone().try_into().ok();
        Self {
            verify,
            roots,
            private: private.unwrap_or_default(),
            seeds: seeds.iter().filter_map(name).collect(),
            algorithms: provider.signature_verification_algorithms,
        }
    }

    fn check_chain(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let (roots, all) = (&self.roots, self.algorithms.all);
        let Err(error) = ParsedCertificate::try_from(der).and_then(|cert| {
            verify_server_cert_signed_by_trust_anchor(&cert, roots, chain, now, all)
        }) else {
            return Ok(());
        };
        let cert = parse(der)?;
        let fields = &cert.tbs_certificate;
        let is_old = fields.version == Version::V1 && fields.extensions.is_none();
        let has_signed = |root: &CertificateDer<'_>| self.has_signed(root, &cert) == Some(true);
        let is_trusted =
            self.private.contains(der) || is_old && self.private.iter().any(has_signed);
        if !is_trusted {
            let is_unknown = is_old || fields.issuer == fields.subject;
            return Err(match is_unknown {
                true => CertificateError::UnknownIssuer.into(),
                false => error,
            });
        }
        if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
            Err(CertificateError::NotValidYet.into())
        } else if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
            Err(CertificateError::Expired.into())
        } else {
            Ok(())
        }
    }

    fn has_signed(&self, root: &CertificateDer<'_>, cert: &Certificate) -> Option<bool> {
        let (root, fields) = (parse(root).ok()?, &cert.tbs_certificate);
        let (message, signature) = (fields.to_der().ok()?, cert.signature.as_bytes()?);
        Some(
            root.tbs_certificate.subject == fields.issuer
                && !has_extension(&root, rfc5280::ID_CE_NAME_CONSTRAINTS)
                && verifies(&key(&root).ok()?, self.algorithms.all, &message, signature),
        )
    }

    fn check_name(
        &self,
        der: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
    ) -> Result<(), Error> {
        let checked = ParsedCertificate::try_from(der).map(|cert| verify_server_name(&cert, name));
        if let Ok(Ok(())) = checked {
            return Ok(());
        }
        let cert = parse(der)?;
        // An authority's limits on names say nothing of the common name.
        let is_limited = |issuer: &CertificateDer<'_>| {
            parse(issuer).map_or(true, |it| {
                has_extension(&it, rfc5280::ID_CE_NAME_CONSTRAINTS)
            })
        };
        if !self.private.is_empty()
            && !has_extension(&cert, rfc5280::ID_CE_SUBJECT_ALT_NAME)
            && has_common_name(&cert, &name.to_str())
            && !self.private.iter().chain(chain).any(is_limited)
        {
            return Ok(());
        }
        let (expected, presented) = (name.to_owned(), Vec::new());
        let unnamed = CertificateError::NotValidForNameContext {
            expected,
            presented,
        };
        checked.unwrap_or(Err(unnamed.into()))
    }
}

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding.into())
}

fn key(cert: &Certificate) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let der = cert.tbs_certificate.subject_public_key_info.to_der();
    Ok(der.map_err(|_| CertificateError::BadEncoding)?.into())
}

/// rustls reads most certificates that the other parser finds too loose, but none of version 1.
fn key_of(der: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let usual = ParsedCertificate::try_from(der).map(|cert| cert.subject_public_key_info());
    usual.or_else(|_| key(&parse(der)?))
}

fn has_extension(cert: &Certificate, id: ObjectIdentifier) -> bool {
    let mut extensions = cert.tbs_certificate.extensions.iter().flatten();
    extensions.any(|extension| extension.extn_id == id)
}

fn has_common_name(cert: &Certificate, name: &str) -> bool {
    let parts = cert.tbs_certificate.subject.0.iter();
    let common = parts.flat_map(|part| part.0.iter()).find(|it| it.oid == CN);
    let wildcard = name.find('.').map(|dot| format!("*{}", &name[dot..]));
    let is_common = |name: &str| {
        common.is_some_and(|common| common.value.value().eq_ignore_ascii_case(name.as_bytes()))
    };
    is_common(name) || wildcard.is_some_and(|wildcard| is_common(&wildcard))
}

fn verifies(
    key: &SubjectPublicKeyInfoDer<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    RawPublicKeyEntity::try_from(key).is_ok_and(|key| {
        let fits = |&algorithm: &_| key.verify_signature(algorithm, message, signature).is_ok();
        algorithms.iter().any(fits)
    })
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
        if self.verify == Verify::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        self.check_chain(cert, chain, now)?;
        // Anyone can get a certificate from a public authority, so those prove only a name.
        let needs_name = self.verify == Verify::Name || self.private.is_empty();
        let is_announced = matches!(name, ServerName::IpAddress(_)) && !self.seeds.contains(name);
        let has_name = |name: &ServerName<'_>| self.check_name(cert, chain, name).is_ok();
        if needs_name && !(is_announced && self.seeds.iter().any(has_name)) {
            self.check_name(cert, chain, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let (key, mut schemes) = (key_of(cert)?, self.algorithms.mapping.iter());
        match schemes.find(|(scheme, _)| *scheme == signed.scheme) {
            Some((_, algorithms)) if verifies(&key, algorithms, message, signed.signature()) => {
                Ok(HandshakeSignatureValid::assertion())
            }
            _ => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &key_of(cert)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
