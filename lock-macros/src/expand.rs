//! Writes the calls into `lock-core`.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Expr, Result, Token, Type};

use crate::core_path::{self, CorePath};
use crate::function::{Binding, Body, Function};
use crate::options::{Key, Options};
use crate::template::{Piece, Placeholder, Template};
use crate::validate::validate;
use crate::{commit, handler, order};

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
    let arrived = order::arrived(&options, &item);
    let may_move = arrived.is_none();
    let (options, item) = arrived.unwrap_or((options, item));
    lock_function(options.clone(), item.clone(), may_move, &core)
        .unwrap_or_else(|error| fallback(error, options, item, &core))
}

fn lock_function(
    written: TokenStream,
    item: TokenStream,
    may_move: bool,
    core: &CorePath,
) -> Result<TokenStream> {
    let mut function: Function = syn::parse2(item)?;
    let mut options: Options = syn::parse2(written.clone())?;
    // A transaction's lock belongs inside whatever opens the transaction.
    if may_move
        && options.transaction.is_none()
        && let Some(moved) = order::moved_down(&written, &mut function, core)
    {
        return Ok(moved);
    }
    let mut body = validate(&mut options, &function)?;
    function.name_wildcards();
    Nameable.visit_type_mut(&mut body.output);
    let mut statements = match &options.transaction {
        Some(transaction) => lock_transaction(&options, transaction, body, &function, core)?,
        None => lock_body(&options, body, &function, core),
    };
    if function.signature.asyncness.is_none() && options.blocking.is_none() {
        statements = quote!(::std::boxed::Box::pin(async move { #statements }));
    }
    Ok(function.with_statements(&statements))
}

fn lock_body(options: &Options, body: Body, function: &Function, core: &CorePath) -> TokenStream {
    let span = Span::mixed_site();
    let Body {
        block,
        output,
        views,
        ..
    } = body;
    let path = core.at(span);
    let request = build_request(options, core);
    let checks = commit::check_lease(options, function, core);
    let is_async = options.blocking.is_none();
    let (future, wait) = is_async
        .then(|| (quote!(async move), quote!(.await)))
        .unzip();
    let (remembering, runners, method) = match &options.remember {
        Some(remember) => (
            remember_result(remember, &output, core),
            quote!(#path::__private::Once),
            quote!(run_once),
        ),
        None => (TokenStream::new(), quote!(#path::__private), quote!(run)),
    };
    let run = if !is_async {
        quote!(#runners::run_blocking)
    } else if options.detach {
        quote!(#runners::run_detached)
    } else {
        let kind = handler::kind(&function.signature, &path).filter(|_| !options.cancel);
        let kind = kind.unwrap_or_else(|| quote!(#path::__private::Plain));
        quote!(#kind.#method)
    };
    let lease = options
        .lease
        .as_ref()
        .map_or(quote!(_), |name| quote!(#name));
    // A future drops what it captured in order of first mention, and a function its arguments
    // last to first.
    let bindings = function.bindings();
    let captures = bindings.iter().rev().map(capture);
    let finish = finish(options, &output, core);
    // The `return` never runs. It tells inference the block's type before `?` or a coercion needs
    // it. The `match` lets the user's braces stay without an `unused_braces` warning.
    let statements = quote_spanned! {span=>
        let request = { #views #request };
        #checks
        #remembering
        let outcome = #run(request, move |#lease| #future {
            #(#captures)*
            if let ::core::option::Option::Some(output) = ::core::option::Option::None::<#output> {
                return output;
            }
            match () {
                () => #block
            }
        }) #wait;
        #finish
    };
    match options.remember {
        Some(_) => quote_spanned!(span=> #path::__private::if_remember!({ #statements })),
        None => statements,
    }
}

/// Makes `request` a call that remembers, under the function's name.
fn remember_result(remember: &TokenStream, output: &Type, core: &CorePath) -> TokenStream {
    let span = Span::mixed_site();
    let path = core.at(span);
    quote_spanned! {span=>
        let request = #path::__private::once::<#output>(request, #remember, {
            enum __Inside {}
            static __NAME: ::std::sync::LazyLock<::std::string::String> =
                ::std::sync::LazyLock::new(#path::__private::function_around::<__Inside>);
            ::core::option::Option::Some(__NAME.as_str())
        });
    }
}

/// The transaction keeps the keys, so the body simply follows the lock.
fn lock_transaction(
    options: &Options,
    transaction: &Expr,
    body: Body,
    function: &Function,
    core: &CorePath,
) -> Result<TokenStream> {
    let (span, at) = (Span::mixed_site(), ours_at(transaction.span()));
    let sqlx = core_path::sqlx(at).ok_or_else(|| {
        let message =
            "`transaction` needs the crate `lock-sqlx`: add it, with your database's feature";
        Error::new(transaction.span(), message)
    })?;
    let (Body { block, views, .. }, finish) = (&body, finish(options, &body.output, core));
    let (keys, setters) = (build_keys(options, core), build_setters(options));
    let request = quote_spanned! {at=>
        ::#sqlx::__private::IsTransaction::lock_all((#transaction).borrow_for_lock(), keys)
    };
    let entry = commit::entry(options, function, core);
    Ok(quote_spanned! {span=>
        let request = {
            use ::#sqlx::__private::BorrowForLock as _;
            #views
            let keys = ::core::iter::FromIterator::from_iter(#keys);
            ::#sqlx::__private::checked(#request #setters, #entry)
        };
        if let ::core::result::Result::Err(error) = request.await {
            let outcome = ::core::result::Result::Err(error);
            return #finish;
        }
        match () {
            () => #block
        }
    })
}

/// Makes the return value of `outcome`.
fn finish(options: &Options, output: &Type, core: &CorePath) -> TokenStream {
    let span = Span::mixed_site();
    let path = core.at(span);
    match &options.on_error {
        Some(handler) => {
            quote_spanned!(span=> #path::__private::recover::<#output>(outcome, #handler))
        }
        None => quote_spanned!(span=> #path::__private::flatten::<#output>(outcome)),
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
    let (keys, setters) = (build_keys(options, core), build_setters(options));
    let on_lost = options.continue_on_lost;
    let on_lost = on_lost.then(|| quote!(.on_lost(#path::OnLost::Continue)));
    quote_spanned! {span=>
        #locker
        #path::__private::request(locker, #keys) #setters #on_lost
    }
}

fn build_setters(options: &Options) -> TokenStream {
    let setters = options.setters.iter().map(|(name, argument)| {
        let method = Ident::new(&name.to_string(), ours_at(name.span()));
        quote!(.#method(#argument))
    });
    setters.collect()
}

/// A collection of `Key`s.
fn build_keys(options: &Options, core: &CorePath) -> TokenStream {
    let convert = |expr: &Expr, conversion: TokenStream| {
        let span = ours_at(expr.span());
        let path = core.at(span);
        // A variable or a field may be named for the key, and must still be there for the body.
        let value = match expr {
            Expr::Path(_) | Expr::Field(_) => {
                quote_spanned!(span=> ::core::clone::Clone::clone(&#expr))
            }
            _ => quote!(#expr),
        };
        quote_spanned!(span=> #path::__private::#conversion(#value))
    };
    if let Some(keys) = &options.computed_keys {
        return convert(keys, quote!(AreKeys::into_keys));
    }
    let keys = options.keys.iter().map(|key| match key {
        Key::Template(template) => build_key(template, core),
        Key::Computed(expr) => convert(expr, quote!(IsKey::into_key)),
    });
    quote!([#(#keys),*])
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
