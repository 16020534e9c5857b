//! SQLite. It has one writer at a time, so any key excludes every other.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use lock_core::Key;
use sqlx::{AssertSqlSafe, Executor, Row, Sqlite, SqliteConnection, SqlitePool};

use crate::dialect::{Database, Dialect, Failure, PAGE};

const READ_ONLY: u32 = 8;
const BUSY_SNAPSHOT: u32 = 517;
const BUSY: u32 = 5;
const LOCKED_SHARED_CACHE: u32 = 262;

/// SQLite polls ever more slowly within one wait.
const TURN: Duration = Duration::from_millis(50);

impl Database for Sqlite {
    const SETUP: &'static str = include_str!("../sql/sqlite.sql");
}

impl Dialect for Sqlite {
    async fn setup(pool: &SqlitePool) -> Result<(), Failure> {
        pool.execute(Self::SETUP).await.map(drop).map_err(failure)
    }

    async fn write(
        connection: &mut SqliteConnection,
        rows: &[(Key, i64)],
        _wants_tokens: bool,
        wait: Duration,
    ) -> Result<Vec<i64>, Failure> {
        let before = connection.fetch_one("PRAGMA busy_timeout").await;
        let before = before.and_then(|row| row.try_get(0)).map_err(failure)?;
        let restoring = Restoring { connection, before };
        let turn = wait.min(TURN).as_millis();
        let mut sql = format!("PRAGMA busy_timeout = {turn}");
        for (key, token) in rows {
            let name = hex::encode(key.as_str());
            sql += &format!(
                "; INSERT INTO lock_fences (name, token) VALUES (X'{name}', {token}) ON CONFLICT (name) \
                 DO UPDATE SET token = max(token, {token}), touched = excluded.touched RETURNING token"
            );
        }
        let sent = Instant::now();
        match restoring.connection.fetch_all(AssertSqlSafe(sql)).await {
            Ok(rows) => (rows.iter().skip(1))
                .map(|row| row.try_get(0).map_err(failure))
                .collect(),
            // SQLite does not let a transaction wait once it has read: that could be a deadlock, and
            // the writer's commit would outdate its snapshot anyway.
            Err(error) if is_busy(&error) && sent.elapsed().as_millis() < turn / 2 => Err(
                Failure::Retry("it has read, and another transaction writes".into()),
            ),
            Err(error) if code(&error) == Some(BUSY_SNAPSHOT) => Err(Failure::Retry(
                "it has read, and another transaction has written since".into(),
            )),
            Err(error) if is_busy(&error) => Ok(Vec::new()),
            Err(error) => Err(failure(error)),
        }
    }

    async fn sweep(
        pool: &SqlitePool,
        after: &[u8],
        older_than: Duration,
    ) -> Result<Vec<Vec<u8>>, Failure> {
        let (after, seconds) = (hex::encode(after), older_than.as_secs_f64());
        let sql = format!(
            "DELETE FROM lock_fences WHERE name IN (
                SELECT name FROM lock_fences WHERE name > X'{after}'
                AND touched <= strftime('%Y-%m-%d %H:%M:%f', 'now', '-{seconds} seconds')
                ORDER BY name LIMIT {PAGE}
            ) RETURNING name"
        );
        let rows = pool.fetch_all(AssertSqlSafe(sql)).await;
        rows.and_then(|rows| rows.iter().map(|row| row.try_get(0)).collect())
            .map_err(failure)
    }
}

/// Restores the connection's `busy_timeout`, even if the call is cancelled.
struct Restoring<'a> {
    connection: &'a mut SqliteConnection,
    before: i64,
}

impl Drop for Restoring<'_> {
    fn drop(&mut self) {
        // The first poll queues the statement for the connection's thread, ahead of any later one.
        let sql = AssertSqlSafe(format!("PRAGMA busy_timeout = {}", self.before));
        self.connection.execute(sql).now_or_never();
    }
}

fn code(error: &sqlx::Error) -> Option<u32> {
    error.as_database_error()?.code()?.parse().ok()
}

/// The low byte of a code is its kind.
fn is_busy(error: &sqlx::Error) -> bool {
    code(error).is_some_and(|code| code & 0xff == BUSY)
}

fn failure(error: sqlx::Error) -> Failure {
    match error.as_database_error().map(|error| error.message()) {
        Some(message) if message.starts_with("no such table") => Failure::NoTable,
        Some(message) if code(&error) == Some(READ_ONLY) => Failure::Refused(message.into()),
        Some(_) if code(&error) == Some(LOCKED_SHARED_CACHE) => Failure::Retry(
            "another transaction writes, and a shared cache cannot wait for it".into(),
        ),
        _ => Failure::Other(error),
    }
}
