//! MySQL and MariaDB.

use std::time::Duration;

use futures_util::TryStreamExt;
use lock_core::Key;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::{AssertSqlSafe, Either, Executor, MySql, MySqlConnection, MySqlPool, Row};

use crate::dialect::{Database, Dialect, Failure, PAGE};

const LOCK_TIMEOUT: u16 = 1205;
/// What MariaDB's snapshot isolation says of a row that is newer than the snapshot.
const ROW_CHANGED: u16 = 1020;

/// Only a session's setting can limit the wait of an `INSERT`, and a timeout skips the rest of the
/// request. If the call is cancelled then, nobody restores the setting. So until it is restored, the end
/// of the transaction closes the connection, which no pool can then hand out.
const LIMIT_WAIT: &str = "SET @lock_fences_wait = COALESCE(@lock_fences_wait, @@innodb_lock_wait_timeout), \
    @lock_fences_end = COALESCE(@lock_fences_end, @@completion_type), \
    completion_type = 'RELEASE', innodb_lock_wait_timeout = 1";

const RESTORE: &str = "SET \
    innodb_lock_wait_timeout = CAST(COALESCE(@lock_fences_wait, @@innodb_lock_wait_timeout) AS UNSIGNED), \
    completion_type = COALESCE(@lock_fences_end, @@completion_type), \
    @lock_fences_wait = NULL, @lock_fences_end = NULL";

const STALE: &str =
    "its snapshot is older than the last holder's commit, so it would read old data";

impl Database for MySql {
    const SETUP: &'static str = include_str!("../sql/mysql.sql");
}

impl Dialect for MySql {
    async fn setup(pool: &MySqlPool) -> Result<(), Failure> {
        // Even `IF NOT EXISTS` needs the right to create tables.
        let probed = pool.execute("SELECT 1 FROM lock_fences LIMIT 0").await;
        match probed.map_err(failure) {
            Err(Failure::NoTable) => pool.execute(Self::SETUP).await.map_err(failure),
            probed => probed,
        }
        .map(drop)
    }

    async fn write(
        connection: &mut MySqlConnection,
        rows: &[(Key, i64)],
        wants_tokens: bool,
        wait: Duration,
    ) -> Result<Vec<i64>, Failure> {
        let (mut changes, mut tokens) = (Vec::new(), Vec::new());
        let sql = AssertSqlSafe(statements(rows, wants_tokens, wait));
        let mut results = connection.fetch_many(sql);
        let error = loop {
            match results.try_next().await {
                Ok(Some(Either::Left(done))) => changes.push(done.rows_affected()),
                Ok(Some(Either::Right(row))) => tokens.push(row),
                Ok(None) => break None,
                Err(error) => break Some(error),
            }
        };
        drop(results);
        if let Some(error) = error {
            let locked = changes.len().saturating_sub(1).min(rows.len() - 1);
            return recover(connection, error).await.map(|()| vec![0; locked]);
        }
        let updates = changes.iter().skip(rows.len() + 3).step_by(2);
        if !updates.take(rows.len()).eq(vec![&1; rows.len()]) {
            return Err(Failure::Retry(STALE.into()));
        }
        match wants_tokens {
            true => (tokens.iter().map(|row| row.try_get(0).map_err(failure))).collect(),
            false => Ok(vec![0; rows.len()]),
        }
    }

    async fn sweep(
        pool: &MySqlPool,
        after: &[u8],
        older_than: Duration,
    ) -> Result<Vec<Vec<u8>>, Failure> {
        let (after, micros) = (hex::encode(after), older_than.as_micros());
        let old = format!(
            "SELECT name FROM lock_fences WHERE name > X'{after}' \
             AND touched <= UTC_TIMESTAMP(6) - INTERVAL {micros} MICROSECOND \
             ORDER BY name LIMIT {PAGE} FOR UPDATE SKIP LOCKED"
        );
        let sweep = async {
            // At a higher level it would lock the young rows too, and the gaps between them.
            let begin = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN";
            let mut tx = pool.begin_with(begin).await?;
            let rows = tx.fetch_all(AssertSqlSafe(old)).await?;
            let names = rows.iter().map(|row| row.try_get(0));
            let names: Vec<Vec<u8>> = names.collect::<Result<_, _>>()?;
            // For a list of names the server might scan the table, and wait for a row that is held.
            let delete = |name| format!("DELETE FROM lock_fences WHERE name = X'{name}';");
            let deletes: String = names.iter().map(hex::encode).map(delete).collect();
            tx.execute(AssertSqlSafe(deletes + "DO 0")).await?;
            tx.commit().await.map(|()| names)
        };
        sweep.await.map_err(failure)
    }
}

/// First locks every row without changing it: a transaction always sees its own changes. Then changes
/// each only if a plain read shows its newest version, which the `UPDATE` sees.
fn statements(rows: &[(Key, i64)], wants_tokens: bool, wait: Duration) -> String {
    // Only MariaDB runs the comment, and only it can wait for less than a second.
    let less = if wait.is_zero() { " /*M! - 1 */" } else { "" };
    let [mut locks, mut changes, mut reads] = [const { String::new() }; 3];
    for (key, token) in rows {
        let name = format!("X'{}'", hex::encode(key.as_str()));
        locks += &format!(
            "; INSERT INTO lock_fences (name, touched) VALUES ({name}, UTC_TIMESTAMP(6)) \
             ON DUPLICATE KEY UPDATE token = token"
        );
        changes += &format!(
            "; SELECT MAX(touched) INTO @lock_fences_seen FROM lock_fences WHERE name = {name}\
             ; UPDATE lock_fences SET token = GREATEST(token, {token}), \
             touched = GREATEST(UTC_TIMESTAMP(6), touched + INTERVAL 1 MICROSECOND) \
             WHERE name = {name} AND touched = @lock_fences_seen"
        );
        if wants_tokens {
            reads += &format!("; SELECT token FROM lock_fences WHERE name = {name}");
        }
    }
    format!("{LIMIT_WAIT}{less}{locks}; {RESTORE}{changes}{reads}")
}

/// Restores the session. It succeeds if the error was a timeout that the transaction has survived.
async fn recover(connection: &mut MySqlConnection, error: sqlx::Error) -> Result<(), Failure> {
    let Some(number) = number(&error) else {
        return Err(failure(error));
    };
    let sql = format!("{RESTORE}; SELECT 1 FROM DUAL WHERE @@innodb_rollback_on_timeout");
    let restored = connection.fetch_all(AssertSqlSafe(sql)).await;
    match (number, restored) {
        (LOCK_TIMEOUT, Ok(rows)) if rows.is_empty() => Ok(()),
        (LOCK_TIMEOUT, Ok(_)) => Err(Failure::Retry(
            "it had to wait, and innodb_rollback_on_timeout has rolled it back".into(),
        )),
        (LOCK_TIMEOUT, Err(error)) => Err(failure(error)),
        _ => Err(failure(error)),
    }
}

fn number(error: &sqlx::Error) -> Option<u16> {
    let error = error.as_database_error()?;
    Some(error.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

fn failure(error: sqlx::Error) -> Failure {
    match number(&error) {
        Some(ROW_CHANGED) => Failure::Retry(STALE.into()),
        _ => Failure::by_state(error),
    }
}
