//! The `distributed_lock` attribute and the `key!` macro. Use them through `lock-core`, which
//! re-exports both.

mod boxed;
mod core_path;
mod expand;
mod function;
mod options;
mod template;
mod validate;

use proc_macro::TokenStream;

/// Runs an async function under a distributed lock.
///
/// A call waits for the key, runs the body while the lease is renewed, and has released the key
/// when it returns. If it cannot get the key the body does not run, and the function returns the
/// `LockError` through `From`.
///
/// ```
/// use lock_core::{LockError, distributed_lock};
///
/// #[distributed_lock(key = "order:<id>", wait = "0s", lease = lease)]
/// async fn pay(id: u64) -> Result<String, LockError> {
///     Ok(format!("paid under {}", lease.key()))
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), LockError> {
/// # let _locks = lock_core::testing::install();
/// assert_eq!(pay(7).await?, "paid under order:7");
///
/// let _rival = lock_core::global().await?.lock("order:7").acquire().await?;
/// assert!(matches!(pay(7).await, Err(LockError::Busy { .. })));
/// # Ok(())
/// # }
/// ```
///
/// # Options
///
/// | Option | Meaning |
/// |---|---|
/// | `key = "order:<id>"` | The key, as in [`key!`]. Placeholders name parameters, their fields (`<order.id>`, `<self.tenant>`) or bindings of a pattern. |
/// | `keys = ["acct:<from>", "acct:<to>"]` | Several keys, all or none. |
/// | `ttl = "30s"` | How long the key stays taken after its holder dies. |
/// | `wait = "5s"` | How long to wait for the key. `"0s"` tries once; `"forever"` never gives up. |
/// | `min_hold = "1m"` | Keeps the key taken this long after the grant, and makes `wait` default to zero. |
/// | `max_hold = "5m"` | Ends the lease after this long. |
/// | `shared` | A read lock. |
/// | `permits = 3` | A semaphore. |
/// | `lease = name` | Binds the `Lease` in the body. |
/// | `on_lost = "continue"` | Lets the body finish after the lease is lost. The default, `"cancel"`, drops it and returns `Lost`. |
/// | `on_error = path` | A `fn(LockError) -> ReturnType`, for a function that does not return `Result<_, E>` with `E: From<LockError>`. |
/// | `detach` | Runs the body on a task of its own, to its end even if the caller is dropped. Arguments must be owned. |
/// | `locker = expr` | A `Locker` other than the global one, or a reference or `Arc` to one. |
///
/// A duration is a string, checked at compile time, or a `Duration` expression. Expressions can use
/// the parameters.
///
/// # Beside other attributes
///
/// The lowest attribute wraps the ones above it. Write this one **below** an attribute that opens a
/// transaction, or the key is released before the commit.
///
/// # Cancel safety
///
/// Dropping the function's future leaves the queue, or drops the body and then releases the key in
/// the background. With `detach`, a body that has started runs on under its lease.
#[proc_macro_attribute]
pub fn distributed_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::attribute(options.into(), item.into()).into()
}

/// Builds a `Key` from a template and the variables in scope.
///
/// The attribute and the layer render templates by the same rule, so all three exclude each other.
/// A placeholder names a variable or its fields, and the value needs `Display`. In a value, `%`,
/// `:` and `/` are escaped, and integers and UUIDs are normalised; `<name:raw>` skips both. An
/// empty value makes a key that fails with `InvalidKey` when it is locked.
///
/// ```
/// use lock_core::key;
///
/// let (tenant, id) = ("eu:west", "007");
/// assert_eq!(key!("<tenant>:order:<id>").as_str(), "eu%3Awest:order:7");
/// assert_eq!(key!("<tenant:raw>:order:<id:raw>").as_str(), "eu:west:order:007");
/// ```
#[proc_macro]
pub fn key(template: TokenStream) -> TokenStream {
    expand::key(template.into()).into()
}
