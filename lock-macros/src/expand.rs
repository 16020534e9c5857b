//! Writes the calls into `lock-core`.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Result, Token, Type};

use crate::core_path::CorePath;
use crate::function::{Binding, Body, Function};
use crate::options::Options;
use crate::template::{Piece, Placeholder, Template};
use crate::validate::validate;

/// Expands `key!`.
pub(crate) fn key(input: TokenStream) -> TokenStream {
    let parse = |input: ParseStream<'_>| {
        let template = input.parse()?;
        input.parse::<Option<Token![,]>>()?;
        if !input.is_empty() {
            let message = "`key!` takes only a template: put the value in a variable and name that";
            return Err(input.error(message));
        }
        Ok(template)
    };
    match parse.parse2(input) {
        Ok(template) => build_key(&template, &CorePath::find()),
        Err(error) => error.into_compile_error(),
    }
}

/// Expands `#[distributed_lock]`.
pub(crate) fn attribute(options: TokenStream, item: TokenStream) -> TokenStream {
    let core = CorePath::find();
    lock_function(options.clone(), item.clone(), &core)
        .unwrap_or_else(|error| fallback(error, options, item, &core))
}

fn lock_function(options: TokenStream, item: TokenStream, core: &CorePath) -> Result<TokenStream> {
    let mut function: Function = syn::parse2(item)?;
    let mut options: Options = syn::parse2(options)?;
    let body = validate(&mut options, &function)?;
    function.name_wildcards();
    let mut statements = lock_body(&options, body, &function.bindings(), core);
    if function.signature.asyncness.is_none() {
        statements = quote!(::std::boxed::Box::pin(async move { #statements }));
    }
    Ok(function.with_statements(&statements))
}

fn lock_body(options: &Options, body: Body, bindings: &[Binding], core: &CorePath) -> TokenStream {
    let span = Span::mixed_site();
    let Body {
        block,
        mut output,
        views,
        ..
    } = body;
    Nameable.visit_type_mut(&mut output);
    let path = core.at(span);
    let request = build_request(options, core);
    let run = match options.detach {
        true => quote!(run_detached),
        false => quote!(run),
    };
    let lease = options
        .lease
        .as_ref()
        .map_or(quote!(_), |name| quote!(#name));
    // A future drops what it captured in order of first mention, and a function its arguments
    // last to first.
    let captures = bindings.iter().rev().map(capture);
    let finish = match &options.on_error {
        Some(handler) => quote_spanned!(span=> recover::<#output>(outcome, #handler)),
        None => quote_spanned!(span=> flatten::<#output>(outcome)),
    };
    // The `return` never runs. It tells inference the block's type before `?` or a coercion needs
    // it. The `match` lets the user's braces stay without an `unused_braces` warning.
    quote_spanned! {span=>
        let request = { #views #request };
        let outcome = #path::__private::#run(request, move |#lease| async move {
            #(#captures)*
            if let ::core::option::Option::Some(output) = ::core::option::Option::None::<#output> {
                return output;
            }
            match () {
                () => #block
            }
        })
        .await;
        #path::__private::#finish
    }
}

/// Moves a whole argument into the body, used or not, so that it ends before the release.
fn capture(Binding { name, cfgs }: &Binding) -> TokenStream {
    let allow = name.to_string().starts_with('_');
    let allow = allow.then(|| quote!(#[allow(clippy::used_underscore_binding)]));
    quote!(#(#cfgs)* #allow let _ = &#name;)
}

fn build_request(options: &Options, core: &CorePath) -> TokenStream {
    let span = Span::mixed_site();
    let path = core.at(span);
    let locker = match &options.locker {
        // Deref coercion accepts a reference, an `Arc` or an extractor as well.
        Some(locker) => {
            let borrowed = quote_spanned!(ours_at(locker.span())=> &(#locker));
            quote_spanned! {span=>
                let locker: &#path::Locker = #borrowed;
                let locker = ::core::option::Option::Some(locker);
            }
        }
        None => quote_spanned!(span=> let locker = ::core::option::Option::None;),
    };
    let keys = options.keys.iter().map(|key| build_key(key, core));
    let setters = options.setters.iter().map(|(name, argument)| {
        let method = Ident::new(&name.to_string(), ours_at(name.span()));
        quote!(.#method(#argument))
    });
    let on_lost = options.continue_on_lost;
    let on_lost = on_lost.then(|| quote!(.on_lost(#path::OnLost::Continue)));
    quote_spanned! {span=>
        #locker
        #path::__private::request(locker, [#(#keys),*]) #(#setters)* #on_lost
    }
}

/// Each value is borrowed within a statement of its own. As a temporary of the caller's statement
/// the borrow would live across its `.await`, and a value that is not `Sync` would cost it `Send`.
fn build_key(template: &Template, core: &CorePath) -> TokenStream {
    let literal = &template.literal;
    let span = ours_at(literal.span());
    let path = core.at(span);
    let steps = template.pieces.iter().map(|piece| match piece {
        Piece::Text(text) => quote_spanned!(span=> key.text(#text)),
        Piece::Value(Placeholder {
            name,
            variable,
            fields,
            raw,
        }) => quote_spanned! {span=>
            #path::__private::add_value(key, #name, &#variable #(.#fields)*, #raw)
        },
    });
    quote_spanned! {span=> {
        let key = #path::__private::KeyBuilder::new(#literal);
        #(let key = #steps;)*
        key.finish()
    }}
}

/// Errors point at `span`, while our locals stay hidden and lints know the code is generated.
fn ours_at(span: Span) -> Span {
    Span::mixed_site().located_at(span)
}

/// Puts `_` for the types that only a signature may name.
struct Nameable;

impl VisitMut for Nameable {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(_) | Type::Never(_) => {
                *ty = Type::Verbatim(quote_spanned!(ours_at(ty.span())=> _));
            }
            Type::FnPtr(_) => {}
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}

/// The error, and the function with its lease declared, so that neither its callers nor its body
/// add errors of their own.
fn fallback(error: Error, options: TokenStream, item: TokenStream, core: &CorePath) -> TokenStream {
    let error = error.into_compile_error();
    let Ok(function) = syn::parse2::<Function>(item.clone()) else {
        return quote!(#error #item);
    };
    let path = core.at(Span::mixed_site());
    let lease = lease_name(options)
        .filter(|name| function.bindings().iter().all(|it| it.name != *name))
        .map(|name| quote!(let #name: #path::Lease = ::core::unreachable!();));
    let body = function.body.to_token_stream();
    let function = function.with_statements(&quote!(#lease #body));
    quote!(#error #[allow(unused)] #function)
}

/// Finds `lease = name` among options that did not parse.
fn lease_name(options: TokenStream) -> Option<Ident> {
    let tokens = Vec::from_iter(options);
    tokens.windows(3).find_map(|window| match window {
        [TokenTree::Ident(option), TokenTree::Punct(equals), name]
            if option == "lease" && equals.as_char() == '=' =>
        {
            syn::parse2(name.to_token_stream()).ok()
        }
        _ => None,
    })
}
