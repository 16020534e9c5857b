//! What a URL says about certificates.

use crate::{StoreError, StoreResult, refuse};

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verify {
    Nothing,
    /// That one of the roots has signed it.
    Chain,
    /// That too, and that it is for the host's name.
    Name,
}

/// The contents of PEM files.
#[derive(Clone)]
pub struct TlsFiles {
    /// The roots to trust in place of the system's.
    pub ca: Option<Vec<u8>>,
    /// The client's certificate chain and private key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// The options that name the three files.
    pub names: [&'static str; 3],
}

impl TlsFiles {
    pub fn read(names: [&'static str; 3], paths: [Option<String>; 3]) -> StoreResult<Self> {
        let [ca, cert, key] = [0, 1, 2].map(|index| {
            let (name, contents) = (names[index], paths[index].as_ref().map(std::fs::read));
            // The path stays out of the message: people paste the key itself here.
            let unreadable = |error| format!("cannot read the file that `{name}` names: {error}");
            contents
                .transpose()
                .map_err(unreadable)
                .map_err(StoreError::refused)
        });
        let identity = match (cert?, key?) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            (cert, _) => {
                let [ca, cert_name, key] = names;
                let or = cert.map_or(String::new(), |_| {
                    format!("; if that file is the server's authority, name it with `{ca}`")
                });
                return refuse(format!(
                    "a client certificate needs both `{cert_name}` and `{key}`{or}"
                ));
            }
        };
        Ok(Self {
            ca: ca?,
            identity,
            names,
        })
    }
}
