//! Folds the pending operations of each key into one write, and repeats it until it fits.
//!
//! The first try is a guess: the row as this locker last saw it, or a free one, at an estimate of the
//! store's clock. The store checks both. A wrong guess brings back the row and the time, so it
//! costs no more than the read that it replaces.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::crowd::Backoff;
use super::epoch::EpochRow;
use super::plan::{Limits, Plan, allowed_lag, lag_for};
use super::table::{Row, Seen, Stamp, Step, Table, Write};
use crate::epoch::Witness;
use crate::errands::timeout;
use crate::sync::{LiveMap, Mutex};
use crate::{Batches, Context, Fault, Op, Reply, StoreError, StoreResult, unix_micros};

/// How many rows without a ticket of ours are remembered: for a backoff, or where a write must name even a
/// free row's version.
const RECENT: usize = 128;

/// After so many lost races, a write that only takes or refreshes places gives way to the others.
const RACES: u32 = 2;

const REFUSES: &str =
    "it answers, but turns down each write to the key although nobody else changes it";
const LOCKED: &str = "it answers, but someone else keeps the key's row locked";

pub(super) struct Keys<T> {
    pub(super) table: T,
    pub(super) context: Context,
    /// Unless the store never forgets.
    pub(super) epoch: Option<EpochRow>,
    /// How late a write may arrive, in microseconds. It is less than a free row is kept, so a stalled
    /// insert cannot bring back a token from before a sweep.
    lateness: i64,
    /// Counts from a random start. A count per row would repeat after a sweep or a failover.
    versions: AtomicI64,
    /// The keys with a write under way.
    busy: LiveMap<Arc<str>, Busy>,
    /// The rows that hold a ticket of this locker, and those of `recent`.
    known: LiveMap<Arc<str>, Known>,
    recent: Mutex<VecDeque<Arc<str>>>,
    /// The operations since the sweeper last looked.
    pub(super) uses: AtomicUsize,
}

#[derive(Default)]
struct Busy {
    batches: Batches<Pending>,
    /// The newest runner whose renewals have had a reply.
    answered: Arc<AtomicU64>,
}

struct Known {
    row: Row,
    /// When this locker's last ticket in it ends, or zero.
    until: u64,
    /// Whether it was last seen by waiters behind or beside other waiters, who will have changed it by the next poll.
    is_far_back: bool,
    backoff: Option<Backoff>,
}

struct Pending {
    op: Op,
    patience: Duration,
    reply: oneshot::Sender<StoreResult<Reply>>,
}

/// How this locker fares in the races for a row.
#[derive(Clone, Copy)]
struct Racing {
    /// For how long the batch has been losing them, once it has lost [`RACES`].
    losing_for: Option<Duration>,
    backs_off: bool,
}

impl<T: Table> Keys<T> {
    pub(super) fn new(table: T, context: Context, idle: Duration) -> Arc<Self> {
        let first_version = context.random.lock().i64(1..1 << 62);
        Arc::new(Self {
            epoch: (table.can_forget() && !context.best_effort).then(EpochRow::default),
            table,
            lateness: (idle / 2).min(2 * context.timeouts.request).as_micros() as i64,
            versions: first_version.into(),
            context,
            busy: LiveMap::default(),
            known: LiveMap::default(),
            recent: Mutex::default(),
            uses: 1.into(),
        })
    }

    fn next_version(&self) -> i64 {
        self.versions.fetch_add(1, Ordering::Relaxed)
    }

    /// The conditions of a write that replaces a row which was read at `now`.
    pub(super) fn write_over(&self, now: i64, row: Option<&Row>) -> Write {
        Write {
            expected: row.map_or(0, |row| row.version),
            etag: row.and_then(|row| row.etag.clone()),
            missing: row.is_none(),
            at: now,
            not_after: now + self.lateness,
            version: self.next_version(),
            ..Write::default()
        }
    }

    /// The time, and the row with this name.
    pub(super) async fn read(&self, name: &str) -> StoreResult<(i64, Option<Row>)> {
        loop {
            let (step, patience) = (Step::read(name.into()), self.context.timeouts.request);
            match self.table.exchange(step, false, patience).await? {
                Some(seen) => return Ok((seen.now, seen.row)),
                None => tokio::time::sleep(Duration::from_millis(2)).await,
            }
        }
    }

    pub(super) async fn apply(self: &Arc<Self>, op: Op, patience: Duration) -> StoreResult<Reply> {
        let (reply, replied) = oneshot::channel();
        self.uses.fetch_add(1, Ordering::Relaxed);
        let key = op.key().clone();
        let new = Pending {
            op,
            patience,
            reply,
        };
        self.change_batches(key, |batches| {
            batches.dismiss_overdue(patience);
            batches.pending.push_back(new);
        });
        let closed = |_| StoreError::unknown("the locker has stopped");
        replied.await.map_err(closed)?
    }

    /// Sees to it that the key has a runner afterwards. One that was dismissed goes on with what it has
    /// taken, and the version check keeps the two apart.
    fn change_batches(self: &Arc<Self>, key: Arc<str>, change: impl FnOnce(&mut Batches<Pending>)) {
        let mut busy = self.busy.lock();
        let Busy { batches, answered } = busy.entry(key.clone()).or_default();
        change(batches);
        if let Some(runner) = batches.hire(1) {
            let run = self.clone().run(key, runner, answered.clone());
            drop(busy);
            tokio::spawn(run);
        }
    }

    /// One step. After a timeout, or once nobody waits for the batch, it goes on listening but holds up no
    /// other operation of the key. Otherwise, on a slow link, each operation would make the next time out.
    async fn exchange(
        self: &Arc<Self>,
        (key, runner): (&Arc<str>, u64),
        batch: &mut [Pending],
        step: Step,
        alone: bool,
        patience: Duration,
    ) -> StoreResult<Option<Seen>> {
        let timeouts = self.context.timeouts;
        // A little less, so that the step after a timeout is sure to find the connection overdue.
        let patience = patience.min(timeouts.request * 19 / 20);
        let seen = self.table.exchange(step, alone, patience);
        let mut seen = pin!(timeouts.for_late_replies().timed(seen));
        let abandoned = async {
            for pending in batch {
                pending.reply.closed().await;
            }
        };
        tokio::select! {
            biased;
            seen = &mut seen => return seen,
            _ = timeout(timeouts.request, abandoned) => {}
        }
        self.change_batches(key.clone(), |batches| batches.dismiss(runner));
        seen.await
    }

    async fn run(self: Arc<Self>, key: Arc<str>, runner: u64, answered: Arc<AtomicU64>) {
        let is_overtaken = || answered.fetch_max(runner, Ordering::Relaxed) > runner;
        while let Some(mut batch) = self.take(&key, runner) {
            let replies = self.settle(&key, runner, &mut batch, is_overtaken).await;
            // What a newer runner has seen of the row still holds.
            if replies.is_err() && answered.load(Ordering::Relaxed) <= runner {
                self.remember(&key, None);
            }
            for (index, pending) in batch.into_iter().enumerate() {
                let reply = replies.as_ref().map(|replies| replies[index]);
                let _ = pending.reply.send(reply.map_err(Clone::clone));
            }
        }
    }

    fn take(&self, key: &str, runner: u64) -> Option<Vec<Pending>> {
        let mut busy = self.busy.lock();
        let batches = &mut busy.get_mut(key)?.batches;
        let batch = batches.take(runner, |pending| std::mem::take(pending).into());
        if batches.is_idle() {
            busy.remove(key);
        }
        batch
    }

    /// Applies the operations that someone still waits for, and leaves those in `batch`.
    async fn settle(
        self: &Arc<Self>,
        key: &Arc<str>,
        runner: u64,
        batch: &mut Vec<Pending>,
        is_overtaken: impl Fn() -> bool,
    ) -> StoreResult<Vec<Reply>> {
        let (name, began) = (self.context.qualify(key), Instant::now());
        let only_enters = batch.iter().all(|p| matches!(p.op, Op::Enter { .. }));
        let (mut row, guesses, backoff) = match self.known.lock().get(key) {
            Some(known) if known.is_far_back && only_enters => (None, false, known.backoff),
            Some(known) => (Some(known.row.clone()), true, known.backoff),
            None => (None, true, None),
        };
        // The time of a read made since the operations were asked for.
        let mut read_at = None;
        let mut stamp = self.epoch.as_ref().and_then(EpochRow::last_seen);
        // Repeating a revocation could end the next holder's lease, so its outcome must be exact.
        let mut alone = batch.iter().any(|p| matches!(p.op, Op::Revoke { .. }));
        let (mut tries, mut lost, mut has_sent_write, mut is_unsure) = (0, 0, false, false);
        // When someone else was last seen to get on with the row.
        let mut moved = began;
        loop {
            batch.retain(|pending| !pending.reply.is_closed());
            let Some(patience) = batch.iter().map(|pending| pending.patience).min() else {
                return Ok(Vec::new());
            };
            let at = read_at.or_else(|| self.table.clock().filter(|_| guesses));
            let racing = Racing {
                losing_for: (lost >= RACES).then(|| began.elapsed()),
                backs_off: backoff.is_some_and(Backoff::lasts),
            };
            let plan = |at| {
                let (row, stamp) = (row.as_ref(), stamp.as_ref());
                self.plan(batch, row, stamp, at, read_at.is_some(), racing)
            };
            let mut plan = match (at.map(plan).transpose(), &self.epoch, &stamp) {
                (Err(witness), Some(epoch), Some(stamp)) if read_at.take().is_some() => {
                    let over = |now, row: Option<&Row>| self.write_over(now, row);
                    let written = epoch.write(&self.table, stamp, witness, over, patience);
                    let written = self.context.timeouts.timed(written).await;
                    written.map_err(|error| doubt(error.before_sending(), has_sent_write))?;
                    None
                }
                (plan, ..) => plan.ok().flatten(),
            };
            // A ticket that is missing may be the work of our own earlier write.
            let replies = plan.iter_mut().flat_map(|plan| &mut plan.replies);
            for (reply, pending) in replies.zip(&*batch) {
                if is_unsure && *reply == Reply::Gone && matches!(pending.op, Op::Leave { .. }) {
                    *reply = Reply::Left;
                }
            }
            if let Some(plan) = plan.take_if(|plan| read_at.is_some() && plan.write.is_none()) {
                let longer = |time| Backoff::after(backoff, time, &self.context);
                let backoff = racing.losing_for.map(longer).or(backoff);
                return Ok(self.finish(key, plan, row, 0, backoff));
            }
            if read_at.is_none() && self.table.allowance().is_some() {
                // Nothing would check the estimate, and the store's clock may have been set back.
                plan.take_if(|plan| plan.ends_a_lease);
            }
            let write = plan.as_mut().and_then(|plan| plan.write.take());
            let new_row = write
                .as_ref()
                .map(|write| Row::new(write.version, write.record.clone()));
            let (name, runner, sent) = (name.clone(), (key, runner), Instant::now());
            let seen = self.exchange(runner, batch, Step { name, write }, alone, patience);
            let seen = seen.await.map_err(|error| doubt(error, has_sent_write))?;
            if let (Some(epoch), Some(seen)) = (&self.epoch, &seen) {
                epoch.saw(seen);
                stamp.clone_from(&seen.stamp);
            }
            has_sent_write |= new_row.is_some();
            is_unsure |= new_row.is_some() && seen.as_ref().is_none_or(|seen| seen.is_unsure);
            let only_renews = batch.iter().all(|p| matches!(p.op, Op::Renew(_)));
            let is_beaten = only_renews && (is_overtaken() || read_at.is_some());
            match (seen, plan) {
                (Some(seen), Some(plan)) if seen.written => {
                    let lag = at
                        .filter(|_| read_at.is_none())
                        .map_or(0, |at| seen.now - at);
                    return Ok(self.finish(key, plan, seen.row.or(new_row), lag, None));
                }
                (Some(seen), plan) => {
                    lost += u32::from(read_at.is_some());
                    // Their senders have sent them again by now, and on a slow link all would race. A
                    // lease counts from the sending, so an old one must not win against the new.
                    if is_beaten && began.elapsed() > patience {
                        return Err(StoreError::unknown("another write came first"));
                    }
                    if let (Some(plan), Some(_)) = (plan, read_at) {
                        answer_tries(batch, plan.tries);
                    }
                    let version = |row: &Row| (row.version, row.etag.clone());
                    if row.as_ref().map(version) != seen.row.as_ref().map(version) {
                        moved = Instant::now();
                    }
                    (row, read_at) = (seen.row, Some(seen.now));
                }
                // Another row of the statement may be the cause.
                (None, _) => (alone, read_at) = (true, None),
            }
            tries += 1;
            if tries > 3 {
                // A row that is locked does not show whether rivals are taking turns at it.
                let (cause, quarters) = read_at.map_or((LOCKED, 3), |_| (REFUSES, 1));
                if moved.elapsed() > self.context.timeouts.request * quarters / 4 {
                    return Err(doubt(StoreError::not_applied(cause), has_sent_write));
                }
                // The row is contended or locked. A slow round trip counts as the pause, since a write
                // that lags behind its read loses to every rival's.
                let pause = self.context.up_to(Duration::from_millis(tries.min(20)));
                tokio::time::sleep_until(sent + pause).await;
            }
        }
    }

    /// Unless `was_read`, the row, the stamp and the time are a guess. It fails if the epoch must be
    /// written first, by this witness.
    fn plan(
        &self,
        batch: &[Pending],
        row: Option<&Row>,
        stamp: Option<&Arc<Stamp>>,
        at: i64,
        was_read: bool,
        racing: Racing,
    ) -> Result<Plan, Witness> {
        let ops = || batch.iter().map(|pending| &pending.op);
        let grace = |witness| stamp.ok_or(witness)?.grace(witness, at);
        let witness = self.epoch.as_ref().map(|epoch| epoch.witness(ops()));
        let left = witness.map_or(Ok(None), grace)?;
        let limits = Limits {
            allowance: self.table.allowance(),
            grace: left,
            capacity: self.table.capacity(),
            gives_way: racing.losing_for.is_some(),
            backs_off: racing.backs_off,
            is_late: racing.losing_for > Some(self.context.timeouts.request / 4),
        };
        let mut plan = Plan::new(ops(), row, at, &self.context.client, limits);
        if plan.restores && left.is_some() {
            grace(Witness::Restores)?;
        }
        if let Some(write) = &mut plan.write {
            write.stamp = stamp.cloned();
            if let Some(grace) = left {
                write.not_after = write.not_after.min(at + grace.left.as_micros() as i64);
            }
            write.version = self.next_version();
            // A time that was read is later than the request, so it shortens no lease however old.
            let lateness = if !was_read {
                allowed_lag(ops()).min(self.lateness)
            } else if ops().all(|op| matches!(op, Op::Renew(_))) {
                self.context.timeouts.for_late_replies().request.as_micros() as i64
            } else {
                self.lateness
            };
            write.not_after = write.not_after.min(at + lateness);
            write.missing = was_read && row.is_none();
        }
        Ok(plan)
    }

    /// The plan was dated up to `lag` microseconds before its operations were asked for.
    fn finish(
        &self,
        key: &Arc<str>,
        plan: Plan,
        row: Option<Row>,
        lag: i64,
        backoff: Option<Backoff>,
    ) -> Vec<Reply> {
        let is_far_back =
            |reply: &Reply| matches!(reply, Reply::Blocked { ahead: 2.., .. } | Reply::Contested);
        let by_version = self.table.allowance().is_some();
        let until = plan
            .ours_until
            .or((by_version || backoff.is_some()).then_some(0));
        let known = row.zip(until).map(|(row, until)| Known {
            row,
            until,
            is_far_back: plan.replies.iter().all(is_far_back),
            backoff,
        });
        self.remember(key, known);
        for id in &plan.wake {
            self.context.wakeups.wake(id);
        }
        let mut replies = plan.replies;
        for reply in &mut replies {
            match reply {
                Reply::Held { ttl, .. } => {
                    let lag = Duration::from_micros(lag.max(0) as u64);
                    *ttl = ttl.saturating_sub(lag.max(lag_for(*ttl)));
                }
                Reply::Blocked { pushed, .. } => {
                    // Stores that check only versions charge for each request, or limit their rate.
                    // So a long wait there is left to the refreshes, as is any wait in a crowd.
                    let is_sparing = plan.backs_off || (by_version && plan.is_settled);
                    *pushed = is_sparing || (plan.has_places && self.table.pushes());
                }
                _ => {}
            }
        }
        replies
    }

    fn remember(&self, key: &Arc<str>, row: Option<Known>) {
        let mut known = self.known.lock();
        let can_guess = self.table.allowance().is_some() || self.table.clock().is_some();
        let Some(row) = row.filter(|row| can_guess || row.backoff.is_some()) else {
            return drop(known.remove(key));
        };
        let mut recent = self.recent.lock();
        if row.until == 0 && !recent.contains(key) {
            recent.push_front(key.clone());
        }
        known.insert(key.clone(), row);
        if let Some(oldest) = recent.remove(RECENT)
            && known.get(&oldest).is_some_and(|row| row.until == 0)
        {
            known.remove(&oldest);
        }
    }

    /// Forgets the rows whose tickets ended without a `Leave`.
    pub(super) fn forget_ended(&self) {
        let now = self.table.clock().map_or_else(unix_micros, |it| it as u64);
        self.known.lock().retain(|_, known| known.until > now);
    }
}

/// They need no write, so they should not wait for one that keeps failing.
fn answer_tries(batch: &mut Vec<Pending>, tries: Vec<(usize, Reply)>) {
    for (index, reply) in tries.into_iter().rev() {
        drop(batch.remove(index).reply.send(Ok(reply)));
    }
}

/// An earlier write may have been made, whatever its reply.
fn doubt(error: StoreError, has_sent_write: bool) -> StoreError {
    match error.fault {
        Fault::NotApplied if has_sent_write => StoreError::unknown(error),
        _ => error,
    }
}
