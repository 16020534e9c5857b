//! Making the table, and keeping it small.

use std::time::Duration;

use lock_core::LockError;
use sqlx::Pool;

use crate::Database;

/// Every database can count back this far.
const OLDEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Makes the table `lock_fences` unless it is there. Any number of processes can call it together.
///
/// [`Database::SETUP`] has the SQL, for a migration.
///
/// # Errors
/// [`Config`](LockError::Config) if the user may not create it, or if it would be a second one beside
/// that of another PostgreSQL role. [`Unavailable`](LockError::Unavailable) if the database fails.
///
/// # Cancel safety
/// The table is made whole or not at all.
pub async fn setup<DB: Database>(pool: &Pool<DB>) -> Result<(), LockError> {
    let made = DB::setup(pool).await;
    made.map_err(|failure| failure.into_error::<DB>(None))
}

/// Deletes the rows of keys that were last used more than `older_than` ago, and returns their number.
/// It passes over keys that are held.
///
/// Choose a time above your longest ttl and your longest transaction, such as a day. A younger row may
/// be the only sign that a lease was ended by force, or that a snapshot is stale.
///
/// # Errors
/// As [`setup`].
///
/// # Cancel safety
/// It deletes a thousand rows at a time, and what it has deleted stays so.
pub async fn sweep<DB: Database>(pool: &Pool<DB>, older_than: Duration) -> Result<u64, LockError> {
    let (mut after, mut count) = (Vec::new(), 0);
    loop {
        let names = DB::sweep(pool, &after, older_than.min(OLDEST)).await;
        let names = names.map_err(|failure| failure.into_error::<DB>(None))?;
        count += names.len() as u64;
        match names.into_iter().max() {
            Some(last) => after = last,
            None => return Ok(count),
        }
    }
}
