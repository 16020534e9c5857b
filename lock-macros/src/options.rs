//! Parses what stands between the attribute's parentheses.

use std::time::Duration;

use lock_syntax::{DurationError, limits, parse_duration, parse_wait};
use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, Expr, Lit, LitStr, Result, Token, bracketed, token};

use crate::template::Template;

/// Each option, and an example of it for messages.
const KNOWN: [(&str, &str); 21] = [
    ("key", r#"key = "order:<id>""#),
    ("keys", r#"keys = ["acct:<from>", "acct:<to>"]"#),
    ("ttl", r#"ttl = "30s""#),
    ("wait", r#"wait = "5s""#),
    ("min_hold", r#"min_hold = "1m""#),
    ("max_hold", r#"max_hold = "5m""#),
    ("settle", r#"settle = "1s""#),
    ("remember", r#"remember = "24h""#),
    ("rerun", "rerun"),
    ("owner", r#"owner = "billing""#),
    ("shared", "shared"),
    ("permits", "permits = 3"),
    ("lease", "lease = lease"),
    ("on_lost", r#"on_lost = "continue""#),
    ("on_error", "on_error = my_function"),
    ("detach", "detach"),
    ("cancel", "cancel"),
    ("locker", "locker = self.locker"),
    ("blocking", "blocking"),
    ("reentrant", "reentrant"),
    ("transaction", "transaction = tx"),
];

/// Pairs of options that exclude each other, and the fix.
const RIVALS: [(&str, &str, &str); 10] = [
    ("key", "keys", "list every key in `keys`"),
    (
        "remember",
        "keys",
        "remember under one `key`, and take the others in a function that this one calls",
    ),
    (
        "remember",
        "shared",
        "remove `shared`, since one caller runs and all others get its result",
    ),
    (
        "remember",
        "permits",
        "remove `permits`, and put it on a function that this one calls",
    ),
    (
        "shared",
        "permits",
        "keep `shared` for a read lock or `permits` for a semaphore",
    ),
    (
        "blocking",
        "detach",
        "remove `detach`, since nothing cancels a blocking body",
    ),
    (
        "blocking",
        "cancel",
        "remove `cancel`, since nothing cancels a blocking body",
    ),
    (
        "blocking",
        "settle",
        "remove `settle`, since nothing cancels a blocking body",
    ),
    (
        "cancel",
        "detach",
        "keep `cancel` to drop the body with its caller, or `detach` to run it to its end",
    ),
    (
        "blocking",
        "on_lost",
        "remove `on_lost` and call `lease.check()?`, since nothing cancels a blocking body",
    ),
];

/// The options that mean something for a transaction's lock.
const WITH_TRANSACTION: [&str; 5] = ["key", "keys", "wait", "on_error", "transaction"];

/// One key.
pub(crate) enum Key {
    Template(Template),
    Computed(Expr),
}

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) keys: Vec<Key>,
    /// An iterator of keys, in their place.
    pub(crate) computed_keys: Option<Expr>,
    /// Calls of the `LockRequest` methods that have their option's name, with the argument.
    pub(crate) setters: Vec<(Ident, Option<TokenStream>)>,
    pub(crate) continue_on_lost: bool,
    /// For how long.
    pub(crate) remember: Option<TokenStream>,
    pub(crate) lease: Option<Ident>,
    pub(crate) on_error: Option<Expr>,
    pub(crate) detach: bool,
    pub(crate) cancel: bool,
    pub(crate) locker: Option<Expr>,
    /// The option's own token.
    pub(crate) blocking: Option<Ident>,
    pub(crate) transaction: Option<Expr>,
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut options = Self::default();
        let mut seen = Vec::new();
        while !input.is_empty() {
            let name = input.call(Ident::parse_any).map_err(|error| {
                let message = "expected the name of an option, as in `key = \"order:<id>\"`";
                Error::new(error.span(), message)
            })?;
            let example = example_of(&name)?;
            check_against_earlier(&name, &seen)?;
            options.parse_value(&name, example, input)?;
            seen.push(name);
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        options.check_kind(&seen)?;
        if options.keys.is_empty() && options.computed_keys.is_none() {
            let message = "the lock needs a key: add one like `key = \"order:<id>\"`";
            return Err(Error::new(Span::call_site(), message));
        }
        Ok(options)
    }
}

impl Options {
    /// Refuses an option that belongs to another kind of call.
    fn check_kind(&self, given: &[Ident]) -> Result<()> {
        let fits = |name: &Ident| WITH_TRANSACTION.iter().any(|option| name == option);
        for name in given {
            let message = if self.transaction.is_some() && name == "remember" {
                "`remember` cannot be combined with `transaction`, which may roll back after the result \
                 is stored: put `remember` on the function that opens and commits the transaction"
                    .into()
            } else if self.transaction.is_some() && !fits(name) {
                format!(
                    "`{name}` means nothing beside `transaction`, whose lock is exclusive and lasts \
                     until the commit or rollback: remove `{name}`"
                )
            } else if name == "reentrant" && self.blocking.is_none() {
                "`reentrant` is for `blocking` functions, and async calls re-enter by themselves: \
                 remove it, or add `blocking` to a plain `fn`"
                    .into()
            } else if name == "rerun" && self.remember.is_none() {
                "`rerun` is for functions that remember their result: add `remember = \"24h\"`, or \
                 remove it"
                    .into()
            } else {
                continue;
            };
            return Err(Error::new(name.span(), message));
        }
        Ok(())
    }

    fn parse_value(&mut self, name: &Ident, example: &str, input: ParseStream<'_>) -> Result<()> {
        let is_flag = name == example;
        let has_equals = input.parse::<Option<Token![=]>>()?.is_some();
        if is_flag && has_equals {
            let message = format!("`{name}` takes no value: write it alone, or leave it out");
            return Err(Error::new(name.span(), message));
        }
        if !is_flag && (!has_equals || input.is_empty() || input.peek(Token![,])) {
            let message = format!("`{name}` needs a value: write it like `{example}`");
            return Err(Error::new(name.span(), message));
        }
        let mut set = |argument| self.setters.push((name.clone(), argument));
        match name.to_string().as_str() {
            "ttl" => set(Some(duration(input, parse_duration, limits::check_ttl)?)),
            "wait" => set(Some(duration(input, parse_wait, |_| Ok(()))?)),
            "min_hold" => set(Some(duration(
                input,
                parse_duration,
                limits::check_min_hold,
            )?)),
            "max_hold" => set(Some(duration(
                input,
                parse_duration,
                limits::check_max_hold,
            )?)),
            "settle" => set(Some(duration(input, parse_duration, |_| Ok(()))?)),
            "owner" => {
                let label: Expr = input.parse()?;
                set(Some(quote!(::std::string::ToString::to_string(&(#label)))));
            }
            "permits" => set(Some(permits(input)?)),
            "shared" | "reentrant" | "rerun" => set(None),
            "remember" => {
                self.remember = Some(duration(input, parse_duration, limits::check_remember)?);
            }
            "key" => self.keys.push(input.parse()?),
            "keys" if is_list(input) => self.keys = keys(input, example)?,
            "keys" => self.computed_keys = Some(computed_keys(input, example)?),
            "blocking" => self.blocking = Some(name.clone()),
            "transaction" => self.transaction = Some(unquoted(input, example)?),
            "lease" => self.lease = Some(lease(input)?),
            "on_lost" => self.continue_on_lost = continue_on_lost(input)?,
            "on_error" => self.on_error = Some(unquoted(input, example)?),
            "locker" => self.locker = Some(unquoted(input, example)?),
            "cancel" => self.cancel = true,
            _ => self.detach = true,
        }
        Ok(())
    }
}

fn example_of(name: &Ident) -> Result<&'static str> {
    let known = KNOWN.iter().find(|(known, _)| name == known);
    known.map(|(_, example)| *example).ok_or_else(|| {
        let names = KNOWN.map(|(known, _)| format!("`{known}`")).join(", ");
        let message = format!("unknown option `{name}`: the options are {names}");
        Error::new(name.span(), message)
    })
}

fn check_against_earlier(name: &Ident, earlier: &[Ident]) -> Result<()> {
    if earlier.contains(name) {
        let fix = match name == "key" {
            true => "to lock several keys, write `keys = [\"…\", \"…\"]`",
            false => "remove one",
        };
        let message = format!("`{name}` is given twice: {fix}");
        return Err(Error::new(name.span(), message));
    }
    let given = |option| name == option || earlier.iter().any(|seen| seen == option);
    match RIVALS.iter().find(|(a, b, _)| given(a) && given(b)) {
        Some((a, b, fix)) => {
            let message = format!("`{a}` and `{b}` cannot be combined: {fix}");
            Err(Error::new(name.span(), message))
        }
        None => Ok(()),
    }
}

impl Parse for Key {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let expr = input.parse()?;
        match as_literal(&expr) {
            Some(literal) => syn::parse2(quote!(#literal)).map(Self::Template),
            None => refuse_placeholders(&expr).map(|()| Self::Computed(expr)),
        }
    }
}

/// Whether brackets are the whole value, and not the start of an expression.
fn is_list(input: ParseStream<'_>) -> bool {
    input.peek(token::Bracket) && {
        let rest = input.fork();
        rest.parse::<TokenTree>().is_ok() && (rest.is_empty() || rest.peek(Token![,]))
    }
}

fn computed_keys(input: ParseStream<'_>, example: &str) -> Result<Expr> {
    let expr = input.parse()?;
    if let Some(literal) = as_literal(&expr) {
        let message = format!("`keys` is a list: write it like `{example}`, or use `key` for one");
        return Err(Error::new(literal.span(), message));
    }
    refuse_placeholders(&expr)?;
    Ok(expr)
}

/// In an expression, such as `vec!["acct:<id>"]`, a template would be plain text and lock the wrong key.
fn refuse_placeholders(expr: &Expr) -> Result<()> {
    fn search(tokens: TokenStream) -> Result<()> {
        let tokens = Vec::from_iter(tokens);
        tokens
            .iter()
            .enumerate()
            .try_for_each(|(index, token)| match token {
                TokenTree::Group(group) => match &tokens[..index] {
                    [.., TokenTree::Ident(name), TokenTree::Punct(_)] if name == "key" => Ok(()),
                    _ => search(group.stream()),
                },
                _ => match syn::parse2::<Template>(quote!(#token)) {
                    Ok(template) if template.has_placeholder() => {
                        let message =
                            "inside an expression this is plain text: wrap it in `key!(…)`";
                        Err(Error::new(token.span(), message))
                    }
                    _ => Ok(()),
                },
            })
    }
    search(quote!(#expr))
}

fn keys(input: ParseStream<'_>, example: &str) -> Result<Vec<Key>> {
    let list;
    let brackets = bracketed!(list in input);
    let keys = Vec::from_iter(list.parse_terminated(Key::parse, Token![,])?);
    if keys.is_empty() {
        let message = format!("`keys` is empty, so nothing is locked: write it like `{example}`");
        return Err(Error::new(brackets.span.join(), message));
    }
    if let Some(extra) = keys.get(limits::KEYS) {
        let message = format!("a request takes at most {} keys: lock fewer", limits::KEYS);
        let span = match extra {
            Key::Template(template) => template.literal.span(),
            Key::Computed(expr) => expr.span(),
        };
        return Err(Error::new(span, message));
    }
    Ok(keys)
}

fn duration(
    input: ParseStream<'_>,
    parse: fn(&str) -> std::result::Result<Duration, DurationError>,
    check: fn(Duration) -> std::result::Result<(), String>,
) -> Result<TokenStream> {
    let expr = input.parse()?;
    let Some(literal) = as_literal(&expr) else {
        // An expression of another type is reported alone, without the method that it was meant for.
        return Ok(quote_spanned! {Span::mixed_site()=> {
            let duration: ::core::time::Duration = #expr;
            duration
        }});
    };
    let fail = |message: String| Error::new(literal.span(), message);
    let text = match literal {
        Lit::Str(text) => text.value(),
        Lit::Int(_) | Lit::Float(_) if literal.suffix().is_empty() => {
            return Err(fail(
                DurationError::NoUnit(quote!(#literal).to_string()).to_string(),
            ));
        }
        _ => {
            let message = "a duration is a string like \"30s\", in quotes, or a `Duration`";
            return Err(fail(message.into()));
        }
    };
    let duration = parse(&text).map_err(|error| fail(error.to_string()))?;
    check(duration).map_err(fail)?;
    let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
    Ok(quote!(::core::time::Duration::new(#seconds, #nanos)))
}

fn permits(input: ParseStream<'_>) -> Result<TokenStream> {
    let expr = input.parse()?;
    if let Some(literal) = as_literal(&expr) {
        let count = match literal {
            Lit::Int(count) => count.base10_parse().ok(),
            _ => None,
        };
        count
            .ok_or_else(|| {
                "`permits` is a count that fits a `u32`: write it like `permits = 3`".into()
            })
            .and_then(limits::check_permits)
            .map_err(|message| Error::new(literal.span(), message))?;
    }
    Ok(quote!(#expr))
}

fn lease(input: ParseStream<'_>) -> Result<Ident> {
    input.parse().map_err(|error| {
        let message = "`lease` names a variable for the body: write it like `lease = lease`, \
                       or use `ttl` for the length of the lease";
        Error::new(error.span(), message)
    })
}

fn continue_on_lost(input: ParseStream<'_>) -> Result<bool> {
    let span = input.span();
    match input.parse().map(|text: LitStr| text.value()).as_deref() {
        Ok("cancel") => Ok(false),
        Ok("continue") => Ok(true),
        _ => Err(Error::new(
            span,
            "`on_lost` is \"cancel\" or \"continue\", in quotes",
        )),
    }
}

/// An expression, which users of serde's attributes are apt to put in quotes.
fn unquoted(input: ParseStream<'_>, example: &str) -> Result<Expr> {
    let expr = input.parse()?;
    if let Some(literal) = as_literal(&expr) {
        let message = format!("expected Rust code without quotes: write it like `{example}`");
        return Err(Error::new(literal.span(), message));
    }
    Ok(expr)
}

/// Sees through the invisible group that `macro_rules` puts around an `$expr`.
fn as_literal(expr: &Expr) -> Option<&Lit> {
    match expr {
        Expr::Lit(literal) => Some(&literal.lit),
        Expr::Group(group) => as_literal(&group.expr),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_in_a_message_is_accepted() {
        for (name, example) in KNOWN {
            let key = match name {
                "key" | "keys" => "",
                "reentrant" => "key = \"k\", blocking,",
                "rerun" => "key = \"k\", remember = \"1s\",",
                _ => "key = \"k\",",
            };
            let options: Options = syn::parse_str(&format!("{key} {example},")).expect(example);
            assert_eq!(options.detach, name == "detach");
        }
    }
}
