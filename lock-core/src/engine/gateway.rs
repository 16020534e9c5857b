//! How tickets enter and leave the store.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use smallvec::SmallVec;
use tokio_util::task::TaskTracker;

use super::exit::ExitDelay;
use super::outage::Outages;
use super::window::{Lane, Room, Window, Windows};
use super::{Driver, Moment};
use lock_store::errands::timeout;
use lock_store::{
    Fault, Mode, Op, PATIENT, Reply, Store, StoreError, StoreResult, Ticket, Timeouts,
    leave_until_confirmed,
};

pub(super) struct Gateway {
    pub(super) store: Arc<dyn Store>,
    pub(super) driver: Driver,
    pub(super) outages: Outages,
    pub(super) timeouts: Timeouts,
    /// What a shutdown waits for.
    pub(super) work: TaskTracker,
    /// Set when the locker is gone. Its tickets may still be leaving.
    pub(super) is_closed: AtomicBool,
    windows: Windows,
}

/// A ticket that is not, or no longer, part of a lease, and what its `Leave` must deal with.
pub(crate) struct PendingTicket {
    pub(super) ticket: Arc<Ticket>,
    /// An `Enter` got no reply, so it may have applied, or may yet.
    pub(super) unanswered: bool,
    may_be_stored: bool,
    lane: Lane,
    pub(super) claim: Option<Claim>,
}

/// A ticket that is withdrawn if this is dropped.
pub(super) struct Unclaimed(Arc<Gateway>, PendingTicket);

/// A ticket that the store has confirmed for `ttl`, in answer to a request made at `sent`.
pub(super) struct Confirmation {
    pub(super) pending: Unclaimed,
    pub(super) token: u64,
    pub(super) sent: Instant,
    pub(super) ttl: Duration,
}

pub(super) const RECOVERING: &str = "it has restarted, failed over or lost data, and grants nothing \
    for a few seconds while holders reclaim their locks";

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
            lane: Lane::Waiters,
            claim: None,
        }
    }

    pub(super) fn granted(ticket: Arc<Ticket>, unanswered: bool, claim: Option<Claim>) -> Self {
        Self {
            ticket,
            unanswered,
            may_be_stored: true,
            lane: Lane::Holders,
            claim,
        }
    }
}

impl Unclaimed {
    pub(super) fn new(gateway: &Arc<Gateway>, ticket: &Arc<Ticket>) -> Self {
        Self(gateway.clone(), PendingTicket::unsent(ticket.clone()))
    }

    /// The caller must now see to it that the ticket leaves.
    pub(super) fn claim(&mut self) -> PendingTicket {
        let unsent = PendingTicket::unsent(self.1.ticket.clone());
        std::mem::replace(&mut self.1, unsent)
    }

    pub(super) fn may_be_stored(&self) -> bool {
        self.1.may_be_stored
    }
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if self.may_be_stored() {
            let tickets = [self.claim()].into();
            (self.0.driver.errands).defer(self.0.leaving(tickets, false, drop));
        }
    }
}

impl Gateway {
    pub(super) fn new(
        store: Arc<dyn Store>,
        address: &str,
        driver: &Driver,
        timeouts: Timeouts,
        work: TaskTracker,
    ) -> Arc<Self> {
        Arc::new(Self {
            timeouts,
            store,
            driver: driver.clone(),
            outages: Outages::new(address, driver),
            work,
            is_closed: false.into(),
            windows: Windows::default(),
        })
    }

    pub(super) fn window(&self, key: &str) -> Arc<Window> {
        (self.windows).of(self.store.server_of(key), self.store.at_once())
    }

    /// The last failure of a key's server, unless it has answered since.
    pub(super) fn outage(&self, key: &str) -> Option<String> {
        self.outages.cause(self.store.server_of(key))
    }

    pub(super) fn room_for(
        &self,
        Unclaimed(_, pending): &Unclaimed,
    ) -> impl Future<Output = Room> + use<> {
        self.window(&pending.ticket.key).room(pending.lane)
    }

    /// One request, with its timeout. A store's panic is a failure like any other.
    pub(super) fn guarded<T>(
        &self,
        request: impl Future<Output = StoreResult<T>>,
    ) -> impl Future<Output = StoreResult<T>> {
        let panicked = |_| Err(StoreError::unknown("its client has panicked"));
        let reply = AssertUnwindSafe(request).catch_unwind();
        (self.timeouts).timed(reply.map(move |it| it.unwrap_or_else(panicked)))
    }

    pub(super) fn apply(
        &self,
        op: Op,
        patience: Duration,
    ) -> impl Future<Output = StoreResult<Reply>> {
        self.guarded(async move { self.store.apply(op, patience).await })
    }

    /// Sends an operation that a holder depends on.
    pub(super) async fn send(&self, op: Op) -> StoreResult<Reply> {
        let _room = self.window(op.key()).room(Lane::Holders).await;
        self.apply(op, PATIENT).await
    }

    /// Brings back the ticket of a lease that has just ended, if the store has forgotten it.
    pub(super) async fn reclaim(&self, pending: &mut PendingTicket) {
        let op = |claim: Claim| claim.op(pending.ticket.clone(), &self.driver);
        if let Some(op) = pending.claim.and_then(op) {
            pending.unanswered |= self.send(op).await.is_err();
        }
    }

    /// Sends one `Enter` or `Replace` at `sent`, and notes what that may have left in the store.
    pub(super) async fn ask_for(
        &self,
        Unclaimed(_, pending): &mut Unclaimed,
        op: Op,
        (room, sent): (Room, Instant),
    ) -> StoreResult<Reply> {
        let queue = matches!(op, Op::Enter { queue: true, .. });
        let reply = self.apply(op, PATIENT).await;
        self.outages.note(room.server(), sent, &reply);
        let is_repeat = std::mem::replace(&mut pending.lane, Lane::Waiters) == Lane::Repeats;
        pending.may_be_stored = match &reply {
            Ok(Reply::Blocked { .. } | Reply::Recovering { .. }) => queue,
            Ok(Reply::Contested) => queue || pending.may_be_stored,
            Ok(reply) => *reply != Reply::Full,
            // A store that takes several steps may be refused halfway.
            Err(error) => pending.may_be_stored || error.fault != Fault::NotApplied,
        } || pending.unanswered;
        match &reply {
            Ok(reply) if is_repeat || matches!(reply, Reply::Held { .. }) => room.note_recovery(),
            Err(error) if error.fault == Fault::Unknown => {
                (pending.unanswered, pending.lane) = (true, Lane::Repeats);
                room.keep(&self.driver, sent + self.timeouts.request);
            }
            Err(_) if pending.unanswered => pending.lane = Lane::Repeats,
            _ => {}
        }
        reply
    }

    /// The work that removes tickets. `report` hears the outcome, or after a timeout that there is none yet.
    pub(super) fn leaving<R: FnOnce(StoreResult<Left>) + Send + 'static>(
        self: &Arc<Self>,
        mut tickets: PendingTickets,
        keep_min_hold: bool,
        report: R,
    ) -> impl Future<Output = ()> + Send + use<R> {
        let (gateway, work, exit) = (self.clone(), self.work.token(), ExitDelay::new());
        async move {
            let leave = |pending| gateway.leave(pending, keep_min_hold);
            let mut leaves = pin!(async move {
                match tickets.len() {
                    1 => leave(tickets.remove(0)).await,
                    _ => join_all(tickets.into_iter().map(leave))
                        .await
                        .into_iter()
                        .try_fold(Left::Cleanly, |all, left| Ok(all.max(left?))),
                }
            });
            let left = timeout(gateway.timeouts.request, &mut leaves).await;
            let (is_done, late) = (
                left.is_some(),
                "the release is unconfirmed, and goes on in the background",
            );
            report(left.unwrap_or_else(|| Err(StoreError::unknown(late))));
            drop(exit);
            if !is_done {
                let _ = leaves.await;
            }
            drop(work);
        }
    }

    async fn leave(&self, pending: PendingTicket, keep_min_hold: bool) -> StoreResult<Left> {
        if !pending.may_be_stored {
            return Ok(Left::Cleanly);
        }
        let (ticket, mut claim) = (&pending.ticket, pending.claim);
        if let (Some(claim), false) = (&mut claim, keep_min_hold) {
            claim.min_hold = 0;
        }
        let window = &self.window(&ticket.key);
        let mut first = Some(window.clone().room(pending.lane).await);
        // A request sent just now may take a timeout to arrive, and then starts a whole ttl.
        let expired = self.driver.after(ticket.ttl + self.timeouts.request);
        let send = |patience| {
            let first = first.take();
            async move {
                let room = match first {
                    Some(room) => room,
                    None => window.clone().room(Lane::Repeats).await,
                };
                let sent = self.driver.now();
                if sent > expired && self.is_closed.load(Relaxed) {
                    return Err(StoreError::refused("the locker is gone"));
                }
                let op = Op::Leave {
                    ticket: ticket.clone(),
                    keep_min_hold,
                    unanswered: pending.unanswered,
                };
                let reply = self.apply(op, patience).await;
                match reply {
                    Ok(_) => room.note_recovery(),
                    // A store that refuses writes may still confirm a `Leave`, so that ends no outage.
                    Err(_) => self.outages.note(room.server(), sent, &reply),
                }
                reply
            }
        };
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
    }

    /// Tells a store that may have forgotten a holder that it has left, by a claim that ends with the
    /// grace. Otherwise those who waited for it would keep the key closed for its ttl.
    async fn leave_word(&self, left: &Ticket, claim: Option<Claim>, grace: Duration) {
        let ttl = grace.saturating_sub(WORD_ENDS_EARLY);
        let ticket = left.farewell(ttl.max(Duration::from_millis(1)));
        if let Some(op) = claim.and_then(|claim| claim.op(Arc::new(ticket), &self.driver)) {
            let _ = self.send(op).await;
        }
    }
}
