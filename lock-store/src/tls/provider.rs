//! The cryptography under rustls: the application's own, if it has any.
//!
//! rustls picks a process's default provider by its features `aws_lc_rs` and `ring`, and panics if both
//! are on. Either one here would break the applications that have the other, so we turn on neither.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

#[allow(unused_imports, reason = "rustls may have these providers")]
use self::{absent as aws_lc_rs, absent as ring};
use crate::{StoreError, StoreResult};

/// The process's default provider, or else one that the build has.
pub(super) fn provider() -> StoreResult<Arc<CryptoProvider>> {
    let of_the_build = || of_rustls().or_else(graviola).map(Arc::new);
    let found = CryptoProvider::get_default().cloned().or_else(of_the_build);
    found.ok_or_else(|| {
        StoreError::refused("on this processor TLS needs a provider: run `cargo add rustls@0.23`")
    })
}

/// No `cfg` tells another crate's features. But a module that the glob brings hides our stand-in.
#[allow(deprecated, unused_imports, reason = "it depends on rustls's features")]
fn of_rustls() -> Option<CryptoProvider> {
    use rustls::crypto::*;
    #[allow(
        clippy::useless_conversion,
        reason = "rustls's own returns no `Option`"
    )]
    Option::from(aws_lc_rs::default_provider()).or_else(|| ring::default_provider().into())
}

#[allow(dead_code, reason = "rustls may have both providers")]
mod absent {
    pub(super) fn default_provider() -> Option<super::CryptoProvider> {
        None
    }
}

/// It needs no feature of rustls.
fn graviola() -> Option<CryptoProvider> {
    #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
    if graviola::util::is_cpu_supported() {
        return Some(rustls_graviola::default_provider());
    }
    None
}
