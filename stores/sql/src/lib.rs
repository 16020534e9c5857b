//! The SQL store: a row per key, computed by the client and written under a version check.
//!
//! `plan` turns operations into a write, `keys` folds the operations of one key, and `pool` folds the
//! writes of many keys into one statement. A dialect only spells the statements.

#![allow(
    missing_docs,
    missing_debug_implementations,
    reason = "it is no public API"
)]

mod contention;
pub mod dialect;
mod keys;
mod plan;
mod pool;
pub mod settings;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

use self::dialect::{Dialect, escape, unescape};
use self::keys::Keys;
use self::pool::Pool;
use self::settings::Settings;
use lock_store::LockInfo;
use lock_store::{Context, Diagnosis, Op, ROUND_TRIP, Record, Reply, Store, StoreResult, report};

struct SqlStore<D: Dialect> {
    keys: Arc<Keys<D>>,
    _sweeper: AbortOnDropHandle<()>,
}

pub async fn open<D: Dialect>(
    dialect: D,
    settings: &Settings,
    context: Context,
) -> StoreResult<Arc<dyn Store>> {
    let pool = Pool::open(dialect, settings.pool).await?;
    let idle = settings.sweep_after;
    // One step now: it reads the clock, and makes short-lived processes clean up too.
    sweep_step(&pool, "", idle).await?;
    let keys = Keys::new(pool, context, idle);
    let _sweeper = AbortOnDropHandle::new(tokio::spawn(sweep(keys.clone(), idle)));
    Ok(Arc::new(SqlStore { keys, _sweeper }))
}

async fn sweep<D: Dialect>(keys: Arc<Keys<D>>, idle: Duration) {
    loop {
        tokio::time::sleep(idle / 2).await;
        keys.forget_ended();
        let mut next = Some(String::new());
        while let Some(from) = next {
            next = sweep_step(&keys.pool, &from, idle)
                .await
                .map_err(|error| report!(warn, %error, "cannot sweep idle lock rows"))
                .unwrap_or(None);
        }
    }
}

/// Deletes the idle rows of one page, and returns where the next page starts.
///
/// It walks the primary key, because an index on `free_at` would cost every write.
async fn sweep_step<D: Dialect>(
    pool: &Pool<D>,
    from: &str,
    idle: Duration,
) -> StoreResult<Option<String>> {
    let page = pool.page(from).await?;
    let (next, before) = (page.next(), page.now - idle.as_micros() as i64);
    let rows = page.rows.into_iter().filter(|row| row.free_at < before);
    let names: Vec<_> = rows.map(|row| row.name).collect();
    // Locks work without the right to delete.
    if !names.is_empty()
        && let Err(error) = pool.delete(&names, before).await
    {
        report!(warn, %error, "cannot delete idle lock rows");
        return Ok(None);
    }
    Ok(next)
}

impl<D: Dialect> Store for SqlStore<D> {
    fn apply(&self, op: Op, patience: Duration) -> BoxFuture<'_, StoreResult<Reply>> {
        self.keys.apply(op, patience.min(ROUND_TRIP)).boxed()
    }

    fn list<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, StoreResult<Vec<LockInfo>>> {
        let list = async move {
            let context = &self.keys.context;
            let prefix = escape(&context.qualify(prefix));
            let (mut holders, mut next) = (Vec::new(), Some(prefix.clone()));
            while let Some(from) = next {
                let page = self.keys.pool.page(&from).await?;
                next = page.next().filter(|next| next.starts_with(&prefix));
                for row in &page.rows {
                    if row.name.starts_with(&prefix)
                        && let Some(key) = context.unqualify(&unescape(&row.name))
                    {
                        match Record::decode(row.record.as_bytes()) {
                            Some(record) => holders.extend(record.holders(key, page.now as u64)),
                            None => holders.push(lock_store::foreign_holder(key.into())),
                        }
                    }
                }
            }
            Ok(holders)
        };
        list.boxed()
    }

    fn diagnose(&self) -> BoxFuture<'_, StoreResult<Diagnosis>> {
        self.keys.pool.diagnose().boxed()
    }
}
