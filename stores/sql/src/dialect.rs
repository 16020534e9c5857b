//! What a database must do. Times are microseconds since the epoch on its clock.

pub use lock_store::swap::{Listed, Page, Row, Seen, Stamp, Step, Write};
use lock_store::{Diagnosis, StoreResult};

/// The rows that one step of a listing or a sweep reads.
pub const PAGE: usize = 1000;

/// A `LIKE` pattern for records of our format. No other row is replaced unread, or swept.
pub const OURS: &str = r#"'{"format":1,%'"#;

/// The name of the epoch's row. No lock has it, because [`escape`] doubles a backslash.
pub const EPOCH: &str = r"\epoch";

/// A row's record in a [`page`](Dialect::page). A thousand results could take too long to read.
pub const LISTED_RECORD: &str = "CASE WHEN name LIKE '\x7fresult-%' THEN '' ELSE record END";

/// No method may leave a transaction open while it waits for the client.
pub trait Dialect: Send + Sync + 'static {
    type Connection: Send + 'static;

    /// See [`Table::can_forget`](lock_store::swap::Table::can_forget).
    const CAN_FORGET: bool = false;

    /// Connects to a server that takes writes, and creates the table if it is missing.
    fn connect(&self) -> impl Future<Output = StoreResult<Self::Connection>> + Send;

    /// Whether an idle connection is known to be dead.
    fn is_closed(_connection: &Self::Connection) -> bool {
        false
    }

    /// Makes each write whose conditions hold, and reads the other rows. The names are sorted and
    /// distinct. A row that someone has locked is passed over, not waited for.
    ///
    /// `None` means that the statement lost to another transaction.
    fn exchange(
        &self,
        connection: &mut Self::Connection,
        steps: Vec<Step>,
    ) -> impl Future<Output = StoreResult<Option<Vec<Seen>>>> + Send;

    /// The first [`PAGE`] rows whose name is at least `from`, in byte order.
    fn page(
        &self,
        connection: &mut Self::Connection,
        from: &str,
    ) -> impl Future<Output = StoreResult<Page>> + Send;

    /// Deletes those of the rows that are [`OURS`] and still have a `free_at` below `before`.
    fn delete(
        &self,
        connection: &mut Self::Connection,
        names: &[String],
        before: i64,
    ) -> impl Future<Output = StoreResult<()>> + Send;

    fn diagnose(
        &self,
        connection: &mut Self::Connection,
    ) -> impl Future<Output = StoreResult<Diagnosis>> + Send;

    /// The pool has given up on its connections, so any other that the dialect keeps is suspect too.
    /// The one that failed may still be running a statement.
    fn disconnect(&self, _failed: Self::Connection) {}

    /// The locker has long been idle: closes any connection that the dialect keeps.
    fn rest(&self) {}

    /// Whether this locker hears of other lockers' releases. Asked when one of its tickets waits.
    fn pushes(&self) -> bool {
        false
    }
}

/// PostgreSQL's text cannot hold NUL. The escaped form of a prefix is a prefix of the escaped form.
pub fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('\0', r"\0")
}

pub fn unescape(name: &str) -> String {
    let parts: Vec<_> = name.split(r"\\").map(|p| p.replace(r"\0", "\0")).collect();
    parts.join("\\")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(lock_store::seeded!(1024))]

        #[test]
        fn any_key_survives_as_a_name_without_nul(key in r"[\\0\x00aé]{0,8}") {
            prop_assert!(!escape(&key).contains('\0'));
            prop_assert_eq!(unescape(&escape(&key)), key);
        }
    }
}
