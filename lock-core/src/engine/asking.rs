//! The requests of one ticket, for as long as its line has a use for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Engine;
use super::gateway::{Confirmation, RECOVERING, Unclaimed};
use super::grant::valid_until;
use super::line::{Duty, Line, Refusal};
use super::retry_delay::RetryDelay;
use super::sighting::Sighting;
use crate::LockError;
use lock_store::{Fault, Grace, Listener, Op, Reply, StoreError, StoreResult, Ticket};

/// How often a call that does not wait asks again while rivals ask at the same moment.
const ROUNDS: u32 = 8;

const SLOW: &str = "its replies take longer than the ttl: raise `ttl`";
const FULL: &str = "the store's record of it has room for no more holders and waiters";
const BEHIND: &str =
    "the store can hardly renew the leases that this locker has: hold fewer, or raise `ttl`";

pub(super) struct Asking<'a> {
    engine: &'a Arc<Engine>,
    ticket: &'a Arc<Ticket>,
    /// It listens for wake-ups from this moment on, once it first has to wait.
    listener: (u64, Option<Listener<'a>>),
    delay: RetryDelay<'a>,
    has_queued: bool,
    has_lost_race: bool,
    /// When the first of the failed requests was sent: of all, and of those since the last reply.
    first_failure: Option<Instant>,
    failing_since: Option<Instant>,
}

/// What follows a reply.
enum Next {
    /// The line hears of the refusal, and the ticket rests for up to this long. Unless it has just
    /// lost a race, a wake-up ends that.
    Rest(Duration),
    Ask,
    Leave,
}

impl<'a> Asking<'a> {
    pub(super) fn new(engine: &'a Arc<Engine>, ticket: &'a Arc<Ticket>) -> Self {
        Self {
            engine,
            ticket,
            listener: (engine.context.wakeups.moment(), None),
            delay: RetryDelay::new(ticket, &engine.context),
            has_queued: false,
            has_lost_race: false,
            first_failure: None,
            failing_since: None,
        }
    }

    fn line<T>(&self, change: impl FnOnce(&mut Line) -> T) -> T {
        self.engine.change_line(&self.ticket.key, change)
    }

    fn duty(&self) -> Duty {
        let lines = self.engine.lines.lock();
        (lines.get(&self.ticket.key)).map_or(Duty::Leave, |line| line.duty(self.ticket))
    }

    /// A change of duty wakes it too.
    async fn woken(&mut self) {
        let ((since, listener), wakeups) = (&mut self.listener, &self.engine.context.wakeups);
        let listener = listener.get_or_insert_with(|| wakeups.listen(self.ticket, *since));
        listener.woken().await;
    }

    /// Returns the ticket unless a waiter has taken it.
    pub(super) async fn run(mut self, mut pending: Unclaimed) -> Option<Unclaimed> {
        let Engine {
            gateway,
            driver,
            renewer,
            ..
        } = &**self.engine;
        loop {
            let is_unwanted = async {
                while self.duty() != Duty::Leave {
                    self.woken().await;
                }
            };
            let room = tokio::select! {
                biased;
                room = gateway.room_for(&pending) => room,
                () = is_unwanted => return Some(pending),
            };
            let (sent, queue) = match self.duty() {
                Duty::Leave => return Some(pending),
                duty => (driver.now(), duty == Duty::Queue),
            };
            self.has_queued |= queue;
            let mut refusal = Refusal::busy(sent, queue);
            let next = if !pending.may_be_stored() && renewer.is_behind(driver.moment(sent)) {
                drop(room);
                let outage = gateway
                    .outage(&self.ticket.key)
                    .map(StoreError::not_applied);
                let overloaded = || LockError::overloaded(&self.ticket.key, BEHIND);
                refusal.fail(outage.map_or_else(overloaded, |it| self.engine.error(it)));
                Next::Rest(self.delay.failed())
            } else {
                let ticket = self.ticket.clone();
                let enter = Op::Enter { ticket, queue };
                match gateway.ask_for(&mut pending, enter, (room, sent)).await {
                    Ok(Reply::Held { token, ttl }) if self.is_in_time(sent, ttl) => {
                        return self.grant(Confirmation {
                            pending,
                            token,
                            sent,
                            ttl,
                        });
                    }
                    reply => Box::pin(self.take_refusal(reply, &mut refusal)).await,
                }
            };
            let mut pause = match next {
                Next::Rest(pause) => pause,
                Next::Ask => continue,
                Next::Leave => return Some(pending),
            };
            // A ticket that has just left the queue has nothing to wait for.
            let rests = queue || refusal.stands;
            if self.line(|line| line.refuse(self.ticket, refusal, driver.now())) {
                pause = pause.min(self.delay.poll());
            }
            let rest = async {
                while rests && self.duty() == Duty::Queue {
                    self.woken().await;
                    // Rivals wake each other, and would race again.
                    if !self.has_lost_race {
                        break;
                    }
                }
            };
            driver.until(driver.after(pause), rest).await;
        }
    }

    /// A slow reply leaves too little time to renew. A repeated `Enter` starts the ttl anew.
    fn is_in_time(&self, sent: Instant, ttl: Duration) -> bool {
        let limit = (self.failing_since).map_or(sent + ttl / 2, |_| valid_until(sent, ttl));
        self.engine.driver.now() < limit
    }

    /// Returns the ticket if no waiter is left to take it.
    fn grant(&self, confirmation: Confirmation) -> Option<Unclaimed> {
        let earliest = self.first_failure.unwrap_or(confirmation.sent);
        match self.line(|line| line.grant(self.ticket, earliest)) {
            Some(waiter) => drop(waiter.answer.send(Ok(confirmation))),
            None => return Some(confirmation.pending),
        }
        None
    }

    async fn take_refusal(&mut self, reply: StoreResult<Reply>, refusal: &mut Refusal) -> Next {
        let (now, sent) = (self.engine.driver.now(), refusal.sent);
        let failing_since = self.failing_since.take();
        let has_lost_race = matches!(reply, Ok(Reply::Contested));
        if std::mem::replace(&mut self.has_lost_race, has_lost_race) || has_lost_race {
            self.line(|line| line.move_to_back(self.ticket));
        }
        match reply {
            Ok(Reply::Blocked {
                ahead,
                pushed,
                time_left,
                held_for,
            }) => {
                self.line(|line| line.holders.note(sent, now, held_for));
                refusal.polls = !pushed;
                refusal.has_rivals = ahead > 1 || self.delay.races_lost > 0;
                Next::Rest(self.delay.blocked(now, ahead, time_left))
            }
            Ok(Reply::Contested) => {
                let (pause, short) = (
                    self.delay.contested(now - sent),
                    self.engine.context.timeouts.request / 16,
                );
                refusal.has_rivals = true;
                if self.has_queued || self.delay.races_lost >= ROUNDS || now - sent >= short {
                    return Next::Rest(pause);
                }
                // Rivals who try only once would all leave a free key alone.
                sleep(pause.min(short)).await;
                Next::Ask
            }
            Ok(Reply::Recovering { grace, is_taken }) => {
                self.take_grace(grace, is_taken, now).await;
                refusal.error =
                    (!is_taken).then(|| self.engine.error(StoreError::not_applied(RECOVERING)));
                refusal.stands = false;
                Next::Rest(self.delay.blocked(now, 1, Some(grace.left)))
            }
            Ok(Reply::Full) => self.fail(LockError::overloaded(&self.ticket.key, FULL)),
            Ok(Reply::Revoked | Reply::Left | Reply::Gone) => {
                sleep(self.delay.failed()).await;
                Next::Leave
            }
            Ok(Reply::Held { .. }) => {
                self.take_failure(StoreError::unknown(SLOW), failing_since, refusal)
            }
            Err(error) if error.is_transient() => self.take_failure(error, failing_since, refusal),
            Err(error) => self.fail(self.engine.error(error)),
        }
    }

    async fn take_grace(&self, grace: Grace, is_taken: bool, now: Instant) {
        self.line(|line| line.excuse(grace, is_taken, now));
        if let Some(ttl) = self.line(|line| line.holders.ttl())
            && (self.engine.gateway.send(self.ticket.stand_in(ttl)).await).is_ok()
        {
            self.line(|line| line.holders = Sighting::default());
        }
    }

    fn take_failure(
        &mut self,
        error: StoreError,
        since: Option<Instant>,
        refusal: &mut Refusal,
    ) -> Next {
        self.first_failure.get_or_insert(refusal.sent);
        self.failing_since = since.or(Some(refusal.sent));
        // One more try at once: an idle connection may have been closed under us.
        let Some(since) = since else {
            return Next::Ask;
        };
        let (now, is_unheard) = (self.engine.driver.now(), error.fault == Fault::Unknown);
        refusal.fail(self.engine.error(error));
        // Each request may have renewed a grant that nobody hears of.
        if is_unheard && now >= since + self.ticket.waiting_ttl() {
            self.line(|line| line.refuse(self.ticket, refusal.clone(), now));
            return Next::Leave;
        }
        Next::Rest(self.delay.failed())
    }

    fn fail(&self, error: LockError) -> Next {
        self.line(|line| line.fail_newest(self.ticket, error));
        Next::Leave
    }
}
