//! Puts the lock around what other attributes add to the body.
//!
//! Attributes expand from the top, so the last ends up outermost. Ours writes itself again below the
//! others. One of those might drop it, so it leaves an error in the body, which only it takes out.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::{Attribute, parse_quote};

use crate::core_path::CorePath;
use crate::function::Function;
use crate::options::Options;

/// Starts the options of an attribute that has moved.
const MOVED: &str = "__moved";

const DROPPED: &str = "an attribute below `distributed_lock` has dropped it, so nothing would be locked: \
    put `distributed_lock` below that attribute";

/// These leave the body alone.
const INERT: [&str; 16] = [
    "allow",
    "cfg",
    "cfg_attr",
    "clippy",
    "cold",
    "deny",
    "deprecated",
    "doc",
    "expect",
    "forbid",
    "inline",
    "must_use",
    "rustfmt",
    "track_caller",
    "unsafe",
    "warn",
];

/// The function with the attribute further down, if there is another for it to pass.
pub(crate) fn moved_down(
    options: &TokenStream,
    function: &mut Function,
    core: &CorePath,
) -> Option<TokenStream> {
    let end = function
        .attrs
        .iter()
        .take_while(|it| !is_barrier(it))
        .count();
    // These stay outside the lock, so they move with it.
    let follows = |it: &Attribute| matches!(&*name_of(it), "instrument" | "distributed_lock");
    let is_inert = |it: &Attribute| INERT.iter().any(|name| it.path().segments[0].ident == name);
    if function.attrs[..end]
        .iter()
        .all(|it| is_inert(it) || follows(it))
    {
        return None;
    }
    function.attrs[..end].sort_by_key(follows);
    let place = function.attrs[..end].partition_point(|it| !follows(it));
    let path = core.at(Span::call_site());
    let moved = proc_macro2::Ident::new(MOVED, Span::call_site());
    let again = parse_quote!(#[#path::distributed_lock(#moved #options)]);
    function.attrs.insert(place, again);
    let statements = function.body.stream();
    let alarm = quote_spanned!(Span::call_site()=> ::core::compile_error!(#DROPPED););
    Some(function.with_statements(&quote!(#alarm #statements)))
}

fn name_of(attribute: &Attribute) -> String {
    let last = attribute.path().segments.last();
    last.map(|it| it.ident.to_string()).unwrap_or_default()
}

/// These make the runtime that the lock needs, or lock inside a transaction.
fn is_barrier(attribute: &Attribute) -> bool {
    let name = name_of(attribute);
    let options = || attribute.parse_args::<Options>();
    name.split('_')
        .any(|word| matches!(word, "main" | "test" | "rstest"))
        || name == "distributed_lock" && options().is_ok_and(|it| it.transaction.is_some())
}

/// The options and the function as the user wrote them, if the attribute has moved.
pub(crate) fn arrived(
    options: &TokenStream,
    item: &TokenStream,
) -> Option<(TokenStream, TokenStream)> {
    let mut options = options.clone().into_iter();
    let is_moved = matches!(options.next()?, TokenTree::Ident(first) if first == MOVED);
    is_moved.then(|| (options.collect(), without_alarm(item.clone())))
}

fn without_alarm(tokens: TokenStream) -> TokenStream {
    let (mut kept, mut tokens) = (Vec::new(), tokens.into_iter().peekable());
    while let Some(token) = tokens.next() {
        let TokenTree::Group(group) = &token else {
            kept.push(token);
            continue;
        };
        let first = group.stream().into_iter().next();
        if matches!(first, Some(TokenTree::Literal(text)) if text.to_string().contains(DROPPED)) {
            // `::core::compile_error!` is seven tokens.
            kept.truncate(kept.len().saturating_sub(7));
            tokens.next();
        } else {
            let mut inner = Group::new(group.delimiter(), without_alarm(group.stream()));
            inner.set_span(group.span());
            kept.push(inner.into());
        }
    }
    kept.into_iter().collect()
}
