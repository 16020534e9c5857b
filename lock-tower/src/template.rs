//! Key templates, and where in a request their values come from.
//!
//! A value must reach the key as it reaches the handler. Where a handler could read it in more than
//! one way (the first or the last of two, bytes that are not text), the request is refused.

use http::HeaderName;
use http::request::Parts;
use lock_core::__private::{KeyBuilder, invalid_key};
use lock_core::{Key, LockError};
use lock_syntax::{Part, parse_template};
use percent_encoding::percent_decode_str;
use std::borrow::Cow;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Template {
    text: Arc<str>,
    pieces: Vec<Piece>,
}

#[derive(Clone)]
enum Piece {
    Text(String),
    Value {
        name: String,
        source: Source,
        raw: bool,
    },
}

#[derive(Clone)]
enum Source {
    #[cfg(feature = "axum")]
    Route,
    Query(String),
    Header(HeaderName),
}

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, LockError> {
        let refuse = |why: String| invalid_key(format!("in the template {text:?}, {why}"));
        let piece = |part| match part {
            Part::Text(text) => Ok(Piece::Text(text)),
            Part::Value { name, raw } => {
                let source = Source::parse(&name).map_err(refuse)?;
                Ok(Piece::Value { name, source, raw })
            }
        };
        let parts = parse_template(text).map_err(|error| refuse(error.to_string()))?;
        Ok(Self {
            text: text.into(),
            pieces: parts.into_iter().map(piece).collect::<Result<_, _>>()?,
        })
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// The request is left as it was; it is `&mut` because axum's extractors ask for that.
    pub(crate) fn render(&self, request: &mut Parts) -> Result<Key, LockError> {
        let mut key = KeyBuilder::new(self.text.clone());
        for piece in &self.pieces {
            key = match piece {
                Piece::Text(text) => key.text(text),
                Piece::Value { name, source, raw } => {
                    key.value(name, &source.read(name, request)?, *raw)
                }
            };
        }
        Ok(key.finish())
    }

    /// The values as the client has spelled them. In a key, `7` and `007` are one.
    #[cfg(feature = "remember")]
    pub(crate) fn values(&self, request: &mut Parts) -> Result<Vec<String>, LockError> {
        let value = |piece: &Piece| match piece {
            Piece::Text(_) => None,
            Piece::Value { name, source, .. } => Some(source.read(name, request).map(Into::into)),
        };
        self.pieces.iter().filter_map(value).collect()
    }
}

impl Source {
    fn parse(name: &str) -> Result<Self, String> {
        match name.split_once('.') {
            Some(("query", parameter)) => Ok(Self::Query(parameter.into())),
            Some(("header", header)) => header
                .parse()
                .map(Self::Header)
                .map_err(|_| format!("`{header}` is not a header name")),
            Some(_) => Err(format!(
                "`<{name}>` is no part of a request: write `<name>` for a route parameter, `<query.name>` or `<header.name>`"
            )),
            #[cfg(feature = "axum")]
            None => Ok(Self::Route),
            #[cfg(not(feature = "axum"))]
            None => Err(format!(
                "`<{name}>` is a route parameter: turn on the `axum` feature of lock-tower, or write `<query.{name}>` or `<header.{name}>`"
            )),
        }
    }

    #[cfg_attr(not(feature = "axum"), expect(unused_variables))]
    fn read<'a>(&self, name: &str, request: &'a mut Parts) -> Result<Cow<'a, str>, LockError> {
        match self {
            #[cfg(feature = "axum")]
            Self::Route => route_value(name, request).map(Cow::Owned),
            Self::Query(parameter) => {
                let query = request.uri.query().unwrap_or_default();
                let values = query.split('&').filter_map(|pair| {
                    let (name, value) = form_urlencoded::parse(pair.as_bytes()).next()?;
                    // The parser replaces bytes that are not UTF-8 without saying so.
                    let is_text = || percent_decode_str(pair).decode_utf8().is_ok();
                    (name == *parameter).then(|| is_text().then_some(value))
                });
                only_value(values, "query parameter", parameter)
            }
            Self::Header(header) => {
                let values = request.headers.get_all(header).into_iter();
                let values = values.map(|value| str::from_utf8(value.as_bytes()).ok());
                only_value(values, "header", header.as_str()).map(Cow::Borrowed)
            }
        }
    }
}

/// `None` among the `values` stands for one that is not UTF-8.
fn only_value<T>(
    mut values: impl Iterator<Item = Option<T>>,
    kind: &str,
    name: &str,
) -> Result<T, LockError> {
    let fault = match (values.next(), values.next()) {
        (Some(Some(value)), None) => return Ok(value),
        (Some(None), None) => "is not UTF-8: send it as UTF-8 text",
        (Some(_), Some(_)) => "is repeated: send it once",
        (None, _) => "is missing: add it to the request",
    };
    Err(invalid_key(format!("the {kind} `{name}` {fault}")))
}

/// No request can add or remove a route's parameter, so a missing or repeated one is the server's fault.
#[cfg(feature = "axum")]
fn route_value(name: &str, request: &mut Parts) -> Result<String, LockError> {
    use axum::extract::rejection::RawPathParamsRejection;
    use axum::extract::{FromRequestParts, RawPathParams};
    use futures_util::FutureExt;
    use lock_core::__private::misplaced;

    // This extractor only looks into the extensions, so it is ready at once.
    let parameters = match RawPathParams::from_request_parts(request, &()).now_or_never() {
        Some(Ok(parameters)) => parameters,
        Some(Err(RawPathParamsRejection::InvalidUtf8InPathParam(_))) => {
            let reason = "a route parameter is not UTF-8: send it as UTF-8 text";
            return Err(invalid_key(reason.into()));
        }
        _ => {
            return Err(misplaced(format!(
                "the lock needs the route parameter `{name}`, and axum 0.8 has routed none to it: add the layer with `route_layer`, to a router of axum 0.8 and no other version"
            )));
        }
    };
    let mut values = parameters.iter().filter(|(found, _)| *found == name);
    match (values.next(), values.next()) {
        (Some((_, value)), None) => Ok(value.into()),
        (Some(_), Some(_)) => Err(misplaced(format!(
            "the lock needs the route parameter `{name}`, and nested routes have more than one: rename all but one"
        ))),
        (None, _) => {
            let names: Vec<_> = parameters.iter().map(|(name, _)| name).collect();
            Err(misplaced(format!(
                "the lock needs the route parameter `{name}`, but this route has {names:?}: fix the template, or add the layer with `route_layer` to the routes that have it"
            )))
        }
    }
}
