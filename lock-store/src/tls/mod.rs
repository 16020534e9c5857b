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
