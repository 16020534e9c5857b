//! How tickets enter and leave the store.
//!
//! An `Enter` needs room in a window, and keeps it until it is answered or its ticket is known to have
//! left. So a silent store is sent one window of tickets, however long the outage and however many
//! calls, and only those need cleaning up. Renewals need no room, and find at most a window ahead.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use smallvec::SmallVec;
use tokio_util::sync::CancellationToken;

use super::local_queue::{LocalQueues, Place};
use super::outage::Outages;
use super::{Driver, Moment};
use lock_store::{
    Fault, Mode, Op, PATIENT, Reply, Store, StoreError, StoreResult, Ticket, Timeouts,
    leave_until_confirmed,
};

/// The unanswered `Enter`s of one locker on one server, and as many `Leave`s.
const PER_SERVER: usize = 512;

/// The unanswered `Enter`s on one key. Each may cost the key's record a tombstone.
const PER_KEY: usize = 32;

pub(super) struct Gateway {
    pub(super) store: Arc<dyn Store>,
    pub(super) driver: Driver,
    pub(super) outages: Outages,
    pub(super) timeouts: Timeouts,
    /// Fires when the locker is gone. Its tickets may still be leaving.
    pub(super) closed: CancellationToken,
    entering_key: Arc<LocalQueues<Arc<str>>>,
    entering: Arc<LocalQueues<u64>>,
    leaving: Arc<LocalQueues<u64>>,
}

/// A ticket that is not, or no longer, part of a lease, and what its `Leave` must deal with.
pub(crate) struct PendingTicket {
    pub(super) ticket: Arc<Ticket>,
    /// An `Enter` got no reply, so it may have applied, or may yet.
    pub(super) unanswered: bool,
    may_be_stored: bool,
    claim: Option<Claim>,
    room: Option<(Place<Arc<str>>, Place<u64>)>,
    /// Its `Enter`, while that is on the wire, whether it queues, and when it was sent.
    entering: Option<(BoxFuture<'static, StoreResult<Reply>>, bool, Instant)>,
}

/// So that a try at the end of a grace does not find a holder that has left.
const WORD_ENDS_EARLY: Duration = Duration::from_millis(250);

/// What a holder can tell a store that has forgotten its ticket.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) token: u64,
    pub(super) valid_until: Moment,
    /// When its `min_hold` ends, or zero.
    pub(super) min_hold: Moment,
}

impl Claim {
    /// Unless someone else may have had the key since.
    pub(super) fn op(self, ticket: Arc<Ticket>, driver: &Driver) -> Option<Op> {
        let now = driver.moment(driver.now());
        (now < self.valid_until).then(|| Op::Reclaim {
            ticket,
            token: self.token,
            min_hold: Duration::from_nanos(self.min_hold.saturating_sub(now)),
        })
    }
}

/// How tickets have left the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Left {
    Cleanly,
    /// The store no longer had one that its holder still trusted.
    AlreadyGone,
}

pub(crate) type PendingTickets = SmallVec<[PendingTicket; 1]>;

impl PendingTicket {
    pub(super) fn unsent(ticket: Arc<Ticket>) -> Self {
        Self {
            ticket,
            unanswered: false,
            may_be_stored: false,
            claim: None,
            room: None,
            entering: None,
        }
    }

    pub(super) fn granted(ticket: Arc<Ticket>, unanswered: bool, claim: Option<Claim>) -> Self {
        Self {
            unanswered,
            claim,
            may_be_stored: true,
            ..Self::unsent(ticket)
        }
    }

    /// Waits for the reply to the `Enter` on the wire, and notes what that may have left in the store.
    async fn reply(&mut self) -> Option<StoreResult<Reply>> {
        let (entering, queue, sent) = self.entering.as_mut()?;
        let reply = entering.await;
        self.may_be_stored |= match &reply {
            Ok(Reply::Blocked { .. } | Reply::Recovering { .. }) => *queue,
            Ok(reply) => !matches!(reply, Reply::Conflict { .. }),
            Err(error) => {
                self.unanswered |= error.fault == Fault::Unknown;
                // A store that takes several steps may be refused halfway.
                error.fault != Fault::NotApplied
            }
        };
        if let (Ok(Reply::Blocked { .. }), Some((key, _))) = (&reply, &self.room) {
            key.note_blocked(self.ticket.mode, *sent);
        }
        self.entering = None;
        if reply.is_ok() || !self.unanswered {
            self.room = None;
        }
        Some(reply)
    }
}

impl Gateway {
    pub(super) fn new(
        store: Arc<dyn Store>,
        address: &str,
        driver: &Driver,
        timeouts: Timeouts,
    ) -> Arc<Self> {
        Arc::new(Self {
            timeouts,
            store,
            driver: driver.clone(),
            outages: Outages::new(address, driver),
            closed: CancellationToken::new(),
            entering_key: LocalQueues::new(PER_KEY),
            entering: LocalQueues::new(PER_SERVER),
            leaving: LocalQueues::new(PER_SERVER),
        })
    }

    /// Sends one `Enter`, which queues if it is sent before `queue_until`. Returns when it was sent too.
    ///
    /// If the future is dropped, the pending ticket still knows all that its `Leave` needs.
    pub(super) async fn enter(
        &self,
        pending: &mut PendingTicket,
        queue_until: Option<Instant>,
    ) -> (Instant, StoreResult<Reply>) {
        let (ticket, asked) = (pending.ticket.clone(), self.driver.now());
        let server = self.store.server_of(&ticket.key);
        if pending.room.is_none() {
            let room = async {
                let key = self.entering_key.join(ticket.key.clone());
                let key = key.reach_front().await;
                (key, self.entering.join(server).reach_front().await)
            };
            pending.room = self.driver.until(asked + self.timeouts.request, room).await;
        }
        let sent = self.driver.now();
        if let Some((key, _)) = &pending.room {
            let (store, queue) = (self.store.clone(), Some(sent) < queue_until);
            // A burst of tries would outlast their time if each had to pass the window.
            if !queue && !pending.may_be_stored && key.was_blocked_since(ticket.mode, asked) {
                pending.room = None;
                return (sent, Ok(Reply::BLOCKED));
            }
            let (op, timeouts) = (Op::Enter { ticket, queue }, self.timeouts);
            let entering = async move { timeouts.timed(store.apply(op, PATIENT)).await };
            pending.entering = Some((entering.boxed(), queue, sent));
        }
        let Some(reply) = pending.reply().await else {
            let crowded = || "it has not answered this locker's earlier requests".into();
            let cause = self.outages.cause(server).unwrap_or_else(crowded);
            return (sent, Err(StoreError::not_applied(cause)));
        };
        self.outages.note(server, sent, &reply);
        (sent, reply)
    }

    /// Removes tickets. `report` hears the outcome, or after a round trip that there is none yet.
    pub(super) async fn leave(
        &self,
        mut tickets: PendingTickets,
        keep_min_hold: bool,
        report: impl FnOnce(StoreResult<Left>),
    ) {
        let leave = |pending| self.leave_one(pending, keep_min_hold);
        let mut leaves = pin!(async move {
            match tickets.len() {
                1 => leave(tickets.remove(0)).await,
                _ => join_all(tickets.into_iter().map(leave))
                    .await
                    .into_iter()
                    .try_fold(Left::Cleanly, |all, left| Ok(all.max(left?))),
            }
        });
        let limit = self.driver.after(self.timeouts.request);
        if let Some(left) = self.driver.until(limit, &mut leaves).await {
            return report(left);
        }
        let late = "the release is unconfirmed, and goes on in the background";
        report(Err(StoreError::unknown(late)));
        let _ = leaves.await;
    }

    async fn leave_one(
        &self,
        mut pending: PendingTicket,
        keep_min_hold: bool,
    ) -> StoreResult<Left> {
        // Waiting for the reply keeps the `Leave` behind the `Enter`.
        pending.reply().await;
        if !pending.may_be_stored {
            return Ok(Left::Cleanly);
        }
        let (ticket, mut claim) = (&pending.ticket, pending.claim);
        if let (Some(claim), false) = (&mut claim, keep_min_hold) {
            claim.min_hold = 0;
        }
        let op = Op::Leave {
            ticket: ticket.clone(),
            keep_min_hold,
            unanswered: pending.unanswered,
        };
        let server = self.store.server_of(&ticket.key);
        let send = |patience: Duration| {
            let sent = self.driver.now();
            let left = self.store.apply(op.clone(), patience);
            self.timeouts.timed(left).inspect(move |reply| {
                // A store that refuses writes may still confirm a `Leave`, so that ends no outage.
                if reply.is_err() {
                    self.outages.note(server, sent, reply);
                }
            })
        };
        let confirmed = async {
            let _room = self.leaving.join(server).reach_front().await;
            let is_live = |claim: Claim| self.driver.moment(self.driver.now()) < claim.valid_until;
            match leave_until_confirmed(send).await? {
                Reply::Gone if claim.is_some_and(is_live) => return Ok(Left::AlreadyGone),
                // Nobody knows how many readers there were, so the word of one would change nothing.
                Reply::Recovering { grace, .. } if ticket.mode != Mode::Shared => {
                    Box::pin(self.leave_word(ticket, claim, grace.left)).await;
                }
                _ => {}
            }
            Ok(Left::Cleanly)
        };
        // A request sent just now may take a round trip to arrive, and then starts a whole ttl.
        let expired = self.driver.after(ticket.ttl + self.timeouts.request);
        let abandoned = async {
            self.driver.sleep_until(expired).await;
            self.closed.cancelled().await;
        };
        tokio::select! {
            biased;
            left = confirmed => left,
            () = abandoned => Err(StoreError::unknown("the locker is gone")),
        }
    }

    /// Tells a store that may have forgotten a holder that it has left, by a claim that ends with the
    /// grace. Otherwise those who waited for it would keep the key closed for its ttl.
    async fn leave_word(&self, left: &Ticket, claim: Option<Claim>, grace: Duration) {
        let ttl = grace.saturating_sub(WORD_ENDS_EARLY);
        let ticket = left.farewell(ttl.max(Duration::from_millis(1)));
        if let Some(op) = claim.and_then(|claim| claim.op(Arc::new(ticket), &self.driver)) {
            let _ = self.timeouts.timed(self.store.apply(op, PATIENT)).await;
        }
    }
}
