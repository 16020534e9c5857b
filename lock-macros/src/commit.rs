//! Finds a lease that would end before its caller's commit.

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::spanned::Spanned;
use syn::{FnArg, GenericArgument, PathArguments, Type};

use crate::function::Function;

/// The type of a parameter that is a sqlx transaction, unless the body fences.
///
/// It goes by how the type is written, because the expansion cannot name a crate that the user may not
/// have. A payment's `Transaction` has no lifetime, and that of other drivers no database.
pub(crate) fn unfenced_transaction(function: &Function) -> Option<Span> {
    let mut inputs = function.signature.inputs.iter();
    let found = inputs.find_map(|input| match input {
        FnArg::Typed(argument) if is_transaction(&argument.ty) => Some(argument.ty.span()),
        _ => None,
    });
    found.filter(|_| !calls_fence(function.body.stream()))
}

fn is_transaction(ty: &Type) -> bool {
    let last = match ty {
        Type::Reference(reference) => return is_transaction(&reference.elem),
        Type::Group(group) => return is_transaction(&group.elem),
        Type::Path(path) => path.path.segments.last(),
        _ => None,
    };
    last.is_some_and(|last| match (&*last.ident.to_string(), &last.arguments) {
        ("Transaction", PathArguments::AngleBracketed(it)) => matches!(
            Vec::from_iter(&it.args)[..],
            [GenericArgument::Lifetime(_), GenericArgument::Type(_)]
        ),
        (name, _) => matches!(
            name,
            "PgTransaction" | "MySqlTransaction" | "SqliteTransaction"
        ),
    })
}

fn calls_fence(tokens: TokenStream) -> bool {
    let mut is_after_name = false;
    tokens.into_iter().any(|token| {
        let is_name = matches!(&token, TokenTree::Ident(name) if name == "fence");
        let is_call = std::mem::replace(&mut is_after_name, is_name);
        matches!(token, TokenTree::Group(group) if is_call || calls_fence(group.stream()))
    })
}
