//! What the SQL stores share: a row per key, under the compare-and-swap driver.
//!
//! `pool` folds the writes of many keys into one statement. A dialect only spells the statements.

#![allow(
    missing_docs,
    missing_debug_implementations,
    reason = "it is no public API"
)]

pub mod dialect;
mod pool;
pub mod security;
pub mod settings;

use std::sync::Arc;
use std::time::Duration;

use lock_store::swap::{self, Page, Seen, Step, Table};
use lock_store::{Context, Diagnosis, Store, StoreResult};

use self::dialect::{Dialect, EPOCH, PAGE, escape, unescape};
use self::pool::Pool;
use self::settings::Settings;

struct SqlTable<D: Dialect>(Arc<Pool<D>>);

pub async fn open(
    dialect: impl Dialect,
    settings: Settings,
    context: Context,
) -> StoreResult<Arc<dyn Store>> {
    let table = SqlTable(Pool::new(dialect, settings.pool, context.clone()));
    // It connects, and reads the clock too.
    swap::sweep(&table, None, settings.sweep_after).await?;
    Ok(swap::store(table, context, settings.sweep_after))
}

impl<D: Dialect> Table for SqlTable<D> {
    async fn exchange(
        &self,
        mut step: Step,
        alone: bool,
        patience: Duration,
    ) -> StoreResult<Option<Seen>> {
        step.name = match &*step.name {
            "" => EPOCH.into(),
            name => escape(name),
        };
        if let Some(holders) = step.write.as_mut().and_then(|write| write.holders.as_mut()) {
            *holders = escape(holders);
        }
        self.0.exchange(step, alone, patience).await
    }

    fn clock(&self) -> Option<i64> {
        Some(self.0.estimate_clock())
    }

    fn can_forget(&self) -> bool {
        D::CAN_FORGET
    }

    /// It walks the primary key, because an index on `free_at` would cost every write.
    async fn page(
        &self,
        prefix: &str,
        cursor: Option<String>,
    ) -> StoreResult<(Page, Option<String>)> {
        let prefix = escape(prefix);
        let from = cursor.as_ref().unwrap_or(&prefix);
        let read = async |connection: &mut _| self.0.dialect.page(connection, from).await;
        let mut page = self.0.chore(read).await?;
        self.0.set_clock(page.now);
        // The least name after a full page. No name holds a NUL.
        let next = page
            .rows
            .get(PAGE - 1)
            .map(|last| format!("{}\u{1}", last.name));
        page.rows
            .iter_mut()
            .for_each(|row| row.name = unescape(&row.name));
        Ok((page, next.filter(|next| next.starts_with(&prefix))))
    }

    async fn delete(&self, names: Vec<String>, before: i64) -> StoreResult<()> {
        let names: Vec<_> = names.iter().map(|name| escape(name)).collect();
        let delete = async |on: &mut _| self.0.dialect.delete(on, &names, before).await;
        self.0.chore(delete).await
    }

    async fn diagnose(&self) -> StoreResult<Diagnosis> {
        let diagnose = async |on: &mut _| self.0.dialect.diagnose(on).await;
        self.0.chore(diagnose).await
    }

    fn rest(&self) {
        self.0.close_idle();
        self.0.dialect.rest();
    }

    fn pushes(&self) -> bool {
        self.0.dialect.pushes()
    }
}
