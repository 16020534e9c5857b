//! How the user's crate reaches `lock-core`.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Ident, Span, TokenStream};
use quote::quote_spanned;

/// The absolute path of `lock-core`.
pub(crate) struct CorePath(Vec<String>);

impl CorePath {
    /// Reads the user's manifest.
    pub(crate) fn find() -> Self {
        let plain = || "lock_core".to_owned();
        Self(match crate_name("lock-core") {
            Ok(FoundCrate::Name(name)) => vec![name],
            // Its doc tests are other crates, so `crate` would be wrong there. For its unit tests
            // it declares `extern crate self as lock_core`.
            Ok(FoundCrate::Itself) => vec![plain()],
            Err(_) => match crate_name("lock-tower") {
                Ok(FoundCrate::Name(tower)) => vec![tower, plain()],
                _ => vec![plain()],
            },
        })
    }

    /// The path, with the span that errors about it should have.
    pub(crate) fn at(&self, span: Span) -> TokenStream {
        let names = self.0.iter().map(|name| Ident::new(name, span));
        quote_spanned!(span=> #(::#names)*)
    }
}
