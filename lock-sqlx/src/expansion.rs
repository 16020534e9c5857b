//! What `transaction = tx` expands to. The trait `IsTransaction` exists to word the compiler's error.

use lock_core::__private::Function;
use lock_core::Key;
use sqlx::Transaction;

use crate::{Database, Request};

/// The request, which fails if another function locks one of its templates with a lease.
pub fn checked<'a, DB: Database>(
    mut request: Request<'a, DB>,
    function: &'static Function,
) -> Request<'a, DB> {
    request.refusal = function.check(&request.keys).err();
    request
}

/// As a method, it borrows a transaction and a reference to one alike.
pub trait BorrowForLock {
    /// Itself.
    fn borrow_for_lock(&mut self) -> &mut Self {
        self
    }
}

impl<T> BorrowForLock for T {}

/// A transaction on a database that can hold locks.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction that can hold a lock",
    label = "outside a transaction, the lock would end with its own statement",
    note = "name a `&mut sqlx::Transaction`, and turn on its database's feature of `lock-sqlx`"
)]
pub trait IsTransaction {
    /// Its database.
    type Database: Database;

    /// [`lock_all`](crate::lock_all).
    fn lock_all(&mut self, keys: Vec<Key>) -> Request<'_, Self::Database>;
}

#[diagnostic::do_not_recommend]
impl<DB: Database> IsTransaction for Transaction<'_, DB> {
    type Database = DB;

    fn lock_all(&mut self, keys: Vec<Key>) -> Request<'_, DB> {
        crate::lock_all(self, keys)
    }
}
