//! Runs the [lines](super::line): a call's wait in one, and the requests of each of its tickets.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::oneshot;

use super::Engine;
use super::gateway::{Confirmation, Unclaimed};
use super::grant::valid_until;
use super::line::{Answer, Duty, Line, Refusal, Stage, Waiter};
use super::retry_delay::RetryDelay;
use super::sighting::Sighting;
use super::wanted::Wanted;
use crate::{Key, LockError};
use lock_store::{Fault, Listener, Reply, StoreError, Ticket};

/// The most waiters in one line.
const WAITERS: usize = 10_000;

/// How often a call that does not wait asks again while rivals ask at the same moment.
const ROUNDS: u32 = 8;

const RECOVERING: &str = "it has restarted, failed over or lost data, and grants nothing for a few \
    seconds while holders reclaim their locks";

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
        let join = |line: &mut Line<_>| {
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
        let answer = loop {
            let mut next = wanted.deadline.get();
            if only_tries || next <= now {
                if ended.replace(next) != Some(next) {
                    self.change_line(&key.text, |line| line.end_wait(in_line.2, now));
                }
                // A grace may yet put the deadline off.
                next = now + self.context.timeouts.request / 16;
            }
            match self.driver.until(next, &mut answered).await {
                Some(answer) => break answer,
                None => now = self.driver.now().max(next),
            }
        };
        std::mem::forget(in_line);
        let answer: Answer<_> = answer.unwrap_or(Err(Some(LockError::ShuttingDown {})));
        answer.map_err(|error| error.unwrap_or_else(|| wanted.terms.busy(key)))
    }

    fn change_line<T>(
        self: &Arc<Self>,
        key: &Arc<str>,
        change: impl FnOnce(&mut Line<Confirmation>) -> T,
    ) -> T {
        self.change_line_then(key, false, change)
    }

    /// Starts the tickets that the change calls for. Only a new call starts one `in_place`, or each
    /// grant on a store that answers at once would start the next, ever deeper in the stack.
    fn change_line_then<T>(
        self: &Arc<Self>,
        key: &Arc<str>,
        in_place: bool,
        change: impl FnOnce(&mut Line<Confirmation>) -> T,
    ) -> T {
        let mut lines = self.lines.lock();
        let mut entry = match lines.entry(key.clone()) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Line::default()),
        };
        let line = entry.get_mut();
        let (had_retries, output) = (line.retries.is_some(), change(line));
        let new_ticket = |wanted: &Wanted| self.ticket(key, &wanted.terms, &wanted.owner);
        let tickets = line.review(&self.context.wakeups, self.driver.now, new_ticket);
        let has_new_retries = line.retries.is_some() && !had_retries;
        if line.is_empty() {
            entry.remove();
        }
        drop(lines);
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
        let forget = |line: &mut Line<_>| {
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
            let Some(mut pending) = self.ask_until_done(&ticket, pending).await else {
                return;
            };
            let leaving = self.gateway.leaving([pending.claim()].into(), false, drop);
            self.change_line(&ticket.key, |line| line.start_leaving(&ticket));
            // An outage can take long, and must not keep the locker.
            let engine = Arc::downgrade(&self);
            drop(self);
            Box::pin(leaving).await;
            if let Some(engine) = engine.upgrade() {
                let remove = |line: &mut Line<_>| line.remove(&ticket, &engine.context.wakeups);
                engine.change_line(&ticket.key, remove);
            }
            drop(work);
        }
    }

    /// Returns the ticket unless a waiter has taken it.
    async fn ask_until_done(
        self: &Arc<Self>,
        ticket: &Arc<Ticket>,
        mut pending: Unclaimed,
    ) -> Option<Unclaimed> {
        let (key, wakeups, timeout) = (
            &ticket.key,
            &self.context.wakeups,
            self.context.timeouts.request,
        );
        let duty = || {
            self.lines
                .lock()
                .get(key)
                .map_or(Duty::Leave, |line| line.duty(ticket))
        };
        let (heard, mut listener) = (wakeups.moment(), None::<Listener>);
        let listen = || wakeups.listen(ticket, heard);
        let (mut delay, mut failing_since, mut has_queued) =
            (RetryDelay::new(ticket, &self.context), None, false);
        loop {
            let is_unwanted = async {
                while duty() != Duty::Leave {
                    listener.get_or_insert_with(listen).woken().await;
                }
            };
            let room = tokio::select! {
                biased;
                room = self.gateway.room_for(&pending) => room,
                () = is_unwanted => return Some(pending),
            };
            let queue = match duty() {
                Duty::Leave => return Some(pending),
                duty => duty == Duty::Queue,
            };
            let (sent, mut is_behind) = (self.driver.now(), false);
            let reply =
                if !pending.may_be_stored() && self.renewer.is_behind(self.driver.moment(sent)) {
                    let outage = self.gateway.outage(key);
                    is_behind = outage.is_none();
                    drop(room);
                    Err(StoreError::not_applied(outage.unwrap_or_default()))
                } else {
                    self.gateway.enter(&mut pending, queue, (room, sent)).await
                };
            let (now, was_failing) = (self.driver.now(), failing_since.take());
            has_queued |= queue;
            let mut refusal = Refusal {
                error: None,
                sent,
                is_final: !queue,
                stands: queue,
                polls: false,
                has_rivals: false,
            };
            // A slow reply leaves too little time to renew. A repeated `Enter` starts anew.
            let is_in_time = |ttl| match was_failing {
                None => now < sent + ttl / 2,
                Some(_) => now < valid_until(sent, ttl),
            };
            let reply = reply.and_then(|reply| match reply {
                Reply::Held { ttl, .. } if !is_in_time(ttl) => Err(StoreError::unknown(
                    "its replies take longer than the ttl: raise `ttl`",
                )),
                reply => Ok(reply),
            });
            let fail = |error| self.change_line(key, |line| line.fail_newest(ticket, error));
            let is_contested = matches!(reply, Ok(Reply::Contested));
            let mut pause = match reply {
                Ok(Reply::Held { token, ttl }) => {
                    let taken = self.change_line(key, |line| {
                        let waiter = line.take_oldest(ticket)?;
                        line.remove(ticket, wakeups);
                        Some(waiter)
                    });
                    let Some(waiter) = taken else {
                        return Some(pending);
                    };
                    drop(waiter.answer.send(Ok(Confirmation {
                        pending,
                        token,
                        sent,
                        ttl,
                    })));
                    return None;
                }
                Ok(Reply::Blocked {
                    ahead,
                    pushed,
                    time_left,
                    held_for,
                }) => {
                    self.change_line(key, |line| line.holders.note(sent, now, held_for));
                    (refusal.polls, refusal.has_rivals) =
                        (!pushed, ahead > 1 || delay.races_lost > 0);
                    delay.blocked(now, ahead, time_left)
                }
                Ok(Reply::Contested) => {
                    let pause = delay.contested(now - sent);
                    refusal.has_rivals = true;
                    // Rivals who try only once would all leave a free key alone.
                    if !has_queued && delay.races_lost < ROUNDS && now - sent < timeout / 16 {
                        tokio::time::sleep(pause.min(timeout / 16)).await;
                        continue;
                    }
                    pause
                }
                Ok(Reply::Recovering { grace, is_taken }) => {
                    let holders = self.change_line(key, |line| {
                        line.excuse(grace, is_taken, now);
                        line.holders.ttl()
                    });
                    if let Some(ttl) = holders
                        && Box::pin(self.gateway.send(ticket.stand_in(ttl)))
                            .await
                            .is_ok()
                    {
                        self.change_line(key, |line| line.holders = Sighting::default());
                    }
                    refusal.error =
                        (!is_taken).then(|| self.error(StoreError::not_applied(RECOVERING)));
                    refusal.stands = false;
                    delay.blocked(now, 1, Some(grace.left))
                }
                Ok(Reply::Full) => {
                    let reason =
                        "the store's record of it has room for no more holders and waiters";
                    fail(LockError::overloaded(key, reason));
                    return Some(pending);
                }
                Ok(Reply::Revoked | Reply::Left | Reply::Gone) => {
                    tokio::time::sleep(delay.failed()).await;
                    return Some(pending);
                }
                Err(error) if !error.is_transient() => {
                    fail(self.error(error));
                    return Some(pending);
                }
                Err(error) => {
                    let since = *failing_since.insert(was_failing.unwrap_or(sent));
                    // One more try at once: an idle connection may have been closed under us.
                    if was_failing.is_none() {
                        continue;
                    }
                    // Each may have renewed a grant that nobody hears of.
                    let gives_up =
                        error.fault == Fault::Unknown && now >= since + ticket.waiting_ttl();
                    let reason = "the store can hardly renew the leases that this locker has: hold fewer, or raise `ttl`";
                    refusal.error = Some(match is_behind {
                        true => LockError::overloaded(key, reason),
                        false => self.error(error),
                    });
                    (refusal.is_final, refusal.stands) = (true, true);
                    if gives_up {
                        self.change_line(key, |line| line.refuse(ticket, refusal, now));
                        return Some(pending);
                    }
                    delay.failed()
                }
            };
            let has_failed = failing_since.is_some();
            if self.change_line(key, |line| line.refuse(ticket, refusal, now)) {
                pause = pause.min(delay.poll());
            }
            let rest = async {
                while duty() == Duty::Queue && (queue || has_failed) {
                    listener.get_or_insert_with(listen).woken().await;
                    // Rivals wake each other as they give way, and would race again.
                    if !is_contested {
                        break;
                    }
                }
            };
            self.driver.until(now + pause, rest).await;
        }
    }
}
