//! Checks the options against the function.

use proc_macro2::{Ident, Span};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, FnArg, Lifetime, Receiver, ReceiverKind, Result, Signature, Type};

use crate::boxed;
use crate::function::{Body, Function, UNNAMED};
use crate::options::{Key, Options};
use crate::template::{Piece, Template};

/// Returns the code to lock, and points each placeholder at its parameter.
pub(crate) fn validate(options: &mut Options, function: &Function) -> Result<Body> {
    let body = body_of(options, function)?;
    let bindings = function.bindings().into_iter().map(|binding| binding.name);
    let parameters: Vec<Ident> = bindings
        .filter(|name| !name.to_string().starts_with(UNNAMED))
        .chain(body.viewed.iter().cloned())
        .collect();
    for key in &mut options.keys {
        if let Key::Template(template) = key {
            resolve(template, &parameters)?;
        }
    }
    if let Some(lease) = &options.lease
        && find(&parameters, lease).is_some()
    {
        let message = format!("`{lease}` is already a parameter: give the lease another name");
        return Err(Error::new(lease.span(), message));
    }
    if options.detach {
        check_owned(&function.signature)?;
    }
    Ok(body)
}

fn body_of(options: &Options, function: &Function) -> Result<Body> {
    let signature = &function.signature;
    let async_body = match signature.asyncness {
        Some(_) => Some(function.whole_body()),
        None => boxed::body(function),
    };
    let returns_future = (signature.output.to_token_stream().to_string())
        .split(|c: char| !c.is_alphanumeric())
        .any(|word| matches!(word, "Future" | "BoxFuture" | "LocalBoxFuture"));
    match (async_body, &options.blocking) {
        (Some(body), None) => Ok(body),
        (None, Some(_)) if !returns_future => Ok(function.whole_body()),
        (_, Some(blocking)) => {
            let message = "`blocking` is for a function that does its work before it returns: \
                           remove it, and make this an `async fn` unless it is one";
            Err(Error::new(blocking.span(), message))
        }
        (None, None) if options.transaction.is_some() => {
            let message = "`transaction` needs an async function: write `async fn`";
            Err(Error::new(signature.fn_token.span, message))
        }
        (None, None) => {
            let message = "this function is not async: write `async fn`, or add `blocking` to the \
                           attribute (and put `distributed_lock` above `tokio::main` or `tokio::test`)";
            Err(Error::new(signature.fn_token.span, message))
        }
    }
}

fn find<'a>(parameters: &'a [Ident], name: &Ident) -> Option<&'a Ident> {
    parameters.iter().find(|it| it.unraw() == name.unraw())
}

fn resolve(template: &mut Template, parameters: &[Ident]) -> Result<()> {
    let span = template.literal.span();
    for piece in &mut template.pieces {
        let Piece::Value(placeholder) = piece else {
            continue;
        };
        let Some(parameter) = find(parameters, &placeholder.variable) else {
            return Err(Error::new(span, unknown(&placeholder.variable, parameters)));
        };
        // Under `macro_rules` the literal and the parameter may come from different macros, and
        // only the parameter's own token can name it.
        placeholder.variable = parameter.clone();
        placeholder
            .variable
            .set_span(parameter.span().located_at(span));
    }
    Ok(())
}

fn unknown(name: &Ident, parameters: &[Ident]) -> String {
    let quoted = |name: &Ident| format!("`{}`", name.unraw());
    let fix = match parameters {
        [] => "the function has none, so add it or remove the placeholder".to_owned(),
        [only] => format!("the only one is {}", quoted(only)),
        _ => {
            let names: Vec<_> = parameters.iter().map(quoted).collect();
            format!("use one of {}", names.join(", "))
        }
    };
    format!(
        "the key names {}, which is not a parameter: {fix}",
        quoted(name)
    )
}

/// Finds the borrows that a signature shows. Those hidden in an alias or a bound are left to rustc.
fn check_owned(signature: &Signature) -> Result<()> {
    for input in &signature.inputs {
        let mut borrow = FirstBorrow(None);
        borrow.visit_fn_arg_mut(&mut input.clone());
        let Some(span) = borrow.0 else {
            continue;
        };
        let fix = match input {
            FnArg::Receiver(_) => "take `self` or `self: Arc<Self>`",
            FnArg::Typed(_) => "take it by value or in an `Arc`",
        };
        let message = format!(
            "with `detach` the body can outlive its caller, so arguments must be owned: {fix}"
        );
        return Err(Error::new(span, message));
    }
    Ok(())
}

struct FirstBorrow(Option<Span>);

impl FirstBorrow {
    fn note(&mut self, span: Span, lifetime: Option<&Lifetime>) {
        if lifetime.is_none_or(|lifetime| lifetime.ident != "static") {
            self.0.get_or_insert(span);
        }
    }
}

impl VisitMut for FirstBorrow {
    fn visit_receiver_mut(&mut self, receiver: &mut Receiver) {
        if let ReceiverKind::Reference(ampersand, lifetime, _) = &receiver.kind {
            self.note(ampersand.span, lifetime.as_ref());
        }
        visit_mut::visit_receiver_mut(self, receiver);
    }

    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            // The `&` in `Fn(&str)` is no borrow of the caller's.
            Type::FnPtr(_) | Type::ImplTrait(_) | Type::TraitObject(_) => return,
            Type::Reference(it) => self.note(it.and_token.span, it.lifetime.as_ref()),
            _ => {}
        }
        visit_mut::visit_type_mut(self, ty);
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        self.note(lifetime.ident.span(), Some(lifetime));
    }
}
