//! Renews every lease of one locker, and ends each at its deadline.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Moment;
use super::gateway::Gateway;
use super::grant::{Grant, NEVER, Renewal};
use super::wheel::Wheel;
use crate::{LockError, LossKind};
use lock_store::sync::Mutex;

/// Timers stand still while the host is suspended, so the clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Renewer {
    schedule: Mutex<Schedule>,
    earlier: Notify,
}

#[derive(Default)]
struct Schedule {
    wheel: Wheel,
    /// When the task next looks by itself.
    asleep_until: Option<Moment>,
    closed: bool,
}

impl Renewer {
    /// Brings a grant's entry up to date: adds, moves or, once it has ended, removes it.
    pub(super) fn update(&self, grant: &Arc<Grant>) {
        let mut schedule = self.schedule.lock();
        let (next, closed) = (grant.next_visit(), schedule.closed);
        schedule.wheel.set(grant, if closed { NEVER } else { next });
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
        if grant.position.is_set() {
            self.schedule.lock().wheel.set(grant, NEVER);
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
        self.due(NEVER)
    }

    pub(super) async fn run(self: Arc<Self>, gateway: Arc<Gateway>) {
        let (driver, _if_it_panics) = (&gateway.driver, Closing(&self));
        loop {
            let now = driver.moment(driver.now());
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
                    let pause =
                        Duration::from_nanos(at.saturating_sub(driver.moment(driver.now())));
                    let _ = timeout(pause.min(LONGEST_SLEEP), self.earlier.notified()).await;
                }
                None => self.earlier.notified().await,
            }
        }
    }

    fn due(&self, now: Moment) -> Vec<Arc<Grant>> {
        self.schedule.lock().wheel.until(now).cloned().collect()
    }

    fn next_time(&self, now: Moment) -> Option<Moment> {
        let mut schedule = self.schedule.lock();
        let first = schedule.wheel.first();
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
