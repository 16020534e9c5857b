//! The certificate files that a URL names.

use super::{StoreError, StoreResult, StoreUrl};

/// The contents of the PEM files in the options `cacert`, `cert` and `key`.
#[derive(Clone, Default)]
pub struct TlsFiles {
    /// The roots to trust in place of the system's.
    pub ca: Option<Vec<u8>>,
    /// The client's certificate chain and private key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl TlsFiles {
    pub fn take(url: &mut StoreUrl) -> StoreResult<Self> {
        Self::take_named(url, ["cacert", "cert", "key"])
    }

    /// For stores whose usual URLs have other names for the three options.
    pub fn take_named(url: &mut StoreUrl, names: [&'static str; 3]) -> StoreResult<Self> {
        let [ca, cert, key] = names.map(|name| {
            // The value stays out of the message: people paste the key itself here.
            let unreadable = |error| format!("cannot read the file that `{name}` names: {error}");
            url.take(name)
                .map(std::fs::read)
                .transpose()
                .map_err(unreadable)
                .map_err(StoreError::refused)
        });
        let identity = match (cert?, key?) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => {
                let [_, cert, key] = names;
                return Err(StoreError::refused(format!(
                    "a client certificate needs both `{cert}` and `{key}`"
                )));
            }
        };
        Ok(Self { ca: ca?, identity })
    }

    /// Whether the URL named no file.
    pub fn is_empty(&self) -> bool {
        self.ca.is_none() && self.identity.is_none()
    }
}
