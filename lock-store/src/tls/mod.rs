//! TLS for every store.

#[cfg(feature = "tls")]
mod client;
mod files;
#[cfg(not(feature = "tls"))]
mod missing;

#[cfg(feature = "tls")]
pub use self::client::Tls;
pub use self::files::{TlsFiles, Verify};
#[cfg(not(feature = "tls"))]
pub use self::missing::Tls;
use crate::{StoreError, StoreResult, StoreUrl};

impl Tls {
    /// For a store whose `scheme` asks for TLS, if it is `wanted`. The second names are redis-py's.
    pub fn take(url: &mut StoreUrl, wanted: bool, scheme: &str) -> StoreResult<Option<Self>> {
        let ca = url.take_any(&["cacert", "ssl_ca_certs"]);
        let cert = url.take_any(&["cert", "ssl_certfile"]);
        let key = url.take_any(&["key", "ssl_keyfile"]);
        let files = TlsFiles::read(["cacert", "cert", "key"], [ca, cert, key])?;
        if !wanted && (files.ca.is_some() || files.identity.is_some()) {
            let fix = format!("names certificates but does not ask for TLS: write {scheme}://");
            return Err(StoreError::refused(format!("the URL {fix}")));
        }
        wanted.then(|| Self::new(&files, Verify::Name)).transpose()
    }
}
