//! What holds on every database.

mod attribute;
mod fencing;
mod locking;
pub(super) mod processes;
mod table;

use std::time::Duration;

use lock_core::{LockError, Locker};
use lock_sqlx::{fence, lock, lock_all, setup, sweep};
use lock_testkit::PATIENCE;
use sqlx::{AssertSqlSafe, Executor, Pool, Row, Transaction};
use tokio::time::{sleep, timeout};

use super::{Db, HAS_ROW_LOCKS, LEVELS, PLAIN, SESSION, SNAPSHOT, new_database, options};
use crate::assert_fails;
use crate::child::{self, Child};

const NOW: Duration = Duration::ZERO;

/// A database of a test's own, with a counter.
pub(super) struct Bank {
    pub(super) url: String,
    pub(super) pool: Pool<Db>,
}

impl Bank {
    pub(super) async fn new() -> Option<Self> {
        Some(Self::at(new_database().await?).await)
    }

    pub(super) async fn at(url: String) -> Self {
        let pool = connect(&url, 4).await;
        setup(&pool).await.unwrap();
        let counter = "CREATE TABLE counter (n BIGINT NOT NULL); INSERT INTO counter VALUES (0)";
        pool.execute(counter).await.unwrap();
        Self { url, pool }
    }

    pub(super) async fn begin(&self) -> Transaction<'static, Db> {
        self.pool.begin().await.unwrap()
    }

    pub(super) async fn holding(&self, key: &str) -> Transaction<'static, Db> {
        let mut tx = self.begin().await;
        lock(&mut tx, key).await.unwrap();
        tx
    }

    async fn is_free(&self, key: &str) -> bool {
        let mut tx = self.begin().await;
        let locked = lock(&mut tx, key).wait(NOW).await;
        tx.rollback().await.unwrap();
        locked.is_ok() || assert_fails!(locked, Busy).is_empty()
    }

    async fn count(&self) -> i64 {
        read(&self.pool).await.unwrap()
    }
}

pub(super) async fn connect(url: &str, connections: u32) -> Pool<Db> {
    let pool = sqlx::pool::PoolOptions::new().max_connections(connections);
    pool.connect_with(options(url)).await.unwrap()
}

async fn read<'a>(on: impl Executor<'a, Database = Db>) -> sqlx::Result<i64> {
    on.fetch_one("SELECT n FROM counter").await?.try_get(0)
}

async fn write<'a>(on: impl Executor<'a, Database = Db>, n: i64) -> sqlx::Result<()> {
    let sql = format!("UPDATE counter SET n = {n}");
    on.execute(AssertSqlSafe(sql)).await.map(drop)
}

async fn increment(tx: &mut Transaction<'_, Db>) -> sqlx::Result<()> {
    let n = read(&mut **tx).await?;
    write(&mut **tx, n + 1).await
}

/// The settings of the session that a lock may touch.
async fn settings<'a>(on: impl Executor<'a, Database = Db>) -> String {
    on.fetch_one(SESSION[1]).await.unwrap().get_unchecked(0)
}
