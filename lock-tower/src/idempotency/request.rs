//! A request's key, and the fingerprint that tells a repeat from another request.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, COOKIE};
use http::request::Parts;
use http::{HeaderName, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use lock_core::__private::{invalid_key, problem_of, scoped_key};
use lock_core::{Key, LockError};
use sha2::{Digest, Sha256};

use crate::BoxError;
use crate::template::Template;

pub(super) const HEADER: HeaderName = HeaderName::from_static("idempotency-key");

const LONGEST_KEY: usize = 255;

/// As axum's default limit.
const LONGEST_BODY: usize = 2 << 20;

/// Whose keys a request may use.
#[derive(Clone)]
pub(super) enum Scope {
    Template(Template),
    Function(Arc<ScopeFunction>),
}

type ScopeFunction = dyn Fn(&Parts) -> Option<Key> + Send + Sync;

/// A hash of the parts of a request that a repeat must share.
pub(super) struct Fingerprint(Sha256);

impl Fingerprint {
    fn add(&mut self, part: impl AsRef<[u8]>) {
        self.0.update((part.as_ref().len() as u64).to_be_bytes());
        self.0.update(part);
    }

    pub(super) fn with_body(mut self, body: &[u8]) -> String {
        self.add(body);
        format!("request {:x}", self.0.finalize())
    }
}

pub(super) fn identify(scope: &Scope, head: &mut Parts) -> Result<(Key, Fingerprint), LockError> {
    let name =
        name(head).map_err(|why| invalid_key(format!("the Idempotency-Key header {why}")))?;
    let mut fingerprint = Fingerprint(Sha256::new());
    let scope = match scope {
        Scope::Function(scope) => scope(head).ok_or_else(|| {
            invalid_key("an Idempotency-Key needs an owner, and the request has none".into())
        })?,
        Scope::Template(template) => {
            template
                .values(head)?
                .iter()
                .for_each(|it| fingerprint.add(it));
            for header in [AUTHORIZATION, COOKIE] {
                // HTTP/2 may split the cookies that HTTP/1 sends on one line.
                let values =
                    Vec::from_iter(head.headers.get_all(header).iter().map(|it| it.as_bytes()));
                fingerprint.add(values.join(&b"; "[..]));
            }
            template.render(head)?
        }
    };
    let uri = &head.uri;
    // A nested router sees only the end of the path.
    #[cfg(feature = "axum")]
    let uri = (head.extensions.get::<axum::extract::OriginalUri>()).map_or(uri, |it| &it.0);
    for part in [
        &name,
        head.method.as_str(),
        uri.path(),
        uri.query().unwrap_or(""),
    ] {
        fingerprint.add(part);
    }
    Ok((scoped_key(&scope, &name)?, fingerprint))
}

/// The header's value, which is a string of RFC 8941 or its bare text.
fn name(head: &Parts) -> Result<String, &'static str> {
    let mut values = head.headers.get_all(HEADER).iter();
    let value = match (values.next(), values.next()) {
        (Some(value), None) => value.to_str().map_err(|_| "must be ASCII text")?.trim(),
        (None, _) => return Err("is missing"),
        _ => return Err("is given twice"),
    };
    let name = match value.strip_prefix('"') {
        Some(quoted) => unquote(quoted).ok_or("is not one string in quotes")?,
        // A proxy joins repeated headers so.
        None if value.contains(',') => return Err("is given twice, or has a comma outside quotes"),
        None => value.into(),
    };
    match name.len() {
        0 => Err("is empty"),
        1..=LONGEST_KEY => Ok(name),
        _ => Err("has over 255 characters"),
    }
}

/// `rest` is what follows the first quote.
fn unquote(rest: &str) -> Option<String> {
    let (mut letters, mut text) = (rest.chars(), String::new());
    loop {
        match letters.next()? {
            '"' => return letters.next().is_none().then_some(text),
            '\\' => text.push(letters.next()?),
            letter => text.push(letter),
        }
    }
}

pub(super) async fn read(
    body: impl Body<Error: Into<BoxError>>,
) -> Result<Bytes, Response<String>> {
    let too_large = || {
        let detail = "A request with an Idempotency-Key may have a body of up to 2 MiB.";
        problem_of(
            StatusCode::PAYLOAD_TOO_LARGE,
            "too-large",
            "The request is too large",
            detail,
        )
    };
    if body.size_hint().lower() > LONGEST_BODY as u64 {
        return Err(too_large());
    }
    let error = match Limited::new(body, LONGEST_BODY).collect().await {
        Ok(body) => return Ok(body.to_bytes()),
        Err(error) => error,
    };
    let first: &(dyn std::error::Error + 'static) = &*error;
    let mut causes = std::iter::successors(Some(first), |it| it.source());
    Err(match causes.any(|it| it.is::<LengthLimitError>()) {
        true => too_large(),
        false => {
            let detail = "The request's body could not be read.";
            problem_of(
                StatusCode::BAD_REQUEST,
                "invalid-body",
                "Invalid request",
                detail,
            )
        }
    })
}
