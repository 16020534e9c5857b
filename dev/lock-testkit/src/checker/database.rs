//! The counters in PostgreSQL, where `lock_sqlx::fence` guards them. No fault strikes that server.

use std::time::Duration;

use lock_core::Lease;
use sqlx::{PgPool, Postgres};

use super::history::{Event, Write, now};
use super::orders::{Counters, report, report_result};
use crate::Server;
use crate::servers::postgres::{psql, start, url};

/// The checker's side. A counter is the largest value among its writes.
pub(super) struct Database(Server);

impl Database {
    /// `None` if PostgreSQL is not installed.
    pub(super) fn start() -> Option<Self> {
        let server = start(&["fsync=off"])?;
        psql(&server, <Postgres as lock_sqlx::Database>::SETUP);
        let table = "CREATE TABLE writes (id serial, key text, token bigint, value bigint, micros bigint); \
            CREATE INDEX ON writes (key, value)";
        psql(&server, table);
        Some(Self(server))
    }

    pub(super) fn url(&self) -> String {
        url(self.0.addr())
    }

    /// Those that were committed, in order.
    pub(super) fn writes(&self) -> Vec<Write> {
        let rows = psql(
            &self.0,
            "SELECT key, token, value, micros FROM writes ORDER BY id",
        );
        let write = |row: &str| {
            let (key, numbers) = row.split_once('|')?;
            let mut numbers = numbers.split('|').map(|number| number.parse().ok());
            Some(Write {
                key: key.into(),
                token: numbers.next()??,
                value: numbers.next()??,
                at: Duration::from_micros(numbers.next()??),
            })
        };
        let writes = rows
            .lines()
            .map(|row| write(row).expect("it has four columns"));
        writes.collect()
    }

    /// What an operator does after a store has lost its tokens.
    pub(super) fn reset_fences(&self) {
        psql(&self.0, "TRUNCATE lock_fences");
    }
}

/// A client's side.
pub(super) struct Connection {
    pool: PgPool,
    fences: bool,
}

/// A transaction that has read some counters.
pub(super) struct Increment {
    tx: sqlx::Transaction<'static, Postgres>,
    /// Each key, its token and its value.
    read: Vec<(&'static str, i64, i64)>,
}

impl Connection {
    pub(super) fn open(url: &str, counters: Counters) -> Self {
        Self {
            pool: PgPool::connect_lazy(url).expect("the checker wrote the URL"),
            fences: counters == Counters::Sql,
        }
    }

    /// `None` if the fence refuses, or a paused holder's transaction has the key.
    pub(super) async fn read(&self, lease: &Lease, keys: &[&'static str]) -> Option<Increment> {
        let mut tx = self.pool.begin().await.expect("cannot begin");
        if self.fences {
            let fence = lock_sqlx::fence(&mut tx, lease);
            if let Err(error) = fence.wait(Duration::from_millis(100)).await {
                if let lock_core::LockError::Lost { .. } = error {
                    report(Event::Refused);
                }
                report_result(Err(error));
                return None;
            }
        }
        let mut read = Vec::new();
        for &key in keys {
            let value =
                sqlx::query_scalar("SELECT coalesce(max(value), 0) FROM writes WHERE key = $1");
            let value = value.bind(key).persistent(false).fetch_one(&mut *tx).await;
            read.push((
                key,
                lease.token_for(key)? as i64,
                value.expect("cannot read"),
            ));
        }
        Some(Increment { tx, read })
    }
}

impl Increment {
    pub(super) async fn commit(mut self) {
        for (key, token, value) in self.read {
            let insert = sqlx::query("INSERT INTO writes VALUES (DEFAULT, $1, $2, $3 + 1, $4)");
            let insert = insert.bind(key).bind(token).bind(value);
            let insert = insert.bind(now().as_micros() as i64).persistent(false);
            insert.execute(&mut *self.tx).await.expect("cannot write");
        }
        self.tx.commit().await.expect("cannot commit");
    }
}
