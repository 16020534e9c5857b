//! Tells an axum handler from other functions.
//!
//! The compiler can choose by a trait, but not by a lifetime. So the signature must show that nothing is
//! borrowed, and then the types say whether one is an extractor.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::{FnArg, Generics, Signature, TypeParamBound, WherePredicate};

use crate::function::cfgs_in;
use crate::linked;

/// An expression of the type `Handler` or `Plain`, unless the function cannot be a handler.
pub(crate) fn kind(signature: &Signature, core: &TokenStream) -> Option<TokenStream> {
    let span = Span::mixed_site();
    let mut parameters = Vec::new();
    for input in &signature.inputs {
        match input {
            FnArg::Typed(it) if !may_borrow(it.pat.to_token_stream(), &|_| false) => {
                parameters.push(it);
            }
            _ => return None,
        }
    }
    let is_open = |name: &Ident| is_open_generic(name, &signature.generics);
    let mut types = parameters.iter().map(|it| it.ty.to_token_stream());
    let generics = &signature.generics;
    let is_generic = generics.type_params().any(|it| is_open(&it.ident));
    if parameters.is_empty()
        || is_generic
        || generics.lifetimes().count() > 0
        || types.any(|ty| may_borrow(ty, &is_open))
    {
        return None;
    }
    let steps = parameters.iter().map(|parameter| {
        let (cfgs, ty) = (cfgs_in(&parameter.attrs), &parameter.ty);
        quote_spanned! {span=>
            #(#cfgs)*
            let kind = kind.or((&&&&&#core::__private::Parameter::<#ty>(::core::marker::PhantomData)).kind());
        }
    });
    let steps = TokenStream::from_iter(steps);
    let of_version = |axum: Ident| {
        let extractors = extractors(&axum, core);
        quote_spanned!(span=> .or({ #extractors let kind = #core::__private::Plain; #steps kind }))
    };
    let versions = TokenStream::from_iter(linked::names_of("axum").into_iter().map(of_version));
    (!versions.is_empty()).then(|| quote_spanned!(span=> #core::__private::Plain #versions))
}

/// The router's state is not known here. Most extractors take any, and `State` derefs to one that it takes.
fn extractors(axum: &Ident, core: &TokenStream) -> TokenStream {
    let span = Span::mixed_site();
    let parameter = quote_spanned!(span=> #core::__private::Parameter<T>);
    let kind = quote_spanned! {span=>
        fn kind(&self) -> #core::__private::Handler { #core::__private::Handler }
    };
    quote_spanned! {span=>
        use #core::__private::{IsOther as _, IsText as _};
        trait __IsFromHead { #kind }
        impl<T: ::#axum::extract::FromRequestParts<()>> __IsFromHead for &&&#parameter {}
        trait __IsFromState { #kind }
        impl<T, S> __IsFromState for &&#parameter
        where T: ::core::ops::Deref<Target = S> + ::#axum::extract::FromRequestParts<S> {}
        trait __IsFromBody<M> { #kind }
        impl<T, M> __IsFromBody<M> for &#parameter
        where fn(T) -> ::core::future::Ready<()>: ::#axum::handler::Handler<(M, T), ()> {}
    }
}

/// Whether a pattern or a type shows a lifetime other than `'static`, or may hide one.
fn may_borrow(tokens: TokenStream, is_open: &dyn Fn(&Ident) -> bool) -> bool {
    let tokens = Vec::from_iter(tokens);
    tokens.iter().enumerate().any(|(index, token)| {
        let next = tokens.get(index + 1).map(ToString::to_string);
        match token {
            TokenTree::Group(group) => may_borrow(group.stream(), is_open),
            TokenTree::Ident(name) => name == "impl" || name == "ref" || is_open(name),
            TokenTree::Punct(punct) => match punct.as_char() {
                '&' => !matches!(next.as_deref(), Some("'" | "'static")),
                '\'' => next.as_deref() != Some("static"),
                other => other == '!',
            },
            TokenTree::Literal(_) => false,
        }
    })
}

/// Whether it is a type parameter that the function does not bound by `'static`. An attribute cannot see
/// those of the `impl` around it, so a name such as `T` or `DB` counts as one.
fn is_open_generic(name: &Ident, generics: &Generics) -> bool {
    let text = name.to_string();
    let own = generics.type_params().find(|it| it.ident == *name);
    let is_initials = text.len() <= 2 && text.bytes().all(|it| it.is_ascii_uppercase());
    let predicates = generics.where_clause.iter().flat_map(|it| &it.predicates);
    let in_where = predicates.filter_map(|predicate| match predicate {
        WherePredicate::Type(it) if it.bounded_ty.to_token_stream().to_string() == text => {
            Some(&it.bounds)
        }
        _ => None,
    });
    let mut bounds = in_where.chain(own.map(|it| &it.bounds)).flatten();
    (own.is_some() || is_initials)
        && !bounds.any(|it| matches!(it, TypeParamBound::Lifetime(it) if it.ident == "static"))
}
