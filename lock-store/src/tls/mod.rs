//! TLS for every store.

#[cfg(feature = "tls")]
mod client;
mod files;
#[cfg(not(feature = "tls"))]
mod missing;
#[cfg(feature = "tls")]
mod provider;
#[cfg(feature = "tls")]
mod verifier;
mod words;

#[cfg(feature = "tls")]
pub use self::client::Tls;
pub use self::files::{TlsFiles, Verify};
#[cfg(not(feature = "tls"))]
pub use self::missing::Tls;
pub use self::words::TlsWords;
use crate::{Host, StoreResult, StoreUrl, refuse};

impl Tls {
    /// For a store whose `scheme` asks for TLS, if it is `wanted`. The other names are those of redis-py,
    /// go-redis and redis-rs. For `seeds`, see [`Tls::new`].
    pub fn take(
        url: &mut StoreUrl,
        wanted: bool,
        scheme: &str,
        seeds: &[Host],
    ) -> StoreResult<Option<Self>> {
        let ca = url.take_any(&["cacert", "ssl_ca_certs"]);
        let cert = url.take_any(&["cert", "ssl_certfile"]);
        let key = url.take_any(&["key", "ssl_keyfile"]);
        let files = TlsFiles::read(TlsWords::USUAL.files, [ca, cert, key])?;
        if !wanted && (files.ca.is_some() || files.identity.is_some()) {
            let fix = format!("names certificates but does not ask for TLS: write {scheme}://");
            return refuse(format!("the URL {fix}"));
        }
        url.forbid("ssl_ca_path ssl_ca_data", "name one PEM file with `cacert`")?;
        url.forbid("ssl_password", "decrypt the file that `key` names")?;
        let skips = [url.take_flag("#insecure")?, url.take_flag("skip_verify")?];
        let checks_chain = match url.take_alias("ssl_cert_reqs") {
            Some(needs) => !needs.trim().to_lowercase().ends_with("none"),
            None => !skips.contains(&Some(true)),
        };
        let verify = match url.take_flag("ssl_check_hostname")? {
            Some(false) | None if !checks_chain => Verify::Nothing,
            Some(false) => Verify::Chain,
            Some(true) | None => Verify::Name,
        };
        wanted.then(|| Self::new(&files, verify, seeds)).transpose()
    }
}
