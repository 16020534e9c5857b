//! Renews every lease of one locker, and ends each at its deadline.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::gateway::Gateway;
use super::grant::{Grant, Renewal};
use crate::{LockError, LossKind};
use lock_store::sync::Mutex;

/// Timers stand still while the host is suspended, so the clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

pub(super) struct Renewer {
    epoch: Instant,
    schedule: Mutex<Schedule>,
    earlier: Notify,
}

#[derive(Default)]
struct Schedule {
    /// By time, then by serial number.
    grants: BTreeMap<(Instant, u64), Arc<Grant>>,
    /// When the task next looks by itself.
    asleep_until: Option<Instant>,
    closed: bool,
}

impl Renewer {
    pub(super) fn new(epoch: Instant) -> Self {
        Self {
            epoch,
            schedule: Mutex::default(),
            earlier: Notify::new(),
        }
    }

    /// Brings a grant's entry up to date: adds, moves or, once it has ended, removes it.
    pub(super) fn update(&self, grant: &Arc<Grant>) {
        let mut schedule = self.schedule.lock();
        let id = grant.serial;
        let (old, new) = grant.reschedule(self.epoch);
        if let Some(old) = old {
            schedule.grants.remove(&(old, id));
        }
        let Some(new) = new else { return };
        if schedule.closed {
            drop(schedule);
            return grant.end(LossKind::Shutdown);
        }
        schedule.grants.insert((new, id), grant.clone());
        if schedule.asleep_until.is_none_or(|at| new < at) {
            schedule.asleep_until = Some(new);
            self.earlier.notify_one();
        }
    }

    /// Ends every lease, and each that is granted from now on.
    pub(super) fn close(&self) {
        self.schedule.lock().closed = true;
        self.grants()
            .iter()
            .for_each(|grant| grant.end(LossKind::Shutdown));
    }

    pub(super) fn grants(&self) -> Vec<Arc<Grant>> {
        self.schedule.lock().grants.values().cloned().collect()
    }

    pub(super) async fn run(self: Arc<Self>, gateway: Arc<Gateway>) {
        let (driver, _if_it_panics) = (&gateway.driver, Closing(&self));
        loop {
            let now = driver.now();
            let mut due = Vec::new();
            for grant in self.due(now) {
                match grant.check() {
                    // Its own tickets may be good and a parent's lost.
                    Err(LockError::Lost { kind, .. }) => grant.end(kind),
                    _ => grant.collect_due(now, &mut due),
                }
                self.update(&grant);
            }
            if !due.is_empty() {
                // Nothing here waits for a store, so one slow key delays no other, and no deadline.
                driver.spawn(renew(gateway.clone(), due));
            }
            match self.next_time(now) {
                Some(at) => {
                    let pause = at.saturating_duration_since(driver.now());
                    let _ = timeout(pause.min(LONGEST_SLEEP), self.earlier.notified()).await;
                }
                None => self.earlier.notified().await,
            }
        }
    }

    fn due(&self, now: Instant) -> Vec<Arc<Grant>> {
        let schedule = self.schedule.lock();
        let due = schedule.grants.range(..(now, u64::MAX));
        due.map(|(_, grant)| grant.clone()).collect()
    }

    fn next_time(&self, now: Instant) -> Option<Instant> {
        let mut schedule = self.schedule.lock();
        let first = schedule.grants.first_key_value().map(|(&(at, _), _)| at);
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

/// One attempt at a batch. Whatever it leaves unconfirmed comes due again.
async fn renew(gateway: Arc<Gateway>, batch: Vec<Renewal>) {
    let Gateway {
        store,
        driver,
        outages,
        timeouts,
        ..
    } = &*gateway;
    let tickets = batch.iter().map(|renewal| renewal.ticket.clone()).collect();
    let retry_in = batch
        .iter()
        .map(|renewal| renewal.retry_in)
        .min()
        .unwrap_or_default();
    let mut unanswered: Vec<_> = batch.into_iter().map(Some).collect();
    let sent = driver.now();
    // A little less than the pause, so that the next attempt finds this one overdue.
    let mut replies = store.renew(tickets, retry_in * 3 / 4);
    let take = |renewal: Renewal, reply| {
        outages.note(store.server_of(&renewal.ticket.key), sent, &reply);
        match reply {
            Ok(reply) => renewal.grant.renewed(renewal.index, sent, reply),
            Err(error) => renewal.grant.renewal_failed(error),
        }
    };
    let take_replies = async {
        while let Some((index, reply)) = replies.next().await {
            if let Some(renewal) = unanswered.get_mut(index).and_then(Option::take) {
                take(renewal, reply);
            }
        }
    };
    driver.until(sent + timeouts.request, take_replies).await;
    for renewal in unanswered.into_iter().flatten() {
        take(renewal, Err(timeouts.no_reply()));
    }
}
