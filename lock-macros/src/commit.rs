//! Writes the checks that a lock covers the commit of its function's writes.

use proc_macro2::{Delimiter, Ident, Span, TokenStream, TokenTree};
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
    } else if has_call(function.body.stream(), &|name, _| {
        name.split('_').any(|word| word == "fence")
    }) {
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
        // A helper that is given both can fence.
        let is_fenced = |Binding { name, .. }: &Binding| {
            let fits = |_: &str, arguments: &TokenStream| {
                options
                    .lease
                    .as_ref()
                    .is_some_and(|lease| mentions(arguments, lease))
                    && mentions(arguments, name)
            };
            has_call(function.body.stream(), &fits)
        };
        let asks = function
            .bindings()
            .into_iter()
            .filter(|it| !is_fenced(it))
            .map(ask);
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

/// Whether the tokens have a call for which `fits` holds, given the name before it and its arguments.
fn has_call(tokens: TokenStream, fits: &dyn Fn(&str, &TokenStream) -> bool) -> bool {
    let (mut name, mut generics) = (String::new(), 0);
    tokens.into_iter().any(|token| {
        match token {
            TokenTree::Group(group) => {
                let (name, inside) = (std::mem::take(&mut name), group.stream());
                let is_call = group.delimiter() == Delimiter::Parenthesis;
                generics = 0;
                return is_call && fits(&name, &inside) || has_call(inside, fits);
            }
            TokenTree::Ident(ident) if generics == 0 => name = ident.to_string(),
            TokenTree::Punct(punct) if punct.as_char() == '<' => generics += 1,
            TokenTree::Punct(punct) if !matches!(punct.as_char(), ':' | ',') => generics = 0,
            _ => {}
        }
        false
    })
}

fn mentions(tokens: &TokenStream, name: &Ident) -> bool {
    tokens
        .clone()
        .into_iter()
        .any(|token| matches!(token, TokenTree::Ident(it) if it == *name))
}
