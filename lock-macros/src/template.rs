//! A template literal, with its placeholders read as Rust names.

use lock_syntax::{Part, limits, parse_template};
use proc_macro2::{Ident, Span};
use syn::parse::{Parse, ParseStream};
use syn::{Error, Index, LitStr, Member, Result};

/// A checked template.
pub(crate) struct Template {
    pub(crate) literal: LitStr,
    pub(crate) pieces: Vec<Piece>,
}

pub(crate) enum Piece {
    Text(String),
    Value(Placeholder),
}

/// `<variable.field.field>`.
pub(crate) struct Placeholder {
    /// As written, for messages.
    pub(crate) name: String,
    /// Resolves where the literal was written, as a name in `format!` does.
    pub(crate) variable: Ident,
    pub(crate) fields: Vec<Member>,
    pub(crate) raw: bool,
}

impl Parse for Template {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let literal: LitStr = input.parse().map_err(|error| {
            let message = "a key template is a string literal: write one like \"order:<id>\"";
            Error::new(error.span(), message)
        })?;
        let span = literal.span();
        let parts = parse_template(&literal.value()).map_err(|error| Error::new(span, error))?;
        check_length(&parts, span)?;
        let pieces = parts.into_iter().map(|part| match part {
            Part::Text(text) => Ok(Piece::Text(text)),
            Part::Value { name, raw } => Placeholder::new(name, raw, span).map(Piece::Value),
        });
        let pieces = pieces.collect::<Result<_>>()?;
        Ok(Self { literal, pieces })
    }
}

impl Template {
    pub(crate) fn has_placeholder(&self) -> bool {
        self.pieces.iter().any(|it| matches!(it, Piece::Value(_)))
    }
}

fn check_length(parts: &[Part], span: Span) -> Result<()> {
    let least_bytes = |part: &Part| match part {
        Part::Text(text) => text.len(),
        Part::Value { .. } => 1,
    };
    let least: usize = parts.iter().map(least_bytes).sum();
    let limit = limits::KEY_BYTES;
    if least > limit {
        let message =
            format!("this key has at least {least} bytes and the limit is {limit}: shorten it");
        return Err(Error::new(span, message));
    }
    Ok(())
}

impl Placeholder {
    fn new(name: String, raw: bool, span: Span) -> Result<Self> {
        let mut words = name.split('.');
        let variable = match words.next() {
            Some("self") => Some(Ident::new("self", span)),
            word => word.and_then(|word| identifier(word, span)),
        };
        let fields = words.map(|word| member(word, span)).collect();
        let (Some(variable), Some(fields)) = (variable, fields) else {
            let message = format!(
                "`<{name}>` is not a variable or a field: write a name, like `<id>` or `<order.id>`"
            );
            return Err(Error::new(span, message));
        };
        Ok(Self {
            name,
            variable,
            fields,
            raw,
        })
    }
}

/// Always raw, so that `<type>` finds `r#type` whatever the user's edition reserves.
fn identifier(word: &str, span: Span) -> Option<Ident> {
    let word = word.strip_prefix("r#").unwrap_or(word);
    let mut ident: Ident = syn::parse_str(&format!("r#{word}")).ok()?;
    ident.set_span(span);
    Some(ident)
}

fn member(word: &str, span: Span) -> Option<Member> {
    match word.parse() {
        Ok(index) => Some(Member::Unnamed(Index { index, span })),
        Err(_) => identifier(word, span).map(Member::Named),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(template: &str) -> Result<Template> {
        syn::parse_str(&format!("{template:?}"))
    }

    #[test]
    fn names_that_rust_cannot_spell_are_refused_without_a_panic() {
        let names = "0 1a _ a-b a[0] a#b # r# r#r#a a.-1 a.self crate super Self ² a.99999999999";
        for name in names.split(' ') {
            let error = parse(&format!("k:<{name}>")).err().expect(name);
            assert!(error.to_string().contains("is not a variable"), "{name}");
        }
    }

    #[test]
    fn the_limit_counts_bytes_and_one_for_each_value() {
        let text = "é".repeat(limits::KEY_BYTES / 2);
        assert!(parse(&text).is_ok());
        assert!(parse(&format!("{text}x")).is_err());
        assert!(parse(&format!("{text}<id>")).is_err());
    }
}
