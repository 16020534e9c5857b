//! What each database implements. Keys go into statements as hex, which no setting can misread.

use std::time::Duration;

use lock_core::__private::{misplaced, retry_transaction, unavailable};
use lock_core::{Key, LockError};
use sqlx::Pool;

/// A database that can hold locks: `Postgres`, `MySql` or `Sqlite`, each with its feature.
#[diagnostic::on_unimplemented(
    note = "turn on the feature `postgres`, `mysql` or `sqlite` of `lock-sqlx`"
)]
pub trait Database: Dialect {
    /// The statements with which [`setup`](crate::setup) makes the table, to copy into a migration.
    const SETUP: &'static str;
}

/// The rows that one round of a sweep deletes.
pub(crate) const PAGE: usize = 1000;

pub trait Dialect: sqlx::Database {
    /// Changes nothing, and needs no right to, if the table is there.
    fn setup(pool: &Pool<Self>) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Writes the rows in order, and so locks them. Each keeps the larger of its token and the new one.
    ///
    /// It returns a number for each row: with `wants_tokens`, that token. Fewer numbers mean that the
    /// next row stayed locked, and that the transaction is still usable. It gives up after about a second
    /// even if `wait` is longer, so that a cancelled call soon frees its connection.
    fn write(
        connection: &mut Self::Connection,
        rows: &[(Key, i64)],
        wants_tokens: bool,
        wait: Duration,
    ) -> impl Future<Output = Result<Vec<i64>, Failure>> + Send;

    /// Deletes the first old rows after a name, but none that is locked, and returns their names.
    fn sweep(
        pool: &Pool<Self>,
        after: &[u8],
        older_than: Duration,
    ) -> impl Future<Output = Result<Vec<Vec<u8>>, Failure>> + Send;
}

#[derive(Debug)]
pub enum Failure {
    /// Only a new transaction can succeed.
    Retry(String),
    NoTable,
    /// Asking again would not help.
    Refused(String),
    Other(sqlx::Error),
}

impl Failure {
    /// Goes by the SQLSTATE, which PostgreSQL and MySQL have.
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    pub(crate) fn by_state(error: sqlx::Error) -> Self {
        let Some(reported) = error.as_database_error() else {
            return Self::Other(error);
        };
        let message = reported.message().to_owned();
        match &*reported.code().unwrap_or_default() {
            // A serialization failure, a deadlock, an earlier error, and the session's statement timeout.
            "40001" | "40P01" | "25P02" | "57014" => Self::Retry(message),
            "42P01" | "42883" | "42S02" => Self::NoTable,
            "25006" | "3D000" | "3F000" => Self::Refused(message),
            state if state.starts_with("42") => Self::Refused(message),
            _ => Self::Other(error),
        }
    }

    pub(crate) fn into_error<DB: Dialect>(self, key: Option<&Key>) -> LockError {
        match (self, key) {
            (Self::Retry(reason), Some(key)) => retry_transaction(key, reason),
            (Self::Retry(reason), None) => unavailable(DB::NAME, reason),
            (Self::NoTable, _) => misplaced(
                "the database lacks the table lock_fences, or a part of it: call `lock_sqlx::setup` \
                 at start-up, or put its SQL in a migration"
                    .into(),
            ),
            (Self::Refused(reason), _) => {
                misplaced(format!("{} refuses the use of lock_fences: {reason}", DB::NAME))
            }
            (Self::Other(error), _) => unavailable(DB::NAME, error),
        }
    }
}
