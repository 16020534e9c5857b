//! Writes the checks that a lock covers the commit of its function's writes.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};

use crate::core_path::CorePath;
use crate::function::{Binding, Function};
use crate::linked;
use crate::options::{Key, Options};
use crate::template::Piece;

/// The function's entry in the list of who locks which template, and in which way.
pub(crate) fn entry(options: &Options, function: &Function, core: &CorePath) -> TokenStream {
    let text = |piece: &Piece| match piece {
        Piece::Text(text) => text.clone(),
        Piece::Value(_) => "<>".into(),
    };
    let templates = options.keys.iter().map(|key| match key {
        Key::Template(template) => template.pieces.iter().map(text).collect(),
        Key::Computed(_) => String::new(),
    });
    let name = function.signature.ident.to_string();
    let (span, is_transactional) = (Span::mixed_site(), options.transaction.is_some());
    let path = core.at(span);
    quote_spanned! {span=> {
        static __FUNCTION: #path::__private::Function = #path::__private::Function::new(
            ::core::concat!(::core::module_path!(), "::", #name), #is_transactional, &[#(#templates),*],
        );
        &__FUNCTION
    }}
}

/// Statements that make `request` fail, or the function not compile, if its lease would end too soon.
pub(crate) fn check_lease(options: &Options, function: &Function, core: &CorePath) -> TokenStream {
    let span = Span::mixed_site();
    let path = core.at(span);
    let mut checks = TokenStream::new();
    if options.lease.is_none() {
        let entry = entry(options, function, core);
        checks.extend(quote_spanned!(span=> let request = #path::__private::Function::checked(#entry, request);));
    } else if calls_fence(function.body.stream()) {
        return checks;
    }
    for sqlx in linked::names_of("sqlx") {
        let ask = |Binding { name, cfgs }: Binding| {
            let at = span.located_at(name.span());
            let path = core.at(at);
            let answer = quote_spanned!(at=> (&&&#path::__private::Argument(&#name)).transaction());
            let is_open =
                quote_spanned!(at=> #path::__private::EndsWithTheLease::is_open(&#answer));
            quote_spanned! {span=>
                #(#cfgs)*
                #[allow(clippy::used_underscore_binding)]
                let is_open = is_open | #is_open;
            }
        };
        let asks = function.bindings().into_iter().map(ask);
        let (argument, borrowed) = (
            quote!(#path::__private::Argument),
            quote!(#path::__private::BorrowedTransaction),
        );
        checks.extend(quote_spanned! {span=>
            #[allow(dead_code, unused_imports)]
            let request = #path::__private::outside_transaction(request, {
                use #path::__private::{CannotTell as _, IsNoConnection as _};
                trait __IsTransaction {
                    fn transaction(&self) -> #borrowed { #borrowed }
                }
                impl<DB: ::#sqlx::Database> __IsTransaction for &&#argument<'_, &mut ::#sqlx::Transaction<'_, DB>> {}
                impl<DB: ::#sqlx::Database> __IsTransaction for &&#argument<'_, &::#sqlx::Transaction<'_, DB>> {}
                trait __IsConnection {
                    fn transaction(&self) -> bool;
                }
                impl<C: ::#sqlx::Connection> __IsConnection for &#argument<'_, &mut C> {
                    fn transaction(&self) -> bool {
                        let connection: &C = self.0;
                        connection.is_in_transaction()
                    }
                }
                let is_open = false;
                #(#asks)*
                is_open
            });
        });
    }
    checks
}

/// Whether the body calls something with `fence` in its name.
fn calls_fence(tokens: TokenStream) -> bool {
    let mut is_after_name = false;
    tokens.into_iter().any(|token| {
        let is_name =
            matches!(&token, TokenTree::Ident(name) if name.to_string().contains("fence"));
        let is_call = std::mem::replace(&mut is_after_name, is_name);
        matches!(token, TokenTree::Group(group) if is_call || calls_fence(group.stream()))
    })
}
