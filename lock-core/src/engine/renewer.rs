//! Renews every lease of one locker, and ends each at its deadline.
//!
//! No more renewals are under way than the store takes at once. The others wait in a backlog, where they
//! cannot time out, and while that is late no new ticket enters.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::{FusedFuture, OptionFuture, select};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

use super::Moment;
use super::gateway::Gateway;
use super::grant::{Grant, NEVER, Renewal};
use super::heartbeat::Heartbeat;
use super::timetable::Timetable;
use crate::{LockError, LossKind, observe};
use lock_store::sync::Mutex;
use lock_store::{PATIENT, Reply, StoreResult};

/// Timers stand still while the host is suspended, so the clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Renewer {
    schedule: Mutex<Schedule>,
    earlier: Notify,
    heartbeat: Heartbeat,
    /// When the first of the backlog should have been sent, or zero.
    late_from: AtomicU64,
    confirmations: AtomicU64,
}

#[derive(Default)]
struct Schedule {
    timetable: Timetable,
    /// When the task next looks by itself.
    asleep_until: Option<Moment>,
    closed: bool,
}

impl Renewer {
    /// Brings a grant's entry up to date: adds, moves or, once it has ended, removes it.
    pub(super) fn update(&self, grant: &Arc<Grant>) {
        let mut schedule = self.schedule.lock();
        let (next, closed) = (grant.next_visit(), schedule.closed);
        schedule
            .timetable
            .set(grant, if closed { NEVER } else { next });
        if closed {
            drop(schedule);
            grant.end(LossKind::Shutdown);
        } else if next < schedule.asleep_until.unwrap_or(NEVER) {
            schedule.asleep_until = Some(next);
            self.earlier.notify_one();
        }
    }

    /// Removes a grant that has ended. One that only re-enters was never added.
    pub(super) fn forget(&self, grant: &Arc<Grant>) {
        if grant.is_in_timetable() {
            self.schedule.lock().timetable.set(grant, NEVER);
        }
    }

    /// Ends every lease, and each that is granted from now on.
    pub(super) fn close(&self) {
        self.schedule.lock().closed = true;
        self.grants()
            .iter()
            .for_each(|grant| grant.end(LossKind::Shutdown));
    }

    pub(super) fn is_behind(&self, now: Moment) -> bool {
        (1..now).contains(&self.late_from.load(Relaxed))
    }

    pub(super) fn grants(&self) -> Vec<Arc<Grant>> {
        self.due(NEVER)
    }

    pub(super) async fn run(self: Arc<Self>, gateway: Arc<Gateway>) {
        let (driver, _if_it_panics) = (&gateway.driver, Closing(&self));
        let (mut backlog, mut count, mut window) = (BTreeMap::new(), 0u64, None);
        loop {
            let now = driver.moment(driver.now());
            for grant in self.due(now) {
                match grant.check() {
                    // Its caller has stopped asking, and may never release it.
                    Err(_) if grant.is_on_offer() => {
                        (driver.errands).defer(gateway.leaving(grant.surrender(), false, drop));
                    }
                    // Its own tickets may be good and a parent's lost.
                    Err(LockError::Lost { kind, .. }) => grant.end(kind),
                    _ => grant.collect_due(now, |index, latest| {
                        count += 1;
                        backlog.insert((latest, count), (grant.clone(), index));
                    }),
                }
                self.update(&grant);
            }
            let mut awaited = None;
            while !backlog.is_empty() && awaited.is_none() {
                let at_once = gateway.store.at_once();
                let window = window.get_or_insert_with(|| Arc::new(Semaphore::new(at_once)));
                let size = backlog.len().min(at_once / 4);
                let Ok(room) = window.clone().try_acquire_many_owned(size as u32) else {
                    awaited = Some(window.clone().acquire_many_owned(size as u32));
                    continue;
                };
                let start = |(_, (grant, index)): (_, (Arc<Grant>, _))| {
                    let renewal = grant.start_renewal(index, now);
                    self.update(&grant);
                    renewal
                };
                let first = std::iter::from_fn(|| backlog.pop_first()).take(size);
                // Nothing here waits for a store, so one slow key delays no other, and no deadline.
                driver.spawn(self.clone().renew(
                    gateway.clone(),
                    first.filter_map(start).collect(),
                    room,
                ));
            }
            let late_from = backlog.keys().next().map_or(0, |&(latest, _)| latest);
            self.late_from.store(late_from, Relaxed);
            if self.heartbeat.is_due(now) {
                let (renewer, gateway) = (self.clone(), gateway.clone());
                driver.spawn(async move { renewer.beat(&gateway) });
            }
            let until = |at: Moment| at.saturating_sub(driver.moment(driver.now()));
            let pause = self.next_time(now).map(until).map(Duration::from_nanos);
            tokio::select! {
                biased;
                () = self.earlier.notified() => {}
                Some(_) = OptionFuture::from(awaited) => {}
                Some(()) = OptionFuture::from(pause.map(|it| sleep(it.min(LONGEST_SLEEP)))) => {}
            }
        }
    }

    /// Brings forward the renewals that the heartbeat asks for.
    fn beat(&self, gateway: &Gateway) {
        let (store, now) = (&gateway.store, gateway.driver.moment(gateway.driver.now()));
        let stale = self.heartbeat.stale_before(now).and_then(|moment| {
            let schedule = self.schedule.lock();
            let mut grants = schedule.timetable.until(NEVER);
            grants.find(|it| it.was_confirmed_before(moment)).cloned()
        });
        let beats = stale.is_some();
        if beats && store.epochs() == 0 {
            return self.heartbeat.stop();
        } else if beats {
            self.heartbeat.note_beat(now);
        }
        let (news, mut beaten) = (self.heartbeat.take_news(now), HashSet::new());
        let grants = match !news.is_empty() || beats && store.epochs() > 1 {
            true => self.grants(),
            false => stale.into_iter().collect(),
        };
        let mut takes = |key: &str, confirmed| {
            let epoch = store.epoch_of(key);
            let has_news = news.get(&epoch).is_some_and(|&began| confirmed <= began);
            beats && beaten.insert(epoch) || has_news
        };
        for grant in grants.iter().filter(|grant| grant.hurry(now, &mut takes)) {
            self.update(grant);
        }
    }

    fn due(&self, now: Moment) -> Vec<Arc<Grant>> {
        self.schedule.lock().timetable.until(now).cloned().collect()
    }

    fn next_time(&self, now: Moment) -> Option<Moment> {
        let mut schedule = self.schedule.lock();
        let first = schedule.timetable.first();
        // A time is kept even if its grant has gone, or each short lease would wake this task again.
        let planned = schedule.asleep_until.filter(|&at| at > now);
        schedule.asleep_until = first.into_iter().chain(planned).min();
        schedule.asleep_until
    }
}

/// Nothing would renew or end the leases of a task that has stopped.
struct Closing<'a>(&'a Renewer);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.close();
        }
    }
}

impl Renewer {
    /// One attempt at a batch. Whatever it leaves unconfirmed comes due again.
    async fn renew(
        self: Arc<Self>,
        gateway: Arc<Gateway>,
        batch: Vec<Renewal>,
        room: OwnedSemaphorePermit,
    ) {
        if batch.is_empty() {
            return;
        }
        let Gateway {
            store,
            driver,
            timeouts,
            ..
        } = &*gateway;
        let tickets = batch.iter().map(|renewal| renewal.ticket.clone()).collect();
        let retry_in = batch
            .iter()
            .map(|renewal| renewal.retry_in)
            .min()
            .unwrap_or_default();
        let unanswered = Mutex::new(Vec::from_iter(batch.into_iter().map(Some)));
        let sent = driver.now();
        // A little less than the pause, so that the next attempt finds this one overdue.
        let mut replies = store.renew(tickets, retry_in * 3 / 4);
        let room = Mutex::new(Some(room));
        let take = |renewal: &Renewal, reply: StoreResult<Reply>| {
            let room = room.lock().as_mut().and_then(|room| room.split(1));
            self.heartbeat.note_outcome(reply.is_err());
            self.confirmations.fetch_add(reply.is_ok().into(), Relaxed);
            let Ok(Reply::Recovering { grace, .. }) = reply else {
                return take_reply(&gateway, renewal, sent, reply);
            };
            let epoch = store.epoch_of(&renewal.ticket.key);
            let (sent, now) = (driver.moment(sent), driver.moment(driver.now()));
            if self.heartbeat.note_grace(epoch, grace, sent, now) {
                driver.report(observe::reclaiming);
            }
            driver.spawn(reclaim(gateway.clone(), renewal.clone()).map(|()| drop(room)));
        };
        let is_late = AtomicBool::new(false);
        let take_replies = async {
            while let Some((index, reply)) = replies.next().await {
                let renewal = unanswered.lock().get_mut(index).and_then(Option::take);
                if let Some(renewal) = renewal.filter(|_| reply.is_ok() || !is_late.load(Relaxed)) {
                    take(&renewal, reply);
                }
            }
        };
        let mut take_replies = pin!(take_replies.fuse());
        {
            let mut in_time = pin!(driver.until(sent + timeouts.request, &mut take_replies));
            let mut heard = self.confirmations.load(Relaxed);
            while (driver.until(driver.after(retry_in), &mut in_time).await).is_none() {
                // A store that answers nothing may be behind a dead connection, so the next attempt needs room.
                let before = std::mem::replace(&mut heard, self.confirmations.load(Relaxed));
                room.lock().take_if(|_| heard == before);
            }
        }
        room.lock().take();
        is_late.store(true, Relaxed);
        let overdue = Vec::from_iter(unanswered.lock().iter().flatten().cloned());
        for renewal in &overdue {
            take(renewal, Err(timeouts.no_reply()));
        }
        if !take_replies.is_terminated() {
            // A late reply extends a lease as well as any, and some stores read before they write.
            let latest = sent + 2 * timeouts.for_late_replies().request;
            let all_end = async {
                for renewal in &overdue {
                    renewal.grant.ended().await;
                }
            };
            driver
                .until(latest, select(take_replies, pin!(all_end)))
                .await;
        }
    }
}

async fn reclaim(gateway: Arc<Gateway>, renewal: Renewal) {
    if let Some(op) = renewal.grant.reclaim(renewal.index) {
        let sent = gateway.driver.now();
        let reply = gateway.apply(op, PATIENT).await;
        take_reply(&gateway, &renewal, sent, reply);
    }
}

fn take_reply(gateway: &Gateway, renewal: &Renewal, sent: Instant, reply: StoreResult<Reply>) {
    let server = gateway.store.server_of(&renewal.ticket.key);
    gateway.outages.note(server, sent, &reply);
    match reply {
        Ok(reply) => renewal.grant.renewed(renewal.index, sent, reply),
        Err(error) => renewal.grant.renewal_failed(error),
    }
}
