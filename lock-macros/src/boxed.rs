//! Reads a method that `#[async_trait]` has rewritten.
//!
//! That attribute sits on the `impl` and so expands first. It leaves
//!
//! ```text
//! fn get(&self, id: u64, __arg2: Pair) -> Pin<Box<dyn Future<Output = T>>> {
//!     Box::pin(async move {
//!         let id = id;
//!         let Pair(a, b) = { let __arg2 = __arg2; __arg2 };
//!         …
//!     })
//! }
//! ```
//!
//! The lock goes around the whole async block, so that it also covers whatever an attribute above
//! ours has added to it.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{AssocType, Expr, Local, Pat, Stmt, Type, parse_quote};

use crate::function::{Body, Function, UNNAMED, names_in};

/// The async block's contents, if the function has the shape above.
pub(crate) fn body(function: &Function) -> Option<Body> {
    let Expr::Call(mut call) = syn::parse2(function.body.stream()).ok()? else {
        return None;
    };
    let callee = call.func.to_token_stream().to_string().replace(' ', "");
    let Some(Expr::Async(future)) = call.args.first_mut() else {
        return None;
    };
    if !callee.ends_with("Box::pin") {
        return None;
    }

    let mut output = FutureOutput(None);
    output.visit_return_type_mut(&mut function.signature.output.clone());
    let bindings = function.bindings().into_iter();
    let mut rebindings = Rebindings {
        arguments: bindings.map(|binding| binding.name).collect(),
        views: TokenStream::new(),
        viewed: Vec::new(),
    };
    rebindings.visit_block_mut(&mut future.block);
    Some(Body {
        block: future.block.to_token_stream(),
        output: output.0?,
        views: rebindings.views,
        viewed: rebindings.viewed,
    })
}

/// Finds the outermost `Output = T`.
struct FutureOutput(Option<Type>);

impl VisitMut for FutureOutput {
    fn visit_assoc_type_mut(&mut self, assoc: &mut AssocType) {
        if assoc.ident == "Output" {
            self.0.get_or_insert_with(|| assoc.ty.clone());
        }
    }
}

/// Finds the `let` that takes over each argument.
struct Rebindings {
    /// Those not yet found.
    arguments: Vec<Ident>,
    views: TokenStream,
    viewed: Vec<Ident>,
}

impl VisitMut for Rebindings {
    fn visit_local_mut(&mut self, local: &mut Local) {
        let source = local.init.as_ref().and_then(|init| variable(&init.expr));
        let Some(index) = self.arguments.iter().position(|name| Some(name) == source) else {
            return visit_mut::visit_local_mut(self, local);
        };
        let argument = self.arguments.remove(index);
        // The variable may serve only the key, which reads the argument instead.
        local.attrs.push(parse_quote!(#[allow(unused_variables)]));
        if argument.to_string().starts_with(UNNAMED) && names_in(&local.pat) != [argument.clone()] {
            let (attrs, mut pattern) = (&local.attrs, local.pat.clone());
            Borrowing.visit_pat_mut(&mut pattern);
            self.views
                .extend(quote!(#(#attrs)* let #pattern = &#argument;));
            self.viewed.extend(names_in(&pattern));
        }
    }
}

/// The variable that an expression is, or that its block ends in.
fn variable(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Path(path) => path.path.get_ident(),
        Expr::Block(block) => match block.block.stmts.last()? {
            Stmt::Expr(tail, None) => variable(tail),
            _ => None,
        },
        _ => None,
    }
}

/// Removes `mut`, `ref` and `&`, which a pattern may not have when it matches through a reference.
struct Borrowing;

impl VisitMut for Borrowing {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        visit_mut::visit_pat_mut(self, pattern);
        match pattern {
            Pat::Ident(binding) => (binding.by_ref, binding.mutability) = (None, None),
            Pat::Reference(reference) => *pattern = (*reference.pat).clone(),
            _ => {}
        }
    }
}
