//! Parses the annotated function.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Error, FnArg, Pat, PatIdent, PatType, Result, ReturnType, Signature, Token, Type,
    Visibility, braced, parse_quote,
};

/// A function whose body is not parsed, so that rustc and editors see the user's own tokens even
/// while they are half typed.
pub(crate) struct Function {
    pub(crate) attrs: Vec<Attribute>,
    visibility: Visibility,
    pub(crate) signature: Signature,
    inner_attrs: Vec<Attribute>,
    pub(crate) body: Group,
}

/// The code that runs under the lock.
pub(crate) struct Body {
    pub(crate) block: TokenStream,
    pub(crate) output: Type,
    /// `let` statements that bring more names into scope for the options, and those names.
    pub(crate) views: TokenStream,
    pub(crate) viewed: Vec<Ident>,
}

/// A variable that the signature declares.
pub(crate) struct Binding {
    pub(crate) name: Ident,
    pub(crate) cfgs: Vec<Attribute>,
}

/// Starts the name of an argument that the user gave none. `async_trait` and rustdoc use it too.
pub(crate) const UNNAMED: &str = "__arg";

impl Parse for Function {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let attrs = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let start = input.span();
        let signature = input
            .parse()
            .map_err(|_| Error::new(start, "`distributed_lock` goes on a function"))?;
        if input.peek(Token![;]) {
            let message = "there is no body to lock: put the attribute on each implementation";
            return Err(input.error(message));
        }
        let content;
        let braces = braced!(content in input);
        let inner_attrs = content.call(Attribute::parse_inner)?;
        let mut body = Group::new(Delimiter::Brace, content.parse()?);
        body.set_span(braces.span.join());
        Ok(Self {
            attrs,
            visibility,
            signature,
            inner_attrs,
            body,
        })
    }
}

impl Function {
    /// The body as it is written.
    pub(crate) fn whole_body(&self) -> Body {
        let output = match &self.signature.output {
            ReturnType::Type(_, output) => (**output).clone(),
            ReturnType::Default => Type::Verbatim(quote_spanned!(self.signature.ident.span()=> ())),
        };
        Body {
            block: self.body.to_token_stream(),
            output,
            views: TokenStream::new(),
            viewed: Vec::new(),
        }
    }

    /// Names each `_` argument, so that it can move into the body and end before the release.
    pub(crate) fn name_wildcards(&mut self) {
        for (index, input) in self.signature.inputs.iter_mut().enumerate() {
            if let FnArg::Typed(argument) = input
                && matches!(*argument.pat, Pat::Wild(_))
            {
                // The parentheses keep `tracing::instrument` from recording the new name.
                let name = format_ident!("{UNNAMED}{index}", span = Span::mixed_site());
                *argument.pat = parse_quote!((#name));
            }
        }
    }

    /// The signature's variables, in order.
    pub(crate) fn bindings(&self) -> Vec<Binding> {
        let mut bindings = Vec::new();
        for input in &self.signature.inputs {
            let (names, attrs) = match input {
                FnArg::Receiver(receiver) => (vec![receiver.self_token.into()], &receiver.attrs),
                FnArg::Typed(PatType { pat, attrs, .. }) => (names_in(pat), attrs),
            };
            bindings.extend(names.into_iter().map(|name| Binding {
                name,
                cfgs: cfgs_in(attrs),
            }));
        }
        bindings
    }

    /// The function with other statements in its body.
    pub(crate) fn with_statements(&self, statements: &TokenStream) -> TokenStream {
        let Self {
            attrs,
            visibility,
            signature,
            inner_attrs,
            body,
        } = self;
        let mut block = Group::new(Delimiter::Brace, quote!(#(#inner_attrs)* #statements));
        block.set_span(body.span());
        quote!(#(#attrs)* #visibility #signature #block)
    }
}

/// The attributes that decide whether a parameter exists.
pub(crate) fn cfgs_in(attrs: &[Attribute]) -> Vec<Attribute> {
    let cfgs = attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
    cfgs.cloned().collect()
}

/// The variables that a pattern binds, in order.
pub(crate) fn names_in(pattern: &Pat) -> Vec<Ident> {
    struct Names(Vec<Ident>);
    impl VisitMut for Names {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            if !self.0.contains(&binding.ident) {
                self.0.push(binding.ident.clone());
            }
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }
    let mut names = Names(Vec::new());
    names.visit_pat_mut(&mut pattern.clone());
    names.0
}
