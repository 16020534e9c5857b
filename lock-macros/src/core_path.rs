//! How the user's crate reaches `lock-core` and `lock-sqlx`.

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
            Err(_) => match ["lock-tower", "lock-sqlx"].into_iter().find_map(renamed) {
                Some(front) => vec![front, plain()],
                None => vec![plain()],
            },
        })
    }

    /// The path, with the span that errors about it should have.
    pub(crate) fn at(&self, span: Span) -> TokenStream {
        let names = self.0.iter().map(|name| Ident::new(name, span));
        quote_spanned!(span=> #(::#names)*)
    }
}

/// The name of `lock-sqlx`, if the user's crate has it.
pub(crate) fn sqlx(span: Span) -> Option<Ident> {
    let name = match crate_name("lock-sqlx").ok()? {
        FoundCrate::Name(name) => name,
        FoundCrate::Itself => "lock_sqlx".into(),
    };
    Some(Ident::new(&name, span))
}

fn renamed(package: &str) -> Option<String> {
    match crate_name(package).ok()? {
        FoundCrate::Name(name) => Some(name),
        FoundCrate::Itself => None,
    }
}
