//! What the macros' expansions call. The traits exist to word the compiler's errors.

use std::fmt::Display;

use tokio::runtime::Handle;
use tracing::Instrument;

use crate::key::KeyBuilder;
use crate::request::enter;
use crate::{Key, Lease, LockError, LockRequest};

/// Takes the lock, and then runs the body on a task of its own.
pub async fn run_detached<F>(
    request: LockRequest,
    body: impl FnOnce(Lease) -> F + Send + 'static,
) -> Result<F::Output, LockError>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let runtime = runtime_to_detach_on()?;
    let scope = enter(request).await?;
    detach(runtime, scope.run(body)).await
}

pub(crate) fn runtime_to_detach_on() -> Result<Handle, LockError> {
    Handle::try_current()
        .map_err(|_| LockError::config("`detach` needs a Tokio runtime to run the body on"))
}

pub(crate) async fn detach<T: Send + 'static>(
    runtime: Handle,
    call: impl Future<Output = Result<T, LockError>> + Send + 'static,
) -> Result<T, LockError> {
    match runtime.spawn(call.in_current_span()).await {
        Ok(output) => output,
        Err(error) => match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Err(LockError::ShuttingDown {}),
        },
    }
}

/// A value that can fill a placeholder.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a key, because it does not implement `Display`",
    label = "a placeholder in this template has the type `{Self}`",
    note = "name one of its fields, as in `<order.id>`, or implement `Display`",
    note = "for an `Option`, decide what `None` should lock and pass the value itself"
)]
pub trait KeyValue {
    /// Renders the value into the key.
    fn add_to(&self, key: KeyBuilder, name: &str, raw: bool) -> KeyBuilder;
}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> KeyValue for T {
    fn add_to(&self, key: KeyBuilder, name: &str, raw: bool) -> KeyBuilder {
        key.value(name, &self, raw)
    }
}

/// Fills the placeholder `name`.
pub fn add_value<T>(key: KeyBuilder, name: &str, value: &T, raw: bool) -> KeyBuilder
where
    T: KeyValue + ?Sized,
{
    value.add_to(key, name, raw)
}

/// What `key = expr` can be.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key",
    label = "expected a string or a `Key`",
    note = "to make a key of a value, write a template like `\"order:<id>\"`, alone or in `key!`"
)]
pub trait IsKey {
    /// The key.
    fn into_key(self) -> Key;
}

#[diagnostic::do_not_recommend]
impl<T: Into<Key>> IsKey for T {
    fn into_key(self) -> Key {
        self.into()
    }
}

/// What `keys = expr` can be.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a collection of keys",
    label = "expected a collection or an iterator of strings or `Key`s",
    note = "to make keys of values, write `ids.iter().map(|id| key!(\"order:<id>\"))`; for one key, use `key`"
)]
pub trait AreKeys {
    /// The keys.
    fn into_keys(self) -> Vec<Key>;
}

#[diagnostic::do_not_recommend]
impl<T: IntoIterator<Item: Into<Key>>> AreKeys for T {
    fn into_keys(self) -> Vec<Key> {
        crate::key::collect(self).into_vec()
    }
}

/// A return type that can tell the caller why the lock failed.
#[diagnostic::on_unimplemented(
    message = "the return type `{Self}` cannot carry a `LockError`",
    label = "taking the lock can fail, and the caller must be told",
    note = "return `Result<_, E>` with `E: From<LockError>`",
    note = "or add `on_error = path` to the attribute, naming a `fn(LockError) -> {Self}`"
)]
pub trait CarriesLockError {
    /// The value to return for `error`.
    fn carrying(error: LockError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<LockError>> CarriesLockError for Result<T, E> {
    fn carrying(error: LockError) -> Self {
        Err(error.into())
    }
}

/// The body's value, or the error in the function's own return type.
pub fn flatten<R: CarriesLockError>(outcome: Result<R, LockError>) -> R {
    outcome.unwrap_or_else(R::carrying)
}

/// The body's value, or what `on_error` makes of the error.
pub fn recover<R>(outcome: Result<R, LockError>, on_error: fn(LockError) -> R) -> R {
    outcome.unwrap_or_else(on_error)
}

/// Its argument, which needs the feature `remember`.
#[cfg(feature = "remember")]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_remember {
    ($call:block) => {
        $call
    };
}

/// Its argument needs the feature `remember`.
#[cfg(not(feature = "remember"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __if_remember {
    ($call:block) => {
        ::core::compile_error!(
            "`remember` needs the feature of that name: turn it on for lock-core or lock-tower"
        )
    };
}
