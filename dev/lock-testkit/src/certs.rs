//! Throwaway TLS certificates.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use tempfile::TempDir;

/// A new certificate authority with a server and a client certificate, as PEM files.
///
/// Keys are PKCS #8. Every user can read the files; for a server that refuses such a key, copy it
/// with [`Site::write`](crate::Site::write).
#[derive(Debug)]
pub struct Certs {
    /// The authority's certificate.
    pub ca: PathBuf,
    /// The server's certificate.
    pub server_cert: PathBuf,
    /// The server's key.
    pub server_key: PathBuf,
    /// The client's certificate, whose common name is `lock`.
    pub client_cert: PathBuf,
    /// The client's key.
    pub client_key: PathBuf,
    _folder: TempDir,
}

impl Certs {
    /// For a server at `127.0.0.1` or `localhost`.
    pub fn loopback() -> Certs {
        Certs::for_names(&["127.0.0.1", "localhost"])
    }

    /// For a server with these names or addresses.
    pub fn for_names(names: &[&str]) -> Certs {
        Certs::generate(names).expect("cannot make certificates")
    }

    fn generate(names: &[&str]) -> Result<Certs, Box<dyn std::error::Error>> {
        let folder = TempDir::with_prefix("lock-test-")?;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755))?;
        let write = |name: &str, pem: String| {
            let path = folder.path().join(name);
            fs::write(&path, pem)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).map(|()| path)
        };

        let mut ca = params(&format!("authority {}", fastrand::u32(..)), &[])?;
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
        let leaf = |name, names| -> Result<_, rcgen::Error> {
            let mut params = params(name, names)?;
            params.use_authority_key_identifier_extension = true;
            // Members of a cluster are each other's clients.
            params.extended_key_usages = vec![
                ExtendedKeyUsagePurpose::ServerAuth,
                ExtendedKeyUsagePurpose::ClientAuth,
            ];
            let key = KeyPair::generate()?;
            Ok((params.signed_by(&key, &ca)?.pem(), key.serialize_pem()))
        };
        let (server, client) = (leaf("server", names)?, leaf("lock", &[])?);
        Ok(Certs {
            ca: write("ca.pem", ca.pem())?,
            server_cert: write("server.pem", server.0)?,
            server_key: write("server.key", server.1)?,
            client_cert: write("client.pem", client.0)?,
            client_key: write("client.key", client.1)?,
            _folder: folder,
        })
    }
}

fn params(common_name: &str, names: &[&str]) -> Result<CertificateParams, rcgen::Error> {
    let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
    let mut params = CertificateParams::new(names)?;
    let subject = &mut params.distinguished_name;
    subject.push(DnType::CommonName, common_name);
    Ok(params)
}
