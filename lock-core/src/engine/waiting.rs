//! Runs the [lines](super::line): a call's wait in one, and the life of each of its tickets.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::oneshot;

use super::Engine;
use super::asking::Asking;
use super::explaining::long_wait;
use super::gateway::{Confirmation, Unclaimed};
use super::line::{Answer, Line, Stage, Waiter};
use super::retry_delay::FIRST_POLL;
use super::wanted::Wanted;
use crate::{Key, LockError};
use lock_store::Ticket;

/// The most waiters in one line.
const WAITERS: usize = 10_000;

/// Takes its waiter out of the line when dropped.
struct InLine<'a>(&'a Arc<Engine>, &'a Arc<str>, u64);

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        let Self(engine, key, number) = *self;
        engine.change_line(key, |line| line.give_up(number, engine.driver.now()));
    }
}

impl Engine {
    /// Waits for one key, or with `only_tries` asks for it once, whatever the deadline.
    pub(super) async fn wait_for(
        self: &Arc<Self>,
        key: &Key,
        wanted: &Arc<Wanted>,
        only_tries: bool,
    ) -> Result<Confirmation, LockError> {
        let ((answer, mut answered), since) = (oneshot::channel(), self.driver.now());
        let deadline = wanted.deadline.get();
        let is_try = only_tries || deadline <= since;
        let join = |line: &mut Line| {
            let number = self.numbers_issued.fetch_add(1, Relaxed);
            let waiter = Waiter {
                number,
                wanted: wanted.clone(),
                since,
                stage: if is_try { Stage::Tries } else { Stage::Waits },
                is_excusable: !only_tries,
                retries: 0,
                answer,
            };
            (line.waiters() < WAITERS).then(|| line.join(waiter))?;
            Some(InLine(self, &key.text, number))
        };
        let Some(in_line) = self.change_line_then(&key.text, true, join) else {
            let reason = "too many callers in this process wait for it: shed load, or lower `wait`";
            return Err(LockError::overloaded(key, reason));
        };
        let (mut now, mut ended) = (since, is_try.then_some(deadline));
        let mut long = Some(since + long_wait(wanted));
        let answer = loop {
            let mut next = wanted.deadline.get();
            if long.take_if(|long| *long <= now && now < next).is_some() {
                self.report_wait(key, wanted, now - since);
            }
            if only_tries || next <= now {
                if ended.replace(next) != Some(next) {
                    self.change_line(&key.text, |line| line.end_wait(in_line.2, now));
                }
                // A grace may yet put the deadline off.
                next = now + self.context.timeouts.request / 16;
            } else if let Some(long) = long {
                next = next.min(long);
            }
            match self.driver.until(next, &mut answered).await {
                Some(answer) => break answer,
                None => now = self.driver.now().max(next),
            }
        };
        std::mem::forget(in_line);
        let answer: Answer = answer.unwrap_or(Err(Some(LockError::ShuttingDown {})));
        answer.map_err(|error| error.unwrap_or_else(|| wanted.terms.busy(key)))
    }

    pub(super) fn change_line<T>(
        self: &Arc<Self>,
        key: &Arc<str>,
        change: impl FnOnce(&mut Line) -> T,
    ) -> T {
        self.change_line_then(key, false, change)
    }

    /// Starts the tickets that the change calls for. Only a new call starts one `in_place`, or each
    /// grant on a store that answers at once would start the next, ever deeper in the stack.
    fn change_line_then<T>(
        self: &Arc<Self>,
        key: &Arc<str>,
        in_place: bool,
        change: impl FnOnce(&mut Line) -> T,
    ) -> T {
        let mut lines = self.lines.lock();
        let mut entry = match lines.entry(key.clone()) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Box::default()),
        };
        let line = entry.get_mut();
        let (had_retries, output) = (line.retries.is_some(), change(line));
        let new_ticket = |wanted: &Wanted| self.ticket(key, &wanted.terms, &wanted.owner);
        let tickets = line.review(&self.context.wakeups, self.driver.now, new_ticket);
        let has_new_retries = line.retries.is_some() && !had_retries;
        let new_poller = line.new_poller.take();
        if line.is_empty() {
            entry.remove();
        }
        drop(lines);
        if let Some(ticket) = new_poller {
            let wakeups = self.context.wakeups.clone();
            // Its request would hold up the release of a grant that is brief.
            self.driver.errands.defer(async move {
                tokio::time::sleep(FIRST_POLL).await;
                wakeups.wake(&ticket.id);
            });
        }
        if has_new_retries {
            (self.driver.errands).defer(self.clone().forget_retries(key.clone()));
        }
        for ticket in tickets {
            match in_place {
                true => self.driver.errands.start(self.clone().tend(ticket)),
                false => self.driver.errands.defer(self.clone().tend(ticket)),
            }
        }
        output
    }

    async fn forget_retries(self: Arc<Self>, key: Arc<str>) {
        let forget = |line: &mut Line| {
            line.retries.take_if(|it| it.until <= self.driver.now());
            Some(line.retries.as_ref()?.until)
        };
        while let Some(later) = self.change_line(&key, forget) {
            self.driver.sleep_until(later).await;
        }
    }

    /// The life of one ticket, until it is granted or has left the store.
    fn tend(self: Arc<Self>, ticket: Arc<Ticket>) -> impl Future<Output = ()> + Send + 'static {
        let work = self.gateway.work.token();
        async move {
            let pending = Unclaimed::new(&self.gateway, &ticket);
            let Some(mut pending) = Asking::new(&self, &ticket).run(pending).await else {
                return;
            };
            let leaving = self.gateway.leaving([pending.claim()].into(), false, drop);
            self.change_line(&ticket.key, |line| line.start_leaving(&ticket));
            // An outage can take long, and must not keep the locker.
            let engine = Arc::downgrade(&self);
            drop(self);
            Box::pin(leaving).await;
            if let Some(engine) = engine.upgrade() {
                engine.change_line(&ticket.key, |line| line.remove(&ticket));
            }
            drop(work);
        }
    }
}
