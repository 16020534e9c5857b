//! Refuses an annotated function whose lock would not cover the commit of its writes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lock_store::sync::Mutex;

use crate::locked_call::LockedCall;
use crate::{Key, LockError, LockRequest};

/// The first function that has locked each template.
static FIRST_USERS: Mutex<BTreeMap<&str, &Function>> = Mutex::new(BTreeMap::new());

/// A function with `transaction =`, or with a lease that it cannot fence because it does not bind it.
#[derive(Debug)]
pub struct Function {
    name: &'static str,
    is_transactional: bool,
    /// Each key's template without the names of its placeholders, or nothing for a computed key.
    templates: &'static [&'static str],
    is_known: AtomicBool,
}

impl Function {
    /// For a `static` in the function.
    pub const fn new(
        name: &'static str,
        is_transactional: bool,
        templates: &'static [&'static str],
    ) -> Self {
        Self {
            name,
            is_transactional,
            templates,
            is_known: AtomicBool::new(false),
        }
    }

    /// Fails if another function locks one of the templates in the other way.
    pub fn check(&'static self, keys: &[Key]) -> Result<(), LockError> {
        if self.is_known.load(Relaxed) {
            return Ok(());
        }
        let mut is_known = true;
        for (template, key) in self.templates.iter().zip(keys) {
            if template.is_empty() {
                continue;
            } else if is_held(key) {
                is_known = false;
                continue;
            }
            let first = *FIRST_USERS.lock().entry(template).or_insert(self);
            let (in_transaction, leased) = match (self.is_transactional, first.is_transactional) {
                (true, false) => (self.name, first.name),
                (false, true) => (first.name, self.name),
                _ => continue,
            };
            let reason = format!(
                "`{in_transaction}` locks it in a transaction and `{leased}` with a lease, and those do \
                 not exclude each other: give both `transaction =`, or give `{leased}` `lease = lease` \
                 and start its transactions with `lock_sqlx::fence`"
            );
            let key = key.to_string();
            return Err(LockError::Conflict { key, reason });
        }
        self.is_known.store(is_known, Relaxed);
        Ok(())
    }

    /// The request, which fails as [`check`](Self::check) does.
    pub fn checked(&'static self, request: LockRequest) -> LockRequest {
        request.refuse_if(|keys| self.check(keys).err())
    }
}

/// The request, which fails if its function was given a connection that is inside a transaction.
pub fn outside_transaction(request: LockRequest, is_inside: bool) -> LockRequest {
    request.refuse_if(|keys| {
        let key = keys.iter().find(|key| is_inside && !is_held(key))?;
        let reason = "the function's connection is inside a transaction, whose commit would come after \
            the release: take `&mut Transaction` and lock with `transaction = tx`, or put the attribute on \
            the function that commits";
        Some(LockError::Conflict {
            key: key.to_string(),
            reason: reason.into(),
        })
    })
}

/// Whether an enclosing call has the key. That one may cover the commit.
fn is_held(key: &Key) -> bool {
    let has_key = |call: &LockedCall| call.shared.lease.grant.index_of(key).is_some();
    LockedCall::current().is_some_and(|call| call.outwards().any(has_key))
}

/// What a parameter says about the transaction that its function runs in.
#[diagnostic::on_unimplemented(
    message = "the key is released when this function returns, before its caller commits this transaction",
    label = "the next holder would read old data, and updates would be lost",
    note = "add `transaction = tx` to the attribute, naming this parameter, to hold the key until the commit",
    note = "or add `lease = lease`, and start the body with `lock_sqlx::fence(tx, &lease).await?`"
)]
pub trait EndsWithTheLease {
    /// Whether the caller has a transaction open.
    fn is_open(&self) -> bool;
}

#[diagnostic::do_not_recommend]
impl EndsWithTheLease for bool {
    fn is_open(&self) -> bool {
        *self
    }
}

/// A transaction that the caller will commit.
#[derive(Debug)]
pub struct BorrowedTransaction;

/// A parameter. The expansion calls `transaction` on it behind references, and the first impl that fits
/// answers. Those that name sqlx are in the expansion, because only the user's crate has it.
#[derive(Debug)]
pub struct Argument<'a, T>(pub &'a T);

/// Asked last.
pub trait IsNoConnection {
    /// Never.
    fn transaction(&self) -> bool {
        false
    }
}

impl<T> IsNoConnection for Argument<'_, T> {}

/// Stands in for the method of a `Connection` in a version of sqlx that lacks it.
pub trait CannotTell {
    /// Never.
    fn is_in_transaction(&self) -> bool {
        false
    }
}

impl<T> CannotTell for &T {}
