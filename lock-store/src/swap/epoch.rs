//! Keeps the [epoch](crate::epoch) of a table in the row with the empty name.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::plan::LAST_TIME;
use super::table::{Row, Seen, Stamp, Step, Table, Write};
use crate::epoch::{Epoch, Witness};
use crate::sync::Mutex;
use crate::{Grace, Op, StoreResult};

#[derive(Default)]
pub(super) struct EpochRow {
    last_seen: Mutex<Option<Arc<Stamp>>>,
    has_used_store: AtomicBool,
    writing: tokio::sync::Mutex<()>,
}

impl Stamp {
    /// It fails if the epoch must be written first, by this witness.
    pub(super) fn grace(&self, witness: Witness, now: i64) -> Result<Option<Grace>, Witness> {
        let stored = Epoch::decode(&self.epoch);
        let visited = Epoch::visit(stored.as_ref(), &self.server, witness, now as u64);
        let grace = visited.grace(now as u64);
        (stored == Some(visited)).then_some(grace).ok_or(witness)
    }
}

impl EpochRow {
    pub(super) fn last_seen(&self) -> Option<Arc<Stamp>> {
        self.last_seen.lock().clone()
    }

    pub(super) fn saw(&self, seen: &Seen) {
        let Some(stamp) = &seen.stamp else {
            return;
        };
        *self.last_seen.lock() = Some(stamp.clone());
        if !self.has_used_store.load(Relaxed)
            && let Ok(None) = stamp.grace(Witness::Newcomer, seen.now)
        {
            self.has_used_store.store(true, Relaxed);
        }
    }

    pub(super) fn witness<'a>(&self, ops: impl Iterator<Item = &'a Op>) -> Witness {
        let has_used_store = self.has_used_store.load(Relaxed);
        let witnesses = ops.map(|op| Witness::of(op, has_used_store));
        witnesses.max().unwrap_or(Witness::Newcomer)
    }

    /// Tries once to bring the epoch up to date, unless it has changed since `outdated`.
    pub(super) async fn write(
        &self,
        table: &impl Table,
        outdated: &Stamp,
        witness: Witness,
        write_over: impl FnOnce(i64, Option<&Row>) -> Write,
        patience: Duration,
    ) -> StoreResult<()> {
        let _turn = self.writing.lock().await;
        if self.last_seen().as_deref() != Some(outdated) {
            return Ok(());
        }
        let step = Step::read(String::new());
        let Some(seen) = table.exchange(step, false, patience).await? else {
            return Ok(());
        };
        self.saw(&seen);
        let (now, row) = (seen.now, seen.row.as_ref());
        let stored = row.and_then(|row| Epoch::decode(&row.record));
        let server = seen.stamp.as_ref().map_or("", |stamp| &stamp.server);
        let epoch = Epoch::visit(stored.as_ref(), server, witness, now as u64);
        if stored.as_ref() == Some(&epoch) {
            return Ok(());
        }
        let write = Write {
            record: epoch.encode(),
            free_at: LAST_TIME as i64,
            ..write_over(now, row)
        };
        let step = Step {
            name: String::new(),
            write: Some(write),
        };
        table.exchange(step, false, patience).await?;
        *self.last_seen.lock() = None;
        Ok(())
    }
}
